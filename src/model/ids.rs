//! Ids. The public ones last across restarts; the dense ones are reused and never stored.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Error;

/// An app. Ids rise in the order of submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AppId(pub u64);

/// An ask, unique within its app and chosen by the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AskId(pub u64);

impl AskId {
    /// The ask that the scheduler makes for an app's master. Only [`update_ask`](crate::Scheduler::update_ask) and
    /// [`adopt`](crate::Scheduler::adopt) take it.
    pub const MASTER: Self = Self(u64::MAX);
}

/// A container. No id is used twice, even after a restart or in another sub-cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ContainerId {
    pub(crate) sub_cluster: u32,
    /// How many times the scheduler had been restored when it made the grant.
    pub(crate) epoch: u32,
    pub(crate) serial: u64,
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "app-{}", self.0)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "container-{}-{}-{}", self.sub_cluster, self.epoch, self.serial)
    }
}

/// Reads what `Display` writes.
impl FromStr for ContainerId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let mut parts = text.strip_prefix("container-")?.split('-');
            let mut part = || parts.next().filter(|part| !part.starts_with('+'));
            let (sub_cluster, epoch) = (part()?.parse().ok()?, part()?.parse().ok()?);
            let id = Self { sub_cluster, epoch, serial: part()?.parse().ok()? };
            parts.next().is_none().then_some(id)
        };
        parse().ok_or_else(|| Error::Invalid("expected an id such as container-0-1-7".into()))
    }
}

/// A queue's place in the tables of the machines. Root hands these out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub(crate) u32);

impl QueueId {
    pub(crate) const ROOT: Self = Self(0);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node's place in the tables of the machines. The driver hands these out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub(crate) u32);

impl NodeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Pairs a reply with the host's call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(pub(crate) u64);
