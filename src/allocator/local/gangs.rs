//! Makes, serves and ends each partition's booking.

use super::Local;
use crate::allocator::ids::{AskSlot, PartitionId, Way};
use crate::allocator::reservations::Booking;
use crate::model::NodeId;
use crate::protocol::Outbox;

impl Local {
    /// Books room for a gang that does not fit, unless another has a booking.
    pub(super) fn book(&mut self, slot: AskSlot, way: Way) {
        let (ask, id) = (&self.asks()[slot], way.lane.partition);
        let allowed = ask.batch > 0
            && !ask.immediate
            && self.may_keep_room(slot, way)
            && self.cx.offered.is_none()
            && !self.reservations.is_stalled(id)
            // Or a gang that comes last in the order would take all that a full cluster frees.
            && (self.cx.config.hadoop_rules
                || self.waiting.is_first(&self.cluster, ask.app, way.lane)
                || !self.waiting.hides_smaller_than(way.lane, &ask.size.times(ask.step())));
        if allowed && self.reservations.booking(id).is_none() {
            let booking = self.plan_booking(slot, way);
            self.apply(|cluster| cluster.reservations.set_booking(id, booking));
            self.cluster.reservations.note_kept(id);
        }
    }

    /// Lets a gang that has waited long go by estimates, if they give it a start and no other has booked.
    pub(super) fn book_firmly(&mut self, slot: AskSlot, way: Way) {
        let id = way.lane.partition;
        self.apply(|cluster| cluster.reservations.end_booking(id, |booking| booking.provisional));
        if self.reservations.booking(id).is_none()
            && self.broken_limit(slot, way.lane, self.asks()[slot].step()).is_none()
        {
            self.book(slot, way);
            self.cluster.reservations.confirm_booking(id);
        }
    }

    /// Books room for the overdue ask, in place of any other booking and of the reservations in its way.
    pub(super) fn book_overdue(&mut self, slot: AskSlot, way: Way, out: &mut Outbox) {
        let id = way.lane.partition;
        let holds =
            |booking: &Booking| booking.ask == slot && booking.way == way && !booking.provisional;
        if self.reservations.booking(id).is_some_and(holds) {
            return;
        }
        let Some(booking) = self.plan_booking(slot, way) else { return };
        self.apply(|cluster| cluster.reservations.set_booking(id, Some(booking)));
        let nodes = self
            .reservations
            .overdue_nodes(slot)
            .into_iter()
            .flat_map(|nodes| nodes.keys().copied());
        for node in nodes.collect::<Vec<_>>() {
            self.drop_reservations_on(node, |claim| claim.ask != slot, out);
        }
    }

    /// Notes that an ask has taken room on a node, or given it back.
    #[inline]
    pub(super) fn note_in_booking(&mut self, slot: AskSlot, node: NodeId, takes: bool) {
        if let Some(free) = self.booking_against(slot, node).map(|booking| booking.free[&node]) {
            let (size, partition) = (self.asks()[slot].size, self.nodes[node].partition);
            self.cluster.reservations.expect_free(
                partition,
                node,
                if takes { free - size } else { free + size },
            );
        }
    }

    /// Starts the booked gang if it now fits, or else plans its booking afresh. False if the
    /// partition had no booking.
    pub(super) fn serve_booking(&mut self, id: PartitionId, out: &mut Outbox) -> bool {
        let Some(&Booking { ask, way, provisional, .. }) = self.reservations.booking(id) else {
            return false;
        };
        if self.asks()[ask].is_master() {
            self.refresh_shares();
        }
        if provisional || self.broken_limit(ask, way.lane, self.asks()[ask].step()).is_some() {
            self.end_booking_of(ask);
        } else if !self.place(ask, way, None, out) {
            let booking = self
                .plan_booking(ask, way)
                .map(|booking| Booking { provisional: false, ..booking });
            self.cluster.reservations.replan_booking(id, booking);
        }
        true
    }

    /// Ends a reviewed ask's booking, unless it still has a way into that partition.
    pub(super) fn review_booking(&mut self, slot: AskSlot) {
        for id in self.partition_ids() {
            self.apply(|cluster| {
                cluster.reservations.review_booking(id, slot, &cluster.apps.asks()[slot].ways)
            });
        }
    }

    pub(super) fn end_booking_of(&mut self, slot: AskSlot) {
        for id in self.partition_ids() {
            self.apply(|cluster| {
                cluster.reservations.end_booking(id, |booking| booking.ask == slot)
            });
        }
    }
}
