//! Finds what keeps an ask from running. It looks at the books as they are, never at where the ask
//! is parked, so the answer cannot be stale.

use super::Allocator;
use super::admission::{Admission, Holder};
use super::asks::AskSlot;
use super::limits::Limit;
use super::partitions::{Lane, PartitionId};
use super::progress::Hindrance;
use super::routes::{Reach, Way};
use crate::model::{NodeId, QueueId, ReasonCode, Resources, Vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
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
    Progress(Hindrance),
    /// It is a master that was evicted for this ask.
    Yields(AskSlot),
    Max(QueueId, Lane),
    UserLimit(PartitionId),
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
    pub(super) fn code(self) -> ReasonCode {
        match self {
            Self::LabelAccess => ReasonCode::LabelAccess,
            Self::NoMatchingNode => ReasonCode::NoMatchingNode,
            Self::TooLarge => ReasonCode::TooLarge,
            Self::AboveMax(..) | Self::Max(..) => ReasonCode::QueueMax,
            Self::Held(Holder::Queue(_)) => ReasonCode::QueueRunningApps,
            Self::Held(Holder::User) => ReasonCode::UserRunningApps,
            Self::MasterLimit { of_user: false } => ReasonCode::MasterLimit,
            Self::MasterLimit { of_user: true } => ReasonCode::UserMasterLimit,
            Self::NotReading => ReasonCode::NotReading,
            Self::AwaitingMaster => ReasonCode::AwaitingMaster,
            Self::Progress(_) => ReasonCode::RoomForTasks,
            Self::Yields(_) => ReasonCode::Deadlock,
            Self::UserLimit(_) => ReasonCode::UserLimit,
            Self::NoRoom(_) => ReasonCode::NoRoom,
            Self::Gang(_) => ReasonCode::Gang,
            Self::Reserved(..) | Self::Headroom(..) => ReasonCode::Reserved,
            Self::Locality => ReasonCode::Locality,
            Self::Preempting => ReasonCode::Preempting,
            Self::InLine => ReasonCode::InLine,
        }
    }

    /// The queue whose limit it is, if that need not be the app's own.
    pub(super) fn queue(self) -> Option<QueueId> {
        match self {
            Self::AboveMax(queue, _)
            | Self::Headroom(queue, _)
            | Self::Max(queue, _)
            | Self::Held(Holder::Queue(queue)) => Some(queue),
            _ => None,
        }
    }
}

impl Allocator {
    /// An enforced resource that is asked for and that no node has ever had.
    pub(super) fn unknown_resource<'a>(&self, size: &'a Resources) -> Option<&'a str> {
        let unknown =
            |name| self.names.position(name).is_none() && self.config.resources.enforces(name);
        size.iter().find(|&(name, amount)| amount > 0 && unknown(name)).map(|(name, _)| name)
    }

    /// What would keep an ask from running even on an empty cluster. Bounds must be fresh.
    pub(super) fn lasting_obstacle(&self, slot: AskSlot) -> Option<Obstacle> {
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
    pub(super) fn dead_end(&self, slot: AskSlot, way: Way, reach: Reach) -> Option<Obstacle> {
        let ask = &self.asks[slot];
        let whole = ask.size.times(ask.step());
        let too_small = |&queue: &QueueId| {
            !whole.fits(&self.headroom(queue, way.lane))
                && !whole.fits(&self.lasting_max_in(queue, way.lane))
        };
        Some(match self.places_when_empty(slot, way, reach) {
            None => Obstacle::NoMatchingNode,
            Some(places)
                if places < ask.step() || self.unknown_resource(&ask.spec.size).is_some() =>
            {
                Obstacle::TooLarge
            }
            Some(_) => Obstacle::AboveMax(
                self.lineage(self.apps[ask.app].queue).find(too_small)?,
                way.lane,
            ),
        })
    }

    /// A label that an ask needs and that its queue may not use.
    pub(super) fn barred_label(&self, slot: AskSlot) -> Option<&str> {
        let ask = &self.asks[slot];
        let settings = &self.queues[self.apps[ask.app].queue].settings;
        let named =
            self.named_nodes(slot, Reach::Racks).map(|node| self.nodes[node].spec.label.as_str());
        let mut labels = (!ask.spec.strict).then(|| self.label_of(slot)).into_iter().chain(named);
        labels.find(|label| !settings.may_use(label))
    }

    /// The nodes that an ask names and, with reach enough, those of its racks. Some may come twice.
    pub(super) fn named_nodes(&self, slot: AskSlot, reach: Reach) -> impl Iterator<Item = NodeId> {
        self.asks[slot].preferences.iter().flat_map(move |preferences| {
            let racks = preferences
                .racks
                .iter()
                .filter(move |_| reach >= Reach::Racks)
                .filter_map(|rack| self.racks.get(rack));
            let nodes = preferences.nodes.iter().filter(|&&node| self.nodes.get(node).is_some());
            nodes.chain(racks.flat_map(|rack| &rack.nodes)).copied()
        })
    }

    /// How many containers of an ask the nodes of a way would hold if they were empty, counted no
    /// further than its next grant. `None` if there is no such node.
    fn places_when_empty(&self, slot: AskSlot, way: Way, reach: Reach) -> Option<u64> {
        let ask = &self.asks[slot];
        let partition = &self.partitions[way.lane.partition.index()];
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

    /// What keeps a waiting ask from running. Shares must be fresh.
    pub(super) fn obstacle(&self, slot: AskSlot) -> Obstacle {
        let ask = &self.asks[slot];
        let app = &self.apps[ask.app];
        if let Some(obstacle) = self.lasting_obstacle(slot) {
            return obstacle;
        }
        let master_excess = || {
            self.master_of(ask.app)
                .and_then(|(partition, size)| self.master_excess(app.user, partition, &size))
        };
        match app.admission {
            Admission::Held(holder) => Obstacle::Held(holder),
            Admission::Inactive => master_excess().map_or(Obstacle::InLine, |excess| {
                Obstacle::MasterLimit { of_user: excess.of_user }
            }),
            _ if app.paused => Obstacle::NotReading,
            _ if !ask.is_master() && self.awaits_master(ask.app) => Obstacle::AwaitingMaster,
            _ => match self.progress.deadlock.yields_to(slot) {
                Some(claimant) => Obstacle::Yields(claimant),
                None => self.obstacle_to_grant(slot),
            },
        }
    }

    fn obstacle_to_grant(&self, slot: AskSlot) -> Obstacle {
        let ask = &self.asks[slot];
        let mut ways = self.ways(slot, self.reach(slot));
        // What stands in a way that leads nowhere is not what the ask waits for.
        ways.retain(|way| self.dead_end(slot, *way, self.reach(slot)).is_none());
        if ways.is_empty() {
            return Obstacle::Locality;
        }
        ways.sort_by_key(|way| (way.lane.borrows, !way.any));
        let obstacles =
            ways.iter().map(|&way| match self.broken_limit(slot, way.lane, ask.step()) {
                Some(Limit::Max(queue)) => Obstacle::Max(queue, way.lane),
                Some(Limit::User) => Obstacle::UserLimit(way.lane.partition),
                Some(Limit::Masters) => Obstacle::MasterLimit { of_user: false },
                Some(Limit::Progress(hindrance)) => Obstacle::Progress(hindrance),
                None => {
                    match (self.obstacle_to_room(slot, way), self.headroom_keeper(slot, way.lane)) {
                        (Obstacle::InLine, Some((queue, other))) => {
                            Obstacle::Headroom(queue, other)
                        }
                        (obstacle, _) => obstacle,
                    }
                }
            });
        // Where headroom is kept, for it or from it, that says more than a lack of room elsewhere.
        let rank = |obstacle: &Obstacle| match *obstacle {
            Obstacle::InLine => 0,
            Obstacle::Max(queue, lane)
                if self.account(queue, lane.partition).kept_for == Some(slot) =>
            {
                1
            }
            Obstacle::Headroom(..) | Obstacle::Progress(_) => 2,
            _ => 3,
        };
        match obstacles.min_by_key(rank).unwrap_or(Obstacle::InLine) {
            Obstacle::InLine => Obstacle::InLine,
            _ if ask.holds > 0 => Obstacle::Preempting,
            Obstacle::NoRoom(_) | Obstacle::Reserved(..) | Obstacle::Gang(_)
                if self.relaxes_at(slot).is_some() =>
            {
                Obstacle::Locality
            }
            obstacle => obstacle,
        }
    }

    fn obstacle_to_room(&self, slot: AskSlot, way: Way) -> Obstacle {
        let (ask, id) = (&self.asks[slot], way.lane.partition);
        let partition = &self.partitions[id.index()];
        let sketch = super::index::Sketch::of(&ask.size);
        let open = if way.any {
            partition.open.matching(|room| sketch.may_fit(&room.0))
        } else {
            Vec::new()
        };
        let others =
            partition.claimed.iter().chain(&partition.freed).copied().take_while(|_| way.any);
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
            return Obstacle::Progress(Hindrance::OnNodes(other));
        }

        let places = |node: &NodeId| ask.size.count_in(&self.nodes[*node].free);
        let all = nodes.iter().map(places).fold(0, u64::saturating_add);
        let taken =
            |node: &NodeId| !self.nodes[*node].claims.is_empty() && !ask.claims.contains(node);
        let unclaimed =
            nodes.iter().filter(|node| !taken(node)).map(places).fold(0, u64::saturating_add);
        if all == 0 || !self.containers.has_room_for(ask.step() as usize) {
            Obstacle::NoRoom(id)
        } else if all < ask.step() {
            Obstacle::Gang(all)
        } else if unclaimed < ask.step() {
            Obstacle::Reserved(id, nodes.iter().copied().find(taken))
        } else if partition.booking.as_ref().is_some_and(|booking| booking.ask != slot)
            && (ask.step() > 1
                || !nodes.iter().any(|&node| !taken(&node) && self.booking_allows(slot, node)))
        {
            Obstacle::Reserved(id, None)
        } else {
            Obstacle::InLine
        }
    }
}
