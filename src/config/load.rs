//! Finds the files of a config and hands each to its reader.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Config, Diagnostic, Diagnostics, Source};

/// Bytes in one config file: about 400,000 of Hadoop's properties.
pub(crate) const FILE_BYTES: u64 = 64 << 20;

/// A config, and what was learnt in reading it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// The config.
    pub config: Config,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    /// The problems that did not stop it from loading.
    pub warnings: Diagnostics,
}

impl Config {
    /// Reads a TOML file or, with the `yarn` feature, a Hadoop conf folder, one scheduler's XML
    /// file or a saved `/scheduler-conf` reply. A refusal lists every problem, warnings included.
    pub fn load(path: impl AsRef<Path>) -> Result<Loaded, Diagnostics> {
        load(path.as_ref(), None)
    }
}

/// As [`Config::load`]. `scheduler_file` stands in for the one in a folder.
pub(crate) fn load(path: &Path, _scheduler_file: Option<&Path>) -> Result<Loaded, Diagnostics> {
    let source = read_source(path)?;
    Err(Diagnostic::error(source.at(0..0), "no reader knows this format").into())
}

/// Reads and decodes a config file of at most [`FILE_BYTES`].
pub(crate) fn read_source(path: &Path) -> Result<Arc<Source>, Diagnostic> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Diagnostic::error(None, format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > FILE_BYTES {
        let message = format!("{name} is larger than the limit of {} MiB", FILE_BYTES >> 20);
        return Err(Diagnostic::error(None, message));
    }
    Ok(Source::decode(name, &bytes))
}
