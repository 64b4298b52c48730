//! Loads the config that a command was given.

use std::path::{Path, PathBuf};

use super::{Failure, diagnostics, output};
use crate::config::{self, Diagnostics, Loaded};

/// The options of every command that reads a config. Flatten it into the command's own.
#[derive(clap::Args)]
pub(super) struct ConfigOptions {
    /// Read this scheduler file in place of the one in the conf folder
    #[arg(long, value_name = "FILE")]
    scheduler_file: Option<PathBuf>,
}

impl ConfigOptions {
    /// As if none were given.
    pub(super) const NONE: Self = Self { scheduler_file: None };

    /// Loads a config, and shows which files were used and their warnings.
    pub(super) fn load(&self, path: &Path) -> Result<Loaded, Failure> {
        let loaded = self.read(path).1?;
        diagnostics::show(&loaded.warnings);
        Ok(loaded)
    }

    /// Loads a config, and shows only which files were used, even if it is refused.
    pub(super) fn read(&self, path: &Path) -> (Vec<PathBuf>, Result<Loaded, Diagnostics>) {
        let mut files = Vec::new();
        let loaded = config::load(path, self.scheduler_file.as_deref(), &mut files);
        if !files.is_empty() {
            let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            output::note(format!("Using {}", names.join(", ")));
        }
        (files, loaded)
    }
}
