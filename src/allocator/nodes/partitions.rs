//! A partition: the nodes of one label, their totals, and the index that finds room on them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::time::Duration;

use super::best_fit::BestFit;
use super::sizes::{CommonSizes, Room};
use crate::allocator::containers::ContainerSlot;
use crate::allocator::ids::PartitionId;
use crate::allocator::index::{Sketch, Tournament};
use crate::model::{Name, NodeId, Time, Vector};
use crate::policy::Scale;

/// What decides whether an empty node could take an ask: its room and attributes.
pub(crate) type NodeKind = (Vector, BTreeMap<Name, Name>);

#[derive(Clone, Default)]
pub(crate) struct Partition {
    /// Empty for the unlabelled partition.
    pub(crate) label: Name,
    /// Whether unlabelled asks may borrow its idle room.
    pub(crate) shared: bool,
    /// Over its running nodes.
    pub(crate) total: Vector,
    pub(crate) scale: Scale,
    /// Its running nodes.
    pub(crate) nodes: BTreeSet<NodeId>,
    /// How many of them there are of each kind.
    pub(crate) kinds: BTreeMap<NodeKind, u64>,
    /// Those with room that nobody has reserved, in the order in which they take containers.
    pub(crate) open: Tournament<u64, Room>,
    pub(crate) common_sizes: CommonSizes,
    pub(crate) best_fit: BestFit,
    /// Those that somebody has reserved.
    pub(crate) reserved: BTreeSet<NodeId>,
    pub(crate) runs: Runs,
    /// When its containers with an estimate should end.
    pub(crate) endings: BTreeSet<(Time, ContainerSlot)>,
}

impl Partition {
    /// The nodes of the index on which a size may fit.
    pub(crate) fn open_for(&self, size: &Vector) -> impl Iterator<Item = NodeId> + use<> {
        let sketch = Sketch::of(size);
        let bit = self.common_sizes.bit(&sketch);
        self.open.matching(|room| room.may_hold(&sketch, bit)).into_iter().map(NodeId)
    }
}

/// How long a partition's containers have run.
#[derive(Clone, Default)]
pub(crate) struct Runs {
    /// In milliseconds. It falls at once and rises slowly, so one long run does not mislead.
    pub(crate) usual: f64,
    pub(crate) longest: Duration,
    /// The longest task of this turnover of the cluster, and of the one before. Masters do not count, as
    /// they run for as long as their tasks are kept waiting.
    pub(crate) recent: [Duration; 2],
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
    }
}

/// Every partition. The unlabelled one is first, and none is ever removed.
#[derive(Clone)]
pub(crate) struct Partitions(pub(super) Vec<Partition>);

impl Default for Partitions {
    fn default() -> Self {
        Self(vec![Partition::default()])
    }
}

impl Partitions {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn ids(&self) -> impl DoubleEndedIterator<Item = PartitionId> + Clone + use<> {
        PartitionId::first(self.len())
    }

    #[inline]
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Partition> {
        self.0.iter()
    }

    pub(crate) fn find(&self, label: &str) -> Option<PartitionId> {
        self.ids().find(|&id| self[id].label == label)
    }

    /// The size of all running nodes.
    pub(crate) fn total(&self) -> Vector {
        self.iter().fold(Vector::ZERO, |sum, partition| sum + partition.total)
    }
}

impl Index<PartitionId> for Partitions {
    type Output = Partition;

    #[inline]
    fn index(&self, id: PartitionId) -> &Partition {
        &self.0[id.index()]
    }
}

impl IndexMut<PartitionId> for Partitions {
    #[inline]
    fn index_mut(&mut self, id: PartitionId) -> &mut Partition {
        &mut self.0[id.index()]
    }
}
