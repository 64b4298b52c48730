//! Finds the node for a container, or the nodes for a gang.

use std::cell::Cell;

use super::Allocator;
use super::asks::AskSlot;
use super::index::Sketch;
use super::nodes::NodeEntry;
use super::progress::Guard;
use super::routes::{Reach, Way};
use crate::config::Packing;
use crate::model::{NodeId, Vector};
use crate::protocol::Outbox;

/// How many index entries are read in search of a better node once one that fits is found. It
/// bounds the search when many nodes rank well and are short of the wrong resource.
const PATIENCE: usize = 16;
/// A rack with more nodes than this is searched through the index, not one by one.
const SMALL_RACK: usize = 128;

impl Allocator {
    /// Grants an ask its next containers. False if they do not all fit. `claimed` is a node
    /// that is known to have room for it.
    #[inline]
    pub(super) fn place(
        &mut self,
        slot: AskSlot,
        way: Way,
        claimed: Option<NodeId>,
        out: &mut Outbox,
    ) -> bool {
        if self.asks[slot].batch > 0 {
            return self.place_together(slot, way, out);
        }
        let Some(node) = claimed.or_else(|| self.find_node(slot, way)) else { return false };
        self.take_room(slot, node);
        self.grant(slot, node, None, out);
        self.after_grant(slot, out);
        true
    }

    /// Takes room for each member in turn, and gives it all back if one finds none.
    fn place_together(&mut self, slot: AskSlot, way: Way, out: &mut Outbox) -> bool {
        let count = self.asks[slot].step();
        let mut nodes = Vec::new();
        while nodes.len() < count as usize
            && let Some(node) = self.find_node(slot, way)
        {
            self.take_room(slot, node);
            nodes.push(node);
        }
        if nodes.len() < count as usize || !self.containers.has_room_for(nodes.len()) {
            nodes.into_iter().for_each(|node| self.return_room(slot, node));
            return false;
        }
        let spec = &self.asks[slot].spec;
        let gang =
            spec.gang.filter(|_| count > 1 && !spec.loose).map(|_| self.containers.new_gang());
        nodes.into_iter().for_each(|node| self.grant(slot, node, gang, out));
        self.end_booking_of(slot);
        self.after_grant(slot, out);
        // The last gang of an ask may be smaller.
        if self
            .asks
            .get(slot)
            .is_some_and(|ask| ask.need.is_some() && (1..count).contains(&ask.pending()))
        {
            self.remove_need(slot);
            self.add_need(slot);
        }
        true
    }

    #[inline]
    pub(super) fn take_room(&mut self, slot: AskSlot, node: NodeId) {
        let (entry, size) = (&mut self.nodes[node], &self.asks[slot].size);
        entry.free -= *size;
        self.partitions[entry.partition.index()].best_fit.note_grant(size);
        self.index_node(node);
        self.note_in_booking(slot, node, true);
    }

    fn return_room(&mut self, slot: AskSlot, node: NodeId) {
        self.nodes[node].free += self.asks[slot].size;
        self.index_node(node);
        self.note_in_booking(slot, node, false);
    }

    /// The best node that has room now: one that the ask has a claim on, then the nearest to what
    /// it prefers, then by the config's packing, and last a reserved one that it leaves in time.
    #[inline]
    fn find_node(&mut self, slot: AskSlot, way: Way) -> Option<NodeId> {
        let ask = &self.asks[slot];
        let partition = &self.partitions[way.lane.partition.index()];
        if !self.containers.has_room_for(1) {
            return None;
        }
        let guard = self.master_guard(slot, way.lane.partition);
        if ask.preferences.is_none()
            && ask.claims.is_empty()
            && partition.booking.is_none()
            && self.offered.is_none()
            && guard.is_empty()
        {
            let first = NodeId(partition.open.top().item);
            let suits = |node: &NodeEntry| {
                ask.size.fits(&node.free)
                    && !(self.config.packing == Packing::Pack
                        && partition.best_fit.strands(&node.free, &ask.size))
            };
            if self.nodes.get(first).is_some_and(suits) {
                self.work.nodes_visited += 1;
                return Some(first);
            }
        }
        self.find_further(slot, way, &guard)
    }

    fn find_further(&mut self, slot: AskSlot, way: Way, guard: &Guard) -> Option<NodeId> {
        let (ask, id) = (&self.asks[slot], way.lane.partition);
        let (mut visits, objected) = (0, Cell::new(false));
        let allows = |this: &Self, node| {
            let objects = this.objection(guard, slot, node).is_some();
            objected.set(objected.get() | objects);
            !objects
        };
        let claimed = ask.claims.iter().copied().find(|&node| {
            ask.size.fits(&self.nodes[node].free)
                && self.is_candidate(slot, way, node)
                && allows(self, node)
        });
        let open = |this: &Self, node| this.booking_allows(slot, node) && allows(this, node);
        let mut found = claimed;
        if found.is_none() {
            found = self.search(slot, way, &ask.size, |node| open(self, node), &mut visits);
            let preferred = |node| {
                way.named && self.matches(slot, Way { any: false, ..way }, self.reach(slot), node)
            };
            if self.config.packing == Packing::Pack && found.is_some_and(|node| !preferred(node)) {
                self.sort_nodes(id);
                let size = &self.asks[slot].size;
                let usable = |node| {
                    Some(&self.nodes[node].free).filter(|free| {
                        size.fits(free) && self.is_candidate(slot, way, node) && open(self, node)
                    })
                };
                found = self.partitions[id.index()]
                    .best_fit
                    .search(size, usable, &mut visits)
                    .or(found);
            }
        }
        let found = found.or_else(|| self.backfill_node(slot, way));
        self.partitions[id.index()].guarded |= found.is_none() && objected.get();
        self.work.nodes_visited += visits;
        found
    }

    /// Whether an ask may have a node in this pass, room and claims aside.
    pub(super) fn is_candidate(&self, slot: AskSlot, way: Way, node: NodeId) -> bool {
        self.matches(slot, way, self.reach(slot), node)
            && self.offered.as_ref().is_none_or(|offered| offered.binary_search(&node).is_ok())
    }

    /// The best unclaimed candidate that `accept` takes. It has at least `free`.
    pub(super) fn search(
        &self,
        slot: AskSlot,
        way: Way,
        free: &Vector,
        accept: impl Fn(NodeId) -> bool,
        visits: &mut u64,
    ) -> Option<NodeId> {
        let accept = |node| {
            self.nodes
                .get(node)
                .is_some_and(|entry| free.fits(&entry.free) && entry.claims.is_empty())
                && self.is_candidate(slot, way, node)
                && accept(node)
        };
        let partition = &self.partitions[way.lane.partition.index()];
        let best = |nodes: &mut dyn Iterator<Item = &NodeId>, visits: &mut u64| {
            let accepted = nodes.inspect(|_| *visits += 1).copied().filter(|&node| accept(node));
            accepted.min_by_key(|&node| {
                self.nodes[node].rank(self.config.packing, &partition.best_fit.scarcity)
            })
        };
        let (open, sketch) = (&partition.open, Sketch::of(free));
        let indexed = |within: &dyn Fn(NodeId) -> bool, visits: &mut u64| {
            let accept = |node| within(NodeId(node)) && accept(NodeId(node));
            open.search(|room| sketch.may_fit(&room.0), accept, PATIENCE, visits).map(NodeId)
        };
        if let Some(preferences) = self.asks[slot].preferences.as_ref().filter(|_| way.named) {
            if let Some(node) = best(&mut preferences.nodes.iter(), visits) {
                return Some(node);
            }
            let racks = preferences.racks.iter().filter(|_| preferences.reach >= Reach::Racks);
            let racks = racks.filter_map(|rack| self.racks.get(rack));
            let found = if racks.clone().all(|rack| rack.nodes.len() <= SMALL_RACK) {
                best(&mut racks.flat_map(|rack| &rack.nodes), visits)
            } else {
                indexed(
                    &|node| preferences.racks.binary_search(&self.nodes[node].spec.rack).is_ok(),
                    visits,
                )
            };
            if found.is_some() {
                return found;
            }
        }
        match &self.offered {
            _ if !way.any => None,
            Some(offered) if offered.len() <= SMALL_RACK => best(&mut offered.iter(), visits),
            _ => indexed(&|_| true, visits),
        }
    }
}
