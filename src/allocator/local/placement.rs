//! Finds the node for a container, or the nodes for a gang.

use std::cell::Cell;

use super::Local;
use crate::allocator::cluster::Guard;
use crate::allocator::ids::{AskSlot, Way};
use crate::allocator::nodes::NodeEntry;
use crate::config::Packing;
use crate::model::NodeId;
use crate::protocol::Outbox;

impl Local {
    /// Grants an ask its next containers. False if they do not all fit. `claimed` is a node
    /// that is known to have room for it.
    #[inline]
    pub(crate) fn place(
        &mut self,
        slot: AskSlot,
        way: Way,
        claimed: Option<NodeId>,
        out: &mut Outbox,
    ) -> bool {
        if self.asks()[slot].batch > 0 {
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
        let count = self.asks()[slot].step();
        let mut nodes = Vec::new();
        while nodes.len() < count as usize
            && let Some(node) = self.find_node(slot, way)
        {
            self.take_room(slot, node);
            nodes.push(node);
        }
        if nodes.len() < count as usize || !self.containers().has_room_for(nodes.len()) {
            nodes.into_iter().for_each(|node| self.return_room(slot, node));
            return false;
        }
        let spec = &self.asks()[slot].spec;
        let gang =
            (spec.gang.is_some() && count > 1 && !spec.loose).then(|| self.cluster.apps.new_gang());
        nodes.into_iter().for_each(|node| self.grant(slot, node, gang, out));
        self.end_booking_of(slot);
        self.after_grant(slot, out);
        // The last gang of an ask may be smaller.
        if self.progress.need(slot).is_some() && (1..count).contains(&self.asks()[slot].pending()) {
            self.remove_need(slot);
            self.add_need(slot);
        }
        true
    }

    #[inline]
    pub(super) fn take_room(&mut self, slot: AskSlot, node: NodeId) {
        self.cluster.nodes.take_room(node, &self.cluster.apps.asks()[slot].size);
        self.note_in_booking(slot, node, true);
    }

    fn return_room(&mut self, slot: AskSlot, node: NodeId) {
        self.cluster.nodes.return_room(node, &self.cluster.apps.asks()[slot].size);
        self.note_in_booking(slot, node, false);
    }

    /// The best node that has room now: one that the ask has a claim on, then the nearest to what
    /// it prefers, then by the config's packing, and last a reserved one that it leaves in time.
    #[inline]
    fn find_node(&mut self, slot: AskSlot, way: Way) -> Option<NodeId> {
        let ask = &self.asks()[slot];
        let partition = &self.partitions()[way.lane.partition];
        if !self.containers().has_room_for(1) {
            return None;
        }
        let guard = self.master_guard(slot, way.lane.partition);
        if ask.preferences.is_none()
            && self.reservations.nodes_of(slot).is_empty()
            && self.reservations.booking(way.lane.partition).is_none()
            && self.cx.offered.is_none()
            && guard.is_empty()
        {
            let first = NodeId(partition.open.top().item);
            let suits = |node: &NodeEntry| {
                ask.size.fits(&node.free)
                    && !(self.cx.config.packing == Packing::Pack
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
        let (ask, id) = (&self.asks()[slot], way.lane.partition);
        let (mut visits, objected) = (0, Cell::new(false));
        let allows = |this: &Self, node| {
            let objects = this.objection(guard, slot, node).is_some();
            objected.set(objected.get() | objects);
            !objects
        };
        let claimed = self.reservations.nodes_of(slot).iter().copied().find(|&node| {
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
            if self.cx.config.packing == Packing::Pack && found.is_some_and(|node| !preferred(node))
            {
                self.cluster.nodes.sort(id);
                let size = &self.asks()[slot].size;
                let usable = |node| {
                    Some(&self.nodes[node].free).filter(|free| {
                        size.fits(free) && self.is_candidate(slot, way, node) && open(self, node)
                    })
                };
                found = self.partitions()[id].best_fit.search(size, usable, &mut visits).or(found);
            }
        }
        let found = found.or_else(|| self.backfill_node(slot, way));
        if found.is_none() && objected.get() {
            self.waiting.note_kept_out(id);
        }
        self.work.nodes_visited += visits;
        found
    }
}
