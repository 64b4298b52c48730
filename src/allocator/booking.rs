//! Room that is set aside for a gang or an [overdue](super::overdue) ask, and backfill around it (the EASY rule).
//!
//! A partition has at most one booking, so no two gangs can each hold a part of what the other
//! needs. It names no nodes: it counts the places that members will have at the time when there are
//! first enough, and lets any grant through that ends by then or leaves enough.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Allocator;
use super::asks::AskSlot;
use super::index::Sketch;
use super::partitions::PartitionId;
use super::routes::Way;
use crate::model::{HashMap, NodeId, Time, Vector};
use crate::protocol::Outbox;

#[derive(Clone)]
pub(super) struct Booking {
    pub(super) ask: AskSlot,
    pub(super) way: Way,
    /// When the gang will fit; `None` if that depends on containers with no estimate.
    pub(super) start: Option<Time>,
    /// Whether it was made with nothing free to keep. The order is then decided afresh when something is.
    provisional: bool,
    /// The size of one member.
    size: Vector,
    /// What will then be free on each node that counts.
    free: HashMap<NodeId, Vector>,
    /// How many members will then fit, beyond the gang's.
    spare: i128,
}

impl Booking {
    /// Changes what a node will have free.
    fn set(&mut self, node: NodeId, free: Vector) {
        let before = self.free.insert(node, free).map_or(0, |before| self.size.count_in(&before));
        self.spare += i128::from(self.size.count_in(&free)) - i128::from(before);
    }
}

impl Allocator {
    /// Books room for a gang that does not fit, unless another has a booking.
    pub(super) fn book(&mut self, slot: AskSlot, way: Way) {
        let (ask, id) = (&self.asks[slot], way.lane.partition.index());
        let partition = &self.partitions[id];
        let allowed = ask.batch > 0
            && !ask.immediate
            && self.may_keep_room(slot, way)
            && self.offered.is_none()
            && !partition.runs.stalled
            // Or a gang at the end of the line would take all that a full cluster frees.
            && (self.config.hadoop_rules
                || self.leads_line(ask.app, way.lane)
                || !partition.classes[way.lane.side()].hides_smaller_than(&ask.size.times(ask.step())));
        if allowed && partition.booking.is_none() {
            self.partitions[id].booking = self.plan_booking(slot, way);
            self.partitions[id].keeps_room = true;
        }
    }

    /// Lets a gang that has waited long go by estimates, if they give it a start and no other has booked.
    pub(super) fn book_firmly(&mut self, slot: AskSlot, way: Way) {
        let id = way.lane.partition.index();
        self.partitions[id].reopened |=
            self.partitions[id].booking.take_if(|own| own.provisional).is_some();
        if self.partitions[id].booking.is_none()
            && self.broken_limit(slot, way.lane, self.asks[slot].step()).is_none()
        {
            self.book(slot, way);
            self.partitions[id].booking.iter_mut().for_each(|own| own.provisional = false);
        }
    }

    /// Books room for the overdue ask, in place of any other booking and of the reservations in its way.
    pub(super) fn book_overdue(&mut self, slot: AskSlot, way: Way, out: &mut Outbox) {
        let id = way.lane.partition.index();
        if self.partitions[id].booking.as_ref().is_some_and(|booking| {
            booking.ask == slot && booking.way == way && !booking.provisional
        }) {
            return;
        }
        let Some(booking) = self.plan_booking(slot, way) else { return };
        self.partitions[id].reopened |= self.partitions[id].booking.replace(booking).is_some();
        for node in self
            .overdue_nodes(slot)
            .into_iter()
            .flat_map(|nodes| nodes.keys().copied())
            .collect::<Vec<_>>()
        {
            self.drop_reservations_on(node, |claim| claim.ask != slot, out);
        }
    }

    /// `None` if the gang would not fit even if every task ended.
    fn plan_booking(&self, slot: AskSlot, way: Way) -> Option<Booking> {
        let ask = &self.asks[slot];
        let partition = &self.partitions[way.lane.partition.index()];
        let suits = |node: &NodeId| self.matches(slot, way, self.reach(slot), *node);
        let mut booking = Booking {
            ask: slot,
            way,
            start: Some(self.now),
            provisional: !self.config.hadoop_rules
                && self.overdue_nodes(slot).is_none()
                && !Sketch::of(&self.crumb_of(&ask.size)).may_fit(&partition.open.top().summary.0),
            size: ask.size,
            free: HashMap::default(),
            spare: -i128::from(ask.step()),
        };

        let sketch = Sketch::of(&ask.size);
        for node in partition
            .open
            .matching(|room| sketch.may_fit(&room.0))
            .into_iter()
            .map(NodeId)
            .filter(suits)
        {
            booking.set(node, self.nodes[node].free);
        }
        let overdue = self.overdue_nodes(slot);
        for &(end, container) in partition.endings.iter().take_while(|_| overdue.is_none()) {
            if booking.spare >= 0 && booking.start < Some(end) {
                break;
            }
            let container = &self.containers[container];
            if suits(&container.node) {
                let free =
                    booking.free.get(&container.node).unwrap_or(&self.nodes[container.node].free);
                booking.set(container.node, *free + self.asks[container.ask].size);
                booking.start = booking.start.max(Some(end));
            }
        }
        if booking.spare < 0 {
            // Estimates do not tell, so wait for the emptiest nodes to run dry.
            booking.start = None;
            let all = partition.nodes.iter().take_while(|_| overdue.is_none());
            let nodes = all
                .chain(overdue.into_iter().flat_map(|nodes| nodes.keys()))
                .copied()
                .filter(suits);
            let mut nodes: BinaryHeap<_> =
                nodes.map(|node| Reverse((self.nodes[node].fullness().to_bits(), node))).collect();
            while booking.spare < 0 {
                let Reverse((_, node)) = nodes.pop()?;
                // What members will leave over may be held already, so only its free part counts.
                let entry = &self.nodes[node];
                let room = entry.room - entry.masters;
                let members =
                    ask.size.count_in(&overdue.map_or(room, |nodes| room.least(&nodes[&node])));
                booking.set(node, ask.size.times(members).greatest(&entry.free));
            }
            // The chosen nodes may never run dry, so nothing that is free now is given away.
            booking.spare = 0;
        }
        Some(booking)
    }

    /// The booking that a container of an ask on a node would cut into, if any.
    #[inline]
    fn booking_against(&self, slot: AskSlot, node: NodeId) -> Option<&Booking> {
        let booking = self.partitions[self.nodes[node].partition.index()].booking.as_ref()?;
        let in_time =
            booking.start.is_some_and(|start| self.asks[slot].expected_end(self.now) <= start);
        (booking.ask != slot && !in_time && booking.free.contains_key(&node)).then_some(booking)
    }

    pub(super) fn booking_allows(&self, slot: AskSlot, node: NodeId) -> bool {
        self.booking_against(slot, node).is_none_or(|booking| {
            let (free, size) = (booking.free[&node], booking.size);
            i128::from(size.count_in(&free) - size.count_in(&(free - self.asks[slot].size)))
                <= booking.spare.max(0)
        })
    }

    /// Notes that an ask has taken room on a node, or given it back.
    #[inline]
    pub(super) fn note_in_booking(&mut self, slot: AskSlot, node: NodeId, takes: bool) {
        let Some(free) = self.booking_against(slot, node).map(|booking| booking.free[&node]) else {
            return;
        };
        let size = self.asks[slot].size;
        if let Some(booking) = &mut self.partitions[self.nodes[node].partition.index()].booking {
            booking.set(node, if takes { free - size } else { free + size });
        }
    }

    /// Starts the booked gang if it now fits, or else plans its booking afresh. False if the
    /// partition had no booking.
    pub(super) fn serve_booking(&mut self, id: PartitionId, out: &mut Outbox) -> bool {
        let Some(&Booking { ask, way, provisional, .. }) =
            self.partitions[id.index()].booking.as_ref()
        else {
            return false;
        };
        if self.asks[ask].is_master() {
            self.refresh_shares();
        }
        if provisional || self.broken_limit(ask, way.lane, self.asks[ask].step()).is_some() {
            self.end_booking_of(ask);
        } else if !self.place(ask, way, None, out) {
            let booking = self.plan_booking(ask, way);
            self.partitions[id.index()].booking = booking.map(|own| Booking { provisional, ..own });
        }
        true
    }

    /// Ends a rerouted ask's booking, unless it still has a way into that partition.
    pub(super) fn review_booking(&mut self, slot: AskSlot) {
        for partition in &mut self.partitions {
            let Some(booking) = partition.booking.as_mut().filter(|booking| booking.ask == slot)
            else {
                continue;
            };
            let mut ways = self.asks[slot].routes.iter().map(|&route| self.routes[route].way);
            match ways.find(|way| way.lane == booking.way.lane) {
                Some(way) => booking.way = way,
                None => partition.booking = None,
            }
            partition.reopened = true;
        }
    }

    pub(super) fn end_booking_of(&mut self, slot: AskSlot) {
        for partition in &mut self.partitions {
            partition.reopened |=
                partition.booking.take_if(|booking| booking.ask == slot).is_some();
        }
    }
}
