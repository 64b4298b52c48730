//! The names by which the allocator's parts refer to each other's rows.

use super::index::{Slot, slot_type};
use crate::model::{NodeId, QueueId};

slot_type!(AppSlot);
slot_type!(AskSlot);
slot_type!(
    /// One user in one leaf.
    UserSlot
);

impl Slot for NodeId {
    fn new(number: u32) -> Self {
        Self(number)
    }

    fn number(self) -> u32 {
        self.0
    }
}

impl Slot for QueueId {
    fn new(number: u32) -> Self {
        Self(number)
    }

    fn number(self) -> u32 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartitionId(u16);

impl PartitionId {
    pub(crate) const UNLABELLED: Self = Self(0);

    /// The ids of the first `count` partitions.
    pub(crate) fn first(count: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (0..count as u16).map(Self)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// One of a partition's two orders of service: for the asks that belong there and, after them, for
/// those that borrow its idle room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PartitionMode {
    pub(crate) partition: PartitionId,
    pub(crate) borrows: bool,
}

impl PartitionMode {
    /// The partition mode of the asks that belong in a partition.
    pub(crate) fn own(partition: PartitionId) -> Self {
        Self { partition, borrows: false }
    }

    /// Its place in a pair of anything that each partition mode has.
    #[inline]
    pub(crate) fn side(self) -> usize {
        self.borrows.into()
    }
}

/// Which nodes of a partition mode an ask may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeScope {
    pub(crate) mode: PartitionMode,
    /// Those that it names, or that are in its racks.
    pub(crate) named: bool,
    /// Those that satisfy its label expression.
    pub(crate) any: bool,
}

/// How far from its preferred nodes an ask will go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LocalityLevel {
    Nodes,
    Racks,
    Anywhere,
}

/// How far an app has come towards having its asks served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// In no queue, for the length of a move or reload.
    Detached,
    Held(AppLimit),
    /// Runnable, but its master would pass the master limit.
    Inactive,
    Active,
}

/// Whose limit on running apps holds an app back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AppLimit {
    Queue(QueueId),
    User,
}
