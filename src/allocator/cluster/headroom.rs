//! Room under a queue's maximum that is kept for a large ask, as a reservation keeps room on a node.
//!
//! In a queue at its maximum, small asks would take each bit of headroom as it appears, and a large
//! one would never run. So when the queue's most deserving ask does not fit under the maximum,
//! nothing else in the queue is served until something changes there. And an ask that has room kept on
//! nodes keeps its part of each maximum above it, or it would find that gone when the nodes are ready.

use smallvec::SmallVec;

use super::Cluster;
use crate::allocator::apps::AskState;
use crate::allocator::ids::{AskSlot, NodeScope, PartitionId, PartitionMode};
use crate::model::{QueueId, Vector};

impl Cluster {
    /// Whether a queue's headroom may be kept for an ask that needs more of it.
    pub(crate) fn may_keep_headroom(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        queue: QueueId,
    ) -> bool {
        let (ask, mode) = (&self.asks()[slot], scope.mode);
        let needed = ask.size.times(ask.step());
        let could_hold =
            |queue| needed.fits(&self.queues.headroom_beside_masters(self.basis(), queue, mode));
        self.cx.config.reservations.total > 0.0
            && !self.reservations.is_stalled(mode.partition)
            && !ask.immediate
            && self.least_part_of(&ask.size).fits(&self.queues.headroom(self.basis(), queue, mode))
            && self.lineage(self.apps[ask.app].queue).all(could_hold)
            && self.dead_end(slot, scope, self.locality(slot)).is_none()
            && !mode.borrows
    }

    /// The queue under whose maximum an ask's next grant would leave too little for an ask that has room
    /// kept on nodes, and that ask.
    #[inline]
    pub(crate) fn reserved_headroom(
        &self,
        slot: AskSlot,
        mode: PartitionMode,
    ) -> Option<(QueueId, AskSlot)> {
        if self.reservations.is_empty() {
            return None;
        }
        let lineage = self.lineage(self.apps[self.asks()[slot].app].queue);
        lineage
            .filter(|&id| self.queues.has_maximum(id, mode.partition))
            .find_map(|id| Some((id, self.reserved_under(id, slot, mode)?)))
    }

    fn reserved_under(&self, id: QueueId, slot: AskSlot, mode: PartitionMode) -> Option<AskSlot> {
        let ask = &self.asks()[slot];
        let whole = |ask: &AskState| ask.size.times(ask.step());
        let below = |other: AskSlot| {
            self.lineage(self.apps[self.asks()[other].app].queue).any(|above| above == id)
        };
        // Equal asks take their turns, so that one verdict holds for a whole class.
        let rival = |other: AskSlot| {
            let equal = ask.step() == 1
                && self.asks()[other].step() == 1
                && self.asks()[other].size == ask.size;
            other != slot && !equal && below(other)
        };
        let mut holders: SmallVec<[(AskSlot, PartitionId); 4]> = SmallVec::new();
        let overdue = self.reservations.overdue_ask().filter(|&(other, scope)| {
            other != slot
                && below(other)
                && whole(&self.asks()[other]).fits(&self.queues.headroom_beside_masters(
                    self.basis(),
                    id,
                    scope.mode,
                ))
        });
        holders.extend(overdue.map(|(other, scope)| (other, scope.mode.partition)));
        for partition in self.partition_ids() {
            let reserved_for_gang =
                self.reservations.gang_reservation(partition).map(|gang| gang.ask);
            let reserved_for_gang = reserved_for_gang
                .filter(|&other| rival(other) && self.reservations.overdue_nodes(other).is_none());
            holders.extend(reserved_for_gang.map(|other| (other, partition)));
        }
        let reserved = |partition| match self.cx.config.hadoop_rules {
            true => Vector::ZERO,
            false => self.account(id, partition).reserved,
        };
        let leaves_enough = |holders: &[(AskSlot, PartitionId)],
                             more: &dyn Fn(PartitionId) -> Vector| {
            let held = |partition| {
                let here = holders.iter().filter(|holder| holder.1 == partition);
                let used = self.account(id, partition).used + more(partition);
                here.fold(used, |sum, holder| sum + whole(&self.asks()[holder.0]))
            };
            whole(ask).fits(
                &self.queues.headroom_beside(self.basis(), id, mode, held).greatest(&Vector::ZERO),
            )
        };
        if leaves_enough(&holders, &reserved) {
            return None;
        }
        for partition in self.partition_ids().filter(|&partition| !reserved(partition).is_zero()) {
            let reservations = self.partitions()[partition]
                .reserved
                .iter()
                .flat_map(|&node| self.reservations.on(node));
            let reservations =
                reservations.filter(|reservation| !reservation.preempts && rival(reservation.ask));
            holders.extend(reservations.map(|reservation| (reservation.ask, partition)));
        }
        holders
            .first()
            .filter(|_| !leaves_enough(&holders, &|_| Vector::ZERO))
            .map(|holder| holder.0)
    }
}
