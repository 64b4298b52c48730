//! Reserves nodes, so that small asks do not starve a large one, and serves and drops those reservations.

use std::collections::BTreeSet;

use super::Local;
use crate::allocator::change::Change;
use crate::allocator::ids::{AskSlot, Lane, PartitionId, Way};
use crate::allocator::reservations::Claim;
use crate::model::{NodeId, Vector};
use crate::protocol::Outbox;

impl Local {
    /// Reserves a node for an ask that does not fit. False if it may not, or no node is worth it.
    pub(crate) fn reserve(&mut self, slot: AskSlot, way: Way) -> bool {
        if self.waiting.hides_smaller_than(way.lane, &self.asks()[slot].size) {
            return false;
        }
        let node = self.cluster.node_to_reserve(slot, way, &mut self.work.nodes_visited);
        node.inspect(|&node| self.add_claim(node, Claim { ask: slot, preempts: false })).is_some()
    }

    /// Takes back the room that is kept for borrowers, as an ask that belongs in the partition has none.
    pub(super) fn displace_borrowers(&mut self, id: PartitionId, out: &mut Outbox) {
        let borrowed = Lane { partition: id, borrows: true };
        // An overdue ask that has nowhere else to run keeps its room.
        let overdue = self.reservations.overdue_asks().map(|(ask, _)| ask);
        let stays: Vec<_> = overdue.filter(|&ask| self.can_only_borrow(ask)).collect();
        let gives_way = |ask, way: Way| way.lane == borrowed && !stays.contains(&ask);
        self.end_overdue(gives_way);
        self.apply(|cluster| {
            cluster.reservations.end_booking(id, |booking| gives_way(booking.ask, booking.way))
        });
        for node in self.partitions()[id].reserved.clone() {
            let claims = self.reservations.on(node).iter().map(|claim| claim.ask);
            let borrows =
                |&ask: &AskSlot| self.way_to(ask, node).is_some_and(|way| way.lane.borrows);
            let borrowers: Vec<_> = claims.filter(borrows).collect();
            self.drop_reservations_on(node, |claim| borrowers.contains(&claim.ask), out);
        }
    }

    /// Drops the claims on a node that `which` picks, of those that evict nobody.
    pub(super) fn drop_reservations_on(
        &mut self,
        node: NodeId,
        which: impl Fn(&Claim) -> bool,
        out: &mut Outbox,
    ) {
        for claim in self.reservations.on(node).to_vec() {
            if !claim.preempts && which(&claim) {
                self.drop_claim(node, claim, out);
            }
        }
    }

    /// Gives up the room that is kept in a partition in which nothing ends.
    pub(super) fn give_up_if_stalled(&mut self, id: PartitionId, out: &mut Outbox) {
        if self.stalls_at(id).is_some_and(|at| at <= self.cx.now) {
            self.apply(|cluster| cluster.reservations.stall(id));
            for node in self.partitions()[id].reserved.clone() {
                self.drop_reservations_on(node, |_| true, out);
            }
        }
    }

    pub(super) fn add_claim(&mut self, node: NodeId, claim: Claim) {
        let (app, partition) = (self.asks()[claim.ask].app, self.nodes[node].partition);
        self.cluster.reservations.add(node, claim, app, partition);
        self.count_reserved(claim, partition, 1);
        self.cluster.nodes.reserve(node);
    }

    pub(super) fn drop_claim(&mut self, node: NodeId, claim: Claim, out: &mut Outbox) {
        let app = self.asks()[claim.ask].app;
        self.apply(|cluster| cluster.reservations.remove(node, claim, app));
        if self.reservations.on(node).is_empty() {
            self.cluster.nodes.unreserve(node);
        }
        self.count_reserved(claim, self.nodes[node].partition, -1);
        if claim.preempts {
            self.spare_needless(node, out);
            if self.reservations.preempting(claim.ask) == 0 {
                self.spare_distant(claim.ask, out);
            }
        }
    }

    /// Counts a reservation in its app's place in the order, as if it ran. Otherwise the app would stay
    /// first, reserve all that it may, and in the end hold far more than its share.
    pub(super) fn count_reserved(&mut self, claim: Claim, partition: PartitionId, sign: i64) {
        if !claim.preempts {
            let ask = &self.asks()[claim.ask];
            let (app, change) = (ask.app, Vector::from_fn(|at| sign * ask.size[at]));
            self.apply(|cluster| cluster.apps.count_reserved(app, partition, &change));
            self.apply(|cluster| {
                cluster.queues.count_reserved(cluster.apps[app].queue, partition, &change)
            });
        }
    }

    pub(super) fn count_reservations_of(&mut self, ask: AskSlot, sign: i64) {
        let nodes: BTreeSet<_> = self.reservations.nodes_of(ask).iter().copied().collect();
        for node in nodes {
            for claim in
                self.reservations.on(node).to_vec().into_iter().filter(|claim| claim.ask == ask)
            {
                self.count_reserved(claim, self.nodes[node].partition, sign);
            }
        }
    }

    /// Drops the claim, if any, that a grant on a node has met.
    pub(super) fn use_claim(&mut self, ask: AskSlot, node: NodeId, out: &mut Outbox) {
        if let Some(claim) = self.reservations.find(ask, node) {
            self.drop_claim(node, claim, out);
        }
    }

    pub(super) fn drop_claims_on(&mut self, node: NodeId, out: &mut Outbox) {
        while let Some(&claim) = self.reservations.on(node).last() {
            self.drop_claim(node, claim, out);
        }
    }

    /// Drops the reservations and the booking of an ask that has run into a limit in one
    /// partition. Those elsewhere stay, or it would make and drop them for ever. So do its holds, as
    /// the evictions may bring it back under the limit.
    pub(super) fn drop_reservations(&mut self, ask: AskSlot, id: PartitionId, out: &mut Outbox) {
        self.apply(|cluster| cluster.reservations.end_booking(id, |booking| booking.ask == ask));
        let mut nodes = self.reservations.nodes_of(ask).to_vec();
        nodes.retain(|&node| self.nodes[node].partition == id);
        for node in nodes {
            if let Some(claim) = self.reservations.find(ask, node).filter(|claim| !claim.preempts) {
                self.drop_claim(node, claim, out);
            }
        }
    }

    /// Drops the claims that an ask no longer needs, or on nodes that no longer suit it.
    pub(super) fn review_claims(&mut self, ask: AskSlot, out: &mut Outbox) {
        if self.asks()[ask].batch > 0 || self.reservations.overdue_nodes(ask).is_some() {
            self.review_booking(ask);
        }
        let mut needed = self.asks()[ask].pending();
        // Holds are kept before reservations, as their room is on its way.
        let claims = self.reservations.nodes_of(ask).iter();
        let mut claims: Vec<_> =
            claims.filter_map(|&node| Some((node, self.reservations.find(ask, node)?))).collect();
        claims.sort_by_key(|(_, claim)| !claim.preempts);
        for (node, claim) in claims {
            let size = &self.asks()[ask].size;
            let reachable = if claim.preempts {
                size.fits(&self.nodes[node].room)
            } else {
                self.could_hold(node, size)
            };
            if needed > 0 && reachable && self.way_to(ask, node).is_some() {
                needed -= 1;
            } else {
                self.use_claim(ask, node, out);
            }
        }
    }

    pub(super) fn review_claims_on(&mut self, node: NodeId, out: &mut Outbox) {
        for claim in self.reservations.on(node).to_vec() {
            self.review_claims(claim.ask, out);
        }
    }

    /// Grants the claims on a node that now fit, and drops those that a limit has overtaken.
    pub(super) fn serve_claims(&mut self, node: NodeId, out: &mut Outbox) {
        for claim in self.reservations.on(node).to_vec() {
            let ask = claim.ask;
            if !self.reservations.on(node).contains(&claim) {
                continue;
            }
            let Some(way) = self.way_to(ask, node).filter(|&way| self.is_candidate(ask, way, node))
            else {
                continue;
            };
            if self.asks()[ask].is_master() {
                self.refresh_shares();
            }
            if self.broken_limit(ask, way.lane, self.asks()[ask].step()).is_some() {
                self.drop_reservations(ask, way.lane.partition, out);
                if claim.preempts {
                    self.waiting.watch_limit_on(node, ask);
                }
            } else if self
                .objection(&self.master_guard(ask, way.lane.partition), ask, node)
                .is_some()
            {
                self.drop_claim(node, claim, out);
            } else if self.asks()[ask].size.fits(&self.nodes[node].free) {
                self.place(ask, way, Some(node), out);
            }
        }
        self.drop_hopeless_holds(node, out);
    }

    /// Offers a held node again once the limit in its claimant's way has lifted. The ask itself may
    /// be hidden with others of its size, which have no room.
    pub(super) fn retry_holds(&mut self) {
        for (node, ask) in self.waiting.take_limited_holds() {
            let holds = self.reservations.on(node).contains(&Claim { ask, preempts: true });
            let Some(way) = holds.then(|| self.way_to(ask, node)).flatten() else { continue };
            if self.asks()[ask].is_master() {
                self.refresh_shares();
            }
            if self.broken_limit(ask, way.lane, self.asks()[ask].step()).is_some() {
                self.waiting.watch_limit_on(node, ask);
            } else {
                self.wake(Change::NodeAffected(node));
            }
        }
    }
}
