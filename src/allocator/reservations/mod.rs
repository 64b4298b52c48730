//! Room that is kept for asks that do not fit yet: on single nodes, for a [gang](GangReservation), and for the
//! ask that is [overdue](OverduePlan). Whether to keep any is decided elsewhere.

mod gang;
mod overdue;

pub(crate) use gang::GangReservation;
use overdue::Overdue;
pub(crate) use overdue::OverduePlan;

use super::change::Change;
use super::ids::{AppSlot, AskSlot, PartitionId};
use crate::model::{HashMap, NodeId, Time};

/// Room on a node that is kept for one container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeReservation {
    pub(crate) ask: AskSlot,
    /// Whether containers are evicted for it.
    pub(crate) preempts: bool,
}

#[derive(Clone, Default)]
struct OfAsk {
    /// One entry for each container that room is kept for.
    nodes: Vec<NodeId>,
    /// For how many of them containers are evicted.
    preempting: u32,
}

#[derive(Clone, Default)]
struct InPartition {
    gang_reservation: Option<GangReservation>,
    /// Whether room may be kept for an ask, on nodes or under a maximum.
    keeps_room: bool,
    /// When a container last ended or, before that, when room was first kept.
    last_end: Option<Time>,
    /// Whether none has ended for so long that no room is kept.
    stalled: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Reservations {
    by_node: HashMap<NodeId, Vec<NodeReservation>>,
    by_ask: HashMap<AskSlot, OfAsk>,
    /// How many nodes each app has reserved without evicting anybody.
    by_app: HashMap<AppSlot, usize>,
    partitions: Vec<InPartition>,
    overdue: Overdue,
}

impl Reservations {
    pub(crate) fn add_partition(&mut self) {
        self.partitions.push(InPartition::default());
    }

    /// Whether no node is reserved and no gang or overdue ask has room kept.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_node.is_empty()
            && self.overdue_ask().is_none()
            && self.partitions.iter().all(|kept| kept.gang_reservation.is_none())
    }

    #[inline]
    pub(crate) fn on(&self, node: NodeId) -> &[NodeReservation] {
        self.by_node.get(&node).map_or(&[], Vec::as_slice)
    }

    /// The nodes that an ask has reserved, each once for every container.
    #[inline]
    pub(crate) fn nodes_of(&self, ask: AskSlot) -> &[NodeId] {
        self.by_ask.get(&ask).map_or(&[], |of_ask| &of_ask.nodes)
    }

    /// For how many of an ask's containers others are being evicted.
    pub(crate) fn preempting(&self, ask: AskSlot) -> u32 {
        self.by_ask.get(&ask).map_or(0, |of_ask| of_ask.preempting)
    }

    /// How many nodes an app has reserved without evicting anybody.
    pub(crate) fn count_of(&self, app: AppSlot) -> usize {
        self.by_app.get(&app).copied().unwrap_or(0)
    }

    /// One of an ask's reservations on a node; one that evicts nobody, if it has both kinds.
    pub(crate) fn find(&self, ask: AskSlot, node: NodeId) -> Option<NodeReservation> {
        self.on(node)
            .iter()
            .copied()
            .filter(|reservation| reservation.ask == ask)
            .min_by_key(|reservation| reservation.preempts)
    }

    pub(crate) fn add(
        &mut self,
        node: NodeId,
        reservation: NodeReservation,
        app: AppSlot,
        partition: PartitionId,
    ) {
        self.by_node.entry(node).or_default().push(reservation);
        let of_ask = self.by_ask.entry(reservation.ask).or_default();
        of_ask.nodes.push(node);
        of_ask.preempting += u32::from(reservation.preempts);
        if !reservation.preempts {
            *self.by_app.entry(app).or_default() += 1;
            self.note_kept(partition);
        }
    }

    pub(crate) fn remove(
        &mut self,
        node: NodeId,
        reservation: NodeReservation,
        app: AppSlot,
    ) -> Change {
        const LISTED: &str = "both sides list a reservation";
        let on_node = self.by_node.get_mut(&node).expect(LISTED);
        on_node.remove(on_node.iter().position(|&other| other == reservation).expect(LISTED));
        if on_node.is_empty() {
            self.by_node.remove(&node);
        }
        let of_ask = self.by_ask.get_mut(&reservation.ask).expect(LISTED);
        of_ask.nodes.remove(of_ask.nodes.iter().rposition(|&other| other == node).expect(LISTED));
        of_ask.preempting -= u32::from(reservation.preempts);
        if of_ask.nodes.is_empty() {
            self.by_ask.remove(&reservation.ask);
        }
        if !reservation.preempts
            && let Some(count @ 2..) = self.by_app.remove(&app)
        {
            self.by_app.insert(app, count - 1);
        }
        Change::NodeAffected(node)
    }

    /// Notes that some room is kept idle in a partition.
    pub(crate) fn note_kept(&mut self, partition: PartitionId) {
        self.partitions[partition.index()].keeps_room = true;
    }

    /// Starts the clock of each partition that keeps room and in which nothing has ended yet.
    pub(crate) fn start_clocks(&mut self, now: Time) {
        for kept in self.partitions.iter_mut().filter(|kept| kept.keeps_room) {
            kept.last_end.get_or_insert(now);
        }
    }

    #[inline]
    pub(crate) fn note_end(&mut self, partition: PartitionId, now: Time) {
        let kept = &mut self.partitions[partition.index()];
        (kept.last_end, kept.stalled) = (Some(now), false);
        self.overdue.ends += 1;
    }

    /// Since when a partition has kept room while nothing ended there.
    pub(crate) fn idle_since(&self, partition: PartitionId) -> Option<Time> {
        let kept = &self.partitions[partition.index()];
        kept.last_end.filter(|_| kept.keeps_room)
    }

    /// Whether nothing has ended in a partition for so long that no room is kept there.
    pub(crate) fn is_stalled(&self, partition: PartitionId) -> bool {
        self.partitions[partition.index()].stalled
    }

    /// Keeps no further room in a partition until something ends there.
    pub(crate) fn stall(&mut self, partition: PartitionId) -> Change {
        let kept = &mut self.partitions[partition.index()];
        (kept.keeps_room, kept.stalled, kept.gang_reservation) = (false, true, None);
        Change::ReservationsDropped(partition)
    }
}
