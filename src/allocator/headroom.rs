//! Reserves a queue's headroom, as [`reservations`](super::reservations) do a node's room.
//!
//! In a queue at its maximum, small asks would take each bit of headroom as it appears, and a large
//! one would never run. So when the queue's most deserving ask does not fit under the maximum,
//! nothing else in the queue is served until something changes there.

use super::Allocator;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::partitions::{Lane, PartitionId};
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
            && !ask.immediate
            && self.crumb_of(&ask.size).fits(&self.headroom(queue, lane))
            && self.lineage(self.apps[ask.app].queue).all(could_hold)
            && self.dead_end(slot, way, self.reach(slot)).is_none()
            && !lane.borrows;
        if allowed {
            self.account_mut(queue, lane.partition).kept_for = Some(slot);
            self.features.kept_headroom = true;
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
            .or_else(|| self.booked_headroom(slot, lane))
    }

    /// Adds `change` to what masters hold in an app's queues.
    pub(super) fn count_master_room(
        &mut self,
        app: AppSlot,
        partition: PartitionId,
        change: &Vector,
    ) {
        self.change_lineage(self.apps[app].queue, |queue| {
            queue.accounts[partition.index()].held_by_masters += *change;
        });
    }
}
