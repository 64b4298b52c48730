//! The guard: a process that waits for the worker to end, and then kills what is left of its tasks.
//! Nothing else would, if their executors were stopped or killed together with the worker.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::process::Stdio;

use nix::sys::signal::SigSet;

use super::processes;
use super::program::{self, Program};
use crate::cli::Failure;
use crate::cli::remote::refusal;

/// It shares no word with the worker's command or the executors', so that a kill by name misses it.
const NAME: &CStr = c"task-guard";

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    #[arg(long)]
    orphaned: bool,
}

/// The guard acts once the pipe is closed. It keeps the folder's `lock` until it is done, so that it
/// cannot kill the tasks of the next worker.
pub(super) fn start(program: &Program, lock: File) -> io::Result<PipeWriter> {
    let (theirs, ours) = io::pipe()?;
    let mut command = program.command(NAME);
    match command.arg("guard").stdin(theirs).stdout(lock).status()? {
        status if status.success() => Ok(ours),
        status => Err(io::Error::other(format!("their guard ends with {status}"))),
    }
}

pub(in crate::cli) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let folder = program::begin(NAME)?;
    if arguments.orphaned {
        SigSet::all().thread_block().map_err(refusal)?;
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        processes::kill_all(|| processes::of_worker(&folder));
        return Ok(());
    }
    // As an orphan, it outlives a kill of the worker's children.
    let mut orphan = program::again(NAME);
    orphan.args(["guard", "--orphaned"]).stderr(Stdio::null()).spawn().map(drop).map_err(refusal)
}
