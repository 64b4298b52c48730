//! The work that changes have left for the next pass.

use std::collections::BTreeSet;

use super::Waiting;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{AskSlot, PartitionId};
use crate::model::{HashMap, NodeId, Time};

#[derive(Clone, Default)]
pub(super) struct Due {
    /// Guarantees and maximums have changed, and with them every key and what is unschedulable.
    pub(super) bounds: bool,
    /// Nodes have come, gone or changed.
    pub(super) nodes: bool,
    /// What queues hide may no longer hold.
    pub(super) queues: bool,
    /// A limit may have eased, or room that was kept from some asks may no longer be.
    pub(super) limits: bool,
    /// So may a master limit that does not depend on what is idle.
    pub(super) fixed_limits: bool,
    /// Any ask may now be served in other scopes.
    pub(super) all_asks: bool,
    /// These asks may.
    pub(super) asks: Vec<AskSlot>,
    /// By node: whether it is in its partition's `freed`.
    pub(super) freed: Vec<bool>,
    /// Changed nodes that are reserved.
    pub(super) reserved_nodes: Vec<NodeId>,
    /// Asks, with their age, in whose queue the headroom that is kept for them has grown.
    pub(super) keepers: Vec<(AskSlot, u64, PartitionId)>,
}

/// What has changed since the asks were last reviewed.
#[derive(Clone, Copy)]
pub(crate) struct Changed {
    pub(crate) bounds: bool,
    pub(crate) nodes: bool,
}

impl Changed {
    pub(crate) fn any(self) -> bool {
        self.bounds || self.nodes
    }
}

/// When asks stop holding out for their preferred places.
#[derive(Clone, Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Time, AskSlot)>,
    by_ask: HashMap<AskSlot, Time>,
    /// Asks that hold out for places and have yet to have their chance at them.
    pub(super) unarmed: Vec<AskSlot>,
}

impl Timers {
    pub(super) fn set(&mut self, ask: AskSlot, at: Option<Time>) {
        if !self.by_ask.is_empty()
            && let Some(old) = self.by_ask.remove(&ask)
        {
            self.by_time.remove(&(old, ask));
        }
        self.by_ask.extend(at.map(|at| (ask, at)));
        self.by_time.extend(at.map(|at| (at, ask)));
    }
}

impl Waiting {
    /// Whether another pass would find something new.
    pub(crate) fn has_news(&self, now: Time) -> bool {
        let room = self
            .partitions
            .iter()
            .any(|partition| partition.reopened || !partition.freed.is_empty());
        let relaxes = self.next_relaxation().is_some_and(|(at, _)| at <= now);
        room || relaxes
            || self.due.queues
            || self.due.limits
            || !self.stale.apps.is_empty()
            || !self.due.asks.is_empty()
    }

    /// Whether any ask is set aside until any change.
    pub(crate) fn guards_room(&self) -> bool {
        !self.parked.guarded_queues.is_empty()
            || self.partitions.iter().any(|partition| partition.guarded)
    }

    pub(crate) fn watches_master_limits(&self) -> bool {
        !self.parked.limited_leaves.is_empty() || !self.parked.fixed_limits.is_empty()
    }

    /// Whether every candidate that waits for room in a partition is about to try again.
    pub(crate) fn is_reopened(&self, partition: PartitionId) -> bool {
        self.partitions[partition.index()].reopened
    }

    /// The nodes of a partition whose new room has yet to be offered.
    pub(crate) fn freed(&self, partition: PartitionId) -> &[NodeId] {
        &self.partitions[partition.index()].freed
    }

    /// Moves those nodes to `freed`. `None` if there is nothing to offer; otherwise whether every candidate that
    /// waits for room must try again.
    pub(crate) fn take_freed(
        &mut self,
        cluster: &Cluster,
        id: PartitionId,
        freed: &mut Vec<NodeId>,
    ) -> Option<bool> {
        let partition = &mut self.partitions[id.index()];
        let reopened = std::mem::take(&mut partition.reopened);
        if partition.freed.is_empty() && !reopened {
            return None;
        }
        freed.extend(partition.freed.drain(..).filter(|&node| {
            cluster.nodes.get(node).is_some_and(|node| node.partition == id)
                && std::mem::take(&mut self.due.freed[node.index()])
        }));
        Some(reopened)
    }

    /// What has changed since the last call, and the asks that it may affect.
    pub(crate) fn take_changed(&mut self, cluster: &Cluster) -> (Changed, Vec<AskSlot>) {
        let changed = Changed {
            bounds: std::mem::take(&mut self.due.bounds),
            nodes: std::mem::take(&mut self.due.nodes),
        };
        let asks = match std::mem::take(&mut self.due.all_asks) {
            true => cluster.asks().slots(),
            false if changed.any() => self.parked.watching_nodes.iter().copied().collect(),
            false => Vec::new(),
        };
        (changed, asks)
    }

    /// Single asks that may be served in other scopes, if they still exist.
    pub(crate) fn take_asks(&mut self) -> Vec<AskSlot> {
        std::mem::take(&mut self.due.asks)
    }

    /// Reserved nodes that have changed.
    pub(crate) fn take_reserved_nodes(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.due.reserved_nodes)
    }

    /// Asks, with their age, whose kept headroom has grown in a partition.
    pub(crate) fn take_keepers(&mut self) -> Vec<(AskSlot, u64, PartitionId)> {
        std::mem::take(&mut self.due.keepers)
    }

    /// All that was given to [`Self::watch_limit_on`].
    pub(crate) fn take_preempted_nodes(&mut self) -> BTreeSet<(NodeId, AskSlot)> {
        std::mem::take(&mut self.parked.preempted_nodes)
    }

    /// The ask that next stops holding out for its preferred places, and when.
    pub(crate) fn next_relaxation(&self) -> Option<(Time, AskSlot)> {
        self.timers.by_time.first().copied()
    }

    /// Sets the timers of the asks that have now had their chance at the places that they prefer.
    pub(crate) fn arm_relaxations(&mut self, cluster: &Cluster) {
        std::mem::take(&mut self.timers.unarmed)
            .into_iter()
            .for_each(|ask| self.arm_relaxation(cluster, ask));
    }

    pub(crate) fn arm_relaxation(&mut self, cluster: &Cluster, slot: AskSlot) {
        if cluster.asks().get(slot).is_some_and(|ask| !ask.scopes.is_empty())
            && let Some(at) = cluster.relaxes_at(slot)
        {
            self.timers.set(slot, Some(at));
        }
    }
}
