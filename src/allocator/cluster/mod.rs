//! The parts side by side, and the rules that read more than one of them. Nothing here changes anything.

mod deadlock;
mod explain;
mod gangs;
mod headroom;
mod limits;
mod masters;
mod needs;
mod obstacles;
mod reserving;
mod scopes;

pub(crate) use deadlock::{Deadlock, Stalled};
pub(crate) use explain::located;
pub(crate) use limits::{Limit, Wakeup};
pub(crate) use masters::Guard;
pub(crate) use obstacles::Obstacle;

use super::apps::{Apps, AskState};
use super::containers::Containers;
use super::context::Context;
use super::ids::{AskSlot, PartitionId, UserSlot};
use super::index::Slab;
use super::nodes::{Nodes, Partitions};
use super::progress::Progress;
use super::queues::{Account, Basis, Queues, UserState};
use super::reservations::Reservations;
use crate::model::QueueId;

/// All that is true of the cluster. Who waits, and in which order, is not part of it.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) cx: Context,
    pub(crate) nodes: Nodes,
    pub(crate) queues: Queues,
    pub(crate) apps: Apps,
    pub(crate) reservations: Reservations,
    pub(crate) progress: Progress,
}

impl Cluster {
    #[inline]
    pub(crate) fn asks(&self) -> &Slab<AskSlot, AskState> {
        self.apps.asks()
    }

    #[inline]
    pub(crate) fn containers(&self) -> &Containers {
        self.apps.containers()
    }

    #[inline]
    pub(crate) fn users(&self) -> &Slab<UserSlot, UserState> {
        self.queues.users()
    }

    #[inline]
    pub(crate) fn partitions(&self) -> &Partitions {
        self.nodes.partitions()
    }

    #[inline]
    pub(crate) fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + Clone + use<> {
        self.partitions().ids()
    }

    #[inline]
    pub(crate) fn account(&self, queue: QueueId, partition: PartitionId) -> &Account {
        self.queues.account(queue, partition)
    }

    /// The queue, its parent, and so on up to root.
    #[inline]
    pub(crate) fn lineage(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        self.queues.lineage(queue)
    }

    #[inline]
    pub(crate) fn basis(&self) -> Basis<'_> {
        Basis { cx: &self.cx, partitions: self.partitions() }
    }

    /// For a write to the queues that needs the partitions' sizes.
    #[inline]
    pub(crate) fn queues_mut(&mut self) -> (&mut Queues, Basis<'_>) {
        (&mut self.queues, Basis { cx: &self.cx, partitions: self.nodes.partitions() })
    }
}
