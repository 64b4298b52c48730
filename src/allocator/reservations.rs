//! Claims on nodes: reservations, which keep small asks from starving a large one, and the holds
//! that keep preempted room for the ask that it was made for.
//!
//! A node with a claim on it is out of the index. Only its claimants get its room, and asks whose
//! estimate shows that they will not delay a reservation.

use std::time::Duration;

use super::Allocator;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::nodes::NodeEntry;
use super::partitions::{Lane, Partition, PartitionId, Runs};
use super::routes::Way;
use crate::config::Packing;
use crate::model::{HashMap, NodeId, Time, Vector};
use crate::protocol::Outbox;

/// The least time for which nothing must have ended before kept room is given up.
const LEAST_STALL: Duration = Duration::from_secs(3600);

/// How many of the next containers to end are read in search of the node that has room first.
const ENDINGS_READ: usize = 256;

/// Room on a node that is kept for one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    pub(super) ask: AskSlot,
    /// Whether containers are evicted for it.
    pub(super) preempts: bool,
}

impl Allocator {
    /// How many nodes a part of a partition is, rounded up.
    fn node_count(&self, partition: PartitionId, part: f64) -> usize {
        (self.partitions[partition.index()].nodes.len() as f64 * part).ceil() as usize
    }

    pub(super) fn may_reserve_in(&self, id: PartitionId) -> bool {
        let partition = &self.partitions[id.index()];
        partition.booking.is_none()
            && self.offered.is_none()
            && !partition.runs.stalled
            && partition.claimed.len() < self.node_count(id, self.config.reservations.total)
    }

    /// Reserves a node for an ask that does not fit. False if it may not, or no node is worth it.
    pub(super) fn reserve(&mut self, slot: AskSlot, way: Way) -> bool {
        let ask = &self.asks[slot];
        let partition = way.lane.partition;
        let wanted = ask.claims.len() as u64 + 1;
        let allowed = ask.batch == 0
            && self.may_keep_room(slot, way)
            && wanted <= ask.pending()
            && self.may_reserve_in(partition)
            && self.apps[ask.app].reserved
                < self.node_count(partition, self.config.reservations.per_app)
            && !self.partitions[partition.index()].classes[way.lane.side()]
                .hides_smaller_than(&ask.size)
            && self.broken_limit(slot, way.lane, wanted).is_none()
            && !(self.is_guarded(slot) && self.hindrance_with_room(slot, way.lane).is_some());
        if !allowed {
            return false;
        }
        // A node with nothing to spare loses nothing to smaller asks, and will be offered again
        // when it has something.
        let crumb = self.crumb_of(&ask.size);
        let guard = self.master_guard(slot, partition);
        let worthwhile =
            |node| self.could_hold(node, &ask.size) && self.objection(&guard, slot, node).is_none();
        let mut visits = 0;
        let mut search = |free: &Vector| self.search(slot, way, free, worthwhile, &mut visits);
        let mut node = search(&crumb);
        // Packing puts the fullest node first, and the one with the least to wait for is wanted.
        if node.is_some() && self.config.packing == Packing::Pack {
            let mut parts = [0.875, 0.75, 0.5, 0.25].into_iter();
            node = parts.find_map(|part| search(&ask.size.scaled(part).greatest(&crumb))).or(node);
        }
        let suits = |node| self.is_candidate(slot, way, node) && worthwhile(node);
        let node = node.map(|node| self.sooner_node(node, &ask.size, suits).unwrap_or(node));
        self.work.nodes_visited += visits;
        node.inspect(|&node| self.add_claim(node, Claim { ask: slot, preempts: false })).is_some()
    }

    /// An unclaimed node on which, by the estimates, `size` fits sooner than on `node`.
    fn sooner_node(
        &self,
        node: NodeId,
        size: &Vector,
        suits: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let endings = &self.partitions[self.nodes[node].partition.index()].endings;
        if endings.is_empty() || self.config.hadoop_rules {
            return None;
        }
        let ((start, _), mut free) = (self.expected_fit(node, size)?, HashMap::default());
        endings.iter().take(ENDINGS_READ).take_while(|&&(end, _)| end < start).find_map(
            |&(_, slot)| {
                let (container, id) = (&self.containers[slot], self.containers[slot].node);
                let free = free.entry(id).or_insert(self.nodes[id].free);
                *free += self.asks[container.ask].size;
                (size.fits(free) && self.nodes[id].claims.is_empty() && suits(id)).then_some(id)
            },
        )
    }

    /// Whether room may be kept for an ask by one way. Hadoop keeps none for a borrower.
    pub(super) fn may_keep_room(&self, slot: AskSlot, way: Way) -> bool {
        let own = Lane::own(way.lane.partition);
        let belongs =
            || self.asks[slot].routes.iter().any(|&route| self.routes[route].way.lane == own);
        !way.lane.borrows || !self.config.hadoop_rules && !belongs()
    }

    /// Takes back the room that is kept for borrowers, as an ask that belongs in the partition has none.
    pub(super) fn displace_borrowers(&mut self, id: PartitionId, out: &mut Outbox) {
        let borrowed = Lane { partition: id, borrows: true };
        // An overdue ask that has nowhere else to run keeps its room.
        let overdue = self.overdue_asks().map(|(ask, _)| ask);
        let stays: Vec<_> = overdue.filter(|&ask| self.can_only_borrow(ask)).collect();
        self.end_overdue(|ask, way| way.lane == borrowed && !stays.contains(&ask));
        let partition = &mut self.partitions[id.index()];
        partition.reopened |= partition
            .booking
            .take_if(|own| own.way.lane == borrowed && !stays.contains(&own.ask))
            .is_some();
        for node in partition.claimed.clone() {
            let claims = self.nodes[node].claims.iter().map(|claim| claim.ask);
            let borrows =
                |&ask: &AskSlot| self.way_to(ask, node).is_some_and(|way| way.lane.borrows);
            let borrowers: Vec<_> = claims.filter(borrows).collect();
            self.drop_reservations_on(node, |claim| borrowers.contains(&claim.ask), out);
        }
    }

    pub(super) fn drop_reservations_on(
        &mut self,
        node: NodeId,
        which: impl Fn(&Claim) -> bool,
        out: &mut Outbox,
    ) {
        for claim in self.nodes.get(node).map(|node| node.claims.clone()).unwrap_or_default() {
            if !claim.preempts && which(&claim) {
                self.drop_claim(node, claim, out);
            }
        }
    }

    /// When a partition's containers will have run for so much longer than any before, and than their
    /// estimates, that the room kept there is better used than left idle.
    pub(super) fn stalls_at(&self, partition: &Partition) -> Option<Time> {
        let Runs { longest, last_end, .. } = partition.runs;
        let since = last_end.filter(|_| partition.keeps_room && !self.config.hadoop_rules)?;
        let expected = partition.endings.last().map_or(Time::ZERO, |&(end, _)| end);
        Some(since.max(expected) + longest.saturating_mul(2).max(LEAST_STALL))
    }

    /// Gives up the room that is kept in a partition in which nothing ends.
    pub(super) fn give_up_if_stalled(&mut self, id: PartitionId, out: &mut Outbox) {
        if self.stalls_at(&self.partitions[id.index()]).is_none_or(|at| at > self.now) {
            return;
        }
        let partition = &mut self.partitions[id.index()];
        (partition.keeps_room, partition.runs.stalled, partition.reopened) = (false, true, true);
        partition.booking = None;
        self.stale.hidden = true;
        for node in partition.claimed.clone() {
            self.drop_reservations_on(node, |_| true, out);
        }
    }

    /// Whether estimates say when the room that is kept for an ask will be ready, and that is still ahead.
    pub(super) fn has_expected_start(&self, slot: AskSlot) -> bool {
        let ask = &self.asks[slot];
        let bookings = self.partitions.iter().filter_map(|partition| partition.booking.as_ref());
        let booked =
            bookings.filter(|booking| booking.ask == slot).filter_map(|booking| booking.start);
        let reserved = ask.claims.iter().filter_map(|&node| self.expected_fit(node, &ask.size));
        booked.chain(reserved.map(|(start, _)| start)).any(|start| start > self.now)
    }

    /// The least that a smaller ask could take of the resources that `size` needs.
    pub(super) fn crumb_of(&self, size: &Vector) -> Vector {
        Vector::from_fn(|at| size[at].min(self.minimum[at].max(1)))
    }

    /// Whether `size` would fit once the tasks on a node have ended.
    pub(super) fn could_hold(&self, node: NodeId, size: &Vector) -> bool {
        size.fits(&(self.nodes[node].room - self.nodes[node].masters))
    }

    pub(super) fn add_claim(&mut self, node: NodeId, claim: Claim) {
        let ask = &mut self.asks[claim.ask];
        ask.claims.push(node);
        ask.holds += u32::from(claim.preempts);
        self.apps[ask.app].reserved += usize::from(!claim.preempts);
        self.nodes[node].claims.push(claim);
        self.count_reserved(claim, self.nodes[node].partition, 1);
        let partition = &mut self.partitions[self.nodes[node].partition.index()];
        partition.claimed.insert(node);
        partition.keeps_room |= !claim.preempts;
        self.index_node(node);
    }

    pub(super) fn drop_claim(&mut self, node: NodeId, claim: Claim, out: &mut Outbox) {
        let (ask, entry) = (&mut self.asks[claim.ask], &mut self.nodes[node]);
        ask.claims.remove(
            ask.claims.iter().rposition(|&own| own == node).expect("both sides list a claim"),
        );
        entry.claims.remove(
            entry.claims.iter().position(|&own| own == claim).expect("both sides list a claim"),
        );
        ask.holds -= u32::from(claim.preempts);
        self.apps[ask.app].reserved -= usize::from(!claim.preempts);
        if entry.claims.is_empty() {
            self.partitions[entry.partition.index()].claimed.remove(&node);
        }
        self.count_reserved(claim, self.nodes[node].partition, -1);
        self.note_freed(node);
        if claim.preempts {
            self.spare_needless(node, out);
            if self.asks[claim.ask].holds == 0 {
                self.spare_distant(claim.ask, out);
            }
        }
    }

    /// Counts a reservation in its app's place in line, as if it ran. Otherwise the app would stay
    /// first, reserve all that it may, and in the end hold far more than its share.
    pub(super) fn count_reserved(&mut self, claim: Claim, partition: PartitionId, sign: i64) {
        if claim.preempts {
            return;
        }
        let ask = &self.asks[claim.ask];
        let (app, change) = (ask.app, Vector::from_fn(|at| sign * ask.size[at]));
        let seat = self.apps[app].seat_mut(partition);
        seat.reserved += change;
        seat.reserves = !seat.reserved.is_zero();
        self.touch_app(app);
        self.count_reserved_in_queues(app, partition, &change);
    }

    pub(super) fn count_reservations_of(&mut self, ask: AskSlot, sign: i64) {
        let nodes: std::collections::BTreeSet<_> = self.asks[ask].claims.iter().copied().collect();
        for node in nodes {
            for claim in
                self.nodes[node].claims.clone().into_iter().filter(|claim| claim.ask == ask)
            {
                self.count_reserved(claim, self.nodes[node].partition, sign);
            }
        }
    }

    pub(super) fn count_reserved_in_queues(
        &mut self,
        app: AppSlot,
        partition: PartitionId,
        change: &Vector,
    ) {
        self.change_lineage(self.apps[app].queue, |queue| {
            let account = &mut queue.accounts[partition.index()];
            account.reserved += *change;
            account.reserves = !account.reserved.is_zero();
        });
        self.touch_queue(self.apps[app].queue, partition);
    }

    /// An ask's claim on a node; its reservation, if it also has a hold there.
    pub(super) fn claim_of(&self, ask: AskSlot, node: NodeId) -> Option<Claim> {
        self.nodes[node]
            .claims
            .iter()
            .copied()
            .filter(|claim| claim.ask == ask)
            .min_by_key(|claim| claim.preempts)
    }

    /// Drops the claim, if any, that a grant on a node has met.
    pub(super) fn use_claim(&mut self, ask: AskSlot, node: NodeId, out: &mut Outbox) {
        if let Some(claim) = self.claim_of(ask, node) {
            self.drop_claim(node, claim, out);
        }
    }

    pub(super) fn drop_claims_on(&mut self, node: NodeId, out: &mut Outbox) {
        while let Some(&claim) = self.nodes[node].claims.last() {
            self.drop_claim(node, claim, out);
        }
    }

    /// Drops the reservations and the booking of an ask that has run into a limit in one
    /// partition. Those elsewhere stay, or it would make and drop them for ever. So do its holds, as
    /// the evictions may bring it back under the limit.
    pub(super) fn drop_reservations(&mut self, ask: AskSlot, id: PartitionId, out: &mut Outbox) {
        let partition = &mut self.partitions[id.index()];
        partition.reopened |= partition.booking.take_if(|booking| booking.ask == ask).is_some();
        let mut nodes = self.asks[ask].claims.clone();
        nodes.retain(|&node| self.nodes[node].partition == id);
        for node in nodes {
            if let Some(claim) = self.claim_of(ask, node).filter(|claim| !claim.preempts) {
                self.drop_claim(node, claim, out);
            }
        }
    }

    /// The way by which an ask may use a node that it claims.
    fn way_to(&self, ask: AskSlot, node: NodeId) -> Option<Way> {
        let ways = self.asks[ask].routes.iter().map(|&route| self.routes[route].way);
        ways.filter(|&way| self.may_keep_room(ask, way))
            .find(|&way| self.matches(ask, way, self.reach(ask), node))
    }

    /// Drops the claims that an ask no longer needs, or on nodes that no longer suit it.
    pub(super) fn review_claims(&mut self, ask: AskSlot, out: &mut Outbox) {
        if self.asks[ask].batch > 0 || self.overdue_nodes(ask).is_some() {
            self.review_booking(ask);
        }
        let mut needed = self.asks[ask].pending();
        // Holds are kept before reservations, as their room is on its way.
        let claims = self.asks[ask].claims.iter();
        let mut claims: Vec<_> =
            claims.filter_map(|&node| Some((node, self.claim_of(ask, node)?))).collect();
        claims.sort_by_key(|(_, claim)| !claim.preempts);
        for (node, claim) in claims {
            let size = &self.asks[ask].size;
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
        for claim in self.nodes.get(node).map(|node| node.claims.clone()).unwrap_or_default() {
            self.review_claims(claim.ask, out);
        }
    }

    /// Grants the claims on a node that now fit, and drops those that a limit has overtaken.
    pub(super) fn serve_claims(&mut self, node: NodeId, out: &mut Outbox) {
        for claim in self.nodes[node].claims.clone() {
            let ask = claim.ask;
            if !self.nodes[node].claims.contains(&claim) {
                continue;
            }
            let Some(way) = self.way_to(ask, node).filter(|&way| self.is_candidate(ask, way, node))
            else {
                continue;
            };
            if self.asks[ask].is_master() {
                self.refresh_shares();
            }
            if self.broken_limit(ask, way.lane, self.asks[ask].step()).is_some() {
                self.drop_reservations(ask, way.lane.partition, out);
                self.stale.limited_holds.extend(claim.preempts.then_some((node, ask)));
            } else if self
                .objection(&self.master_guard(ask, way.lane.partition), ask, node)
                .is_some()
            {
                self.drop_claim(node, claim, out);
            } else if self.asks[ask].size.fits(&self.nodes[node].free) {
                self.place(ask, way, Some(node), out);
            }
        }
        self.drop_hopeless_holds(node, out);
    }

    /// Offers a held node again once the limit in its claimant's way has lifted. The ask itself may
    /// be hidden with others of its size, which have no room.
    pub(super) fn retry_holds(&mut self) {
        for (node, ask) in std::mem::take(&mut self.stale.limited_holds) {
            let held = |own: &NodeEntry| own.claims.contains(&Claim { ask, preempts: true });
            let holds = self.nodes.get(node).is_some_and(held);
            let Some(way) = holds.then(|| self.way_to(ask, node)).flatten() else { continue };
            if self.asks[ask].is_master() {
                self.refresh_shares();
            }
            if self.broken_limit(ask, way.lane, self.asks[ask].step()).is_some() {
                self.stale.limited_holds.insert((node, ask));
            } else {
                self.note_freed(node);
            }
        }
    }

    /// A reserved node that has room for an ask which, by the estimates, will not delay the
    /// reservation: it ends in time, or takes only what the reservation leaves spare.
    pub(super) fn backfill_node(&self, slot: AskSlot, way: Way) -> Option<NodeId> {
        let ask = &self.asks[slot];
        if !ask.has_estimate {
            return None;
        }
        self.partitions[way.lane.partition.index()].claimed.iter().copied().find(|&id| {
            let node = &self.nodes[id];
            let [Claim { ask: holder, preempts: false }] = node.claims[..] else { return false };
            ask.size.fits(&node.free)
                && self.is_candidate(slot, way, id)
                && self.booking_allows(slot, id)
                && self.expected_fit(id, &self.asks[holder].size).is_some_and(|(start, spare)| {
                    ask.expected_end(self.now) <= start || ask.size.fits(&spare)
                })
        })
    }

    /// When `size` will fit on a node by the estimates, and what will then be left.
    fn expected_fit(&self, id: NodeId, size: &Vector) -> Option<(Time, Vector)> {
        let containers =
            self.containers.iter(&self.nodes[id].roster).map(|slot| &self.containers[slot]);
        let mut endings: Vec<_> =
            containers.map(|one| (self.asks[one.ask].expected_end(one.started), one.ask)).collect();
        endings.sort_unstable();
        let mut free = self.nodes[id].free;
        for ending in
            endings.chunk_by(|a, b| a.0 == b.0).take_while(|ending| ending[0].0 < Time::NEVER)
        {
            free = ending.iter().fold(free, |free, &(_, ask)| free + self.asks[ask].size);
            if size.fits(&free) {
                return Some((ending[0].0, free - *size));
            }
        }
        None
    }
}
