//! State that outlives the process.
//!
//! A [`Store`] keeps rows of bytes and changes them in atomic batches; it knows nothing of
//! scheduling. [`Embedded`] is one in a folder; the feature `postgres` has one that a standby can
//! take over. What the rows mean is the journal's business, and is the same on every store.
//!
//! ```
//! use fairweave::store::Embedded;
//! use fairweave::{Config, Engine};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let engine = Engine::start_stored(Config::default(), Embedded::open(&folder)?)?;
//! engine.add_node("worker-1", [("slots", 8)]).await?;
//! engine.shutdown().await?;
//!
//! let engine = Engine::start_stored(Config::default(), Embedded::open(&folder)?)?;
//! assert_eq!(engine.status().await?.nodes[0].name, "worker-1");
//! # Ok(()) }
//! ```
#![cfg_attr(not(feature = "server"), allow(dead_code, reason = "only the service reads all of it"))]

#[cfg(feature = "server")]
pub(crate) mod backup;
mod codec;
mod embedded;
pub(crate) mod entry;
pub(crate) mod footprint;
pub(crate) mod job;
pub(crate) mod journal;
mod lease;
pub(crate) mod ledger;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod state;

use std::io;

pub use embedded::Embedded;
#[cfg(feature = "server")]
pub(crate) use embedded::{private_file, private_folder, sync_folder};
pub use lease::Lease;
pub use memory::Memory;
#[cfg(feature = "postgres")]
pub use postgres::{Database, Postgres, PostgresState};
pub use state::StoredState;

use crate::federation::StateStore;
use crate::{Engine, Error, Router, Setup};
use journal::Journal;

/// Rows of bytes, by key. Keys are at most 1 KB. Calls may block, and come from one thread at a time.
pub trait Store: Send + 'static {
    /// Shows every row to `visit`, in the order of the keys, and stops at its first error.
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError>;

    /// Makes all of the changes or none, and returns once they would survive a loss of power.
    /// After an error it is not called again.
    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError>;

    /// Its lease, if another process can take it over. What was read is then relied on only while
    /// that holds. The store itself must still refuse the writes of one that was overtaken.
    fn lease(&self) -> Option<Lease> {
        None
    }
}

/// Takes one row: its key, then its value.
pub type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<(), StoreError> + 'a;

/// One change to a [`Store`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds or replaces a row.
    Put {
        /// Its key.
        key: Vec<u8>,
        /// Its value.
        value: Vec<u8>,
    },
    /// Removes a range of rows.
    Remove {
        /// The first key.
        from: Vec<u8>,
        /// The key after the last.
        until: Vec<u8>,
    },
}

/// Why a store could not be opened, read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another process has it.
    #[error("{0} is in use by another process, or by an engine that has not shut down")]
    InUse(String),
    /// What it holds is not what was written.
    #[error("the store is damaged: {0}; restore a backup, or use a new one to start empty")]
    Damaged(String),
    /// A later release wrote it.
    #[error("the store has format {found}, and this release reads up to {known}; upgrade")]
    TooNew {
        /// Its format.
        found: u64,
        /// The latest that this release knows.
        known: u64,
    },
    /// Its lease is lost, so another process may have changed it.
    #[error("this process no longer leads: {0}")]
    Deposed(String),
    /// The disk or database refused.
    #[error("{0}")]
    Unavailable(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<StoreError> for io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}

impl Engine {
    /// Starts with the nodes, apps, asks and containers that `store` holds, and keeps them there.
    /// It is [`start_durable`](Self::start_durable) with the records looked after.
    pub fn start_stored(setup: impl Into<Setup>, store: impl Store) -> Result<Self, Error> {
        Journal::<()>::open(Box::new(store), false)?.start(setup.into(), None)
    }
}

impl Router {
    /// As [`start`](Self::start), with each sub-cluster's name and store, and the store that they
    /// share. The config of `setup` replaces the one in `state`.
    pub fn start_stored(
        setup: impl Into<Setup>,
        state: impl StateStore,
        sub_clusters: impl IntoIterator<Item = (impl AsRef<str>, impl Store)>,
    ) -> Result<Self, Error> {
        let members = sub_clusters.into_iter().map(|(name, store)| {
            let start = |setup, joining| {
                Journal::<()>::open(Box::new(store), false)?.start(setup, Some(joining))
            };
            (name.as_ref().into(), start)
        });
        Self::start_each(setup.into(), std::sync::Arc::new(state), members.collect())
    }
}
