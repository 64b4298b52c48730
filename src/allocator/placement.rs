//! Finds the node for a container, or the nodes for a gang.

use super::Allocator;
use super::asks::AskSlot;
use super::index::Sketch;
use super::routes::{Reach, Way};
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
        true
    }

    #[inline]
    pub(super) fn take_room(&mut self, slot: AskSlot, node: NodeId) {
        self.nodes[node].free -= self.asks[slot].size;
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
        if ask.preferences.is_none()
            && ask.claims.is_empty()
            && partition.booking.is_none()
            && self.offered.is_none()
        {
            let first = NodeId(partition.open.top().item);
            if self.nodes.get(first).is_some_and(|node| ask.size.fits(&node.free)) {
                self.work.nodes_visited += 1;
                return Some(first);
            }
        }
        let mut visits = 0;
        let fits = |node| ask.size.fits(&self.nodes[node].free);
        let claimed = ask
            .claims
            .iter()
            .copied()
            .find(|&node| fits(node) && self.is_candidate(slot, way, node));
        let open = |node| self.booking_allows(slot, node);
        let found = claimed
            .or_else(|| self.search(slot, way, &ask.size, open, &mut visits))
            .or_else(|| self.backfill_node(slot, way));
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
        let emptiest = |nodes: &mut dyn Iterator<Item = &NodeId>, visits: &mut u64| {
            let accepted = nodes.inspect(|_| *visits += 1).copied().filter(|&node| accept(node));
            accepted.min_by_key(|&node| self.nodes[node].rank(self.config.packing))
        };
        let (open, sketch) = (&self.partitions[way.lane.partition.index()].open, Sketch::of(free));
        let indexed = |within: &dyn Fn(NodeId) -> bool, visits: &mut u64| {
            let accept = |node| within(NodeId(node)) && accept(NodeId(node));
            open.search(|room| sketch.may_fit(&room.0), accept, PATIENCE, visits).map(NodeId)
        };
        if let Some(preferences) = self.asks[slot].preferences.as_ref().filter(|_| way.named) {
            if let Some(node) = emptiest(&mut preferences.nodes.iter(), visits) {
                return Some(node);
            }
            let racks = preferences.racks.iter().filter(|_| preferences.reach >= Reach::Racks);
            let racks = racks.filter_map(|rack| self.racks.get(rack));
            let found = if racks.clone().all(|rack| rack.nodes.len() <= SMALL_RACK) {
                emptiest(&mut racks.flat_map(|rack| &rack.nodes), visits)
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
            Some(offered) if offered.len() <= SMALL_RACK => emptiest(&mut offered.iter(), visits),
            _ => indexed(&|_| true, visits),
        }
    }
}
