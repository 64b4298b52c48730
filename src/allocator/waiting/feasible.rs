//! Tells whether an ask may have become unschedulable because nodes have left or shrunk. Every ask is looked at
//! only if what has gone could matter to the largest that waits.

use super::Waiting;
use crate::allocator::apps::AskState;
use crate::allocator::ids::PartitionId;
use crate::allocator::nodes::{NodeKind, Partition, Partitions};
use crate::model::Vector;

#[derive(Clone, Default)]
pub(super) struct Feasible {
    /// The most that any ask has needed since the last search: in each resource of one container, in
    /// containers that start together, and in each resource of those together.
    size: Vector,
    members: u64,
    whole: Vector,
    /// The kinds of the nodes that have stopped running, or changed, since the last pass.
    withdrawn: Vec<(PartitionId, NodeKind)>,
    /// Whether a maximum has fallen below `whole`.
    max_fell: bool,
}

impl Feasible {
    pub(super) fn note_withdrawn(&mut self, partition: PartitionId, kind: NodeKind) {
        let entry = (partition, kind);
        if self.members > 0 && self.withdrawn.last() != Some(&entry) {
            self.withdrawn.push(entry);
        }
    }

    /// `lowered` is the lowest maximum that has fallen, in each resource.
    pub(super) fn note_maximums(&mut self, lowered: &Vector) {
        self.max_fell |= !self.whole.fits(lowered);
    }

    /// Whether any ask that a node of this kind could take still has a node for each member.
    fn has_like(&self, partition: &Partition, kind: &NodeKind) -> bool {
        let (needed, mut nodes) = (kind.0.least(&self.size), 0);
        partition.kinds.get(kind).is_some_and(|&same| same >= self.members)
            || partition.kinds.iter().rev().any(|((room, attributes), count)| {
                nodes += if needed.fits(room) && *attributes == kind.1 { *count } else { 0 };
                nodes >= self.members
            })
    }
}

impl Waiting {
    /// Counts an ask that waits, and that could run as things stand.
    #[inline]
    pub(crate) fn note_feasible(&mut self, ask: &AskState) {
        let feasible = &mut self.feasible;
        feasible.size = feasible.size.greatest(&ask.size);
        feasible.members = feasible.members.max(ask.step());
        feasible.whole = feasible.whole.greatest(&ask.size.times(ask.step()));
    }

    /// Whether any of those may have become unschedulable. All are then forgotten, and must be counted again.
    pub(crate) fn take_doubt(&mut self, partitions: &Partitions) -> bool {
        let withdrawn = std::mem::take(&mut self.feasible.withdrawn);
        let doubt = self.feasible.max_fell
            || !withdrawn.iter().all(|(id, kind)| self.feasible.has_like(&partitions[*id], kind));
        if doubt {
            self.feasible = Feasible::default();
        }
        doubt
    }
}
