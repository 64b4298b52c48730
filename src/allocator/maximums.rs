//! What a queue's maximums leave it: the one for a partition, and the one for all of them together.

use super::Allocator;
use super::asks::AskSlot;
use super::partitions::{Lane, PartitionId};
use super::routes::{Route, RouteSlot};
use crate::config::Amount;
use crate::model::{QueueId, Vector};
use crate::policy::bounds::{Bounds, overall_max};

/// A queue's plain maximum, over all partitions. It has none while there is only one partition, whose
/// account says the same, or under Hadoop's rules.
#[derive(Clone)]
pub(super) struct Overall {
    pub(super) used: Vector,
    /// In the enforced resources.
    pub(super) max: Vector,
    /// In a federation, its quota of that.
    pub(super) quota: Vector,
    /// Whether anything is hidden or parked in one of the queue's accounts.
    pub(super) blocks: bool,
}

impl Allocator {
    /// How much more a queue may be granted in a lane. It is negative if the queue is past a maximum.
    #[inline]
    pub(super) fn headroom(&self, id: QueueId, lane: Lane) -> Vector {
        let queue = &self.queues[id];
        let account = &queue.accounts[lane.partition.index()];
        let own = if lane.borrows && !self.limits_borrowing(id, lane.partition) {
            Vector::UNLIMITED
        } else {
            account.max - account.used
        };
        queue.overall.as_ref().map_or(own, |overall| own.least(&(overall.quota - overall.used)))
    }

    #[inline]
    pub(super) fn has_maximum(&self, id: QueueId, partition: PartitionId) -> bool {
        let queue = &self.queues[id];
        queue.accounts[partition.index()].capped || queue.overall.is_some()
    }

    /// The headroom that a queue would have if all of its tasks ended. Masters stay until their tasks
    /// have run, so no ask may wait for their room.
    pub(super) fn headroom_beside_masters(&self, id: QueueId, lane: Lane) -> Vector {
        self.headroom_beside(id, lane, |partition| self.account(id, partition).held_by_masters)
    }

    /// The headroom that a queue would have if it held only `held` in each partition.
    pub(super) fn headroom_beside(
        &self,
        id: QueueId,
        lane: Lane,
        held: impl Fn(PartitionId) -> Vector,
    ) -> Vector {
        let own = if lane.borrows && !self.limits_borrowing(id, lane.partition) {
            Vector::UNLIMITED
        } else {
            self.account(id, lane.partition).max - held(lane.partition)
        };
        let Some(overall) = &self.queues[id].overall else { return own };
        own.least(
            &self.partition_ids().fold(overall.quota, |left, partition| left - held(partition)),
        )
    }

    /// Whether a queue's account in a shared partition bounds what it borrows there. One that the
    /// config does not name may be closed, and is still open to borrowers.
    pub(super) fn limits_borrowing(&self, id: QueueId, partition: PartitionId) -> bool {
        let label = &self.partitions[partition.index()].label;
        let limits = self.queues[id].settings.partitions.get(label);
        !self.config.hadoop_rules && limits.is_some_and(|limits| limits.max != Amount::default())
    }

    /// The most that a queue could ever hold in a lane, whatever its quota of that is just now.
    pub(super) fn lasting_max_in(&self, id: QueueId, lane: Lane) -> Vector {
        if lane.borrows && !self.limits_borrowing(id, lane.partition) {
            self.queues[id].overall.as_ref().map_or(Vector::UNLIMITED, |overall| overall.max)
        } else {
            self.lasting_max(id, lane.partition)
        }
    }

    /// The queue's maximum over all partitions, if it leaves no room for `asked`.
    pub(super) fn overall_excess(&self, id: QueueId, asked: &Vector) -> Option<&Overall> {
        self.queues[id].overall.as_deref().filter(|all| !(all.used + *asked).fits(&all.max))
    }

    /// Narrows a queue's bounds in a partition to its plain maximum. The unlabelled partition comes
    /// first, and a parent before its children.
    pub(super) fn narrow_to_overall(
        &mut self,
        id: QueueId,
        partition: PartitionId,
        bounds: Bounds,
    ) -> Bounds {
        if partition == PartitionId::UNLABELLED {
            let overall = self.new_overall(id, &bounds);
            let old = std::mem::replace(&mut self.queues[id].overall, overall);
            if let Some(new) = &self.queues[id].overall {
                self.shrinking.note_max(&old.map_or(Vector::UNLIMITED, |old| old.max), &new.max);
            }
            return bounds;
        }
        self.queues[id].overall.as_ref().map_or(bounds, |overall| bounds.within(&overall.max))
    }

    fn new_overall(&self, id: QueueId, unlabelled: &Bounds) -> Option<Box<Overall>> {
        let queue = &self.queues[id];
        let plain = &queue.settings.max;
        if self.config.hadoop_rules || self.partitions.len() == 1 || *plain == Amount::default() {
            return None;
        }
        let total = self.running_total();
        let above = self.lineage(id).skip(1).filter_map(|id| self.queues[id].overall.as_ref());
        let above = above.fold(total, |most, overall| most.least(&overall.max));
        let mut max = overall_max(plain, &self.names, &total, &above).greatest(&self.unenforced);
        if id != QueueId::ROOT {
            max = max.greatest(
                &unlabelled.guarantee.least(&self.most_lift(id, PartitionId::UNLABELLED)),
            );
        }
        let used = queue.accounts.iter().fold(Vector::ZERO, |sum, account| sum + account.used);
        let quota = max.least(&self.quota(id, PartitionId::UNLABELLED));
        Some(Box::new(Overall { used, max, quota, blocks: true }))
    }

    /// Partitions are served one after another, so the first would take all that comes free under a
    /// maximum that they share. This is a lane in which an ask has a better claim to that than `route`.
    pub(super) fn needier_lane(&self, route: RouteSlot) -> Option<Lane> {
        let Route { ask, way, .. } = self.routes[route];
        let mut queues =
            self.lineage(self.apps[self.asks[ask].app].queue).filter(|_| !way.lane.borrows);
        queues.find_map(|id| {
            let overall = self.queues[id].overall.as_ref()?;
            let others = self.partition_ids().filter(|&own| own != way.lane.partition);
            others.map(Lane::own).find(|&lane| {
                self.first_ask_below(id, lane).is_some_and(|rival| {
                    self.outranks_under(
                        &overall.max,
                        (rival, lane.partition),
                        (ask, way.lane.partition),
                    )
                })
            })
        })
    }

    /// Compares two asks where their queues part: a guarantee first, then the lower part of `max` that
    /// is held in all partitions, then the longer wait.
    fn outranks_under(
        &self,
        max: &Vector,
        rival: (AskSlot, PartitionId),
        own: (AskSlot, PartitionId),
    ) -> bool {
        let leaf = |ask: AskSlot| self.apps[self.asks[ask].app].queue;
        let rank = |(ask, partition): (AskSlot, PartitionId), other: AskSlot| {
            let apart = |id: &QueueId| !self.lineage(leaf(other)).any(|above| above == *id);
            let (owed, weight, used) = match self.lineage(leaf(ask)).take_while(apart).last() {
                Some(id) => {
                    let (queue, account) = (&self.queues[id], self.account(id, partition));
                    let used = queue.accounts.iter().fold(Vector::ZERO, |sum, own| sum + own.used);
                    (!account.bounds.guarantee.fits(&account.used), queue.weight, used)
                }
                None => {
                    let seats = self.apps[self.asks[ask].app].seats.iter();
                    (false, 1.0, seats.fold(Vector::ZERO, |sum, seat| sum + seat.used))
                }
            };
            let parts =
                used.0.iter().zip(max.0).map(|(&used, max)| used as f64 / max.max(1) as f64);
            let level = if weight > 0.0 { parts.fold(0.0, f64::max) / weight } else { f64::MAX };
            (!owed, level, self.asks[ask].waiting_since)
        };
        rank(rival, own.0) < rank(own, rival.0)
    }

    /// Lets all that was set aside at a queue try again, in every partition.
    pub(super) fn unblock_everywhere(&mut self, id: QueueId) {
        self.partition_ids().for_each(|partition| self.unblock_queue(id, partition));
        self.queues[id].overall.iter_mut().for_each(|overall| overall.blocks = false);
    }
}
