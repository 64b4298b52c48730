//! The command line: one module for each command, and what they share. Results go to stdout;
//! problems and progress go to stderr.

mod backup;
mod causes;
mod check;
mod compare;
mod config;
mod convert;
mod daemon;
mod database;
mod diagnostics;
mod example;
mod explain;
mod files;
mod goals;
mod import;
mod jobs;
mod output;
mod progress;
mod record;
mod remote;
mod replay;
mod report;
mod router;
mod serve;
mod simulate;
mod size;
mod status;
mod token;
mod trust;
mod tune;
mod usage;
mod words;
#[cfg(target_os = "linux")]
mod worker;
mod workload;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::config::{Diagnostic, Diagnostics};

#[derive(Parser)]
#[command(name = "fairweave", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write out configs, workloads and clients to try the other commands on
    Example(example::Arguments),
    /// Show a config's effective queue tree, and every problem in it
    Check(check::Arguments),
    /// Replay a workload under a config: who gets what, and who waits and why
    Simulate(simulate::Arguments),
    /// Replay a workload under several configs or cluster sizes: who gains and who loses
    Compare(compare::Arguments),
    /// Find the smallest change to a config that meets some goals, as a patch
    Tune(tune::Arguments),
    /// Find the fewest nodes that meet some goals, and the most load that today's can carry
    Size(goals::GoalOptions),
    /// Add up resource-hours by queue and user, for chargeback
    Usage(usage::Arguments),
    /// Say why one app waits, who holds the limit, and what value would admit it
    Explain(explain::Arguments),
    /// Poll a live ResourceManager, and save its apps for a replay
    Record(record::Arguments),
    /// Write a trace, or saved replies of a ResourceManager, as a workload file
    Import(import::Arguments),
    /// Write a config as TOML, or a Fair config for the Capacity scheduler
    Convert(convert::Arguments),
    /// Run the scheduler as a durable HTTP service
    Serve(serve::Arguments),
    /// Offer this machine to a service, and run the jobs that it sends
    #[cfg(target_os = "linux")]
    Worker(worker::Arguments),
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Execute,
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Launch,
    #[cfg(target_os = "linux")]
    #[command(hide = true)]
    Guard(worker::GuardArguments),
    /// Run a command on a service's workers, show its output, and exit with its status
    Run(jobs::Run),
    /// Show a job's output
    Logs(jobs::Logs),
    /// Wait for a job, and exit with its status
    Wait(jobs::Target),
    /// Kill a job, or any other app
    Kill(jobs::Target),
    /// Serve the API of one service for a whole federation of them
    Router(router::Arguments),
    /// Show the queues, apps and nodes of a running service
    Status(status::Arguments),
    /// Make, list and revoke the tokens of a running service
    Token(token::Arguments),
    /// Save the state of a running service in a file
    Backup(backup::Backup),
    /// Make a new store from a backup
    Restore(backup::Restore),
    /// Print the script that lets a shell complete these commands
    Completions { shell: Shell },
}

/// Why a command failed. It ends with exit code 1; bad usage, with 2, is clap's to report.
enum Failure {
    /// Bad input, still to be shown.
    Input(Diagnostics),
    /// Bad input that the command has shown.
    Reported,
    /// A `--fail-if` condition holds, a goal is not met, or either could not be tested, which the command has shown. The exit code is 3.
    Threshold,
    /// The status of a job or a task, to exit with.
    Status(u8),
    /// Stdout could not be written. Make a diagnostic of any other I/O error, to name its file.
    Output(io::Error),
}

/// Runs the program on the process's arguments.
pub fn run() -> ExitCode {
    let command = Arguments::parse().command;
    let mut out = BufWriter::new(io::stdout().lock());
    let result = match command {
        Command::Example(arguments) => example::run(&arguments, &mut out),
        Command::Check(arguments) => check::run(&arguments, &mut out),
        Command::Simulate(arguments) => simulate::run(&arguments, &mut out),
        Command::Compare(arguments) => compare::run(&arguments, &mut out),
        Command::Tune(arguments) => tune::run(&arguments, &mut out),
        Command::Size(arguments) => size::run(&arguments, &mut out),
        Command::Usage(arguments) => usage::run(&arguments, &mut out),
        Command::Explain(arguments) => explain::run(&arguments, &mut out),
        Command::Record(arguments) => record::run(&arguments),
        Command::Import(arguments) => import::run(&arguments, &mut out),
        Command::Convert(arguments) => convert::run(&arguments, &mut out),
        Command::Serve(arguments) => serve::run(&arguments, &mut out),
        #[cfg(target_os = "linux")]
        Command::Worker(arguments) => worker::run(&arguments),
        #[cfg(target_os = "linux")]
        Command::Execute => worker::execute(),
        #[cfg(target_os = "linux")]
        Command::Launch => worker::launch(),
        #[cfg(target_os = "linux")]
        Command::Guard(arguments) => worker::guard(&arguments),
        Command::Run(arguments) => jobs::run(&arguments, &mut out),
        Command::Logs(arguments) => jobs::logs(&arguments, &mut out),
        Command::Wait(arguments) => jobs::wait(&arguments, &mut out),
        Command::Kill(arguments) => jobs::kill(&arguments),
        Command::Backup(arguments) => backup::backup(&arguments),
        Command::Restore(arguments) => backup::restore(&arguments),
        Command::Router(arguments) => router::run(&arguments, &mut out),
        Command::Status(arguments) => status::run(&arguments, &mut out),
        Command::Token(arguments) => token::run(&arguments, &mut out),
        Command::Completions { shell } => completions(shell, &mut out),
    };
    let flushed = out.flush().map_err(Failure::Output);
    match result.and(flushed) {
        Ok(()) => return ExitCode::SUCCESS,
        // The reader, `head` say, has all that it wants.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return ExitCode::SUCCESS;
        }
        Err(Failure::Output(error)) => output::note(format!("error: cannot write: {error}")),
        Err(Failure::Input(problems)) => diagnostics::show(&problems),
        Err(Failure::Reported) => {}
        Err(Failure::Status(status)) => return ExitCode::from(status),
        Err(Failure::Threshold) => return ExitCode::from(3),
    }
    ExitCode::FAILURE
}

fn completions(shell: Shell, out: &mut impl Write) -> Result<(), Failure> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "fairweave", &mut script);
    Ok(out.write_all(&script)?)
}

impl From<Diagnostics> for Failure {
    fn from(problems: Diagnostics) -> Self {
        Self::Input(problems)
    }
}

impl From<Diagnostic> for Failure {
    fn from(problem: Diagnostic) -> Self {
        Self::Input(problem.into())
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Diagnostic::error(None, error.to_string()).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
