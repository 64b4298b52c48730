//! Room that is kept for a gang, or for the overdue ask.
//!
//! A partition has at most one booking, so no two gangs can each hold a part of what the other
//! needs. It names no nodes: it counts the places that members will have at the time when there are
//! first enough, and lets any grant through that ends by then or leaves enough. That is EASY backfilling.

use super::Reservations;
use crate::allocator::change::Change;
use crate::allocator::ids::{AskSlot, PartitionId, Way};
use crate::model::{HashMap, NodeId, Time, Vector};

#[derive(Clone)]
pub(crate) struct Booking {
    pub(crate) ask: AskSlot,
    pub(crate) way: Way,
    /// When the gang will fit; `None` if that depends on containers with no estimate.
    pub(crate) start: Option<Time>,
    /// Whether it was made with nothing free to keep. The order is then decided afresh when something is.
    pub(crate) provisional: bool,
    /// The size of one member.
    pub(crate) size: Vector,
    /// What will then be free on each node that counts.
    pub(crate) free: HashMap<NodeId, Vector>,
    /// How many members will then fit, beyond the gang's.
    pub(crate) spare: i128,
}

impl Booking {
    /// Changes what a node will have free.
    pub(crate) fn set(&mut self, node: NodeId, free: Vector) {
        let before = self.free.insert(node, free).map_or(0, |before| self.size.count_in(&before));
        self.spare += i128::from(self.size.count_in(&free)) - i128::from(before);
    }
}

impl Reservations {
    #[inline]
    pub(crate) fn booking(&self, partition: PartitionId) -> Option<&Booking> {
        self.partitions[partition.index()].booking.as_ref()
    }

    pub(crate) fn bookings(&self) -> impl Iterator<Item = &Booking> {
        self.partitions.iter().filter_map(|kept| kept.booking.as_ref())
    }

    /// Sets a partition's booking, in place of any other.
    pub(crate) fn set_booking(
        &mut self,
        partition: PartitionId,
        booking: Option<Booking>,
    ) -> Change {
        let old = std::mem::replace(&mut self.partitions[partition.index()].booking, booking);
        Change::GangReservation(partition).only_if(old.is_some())
    }

    /// Replaces a booking by a newer plan for the same ask, while its partition's room is being offered anyway.
    pub(crate) fn replan_booking(&mut self, partition: PartitionId, booking: Option<Booking>) {
        self.partitions[partition.index()].booking = booking;
    }

    /// Ends a partition's booking if `which` picks it.
    #[inline]
    pub(crate) fn end_booking(
        &mut self,
        partition: PartitionId,
        which: impl FnOnce(&Booking) -> bool,
    ) -> Change {
        let ended = self.partitions[partition.index()].booking.take_if(|booking| which(booking));
        Change::GangReservation(partition).only_if(ended.is_some())
    }

    /// Keeps a booking when room comes free, whoever is then first.
    pub(crate) fn confirm_booking(&mut self, partition: PartitionId) {
        self.partitions[partition.index()]
            .booking
            .iter_mut()
            .for_each(|booking| booking.provisional = false);
    }

    /// Follows an ask that is now served in these ways. Its booking ends unless one leads into the partition.
    pub(crate) fn review_booking(
        &mut self,
        partition: PartitionId,
        ask: AskSlot,
        ways: &[Way],
    ) -> Change {
        let kept = &mut self.partitions[partition.index()].booking;
        let Some(booking) = kept.as_mut().filter(|booking| booking.ask == ask) else {
            return Change::Nothing;
        };
        match ways.iter().find(|way| way.lane == booking.way.lane) {
            Some(&way) => booking.way = way,
            None => *kept = None,
        }
        Change::GangReservation(partition)
    }

    /// Changes what a partition's booking expects a node to have free.
    pub(crate) fn expect_free(&mut self, partition: PartitionId, node: NodeId, free: Vector) {
        self.partitions[partition.index()]
            .booking
            .iter_mut()
            .for_each(|booking| booking.set(node, free));
    }
}
