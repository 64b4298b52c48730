//! The shared side of the resolver: one writer swaps in whole tables, and any thread reads them.
//!
//! `loom-tests` includes this file, so all that it shares comes from `crate::sync`.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::{fmt, mem};

use super::resolver::{Effect, Failure};
use super::table::{Table, UnknownName};
use crate::sync::{Arc, RwLock};

/// Reads the current table from any thread, without waiting for a load. Clones share it.
#[derive(Clone)]
pub struct Resolver {
    current: Arc<RwLock<Snapshot>>,
}

/// One version of the [`Table`]. No reload changes it.
#[derive(Clone, Debug)]
pub struct Snapshot {
    version: u64,
    table: Arc<Table>,
}

/// The only writer. It cannot be cloned.
pub(crate) struct Publisher {
    resolver: Resolver,
}

/// What is left for the shell once the [`Publisher`] has done its part.
pub(crate) enum Task<C, N> {
    Load(u64),
    Answer { callers: Vec<C>, outcome: Result<(u64, N), Failure<N>> },
}

impl Resolver {
    /// The current table, for answers that must agree with each other.
    pub fn snapshot(&self) -> Snapshot {
        self.current.read().clone()
    }

    /// The sub-cluster that holds a node now.
    pub fn sub_cluster_of_node(&self, node: &str) -> Result<String, UnknownName> {
        self.snapshot().sub_cluster_of_node(node).map(str::to_owned)
    }

    /// The sub-clusters that hold a rack now.
    pub fn sub_clusters_of_rack(&self, rack: &str) -> Result<BTreeSet<String>, UnknownName> {
        self.snapshot().sub_clusters_of_rack(rack).cloned()
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("version", &self.snapshot().version).finish()
    }
}

impl Snapshot {
    /// Counts the tables, from 1: one for each load, and for each change of the registered nodes.
    pub fn version(&self) -> u64 {
        self.version
    }
}

impl Deref for Snapshot {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl Publisher {
    /// Starts with an empty table at version 0.
    pub(crate) fn new() -> Self {
        let empty = Snapshot { version: 0, table: Arc::new(Table::default()) };
        Self { resolver: Resolver { current: Arc::new(RwLock::new(empty)) } }
    }

    pub(crate) fn resolver(&self) -> Resolver {
        self.resolver.clone()
    }

    /// Carries out the machine's effects in order, so a table is visible before its answer leaves.
    pub(crate) fn apply<C, N>(
        &mut self,
        effects: Vec<Effect<C, N>>,
        mut run: impl FnMut(Task<C, N>),
    ) {
        for effect in effects {
            match effect {
                Effect::Publish { version, table } => self.publish(version, table),
                Effect::Load(load) => run(Task::Load(load)),
                Effect::Answer { callers, outcome } => run(Task::Answer { callers, outcome }),
            }
        }
    }

    fn publish(&mut self, version: u64, table: Table) {
        let new = Snapshot { version, table: Arc::new(table) };
        let old = mem::replace(&mut *self.resolver.current.write(), new);
        // Freeing a large table is slow, so it waits until the lock is released.
        drop(old);
    }
}
