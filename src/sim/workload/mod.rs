//! A workload: nodes, apps and timed events, checked and with its repetitions laid out.

mod check;
pub(crate) mod file;
mod parse;
mod runs;
pub(crate) mod values;

use std::path::Path;
use std::sync::Arc;

pub(crate) use self::check::APPS;
use self::file::{AppEntry, WorkloadFile};
pub(crate) use self::parse::{json_error, span_within};
pub(crate) use self::runs::Runs;
use crate::config::{Diagnostics, Place, Source};
use crate::model::{Name, Node};

/// What a [`Replay`](super::Replay) runs. `docs/workloads.md` describes the file.
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) file: WorkloadFile,
    pub(crate) runs: Runs,
    /// Where each event is written, for errors that only the replay can find.
    pub(crate) event_places: Vec<Place>,
}

impl Workload {
    /// Reads a workload file or a trace of any known format, gzipped or not.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Diagnostics> {
        Ok(super::Import::new([path]).read()?.workload)
    }

    /// Reads a workload from JSON or TOML text. `name` stands for the file in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostics> {
        let source = Source::decode(name, text.as_bytes());
        Self::new(WorkloadFile::parse(&source)?, Some(&source))
    }

    /// Checks a file. With the `source` that it was parsed from, errors name their lines.
    pub(crate) fn new(
        mut file: WorkloadFile,
        source: Option<&Arc<Source>>,
    ) -> Result<Self, Diagnostics> {
        let runs = check::check(&mut file).map_err(|problems| parse::locate(problems, source))?;
        let source = source.filter(|_| !file.events.is_empty());
        let event_places = source.map(parse::event_places).unwrap_or_default();
        let folder = source.and_then(|source| Path::new(&source.name).parent());
        for path in file.events.iter_mut().filter_map(|event| event.reload.as_mut()) {
            *path = folder.unwrap_or(Path::new("")).join(&path);
        }
        Ok(Self { file, runs, event_places })
    }

    /// How many apps it submits, each repetition counted. Their indexes follow the file's order.
    pub fn app_count(&self) -> usize {
        self.runs.len()
    }

    /// The name of the app at an index, with its number if it repeats.
    pub fn app_name(&self, app: usize) -> String {
        self.runs.name(&self.file.apps, app).into()
    }

    /// The entry that the app at an index comes from.
    pub(crate) fn entry(&self, app: usize) -> &AppEntry {
        &self.file.apps[self.runs.entry(app)]
    }

    /// The nodes that it starts with.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (Name, Node)> {
        self.file.nodes.iter().flatten().flat_map(file::NodeEntry::expand)
    }

    /// The labels that are not exclusive.
    pub(crate) fn shared_labels(&self) -> impl Iterator<Item = &Name> {
        self.file.labels.iter().filter(|(_, label)| !label.exclusive).map(|(name, _)| name)
    }
}
