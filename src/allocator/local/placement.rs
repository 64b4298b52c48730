//! Finds the node for a container, or the nodes for a gang.

use std::cell::Cell;

use super::Local;
use crate::allocator::cluster::Guard;
use crate::allocator::ids::{AskSlot, NodeScope};
use crate::allocator::nodes::NodeEntry;
use crate::config::Packing;
use crate::model::NodeId;
use crate::protocol::Outbox;

impl Local {
    /// Grants an ask its next containers. False if they do not all fit. `reserved` is a node
    /// that is known to have room for it.
    #[inline]
    pub(crate) fn place(
        &mut self,
        slot: AskSlot,
        scope: NodeScope,
        reserved: Option<NodeId>,
        out: &mut Outbox,
    ) -> bool {
        if self.asks()[slot].gang_size > 0 {
            return self.place_together(slot, scope, out);
        }
        let Some(node) = reserved.or_else(|| self.find_node(slot, scope)) else { return false };
        self.take_room(slot, node);
        self.grant(slot, node, None, out);
        self.after_grant(slot, out);
        true
    }

    /// Takes room for each member in turn, and gives it all back if one finds none.
    fn place_together(&mut self, slot: AskSlot, scope: NodeScope, out: &mut Outbox) -> bool {
        let count = self.asks()[slot].step();
        let mut nodes = Vec::new();
        while nodes.len() < count as usize
            && let Some(node) = self.find_node(slot, scope)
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
        self.end_gang_reservation_of(slot);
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
        self.note_in_gang_reservation(slot, node, true);
    }

    fn return_room(&mut self, slot: AskSlot, node: NodeId) {
        self.cluster.nodes.return_room(node, &self.cluster.apps.asks()[slot].size);
        self.note_in_gang_reservation(slot, node, false);
    }

    /// The best node that has room now: one that the ask has reserved, then the nearest to what
    /// it prefers, then by the config's packing, and last a reserved one that it leaves in time.
    #[inline]
    fn find_node(&mut self, slot: AskSlot, scope: NodeScope) -> Option<NodeId> {
        let ask = &self.asks()[slot];
        let partition = &self.partitions()[scope.mode.partition];
        if !self.containers().has_room_for(1) {
            return None;
        }
        let guard = self.master_guard(slot, scope.mode.partition);
        if ask.preferences.is_none()
            && self.reservations.nodes_of(slot).is_empty()
            && self.reservations.gang_reservation(scope.mode.partition).is_none()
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
        self.find_further(slot, scope, &guard)
    }

    fn find_further(&mut self, slot: AskSlot, scope: NodeScope, guard: &Guard) -> Option<NodeId> {
        let (ask, id) = (&self.asks()[slot], scope.mode.partition);
        let (mut visits, objected) = (0, Cell::new(false));
        let allows = |this: &Self, node| {
            let objects = this.objection(guard, slot, node).is_some();
            objected.set(objected.get() | objects);
            !objects
        };
        let reserved = self.reservations.nodes_of(slot).iter().copied().find(|&node| {
            ask.size.fits(&self.nodes[node].free)
                && self.may_use_now(slot, scope, node)
                && allows(self, node)
        });
        let open =
            |this: &Self, node| this.gang_reservation_allows(slot, node) && allows(this, node);
        let mut found = reserved;
        if found.is_none() {
            found = self.search(slot, scope, &ask.size, |node| open(self, node), &mut visits);
            self.cluster.nodes.note_search(id, &self.cluster.apps.asks()[slot].size, visits);
            let preferred = |node| {
                scope.named
                    && self.matches(
                        slot,
                        NodeScope { any: false, ..scope },
                        self.locality(slot),
                        node,
                    )
            };
            if self.cx.config.packing == Packing::Pack && found.is_some_and(|node| !preferred(node))
            {
                self.cluster.nodes.sort(id);
                let size = &self.asks()[slot].size;
                let usable = |node| {
                    Some(&self.nodes[node].free).filter(|free| {
                        size.fits(free) && self.may_use_now(slot, scope, node) && open(self, node)
                    })
                };
                found = self.partitions()[id].best_fit.search(size, usable, &mut visits).or(found);
            }
        }
        let found = found.or_else(|| self.backfill_node(slot, scope));
        if found.is_none() && objected.get() {
            self.waiting.note_kept_out(id);
        }
        self.work.nodes_visited += visits;
        found
    }
}
