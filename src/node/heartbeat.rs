//! What a worker reports.

use serde::{Deserialize, Serialize};

use crate::model::ContainerId;
use crate::protocol::NodeCall;

/// A worker's report. The default one says only that the worker is alive and well.
///
/// ```
/// let report = fairweave::Heartbeat::new().acknowledge(7).healthy(false);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub(crate) unhealthy: bool,
    pub(crate) acknowledged: u64,
    pub(crate) exited: Vec<ContainerId>,
    pub(crate) running: Option<Vec<ContainerId>>,
}

impl Heartbeat {
    /// The worker is alive and well, and has no news.
    pub fn new() -> Self {
        Self::default()
    }

    /// An unhealthy node gets no new containers until a heartbeat says that it is well again.
    pub fn healthy(self, healthy: bool) -> Self {
        Self { unhealthy: !healthy, ..self }
    }

    /// The worker has carried out every command up to this number.
    pub fn acknowledge(self, number: u64) -> Self {
        Self { acknowledged: number, ..self }
    }

    /// These containers have ended, by themselves or on command. Their room is freed.
    pub fn exited(self, containers: impl IntoIterator<Item = ContainerId>) -> Self {
        Self { exited: containers.into_iter().collect(), ..self }
    }

    /// All that run. A container that is left out, though its launch was acknowledged, has ended.
    /// For one that should not run, the worker gets a command to stop it.
    pub fn running(self, containers: impl IntoIterator<Item = ContainerId>) -> Self {
        Self { running: Some(containers.into_iter().collect()), ..self }
    }
}

impl From<Heartbeat> for NodeCall {
    fn from(Heartbeat { unhealthy, acknowledged, exited, running }: Heartbeat) -> Self {
        Self::Heartbeat { healthy: !unhealthy, acknowledged, exited, running }
    }
}
