//! Picks the source of tables by class name, once, and pairs it with the one published table.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{MachineList, Publisher, Snapshot, Table};
use crate::config::{Config, Diagnostic, Diagnostics};
use crate::model::federation::NodeLocator;

/// Hadoop's name for the resolver that reads a [`MachineList`]. It is the default.
pub const DEFAULT_CLASS: &str =
    "org.apache.hadoop.yarn.server.federation.resolver.DefaultSubClusterResolverImpl";

/// Where tables come from. `load` runs on a thread of its own, so it may block.
pub trait TableSource: Send + Sync + 'static {
    /// Builds a whole new table. After an error or a panic the old table stays.
    fn load(&self) -> Result<Loaded, Box<dyn std::error::Error + Send + Sync>>;

    /// Any number that changes when the next load would. It is asked twice a second, and a new one
    /// that has held for two askings causes a reload. With `None`, only the host reloads.
    fn revision(&self) -> Option<u64> {
        None
    }
}

/// What a [`TableSource`] gives. A [`Table`] converts to one with no warnings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Loaded {
    /// The new table.
    pub table: Table,
    /// The entries that were skipped or that conflict.
    pub warnings: Diagnostics,
}

/// A table that every reader now sees.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reloaded {
    /// Its [version](super::Snapshot::version).
    pub version: u64,
    /// The entries that were skipped or that conflict.
    pub warnings: Diagnostics,
}

/// Why the resolver did not start, or kept its old table.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ResolverError {
    /// The config names a class that is not in the [`Registry`].
    #[error("no resolver class is named {class:?}; register it, or use one of: {}", known.join(", "))]
    UnknownClass {
        /// The name in the config.
        class: String,
        /// The registered names.
        known: Vec<String>,
    },
    /// The source failed.
    #[error("{0}")]
    Load(Diagnostics),
    /// The source did not answer in this time.
    #[error("the resolver's source gave no table in {0:?}")]
    TimedOut(Duration),
    /// This many reloads already wait.
    #[error("{0} reloads of the resolver already wait")]
    Busy(usize),
    /// This many loads have timed out and still run. The next begins when one of them returns.
    #[error("{0} loads of the resolver's source hang; it loads again when one of them returns")]
    Hung(usize),
    /// The resolver's thread is not running.
    #[error("the resolver has stopped")]
    Stopped,
}

type Constructor = Arc<dyn Fn(Option<&Path>) -> Arc<dyn TableSource> + Send + Sync>;

/// The resolver classes that a config may name. It starts with [`DEFAULT_CLASS`].
#[derive(Clone)]
pub struct Registry {
    classes: BTreeMap<String, Constructor>,
}

/// The source and the published table of one process.
pub(crate) struct Facade {
    pub(crate) source: Arc<dyn TableSource>,
    pub(crate) publisher: Publisher,
}

impl Loaded {
    /// Adds a warning for the caller of the reload.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.warnings.push(Diagnostic::warning(None, message));
    }
}

impl From<Table> for Loaded {
    fn from(table: Table) -> Self {
        Self { table, warnings: Diagnostics::default() }
    }
}

impl Registry {
    /// Adds or replaces a class. `build` gets the config's machine list, and runs once, at the
    /// start, if the config names the class.
    pub fn register<S: TableSource>(
        mut self,
        class: impl Into<String>,
        build: impl Fn(Option<&Path>) -> S + Send + Sync + 'static,
    ) -> Self {
        self.classes.insert(class.into(), Arc::new(move |path| Arc::new(build(path))));
        self
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self { classes: BTreeMap::new() }.register(DEFAULT_CLASS, MachineList::configured)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.classes.keys()).finish()
    }
}

impl Facade {
    pub(crate) fn new(config: &Config, registry: &Registry) -> Result<Self, ResolverError> {
        let settings = &config.federation;
        let class = settings.resolver_class.as_deref().map_or(DEFAULT_CLASS, str::trim);
        let build = registry.classes.get(class).ok_or_else(|| ResolverError::UnknownClass {
            class: class.into(),
            known: registry.classes.keys().cloned().collect(),
        })?;
        Ok(Self { source: build(settings.machine_list.as_deref()), publisher: Publisher::new() })
    }
}

impl NodeLocator for Snapshot {
    fn node(&self, name: &str) -> Option<&str> {
        self.sub_cluster_of_node(name).ok()
    }

    fn rack(&self, name: &str) -> Vec<&str> {
        self.sub_clusters_of_rack(name).into_iter().flatten().map(String::as_str).collect()
    }
}
