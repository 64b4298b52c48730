//! Makes, serves and ends each partition's gang reservation.

use super::Local;
use crate::allocator::ids::{AskSlot, NodeScope, PartitionId};
use crate::allocator::reservations::GangReservation;
use crate::model::NodeId;
use crate::protocol::Outbox;

impl Local {
    /// Reserves room for a gang that does not fit, unless another gang has.
    pub(super) fn reserve_for_gang(&mut self, slot: AskSlot, scope: NodeScope) {
        let (ask, id) = (&self.asks()[slot], scope.mode.partition);
        let allowed = ask.gang_size > 0
            && !ask.immediate
            && self.may_keep_room(slot, scope)
            && self.cx.offered.is_none()
            && !self.reservations.is_stalled(id)
            // Or a gang that comes last in the order would take all that a full cluster frees.
            && (self.cx.config.hadoop_rules
                || self.waiting.is_first(&self.cluster, ask.app, scope.mode)
                || !self.waiting.hides_smaller_than(scope.mode, &ask.size.times(ask.step())));
        if allowed && self.reservations.gang_reservation(id).is_none() {
            let gang_reservation = self.plan_gang_reservation(slot, scope);
            self.apply(|cluster| cluster.reservations.set_gang_reservation(id, gang_reservation));
            self.cluster.reservations.note_kept(id);
        }
    }

    /// Lets a gang that has waited long go by estimates, if they give it a start and no other has reserved.
    pub(super) fn reserve_for_old_gang(&mut self, slot: AskSlot, scope: NodeScope) {
        let id = scope.mode.partition;
        self.apply(|cluster| {
            cluster
                .reservations
                .end_gang_reservation(id, |gang_reservation| gang_reservation.provisional)
        });
        if self.reservations.gang_reservation(id).is_none()
            && self.broken_limit(slot, scope.mode, self.asks()[slot].step()).is_none()
        {
            self.reserve_for_gang(slot, scope);
            self.cluster.reservations.confirm_gang_reservation(id);
        }
    }

    /// Reserves room for the overdue ask, in place of any other gang reservation and of the reservations in its way.
    pub(super) fn reserve_for_overdue(
        &mut self,
        slot: AskSlot,
        scope: NodeScope,
        out: &mut Outbox,
    ) {
        let id = scope.mode.partition;
        let holds = |gang_reservation: &GangReservation| {
            gang_reservation.ask == slot
                && gang_reservation.scope == scope
                && !gang_reservation.provisional
        };
        if self.reservations.gang_reservation(id).is_some_and(holds) {
            return;
        }
        let Some(gang_reservation) = self.plan_gang_reservation(slot, scope) else { return };
        self.apply(|cluster| cluster.reservations.set_gang_reservation(id, Some(gang_reservation)));
        let nodes = self
            .reservations
            .overdue_nodes(slot)
            .into_iter()
            .flat_map(|nodes| nodes.keys().copied());
        for node in nodes.collect::<Vec<_>>() {
            self.drop_reservations_on(node, |reservation| reservation.ask != slot, out);
        }
    }

    /// Notes that an ask has taken room on a node, or given it back.
    #[inline]
    pub(super) fn note_in_gang_reservation(&mut self, slot: AskSlot, node: NodeId, takes: bool) {
        if let Some(free) = self
            .gang_reservation_against(slot, node)
            .map(|gang_reservation| gang_reservation.free[&node])
        {
            let (size, partition) = (self.asks()[slot].size, self.nodes[node].partition);
            self.cluster.reservations.expect_free(
                partition,
                node,
                if takes { free - size } else { free + size },
            );
        }
    }

    /// Starts the gang that has a reservation if it now fits, or else plans that afresh. False if the
    /// partition had no gang reservation.
    pub(super) fn serve_gang_reservation(&mut self, id: PartitionId, out: &mut Outbox) -> bool {
        let Some(&GangReservation { ask, scope, provisional, .. }) =
            self.reservations.gang_reservation(id)
        else {
            return false;
        };
        if self.asks()[ask].is_master() {
            self.refresh_shares();
        }
        if provisional || self.broken_limit(ask, scope.mode, self.asks()[ask].step()).is_some() {
            self.end_gang_reservation_of(ask);
        } else if !self.place(ask, scope, None, out) {
            let gang_reservation = self
                .plan_gang_reservation(ask, scope)
                .map(|gang_reservation| GangReservation { provisional: false, ..gang_reservation });
            self.cluster.reservations.replan_gang_reservation(id, gang_reservation);
        }
        true
    }

    /// Ends a reviewed ask's gang reservation, unless it still has a scope in that partition.
    pub(super) fn review_gang_reservation(&mut self, slot: AskSlot) {
        for id in self.partition_ids() {
            self.apply(|cluster| {
                cluster.reservations.review_gang_reservation(
                    id,
                    slot,
                    &cluster.apps.asks()[slot].scopes,
                )
            });
        }
    }

    pub(super) fn end_gang_reservation_of(&mut self, slot: AskSlot) {
        for id in self.partition_ids() {
            self.apply(|cluster| {
                cluster
                    .reservations
                    .end_gang_reservation(id, |gang_reservation| gang_reservation.ask == slot)
            });
        }
    }
}
