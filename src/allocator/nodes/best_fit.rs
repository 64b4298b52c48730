//! Packing: which of the nodes with room spares most of what is scarce.
//!
//! A partition's resources are ranked by scarcity: first the one that the fewest nodes have, then the one
//! of which there are the fewest units. A container goes to a node with as few rare resources as it can,
//! and of a usual size, and there to the one with the least left of the scarcest, then of the next. It passes over a node on
//! which it would *strand* the scarcest resource, by leaving too little of the others to use it with.

use std::collections::BTreeSet;

use super::partitions::NodeKind;
use crate::model::limits::RESOURCE_KINDS;
use crate::model::{NodeId, Vector};

/// How many resources a node is ranked by.
const RANKED: usize = 3;
/// The bits of a rank for each of them: six of exponent, and enough digits for whole numbers to 256.
const BITS: u32 = 13;
/// A resource is stranded if less than this part of what usually goes with it is left.
const ENOUGH: f32 = 0.5;
/// The weight that past grants keep in what is usual, at each new one.
const MEMORY: f32 = 0.995;
/// How often a search may look into the sorted nodes before it settles for any that fits.
const SEEKS: usize = 64;

/// The order of one partition's resources.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Scarcity {
    /// The scarcest first. A partition with fewer repeats its last.
    ranked: [usize; RANKED],
    /// Those that only some of its nodes have.
    rare: [bool; RESOURCE_KINDS],
    /// Those that all have.
    common: [bool; RESOURCE_KINDS],
    /// A node with more than this of one of them is unusually large: up to twice the mean.
    usual: Vector,
}

impl Scarcity {
    pub(crate) fn of<'a>(
        kinds: impl Iterator<Item = (&'a NodeKind, &'a u64)>,
        total: &Vector,
    ) -> Self {
        let (mut nodes, mut having) = (0, [0; RESOURCE_KINDS]);
        for ((room, _), count) in kinds {
            nodes += count;
            for (having, figure) in having.iter_mut().zip(room.0) {
                *having += if (1..Vector::NO_LIMIT).contains(&figure) { *count } else { 0 };
            }
        }
        let mut present: Vec<_> = (0..RESOURCE_KINDS).filter(|&at| having[at] > 0).collect();
        present.sort_by_key(|&at| (having[at], total[at]));
        Self {
            ranked: std::array::from_fn(|at| {
                present.get(at).or(present.last()).map_or(0, |&at| at)
            }),
            rare: having.map(|having| (1..nodes).contains(&having)),
            common: having.map(|having| having > 0 && having == nodes),
            usual: Vector::from_fn(|at| match (total[at] as u64).checked_div(nodes) {
                Some(mean @ 1..) if having[at] == nodes => (2_i64 << mean.ilog2()).max(mean as i64),
                _ => i64::MAX,
            }),
        }
    }

    /// Higher for a node with more rare resources, up to three, and then for an unusually large one.
    pub(super) fn rarity(&self, room: &Vector) -> u8 {
        let rare = (0..RESOURCE_KINDS).filter(|&at| self.rare[at] && room[at] > 0).count();
        2 * rare.min(3) as u8 + u8::from((0..RESOURCE_KINDS).any(|at| room[at] > self.usual[at]))
    }

    /// Lower for a node that should take a container sooner. One that is out of a common resource
    /// seldom fits anything, so it comes after the others of its rarity.
    #[inline]
    pub(crate) fn rank(&self, rarity: u8, free: &Vector) -> u64 {
        let spent = self.ranked.iter().any(|&at| self.common[at] & (free[at] <= 0));
        (u64::from(rarity) << 1 | u64::from(spent)) << (RANKED as u32 * BITS) | self.digits(free)
    }

    /// The ranked resources, each rounded down.
    #[inline]
    fn digits(&self, amount: &Vector) -> u64 {
        const SHIFT: u32 = 23 - (BITS - 6);
        const HALF: i32 = (0.5_f32.to_bits() >> SHIFT) as i32;
        self.ranked.iter().fold(0, |digits, &at| {
            digits << BITS | (((amount[at] as f32).to_bits() as i32 >> SHIFT) - HALF).max(0) as u64
        })
    }
}

#[derive(Clone, Default)]
pub(crate) struct BestFit {
    pub(crate) scarcity: Scarcity,
    /// A fading sum of the grants that took the scarcest resource, in the ranked resources.
    usual: [f32; RANKED],
    /// The nodes with room, by rank. Most grants go to the first, which the partition's index knows too,
    /// so this is only brought up to date for those that do not.
    pub(crate) sorted: BTreeSet<(u64, NodeId)>,
    /// The nodes that have changed since.
    pub(crate) unsorted: Vec<NodeId>,
}

impl BestFit {
    pub(super) fn set_scarcity(&mut self, scarcity: Scarcity) {
        (self.scarcity, self.usual) = (scarcity, [0.0; RANKED]);
    }

    #[inline]
    pub(super) fn note_grant(&mut self, size: &Vector) {
        if size[self.scarcity.ranked[0]] > 0 {
            for (usual, at) in self.usual.iter_mut().zip(self.scarcity.ranked) {
                *usual = *usual * MEMORY + size[at] as f32;
            }
        }
    }

    /// Whether a container would strand what is left of the scarcest resource, which was usable before.
    #[inline]
    pub(crate) fn strands(&self, free: &Vector, size: &Vector) -> bool {
        let stranded = |left: [f32; RANKED]| {
            (1..RANKED).any(|at| left[at] * self.usual[0] < ENOUGH * self.usual[at] * left[0])
        };
        let ranked = self.scarcity.ranked;
        stranded(ranked.map(|at| (free[at] - size[at]) as f32))
            && !stranded(ranked.map(|at| free[at] as f32))
    }

    /// The first node by rank that `free_if_usable` takes and on which `size` strands nothing, or else
    /// the first that it takes. `None` may only mean that the search gave up.
    pub(crate) fn search<'a>(
        &self,
        size: &Vector,
        free_if_usable: impl Fn(NodeId) -> Option<&'a Vector>,
        visits: &mut u64,
    ) -> Option<NodeId> {
        let rarity = |rank: u64| rank >> (RANKED as u32 * BITS + 1);
        let needed = self.scarcity.digits(size);
        let (mut from, mut first) = ((needed, NodeId(0)), None);
        for _ in 0..SEEKS {
            *visits += 1;
            let Some(&(rank, node)) = self.sorted.range(from..).next() else { break };
            if first.is_some_and(|(first, _)| rarity(first) < rarity(rank)) {
                break;
            }
            // The bits of each resource and of those after it.
            let mut tails = (1..=RANKED as u32).rev().map(|count| (1_u64 << (count * BITS)) - 1);
            from = if let Some(tail) = tails.find(|tail| rank & tail < needed & tail) {
                (rank & !tail | needed & tail, NodeId(0))
            } else if let Some(free) = free_if_usable(node) {
                if !self.strands(free, size) {
                    return Some(node);
                }
                first.get_or_insert((rank, node));
                (rank + 1, NodeId(0))
            } else {
                (rank, NodeId(node.0 + 1))
            };
        }
        first.map(|(_, node)| node)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn amount() -> impl Strategy<Value = Vector> {
        (0..40_i64, 0..9_i64, 0..4_i64).prop_map(|(a, b, c)| Vector([a, b, c, 0, 0, 0, 0, 0]))
    }

    proptest! {
        #[test]
        fn a_search_finds_what_a_scan_finds(
            nodes in prop::collection::vec(amount(), 1..30), usual in amount(), size in amount(),
        ) {
            let kinds: Vec<NodeKind> = nodes.iter().map(|&room| (room, Default::default())).collect();
            let total = nodes.iter().fold(Vector::ZERO, |sum, &room| sum + room);
            let mut index = BestFit::default();
            index.set_scarcity(Scarcity::of(kinds.iter().map(|kind| (kind, &1)), &total));
            index.note_grant(&usual);
            let scarcity = index.scarcity;
            let rank = |room: &Vector| scarcity.rank(scarcity.rarity(room), room);
            index.sorted = nodes.iter().map(rank).zip((0..).map(NodeId)).collect();

            let order = |&(at, room): &(usize, &Vector)| {
                (scarcity.rarity(room), index.strands(room, &size), scarcity.ranked.map(|at| room[at]), at)
            };
            let best = nodes.iter().enumerate().filter(|(_, room)| size.fits(room)).min_by_key(order);
            let found = index.search(&size, |node| Some(&nodes[node.index()]).filter(|room| size.fits(room)), &mut 0);
            prop_assert_eq!(found, best.map(|(at, _)| NodeId(at as u32)));
        }
    }
}
