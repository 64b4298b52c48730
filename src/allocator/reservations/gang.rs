//! Room that is kept for a gang, or for the overdue ask.
//!
//! A partition has at most one gang reservation, so no two gangs can each hold a part of what the other
//! needs. It names no nodes: it counts the places that members will have at the time when there are
//! first enough, and lets any grant through that ends by then or leaves enough. That is EASY backfilling.

use super::Reservations;
use crate::allocator::change::Change;
use crate::allocator::ids::{AskSlot, NodeScope, PartitionId};
use crate::model::{HashMap, NodeId, Time, Vector};

#[derive(Clone)]
pub(crate) struct GangReservation {
    pub(crate) ask: AskSlot,
    pub(crate) scope: NodeScope,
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

impl GangReservation {
    /// Changes what a node will have free.
    pub(crate) fn set(&mut self, node: NodeId, free: Vector) {
        let before = self.free.insert(node, free).map_or(0, |before| self.size.count_in(&before));
        self.spare += i128::from(self.size.count_in(&free)) - i128::from(before);
    }
}

impl Reservations {
    #[inline]
    pub(crate) fn gang_reservation(&self, partition: PartitionId) -> Option<&GangReservation> {
        self.partitions[partition.index()].gang_reservation.as_ref()
    }

    pub(crate) fn gang_reservations(&self) -> impl Iterator<Item = &GangReservation> {
        self.partitions.iter().filter_map(|kept| kept.gang_reservation.as_ref())
    }

    /// Sets a partition's gang reservation, in place of any other.
    pub(crate) fn set_gang_reservation(
        &mut self,
        partition: PartitionId,
        gang_reservation: Option<GangReservation>,
    ) -> Change {
        let old = std::mem::replace(
            &mut self.partitions[partition.index()].gang_reservation,
            gang_reservation,
        );
        Change::GangReservation(partition).only_if(old.is_some())
    }

    /// Replaces a gang reservation by a newer plan for the same ask, while its partition's room is being offered anyway.
    pub(crate) fn replan_gang_reservation(
        &mut self,
        partition: PartitionId,
        gang_reservation: Option<GangReservation>,
    ) {
        self.partitions[partition.index()].gang_reservation = gang_reservation;
    }

    /// Ends a partition's gang reservation if `which` picks it.
    #[inline]
    pub(crate) fn end_gang_reservation(
        &mut self,
        partition: PartitionId,
        which: impl FnOnce(&GangReservation) -> bool,
    ) -> Change {
        let ended = self.partitions[partition.index()]
            .gang_reservation
            .take_if(|gang_reservation| which(gang_reservation));
        Change::GangReservation(partition).only_if(ended.is_some())
    }

    /// Keeps a gang reservation when room comes free, whoever is then first.
    pub(crate) fn confirm_gang_reservation(&mut self, partition: PartitionId) {
        self.partitions[partition.index()]
            .gang_reservation
            .iter_mut()
            .for_each(|gang_reservation| gang_reservation.provisional = false);
    }

    /// Follows an ask that is now served in these scopes. Its gang reservation ends unless one leads into the partition.
    pub(crate) fn review_gang_reservation(
        &mut self,
        partition: PartitionId,
        ask: AskSlot,
        scopes: &[NodeScope],
    ) -> Change {
        let kept = &mut self.partitions[partition.index()].gang_reservation;
        let Some(gang_reservation) =
            kept.as_mut().filter(|gang_reservation| gang_reservation.ask == ask)
        else {
            return Change::Nothing;
        };
        match scopes.iter().find(|scope| scope.mode == gang_reservation.scope.mode) {
            Some(&scope) => gang_reservation.scope = scope,
            None => *kept = None,
        }
        Change::GangReservation(partition)
    }

    /// Changes what a partition's gang reservation expects a node to have free.
    pub(crate) fn expect_free(&mut self, partition: PartitionId, node: NodeId, free: Vector) {
        self.partitions[partition.index()]
            .gang_reservation
            .iter_mut()
            .for_each(|gang_reservation| gang_reservation.set(node, free));
    }
}
