//! `fairweave simulate`.

mod json;
mod tables;

use std::io::Write;
use std::path::PathBuf;

use super::config::ConfigOptions;
use super::progress::Progress;
use super::report::ReportOptions;
use super::workload::{WorkloadOptions, warn_of_unknown_groups};
use super::{Failure, diagnostics};
use crate::model::Time;
use crate::sim::Replay;
use crate::sim::report::{Comparison, Run};
use crate::sim::workload::values::Span;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, a scheduler's XML file or a Hadoop conf folder
    #[arg(long)]
    config: PathBuf,
    #[command(flatten)]
    config_options: ConfigOptions,
    #[command(flatten)]
    workload: WorkloadOptions,
    /// Stop after this instant: seconds, or a time such as 90m
    #[arg(long, value_name = "SECONDS", value_parser = instant)]
    until: Option<Time>,
    /// Print the state at the end as JSON
    #[arg(long)]
    json: bool,
    /// List every app and queue, however many
    #[arg(long, conflicts_with = "json")]
    all: bool,
    #[command(flatten)]
    files: ReportOptions,
    /// Check the scheduler's promises after each step, and stop if one is broken. It is slow
    #[arg(long)]
    check_promises: bool,
}

/// Reads an option that names an instant of a replay.
pub(super) fn instant(text: &str) -> Result<Time, String> {
    Span::parse(text).map(|span| Time::from_millis(span.0))
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    arguments.files.check()?;
    let config = arguments.config_options.load(&arguments.config)?.config;
    let imported = arguments.workload.load()?;
    warn_of_unknown_groups(&imported, [&config]);
    let mut replay = Replay::new(config, &imported.workload);
    if let Some(until) = arguments.until {
        replay = replay.until(until);
    }
    if arguments.check_promises {
        replay = replay.check_promises();
    }
    let label = arguments.config.display().to_string();
    let runs = [Run::record(label, &replay, &mut &Progress::new(imported.workload.app_count()))?];
    diagnostics::show(&runs[0].outcome.warnings);
    let report = Comparison::new(&imported.workload, &runs);
    arguments.files.write(&report)?;
    if arguments.json {
        Ok(json::write(out, &report)?)
    } else {
        Ok(tables::write(out, &imported, &report, arguments.all)?)
    }
}
