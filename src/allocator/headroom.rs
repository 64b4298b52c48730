//! Reserves a queue's headroom, as [`reservations`](super::reservations) do a node's room.
//!
//! In a queue at its maximum, small asks would take each bit of headroom as it appears, and a large
//! one would never run. So when the queue's most deserving ask does not fit under the maximum,
//! nothing else in the queue is served until something changes there. And an ask that has room kept on
//! nodes keeps its part of each maximum above it, or it would find that gone when the nodes are ready.

use smallvec::SmallVec;

use super::Allocator;
use super::apps::AppSlot;
use super::asks::{AskSlot, AskState};
use super::partitions::{Lane, Partition, PartitionId};
use super::routes::Way;
use crate::model::{QueueId, Vector};
use crate::protocol::Outbox;

impl Allocator {
    /// Keeps a queue's headroom for an ask that needs more of it. False if it may not.
    pub(super) fn keep_headroom(&mut self, slot: AskSlot, way: Way, queue: QueueId) -> bool {
        let (ask, lane) = (&self.asks[slot], way.lane);
        let needed = ask.size.times(ask.step());
        let could_hold = |queue| needed.fits(&self.headroom_beside_masters(queue, lane));
        let allowed = self.config.reservations.total > 0.0
            && !self.partitions[lane.partition.index()].runs.stalled
            && !ask.immediate
            && self.crumb_of(&ask.size).fits(&self.headroom(queue, lane))
            && self.lineage(self.apps[ask.app].queue).all(could_hold)
            && self.dead_end(slot, way, self.reach(slot)).is_none()
            && !lane.borrows;
        if allowed {
            self.account_mut(queue, lane.partition).kept_for = Some(slot);
            self.features.kept_headroom = true;
            self.partitions[lane.partition.index()].keeps_room = true;
            self.hide(queue, lane, u64::MAX);
        }
        allowed
    }

    /// Acts on headroom that a queue has gained in one partition, and so maybe in all.
    pub(super) fn offer_headroom(&mut self, id: QueueId, freed: PartitionId) {
        let everywhere = self.queues[id].overall.is_some();
        for partition in self.partition_ids().filter(|&own| everywhere || own == freed) {
            let kept_for = self.account(id, partition).kept_for;
            self.stale.keepers.extend(kept_for.map(|ask| (ask, self.asks[ask].order, partition)));
        }
        if everywhere { self.unblock_everywhere(id) } else { self.unblock_queue(id, freed) }
    }

    /// Offers headroom that has grown to the asks that it was kept for, before all others.
    pub(super) fn serve_keepers(&mut self, out: &mut Outbox) {
        for (slot, order, partition) in std::mem::take(&mut self.stale.keepers) {
            let mut routes = self
                .asks
                .get(slot)
                .filter(|ask| ask.order == order)
                .into_iter()
                .flat_map(|ask| &ask.routes);
            let lane = Lane { partition, borrows: false };
            if let Some(&route) = routes.find(|&&route| {
                self.routes[route].way.lane == lane && self.routes[route].ready.is_in()
            }) {
                self.attempt(route, out);
            }
        }
    }

    /// Lets the queues above a leaf choose afresh whom their headroom is for, as its asks changed.
    pub(super) fn reopen_headroom(&mut self, leaf: QueueId, partition: PartitionId) {
        let mut next = Some(leaf).filter(|_| self.features.kept_headroom);
        while let Some(queue) = next {
            if self.account(queue, partition).kept_for.is_some() {
                self.unblock_queue(queue, partition);
            }
            next = self.queues[queue].parent;
        }
    }

    /// The queue, in or above a leaf, whose headroom is kept for an ask other than `slot`.
    pub(super) fn headroom_keeper(&self, slot: AskSlot, lane: Lane) -> Option<(QueueId, AskSlot)> {
        let lineage = self.lineage(self.apps[self.asks[slot].app].queue).filter(|_| !lane.borrows);
        lineage
            .filter_map(|queue| Some((queue, self.account(queue, lane.partition).kept_for?)))
            .find(|&(_, other)| other != slot)
            .or_else(|| self.reserved_headroom(slot, lane))
    }

    /// The queue under whose maximum an ask's next grant would leave too little for an ask that has room
    /// kept on nodes, and that ask.
    #[inline]
    pub(super) fn reserved_headroom(
        &self,
        slot: AskSlot,
        lane: Lane,
    ) -> Option<(QueueId, AskSlot)> {
        let keeps =
            |partition: &Partition| partition.booking.is_some() || !partition.claimed.is_empty();
        if self.overdue_ask().is_none() && !self.partitions.iter().any(keeps) {
            return None;
        }
        let lineage = self.lineage(self.apps[self.asks[slot].app].queue);
        lineage
            .filter(|&id| self.has_maximum(id, lane.partition))
            .find_map(|id| Some((id, self.reserved_under(id, slot, lane)?)))
    }

    fn reserved_under(&self, id: QueueId, slot: AskSlot, lane: Lane) -> Option<AskSlot> {
        let ask = &self.asks[slot];
        let whole = |ask: &AskState| ask.size.times(ask.step());
        let below = |other: AskSlot| {
            self.lineage(self.apps[self.asks[other].app].queue).any(|own| own == id)
        };
        // Equal asks take their turns, so that one verdict holds for a whole class.
        let rival = |other: AskSlot| {
            let equal = ask.step() == 1
                && self.asks[other].step() == 1
                && self.asks[other].size == ask.size;
            other != slot && !equal && below(other)
        };
        let mut holders: SmallVec<[(AskSlot, PartitionId); 4]> = SmallVec::new();
        let overdue = self.overdue_ask().filter(|&(other, way)| {
            other != slot
                && below(other)
                && whole(&self.asks[other]).fits(&self.headroom_beside_masters(id, way.lane))
        });
        holders.extend(overdue.map(|(other, way)| (other, way.lane.partition)));
        for partition in self.partition_ids() {
            let booked = self.partitions[partition.index()].booking.as_ref().map(|own| own.ask);
            let booked =
                booked.filter(|&other| rival(other) && self.overdue_nodes(other).is_none());
            holders.extend(booked.map(|other| (other, partition)));
        }
        let reserved = |partition| match self.config.hadoop_rules {
            true => Vector::ZERO,
            false => self.account(id, partition).reserved,
        };
        let leaves_enough = |holders: &[(AskSlot, PartitionId)],
                             more: &dyn Fn(PartitionId) -> Vector| {
            let held = |partition| {
                let own = holders.iter().filter(|holder| holder.1 == partition);
                let used = self.account(id, partition).used + more(partition);
                own.fold(used, |sum, holder| sum + whole(&self.asks[holder.0]))
            };
            whole(ask).fits(&self.headroom_beside(id, lane, held).greatest(&Vector::ZERO))
        };
        if leaves_enough(&holders, &reserved) {
            return None;
        }
        for partition in self.partition_ids().filter(|&partition| !reserved(partition).is_zero()) {
            let claims = self.partitions[partition.index()]
                .claimed
                .iter()
                .flat_map(|&node| &self.nodes[node].claims);
            let claims = claims.filter(|claim| !claim.preempts && rival(claim.ask));
            holders.extend(claims.map(|claim| (claim.ask, partition)));
        }
        holders
            .first()
            .filter(|_| !leaves_enough(&holders, &|_| Vector::ZERO))
            .map(|holder| holder.0)
    }

    /// Adds `change` to what masters hold in an app's queues, and for its user.
    pub(super) fn count_master_room(
        &mut self,
        app: AppSlot,
        partition: PartitionId,
        change: &Vector,
    ) {
        self.users[self.apps[app].user].account_mut(partition).running_masters += *change;
        self.change_lineage(self.apps[app].queue, |queue| {
            queue.accounts[partition.index()].held_by_masters += *change;
        });
    }
}
