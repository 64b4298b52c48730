//! A partition: the nodes of one label, their totals, and the index that finds room on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Allocator;
use super::accounts::Account;
use super::best_fit::BestFit;
use super::booking::Booking;
use super::containers::ContainerSlot;
use super::index::{Largest, Smallest, Tournament};
use super::parking::Classes;
use crate::model::{Error, Name, NodeId, Time, Vector, limits};
use crate::policy::Scale;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PartitionId(u16);

impl PartitionId {
    pub(super) const UNLABELLED: Self = Self(0);

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

/// One of a partition's two orders of service: for the asks that belong there and, after them, for
/// those that borrow its idle room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub(super) partition: PartitionId,
    pub(super) borrows: bool,
}

impl Lane {
    /// The lane of the asks that belong in a partition.
    pub(super) fn own(partition: PartitionId) -> Self {
        Self { partition, borrows: false }
    }

    /// Its place in a pair of anything that each lane has.
    #[inline]
    pub(super) fn side(self) -> usize {
        self.borrows.into()
    }
}

/// What decides whether an empty node could take an ask: its room and attributes.
pub(super) type NodeKind = (Vector, BTreeMap<Name, Name>);

#[derive(Clone, Default)]
pub(super) struct Partition {
    /// Empty for the unlabelled partition.
    pub(super) label: Name,
    /// Whether unlabelled asks may borrow its idle room.
    pub(super) shared: bool,
    /// Over its running nodes.
    pub(super) total: Vector,
    pub(super) scale: Scale,
    /// Its running nodes.
    pub(super) nodes: BTreeSet<NodeId>,
    /// How many of them there are of each kind.
    pub(super) kinds: BTreeMap<NodeKind, u64>,
    /// Those with room that nobody has a claim on, in the order in which they take containers.
    pub(super) open: Tournament<u64, Largest>,
    pub(super) best_fit: BestFit,
    /// Those that somebody has a claim on.
    pub(super) claimed: BTreeSet<NodeId>,
    /// Those that have gained room since the last pass.
    pub(super) freed: Vec<NodeId>,

    /// For each lane.
    pub(super) classes: [Classes; 2],
    /// Routes that are parked until any node has room for their size.
    pub(super) awaiting_room: Tournament<u64, Smallest>,
    pub(super) booking: Option<Booking>,
    /// Whether room may be kept for an ask, on nodes or under a maximum.
    pub(super) keeps_room: bool,
    /// Whether a master was kept from a node that had room for it.
    pub(super) guarded: bool,
    /// Whether every route that waits for room must try again.
    pub(super) reopened: bool,
    pub(super) runs: Runs,
    /// When its containers with an estimate should end.
    pub(super) endings: BTreeSet<(Time, ContainerSlot)>,
}

/// How long a partition's containers have run.
#[derive(Clone, Default)]
pub(super) struct Runs {
    /// In milliseconds. It falls at once and rises slowly, so one long run does not mislead.
    pub(super) usual: f64,
    pub(super) longest: Duration,
    /// The longest task since the last [review](super::overdue), and in the turnover before it. Masters
    /// do not count, as they run for as long as their tasks are kept waiting.
    pub(super) recent: [Duration; 2],
    /// When one last ended or, before that, when room was first kept.
    pub(super) last_end: Option<Time>,
    /// Whether none has ended for so long that no room is kept.
    pub(super) stalled: bool,
}

impl Runs {
    #[inline]
    pub(super) fn note_end(&mut self, started: Time, now: Time, master: bool) {
        let millis = now.as_millis().saturating_sub(started.as_millis());
        self.usual = (millis as i64 as f64).min(2.0 * self.usual + 1.0);
        self.longest = self.longest.max(now - started);
        if !master {
            self.recent[0] = self.recent[0].max(now - started);
        }
        (self.last_end, self.stalled) = (Some(now), false);
    }
}

impl Allocator {
    pub(super) fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + Clone + use<> {
        (0..self.partitions.len() as u16).map(PartitionId)
    }

    pub(super) fn find_partition(&self, label: &str) -> Option<PartitionId> {
        self.partition_ids().find(|id| self.partitions[id.index()].label == label)
    }

    /// The partition of a label, which is made if the label is new.
    pub(super) fn partition_for(&mut self, label: &Name) -> Result<PartitionId, Error> {
        if let Some(id) = self.find_partition(label) {
            return Ok(id);
        }
        Error::within("node labels", self.partitions.len(), limits::LABELS)?;
        let shared = self.config.shared_labels.contains(label);
        self.partitions.push(Partition { label: label.clone(), shared, ..Partition::default() });
        self.queues.values_mut().for_each(|queue| queue.accounts.push(Account::default()));
        self.stale.bounds = true;
        self.stale.routes |= shared;
        self.restate_masters();
        Ok(PartitionId(self.partitions.len() as u16 - 1))
    }

    pub(super) fn rescale(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id.index()];
        partition.scale = Scale::new(&partition.total, &self.names, &self.config.resources);
        self.review_scarcity(id);
    }

    /// The room that no container holds, which is negative if nodes have left or shrunk.
    pub(super) fn idle(&self, id: PartitionId) -> Vector {
        self.partitions[id.index()].total - self.account(crate::model::QueueId::ROOT, id).used
    }
}
