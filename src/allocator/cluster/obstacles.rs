//! What can keep an ask from running, and which of that would last even on an empty cluster.

use super::Cluster;
use super::limits::Limit;
use super::masters::MasterConflict;
use crate::allocator::apps::AskState;
use crate::allocator::ids::{
    AppLimit, AskSlot, LocalityLevel, NodeScope, PartitionId, PartitionMode,
};
use crate::allocator::index::Sketch;
use crate::allocator::progress::Claimant;
use crate::model::{NodeId, QueueId, ReasonCode, Vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    // These last until nodes or limits change.
    LabelAccess,
    NoMatchingNode,
    TooLarge,
    AboveMax(QueueId, PartitionMode),

    Held(AppLimit),
    MasterLimit {
        of_user: bool,
    },
    NotReading,
    AwaitingMaster,
    /// It is a master that was evicted for this.
    Yields(Claimant),
    Limit(Limit, PartitionMode),
    NoRoom(PartitionId),
    /// This many members would fit.
    Gang(u64),
    /// The room is on a reserved node, or with `None` kept for a gang.
    Reserved(PartitionId, Option<NodeId>),
    /// The queue's headroom is kept for this other ask.
    Headroom(QueueId, AskSlot),
    Locality,
    Preempting,
    Ready,
}

impl Obstacle {
    pub(crate) fn code(self) -> ReasonCode {
        match self {
            Self::LabelAccess => ReasonCode::LabelAccess,
            Self::NoMatchingNode => ReasonCode::NoMatchingNode,
            Self::TooLarge => ReasonCode::TooLarge,
            Self::AboveMax(..) => ReasonCode::QueueMax,
            Self::Limit(limit, _) => limit.code(),
            Self::Held(AppLimit::Queue(_)) => ReasonCode::QueueRunningApps,
            Self::Held(AppLimit::User) => ReasonCode::UserRunningApps,
            Self::MasterLimit { of_user: false } => ReasonCode::MasterLimit,
            Self::MasterLimit { of_user: true } => ReasonCode::UserMasterLimit,
            Self::NotReading => ReasonCode::NotReading,
            Self::AwaitingMaster => ReasonCode::AwaitingMaster,

            Self::Yields(_) => ReasonCode::Deadlock,

            Self::NoRoom(_) => ReasonCode::NoRoom,
            Self::Gang(_) => ReasonCode::Gang,
            Self::Reserved(..) | Self::Headroom(..) => ReasonCode::Reserved,
            Self::Locality => ReasonCode::Locality,
            Self::Preempting => ReasonCode::Preempting,
            Self::Ready => ReasonCode::InLine,
        }
    }

    /// The queue whose limit it is, if that need not be the app's own.
    pub(crate) fn queue(self) -> Option<QueueId> {
        match self {
            Self::AboveMax(queue, _)
            | Self::Headroom(queue, _)
            | Self::Limit(Limit::Max(queue), _)
            | Self::Held(AppLimit::Queue(queue)) => Some(queue),
            _ => None,
        }
    }
}

impl Cluster {
    /// What would keep an ask from running even on an empty cluster. Bounds must be fresh.
    pub(crate) fn lasting_obstacle(&self, slot: AskSlot) -> Option<Obstacle> {
        let locality = self.full_locality(slot);
        let mut worst = None;
        for scope in self.scopes(slot, locality) {
            let obstacle = self.dead_end(slot, scope, locality)?;
            worst = worst.filter(|&worst| worst != Obstacle::NoMatchingNode).or(Some(obstacle));
        }
        worst.or_else(|| {
            Some(if self.barred_label(slot).is_some() {
                Obstacle::LabelAccess
            } else {
                Obstacle::NoMatchingNode
            })
        })
    }

    /// What would keep an ask from running in one scope even on an empty cluster.
    pub(crate) fn dead_end(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        locality: LocalityLevel,
    ) -> Option<Obstacle> {
        let ask = &self.asks()[slot];
        let whole = ask.size.times(ask.step());
        let too_small = |&queue: &QueueId| {
            !whole.fits(&self.queues.headroom(self.basis(), queue, scope.mode))
                && !whole.fits(&self.queues.lasting_max_in(self.basis(), queue, scope.mode))
        };
        Some(match self.places_when_empty(slot, scope, locality) {
            None => Obstacle::NoMatchingNode,
            Some(places)
                if places < ask.step() || self.cx.unknown_resource(&ask.spec.size).is_some() =>
            {
                Obstacle::TooLarge
            }
            Some(_) => Obstacle::AboveMax(
                self.lineage(self.apps[ask.app].queue).find(too_small)?,
                scope.mode,
            ),
        })
    }

    /// How many containers of an ask the nodes of a scope would hold if they were empty, counted no
    /// further than its next grant. `None` if there is no such node.
    fn places_when_empty(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        locality: LocalityLevel,
    ) -> Option<u64> {
        let ask = &self.asks()[slot];
        let partition = &self.partitions()[scope.mode.partition];
        let add_up = |rooms: &mut dyn Iterator<Item = (&Vector, u64)>| {
            let mut sum = None;
            for (room, nodes) in rooms {
                let places = sum.insert(
                    ask.size.count_in(room).saturating_mul(nodes).saturating_add(sum.unwrap_or(0)),
                );
                if *places >= ask.step() {
                    break;
                }
            }
            sum
        };
        let preferences = ask.preferences.as_deref();
        if scope.any
            && preferences.is_none_or(|preferences| {
                preferences.avoid.is_empty()
                    && (!scope.named || preferences.expression.attributes.is_empty())
            })
        {
            let kinds = partition.kinds.iter().rev().filter(|((_, attributes), _)| {
                preferences.is_none_or(|preferences| preferences.expression.allows(attributes))
            });
            return add_up(&mut kinds.map(|((room, _), &nodes)| (room, nodes)));
        }
        let mut seen = std::collections::BTreeSet::new();
        let nodes = self
            .named_nodes(slot, locality)
            .chain(partition.nodes.iter().copied().take_while(|_| scope.any));
        let nodes =
            nodes.filter(|&node| self.matches(slot, scope, locality, node) && seen.insert(node));
        add_up(&mut nodes.map(|node| (&self.nodes[node].room, 1)))
    }

    /// What keeps an ask from the room of one scope. `freed` are the nodes whose room the index has yet to learn of.
    pub(crate) fn obstacle_to_room(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        freed: &[NodeId],
    ) -> Obstacle {
        let (ask, id) = (&self.asks()[slot], scope.mode.partition);
        let (partition, guard) = (&self.partitions()[id], self.master_guard(slot, id));
        let takes = |node| {
            self.objection(&guard, slot, node).is_none() && self.gang_reservation_allows(slot, node)
        };
        // With much room, listing it all would be slow.
        if ask.step() == 1
            && self.containers().has_room_for(1)
            && self.search(slot, scope, &ask.size, takes, &mut 0).is_some()
        {
            return Obstacle::Ready;
        }
        let sketch = Sketch::of(&ask.size);
        let suits = |node| {
            self.matches(slot, scope, self.locality(slot), node)
                && ask.size.fits(&self.nodes[node].free)
        };
        let mut nodes: Vec<_> = self.named_nodes(slot, self.locality(slot)).collect();
        if scope.any {
            for &node in
                partition.reserved.iter().filter(|&&node| self.nodes.may_have(node, &sketch))
            {
                nodes.push(node);
                // For one container, the first that is reserved for another says as much as all.
                if ask.step() == 1 && suits(node) && self.objection(&guard, slot, node).is_none() {
                    nodes.extend(self.reservations.nodes_of(slot));
                    break;
                }
            }
            nodes.extend(partition.open_for(&ask.size).chain(freed.iter().copied()));
        }
        nodes.retain(|&node| suits(node));
        nodes.sort_unstable();
        nodes.dedup();

        let objection = nodes.iter().find_map(|&node| self.objection(&guard, slot, node));
        nodes.retain(|&node| self.objection(&guard, slot, node).is_none());
        if let Some(other) = objection.filter(|_| nodes.is_empty()) {
            return Obstacle::Limit(Limit::Progress(MasterConflict::OnNodes(other)), scope.mode);
        }

        let places = |node: &NodeId| ask.size.count_in(&self.nodes[*node].free);
        let all = nodes.iter().map(places).fold(0, u64::saturating_add);
        let taken = |node: &NodeId| {
            self.nodes[*node].reserved && !self.reservations.nodes_of(slot).contains(node)
        };
        let unreserved =
            nodes.iter().filter(|node| !taken(node)).map(places).fold(0, u64::saturating_add);
        if all == 0 || !self.containers().has_room_for(ask.step() as usize) {
            Obstacle::NoRoom(id)
        } else if all < ask.step() {
            Obstacle::Gang(all)
        } else if unreserved < ask.step() {
            Obstacle::Reserved(id, nodes.iter().copied().find(taken))
        } else if self
            .reservations
            .gang_reservation(id)
            .is_some_and(|gang_reservation| gang_reservation.ask != slot)
            && (ask.step() > 1
                || !nodes
                    .iter()
                    .any(|&node| !taken(&node) && self.gang_reservation_allows(slot, node)))
        {
            Obstacle::Reserved(id, None)
        } else {
            Obstacle::Ready
        }
    }

    /// Whether an ask waits and has not been found unschedulable.
    pub(crate) fn waits_hopefully(&self, slot: AskSlot) -> bool {
        let waits = |ask: &&AskState| ask.pending() > 0 && !ask.unschedulable;
        self.asks().get(slot).filter(waits).is_some_and(|ask| self.apps[ask.app].ending.is_none())
    }

    /// For the checker, once a pass has left nothing to do.
    pub(crate) fn assert_unschedulable_asks_are_known(&self) {
        for (slot, ask) in self.asks().iter().filter(|(slot, _)| self.waits_hopefully(*slot)) {
            let (app, obstacle) = (self.apps[ask.app].id, self.lasting_obstacle(slot));
            assert_eq!(obstacle, None, "{app} was not told that {:?} is unschedulable", ask.id);
        }
    }
}
