//! What can keep an ask from running, and which of that would last even on an empty cluster.

use super::Cluster;
use super::limits::Limit;
use super::masters::Hindrance;
use crate::allocator::apps::AskState;
use crate::allocator::ids::{AskSlot, Holder, Lane, PartitionId, Reach, Way};
use crate::allocator::index::Sketch;
use crate::model::{NodeId, QueueId, ReasonCode, Vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    // These last until nodes or limits change.
    LabelAccess,
    NoMatchingNode,
    TooLarge,
    AboveMax(QueueId, Lane),

    Held(Holder),
    MasterLimit {
        of_user: bool,
    },
    NotReading,
    AwaitingMaster,
    /// It is a master that was evicted for this ask.
    Yields(AskSlot),
    Limit(Limit, Lane),
    NoRoom(PartitionId),
    /// This many members would fit.
    Gang(u64),
    /// The room is on a claimed node, or with `None` booked.
    Reserved(PartitionId, Option<NodeId>),
    /// The queue's headroom is kept for this other ask.
    Headroom(QueueId, AskSlot),
    Locality,
    Preempting,
    InLine,
}

impl Obstacle {
    pub(crate) fn code(self) -> ReasonCode {
        match self {
            Self::LabelAccess => ReasonCode::LabelAccess,
            Self::NoMatchingNode => ReasonCode::NoMatchingNode,
            Self::TooLarge => ReasonCode::TooLarge,
            Self::AboveMax(..) => ReasonCode::QueueMax,
            Self::Limit(limit, _) => limit.code(),
            Self::Held(Holder::Queue(_)) => ReasonCode::QueueRunningApps,
            Self::Held(Holder::User) => ReasonCode::UserRunningApps,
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
            Self::InLine => ReasonCode::InLine,
        }
    }

    /// The queue whose limit it is, if that need not be the app's own.
    pub(crate) fn queue(self) -> Option<QueueId> {
        match self {
            Self::AboveMax(queue, _)
            | Self::Headroom(queue, _)
            | Self::Limit(Limit::Max(queue), _)
            | Self::Held(Holder::Queue(queue)) => Some(queue),
            _ => None,
        }
    }
}

impl Cluster {
    /// What would keep an ask from running even on an empty cluster. Bounds must be fresh.
    pub(crate) fn lasting_obstacle(&self, slot: AskSlot) -> Option<Obstacle> {
        let reach = self.full_reach(slot);
        let mut worst = None;
        for way in self.ways(slot, reach) {
            let obstacle = self.dead_end(slot, way, reach)?;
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

    /// What would keep an ask from running by one way even on an empty cluster.
    pub(crate) fn dead_end(&self, slot: AskSlot, way: Way, reach: Reach) -> Option<Obstacle> {
        let ask = &self.asks()[slot];
        let whole = ask.size.times(ask.step());
        let too_small = |&queue: &QueueId| {
            !whole.fits(&self.queues.headroom(self.env(), queue, way.lane))
                && !whole.fits(&self.queues.lasting_max_in(self.env(), queue, way.lane))
        };
        Some(match self.places_when_empty(slot, way, reach) {
            None => Obstacle::NoMatchingNode,
            Some(places)
                if places < ask.step() || self.cx.unknown_resource(&ask.spec.size).is_some() =>
            {
                Obstacle::TooLarge
            }
            Some(_) => Obstacle::AboveMax(
                self.lineage(self.apps[ask.app].queue).find(too_small)?,
                way.lane,
            ),
        })
    }

    /// How many containers of an ask the nodes of a way would hold if they were empty, counted no
    /// further than its next grant. `None` if there is no such node.
    fn places_when_empty(&self, slot: AskSlot, way: Way, reach: Reach) -> Option<u64> {
        let ask = &self.asks()[slot];
        let partition = &self.partitions()[way.lane.partition];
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
        let own = ask.preferences.as_deref();
        if way.any
            && own.is_none_or(|own| {
                own.avoid.is_empty() && (!way.named || own.expression.attributes.is_empty())
            })
        {
            let kinds = partition.kinds.iter().rev().filter(|((_, attributes), _)| {
                own.is_none_or(|own| own.expression.allows(attributes))
            });
            return add_up(&mut kinds.map(|((room, _), &nodes)| (room, nodes)));
        }
        let mut seen = std::collections::BTreeSet::new();
        let nodes = self
            .named_nodes(slot, reach)
            .chain(partition.nodes.iter().copied().take_while(|_| way.any));
        let nodes = nodes.filter(|&node| self.matches(slot, way, reach, node) && seen.insert(node));
        add_up(&mut nodes.map(|node| (&self.nodes[node].room, 1)))
    }

    /// What keeps an ask from the room of one way. `freed` are the nodes whose room the index has yet to learn of.
    pub(crate) fn obstacle_to_room(&self, slot: AskSlot, way: Way, freed: &[NodeId]) -> Obstacle {
        let (ask, id) = (&self.asks()[slot], way.lane.partition);
        let partition = &self.partitions()[id];
        let sketch = Sketch::of(&ask.size);
        let open = if way.any {
            partition.open.matching(|room| sketch.may_fit(&room.0))
        } else {
            Vec::new()
        };
        let others = partition.reserved.iter().chain(freed).copied().take_while(|_| way.any);
        let mut nodes: Vec<_> = open
            .into_iter()
            .map(NodeId)
            .chain(others)
            .chain(self.named_nodes(slot, self.reach(slot)))
            .collect();
        nodes.retain(|&node| {
            self.matches(slot, way, self.reach(slot), node) && ask.size.fits(&self.nodes[node].free)
        });
        nodes.sort_unstable();
        nodes.dedup();

        let guard = self.master_guard(slot, id);
        let objection = nodes.iter().find_map(|&node| self.objection(&guard, slot, node));
        nodes.retain(|&node| self.objection(&guard, slot, node).is_none());
        if let Some(other) = objection.filter(|_| nodes.is_empty()) {
            return Obstacle::Limit(Limit::Progress(Hindrance::OnNodes(other)), way.lane);
        }

        let places = |node: &NodeId| ask.size.count_in(&self.nodes[*node].free);
        let all = nodes.iter().map(places).fold(0, u64::saturating_add);
        let taken = |node: &NodeId| {
            self.nodes[*node].reserved && !self.reservations.nodes_of(slot).contains(node)
        };
        let unclaimed =
            nodes.iter().filter(|node| !taken(node)).map(places).fold(0, u64::saturating_add);
        if all == 0 || !self.containers().has_room_for(ask.step() as usize) {
            Obstacle::NoRoom(id)
        } else if all < ask.step() {
            Obstacle::Gang(all)
        } else if unclaimed < ask.step() {
            Obstacle::Reserved(id, nodes.iter().copied().find(taken))
        } else if self.reservations.booking(id).is_some_and(|booking| booking.ask != slot)
            && (ask.step() > 1
                || !nodes.iter().any(|&node| !taken(&node) && self.booking_allows(slot, node)))
        {
            Obstacle::Reserved(id, None)
        } else {
            Obstacle::InLine
        }
    }

    /// Whether an ask waits and has not been found stuck.
    pub(crate) fn waits_hopefully(&self, slot: AskSlot) -> bool {
        let waits = |ask: &&AskState| ask.pending() > 0 && !ask.stuck;
        self.asks().get(slot).filter(waits).is_some_and(|ask| self.apps[ask.app].ending.is_none())
    }

    /// For the checker, once a pass has left nothing to do.
    pub(crate) fn assert_stuck_asks_are_known(&self) {
        for (slot, ask) in self.asks().iter().filter(|(slot, _)| self.waits_hopefully(*slot)) {
            let (app, obstacle) = (self.apps[ask.app].id, self.lasting_obstacle(slot));
            assert_eq!(obstacle, None, "{app} was not told that {:?} is stuck", ask.id);
        }
    }
}
