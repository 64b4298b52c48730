//! Finds the asks that can no longer run because nodes have left or shrunk. It looks at every ask only
//! if what has gone could matter to the largest that waits.

use super::Allocator;
use super::asks::AskSlot;
use super::partitions::{NodeKind, PartitionId};
use crate::model::Vector;
use crate::protocol::Outbox;

#[derive(Clone, Default)]
pub(super) struct State {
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

impl State {
    pub(super) fn note_withdrawn(&mut self, partition: PartitionId, kind: NodeKind) {
        let entry = (partition, kind);
        if self.members > 0 && self.withdrawn.last() != Some(&entry) {
            self.withdrawn.push(entry);
        }
    }

    pub(super) fn note_max(&mut self, before: &Vector, after: &Vector) {
        self.max_fell |= !before.least(&self.whole).fits(after);
    }
}

impl Allocator {
    /// Counts an ask that waits, and that could run as things stand.
    #[inline]
    pub(super) fn note_feasible(&mut self, slot: AskSlot) {
        let (ask, state) = (&self.asks[slot], &mut self.shrinking);
        state.size = state.size.greatest(&ask.size);
        state.members = state.members.max(ask.step());
        state.whole = state.whole.greatest(&ask.size.times(ask.step()));
    }

    /// Tells the apps whose asks have become hopeless. Bounds must be fresh. Asks that name places
    /// need none of this: every change of nodes reroutes them.
    pub(super) fn find_newly_stuck(&mut self, out: &mut Outbox) {
        let withdrawn = std::mem::take(&mut self.shrinking.withdrawn);
        if !self.shrinking.max_fell && withdrawn.iter().all(|(id, kind)| self.has_like(*id, kind)) {
            return;
        }
        self.shrinking = State::default();
        for slot in self.asks.slots() {
            if !self.waits_hopefully(slot) {
                continue;
            }
            self.work.asks_reviewed += 1;
            match self.lasting_obstacle(slot) {
                Some(_) => self.reroute(slot, out),
                None => self.note_feasible(slot),
            }
        }
    }

    /// Whether any ask that a node of this kind could take still has a node for each member.
    fn has_like(&self, partition: PartitionId, kind: &NodeKind) -> bool {
        let (kinds, members) = (&self.partitions[partition.index()].kinds, self.shrinking.members);
        let (needed, mut nodes) = (kind.0.least(&self.shrinking.size), 0);
        kinds.get(kind).is_some_and(|&same| same >= members)
            || kinds.iter().rev().any(|((room, attributes), count)| {
                nodes += if needed.fits(room) && *attributes == kind.1 { *count } else { 0 };
                nodes >= members
            })
    }

    /// Whether an ask waits and has not been found stuck.
    fn waits_hopefully(&self, slot: AskSlot) -> bool {
        let waits = |ask: &&super::AskState| ask.pending() > 0 && !ask.stuck;
        self.asks.get(slot).filter(waits).is_some_and(|ask| self.apps[ask.app].ending.is_none())
    }

    /// For the checker, once a pass has left nothing to do.
    pub(super) fn assert_stuck_asks_are_known(&self) {
        for (slot, ask) in self.asks.iter().filter(|(slot, _)| self.waits_hopefully(*slot)) {
            let (app, obstacle) = (self.apps[ask.app].id, self.lasting_obstacle(slot));
            assert_eq!(obstacle, None, "{app} was not told that {:?} is stuck", ask.id);
        }
    }
}
