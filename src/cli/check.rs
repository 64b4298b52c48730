//! `fairweave check`.

use std::io::Write;
use std::path::PathBuf;

use super::Failure;
use super::config::ConfigOptions;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A TOML file, a scheduler's XML file or a Hadoop conf folder
    config: PathBuf,
    #[command(flatten)]
    options: ConfigOptions,
}

pub(super) fn run(arguments: &Arguments, _out: &mut impl Write) -> Result<(), Failure> {
    arguments.options.load(&arguments.config).map(drop)
}
