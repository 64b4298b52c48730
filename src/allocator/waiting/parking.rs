//! Keeps what cannot run out of the way until its obstacle changes.
//!
//! Routes of one size form a class, and each class has one bit in the summaries of the lines. When
//! an obstacle holds for a whole class (no node has room, a queue is at its maximum), one bit hides
//! all of its routes and one brings them back, however many there are. Any other route is parked
//! alone, in a waitlist that belongs to its obstacle.

use std::collections::BTreeSet;

use super::{Route, RouteSlot, Waiting};
use crate::allocator::apps::Preferences;
use crate::allocator::cluster::{Cluster, Wakeup};
use crate::allocator::ids::{AskSlot, Lane, PartitionId, Reach, UserSlot};
use crate::allocator::index::{Entry, Sketch, Slab, Slot, Smallest};
use crate::model::{HashMap, Name, NodeId, QueueId, Vector};

/// The bit of the routes for which no class is left. It never hides one route for another's size.
const CLASSLESS: u64 = 1 << 63;

/// The classes of one lane.
#[derive(Clone, Default)]
pub(super) struct Classes {
    /// By bit.
    pub(crate) list: Vec<Class>,
    /// Those that no node has room for.
    pub(crate) hidden: u64,
}

#[derive(Clone)]
pub(crate) struct Class {
    pub(crate) size: Vector,
    pub(super) sketch: Sketch,
    /// What else a limit or a search for room depends on.
    traits: (u64, bool, bool, bool),
    pub(crate) routes: usize,
}

/// Parked routes. An entry goes stale, and is not removed, when its route is woken by another list.
#[derive(Clone, Default)]
pub(super) struct Waitlist(pub(super) Vec<(RouteSlot, u64)>);

impl Waitlist {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, route: RouteSlot, routes: &Slab<RouteSlot, Route>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|&(route, ticket)| {
                routes.get(route).is_some_and(|route| route.ticket == ticket)
            });
            self.0.reserve(self.0.len());
        }
        self.0.push((route, routes[route].ticket));
    }
}

/// What is set aside, other than at a queue or for any room in a partition.
#[derive(Clone, Default)]
pub(super) struct Parked {
    /// That of the newest parked route.
    last_ticket: u64,
    pub(super) at_users: HashMap<(UserSlot, PartitionId), Waitlist>,
    /// Routes that name a node or a rack, and wait until it has room.
    pub(super) at_nodes: HashMap<NodeId, Waitlist>,
    pub(super) at_racks: HashMap<Name, Waitlist>,
    /// Asks that a change of nodes can affect: those that are stuck or name places.
    pub(super) watching_nodes: BTreeSet<AskSlot>,
    /// Leaves with apps that wait for the master limit.
    pub(super) limited_leaves: BTreeSet<QueueId>,
    /// Queues at which routes wait for any change.
    pub(super) guarded_queues: BTreeSet<QueueId>,
    /// Nodes on which victims were evicted for asks that a limit now keeps from them.
    pub(super) limited_holds: BTreeSet<(NodeId, AskSlot)>,
    /// Whether anything was ever set aside at a queue, and whether any queue's headroom was ever kept.
    pub(super) at_queues: bool,
    pub(super) keeps_headroom: bool,
}

pub(super) fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        bit
    })
}

impl Waiting {
    /// The class bit for a new route.
    pub(super) fn join_class(&mut self, cluster: &Cluster, ask: AskSlot, lane: Lane) -> u64 {
        let ask = &cluster.asks()[ask];
        let urgent =
            ask.is_master() && cluster.apps[ask.app].urgent && !cluster.cx.config.hadoop_rules;
        let traits = (ask.step(), ask.is_master(), urgent, ask.has_estimate);
        let classes = &mut self.partitions[lane.partition.index()].classes[lane.side()];
        let at = match classes
            .list
            .iter()
            .position(|class| class.size == ask.size && class.traits == traits)
        {
            Some(at) => at,
            // A gang is parked alone in any case, so it would gain little from a class.
            None if ask.batch > 0 && ask.step() > 1 => return CLASSLESS,
            None => {
                let class =
                    Class { size: ask.size, sketch: Sketch::of(&ask.size), traits, routes: 0 };
                if 1 << classes.list.len() < CLASSLESS {
                    classes.list.push(class);
                    classes.list.len() - 1
                } else if let Some(at) = classes.list.iter().position(|class| class.routes == 0) {
                    classes.list[at] = class;
                    // Queues may still hide the bit for its old size.
                    self.due.queues = true;
                    at
                } else {
                    return CLASSLESS;
                }
            }
        };
        classes.list[at].routes += 1;
        // The newcomer has had no chance yet to reserve a node.
        classes.hidden &= !(1 << at);
        1 << at
    }

    pub(super) fn leave_class(&mut self, class: u64, lane: Lane) {
        if class != CLASSLESS {
            self.partitions[lane.partition.index()].classes[lane.side()].list
                [class.trailing_zeros() as usize]
                .routes -= 1;
        }
    }

    /// Whether a smaller ask has found no room in a lane, and so is ahead of one of this size.
    pub(crate) fn hides_smaller_than(&self, lane: Lane, size: &Vector) -> bool {
        let classes = &self.partitions[lane.partition.index()].classes[lane.side()];
        bits(classes.hidden)
            .map(|at| &classes.list[at])
            .any(|class| class.routes > 0 && class.size.fits(size) && class.size != *size)
    }

    /// Sets a route aside at a limit.
    pub(crate) fn park_at_limit(&mut self, cluster: &Cluster, route: RouteSlot, wakeup: Wakeup) {
        let app = &cluster.apps[cluster.asks()[self.routes[route].ask].app];
        match wakeup {
            Wakeup::AnyChange => {
                self.parked.guarded_queues.insert(app.queue);
                self.park_at_queue(cluster, route, app.queue);
            }
            Wakeup::AnyChangeFor(queue) => {
                self.parked.guarded_queues.insert(queue);
                self.hide_class(cluster, route, queue);
            }
            Wakeup::QueueHoldsLess(queue) => self.hide_class(cluster, route, queue),
            Wakeup::UserUnderLimit => self.park_at_user(cluster, route, app.user),
            Wakeup::MasterLimitEased => {
                self.watch_master_limit(app.queue);
                self.hide_class(cluster, route, app.queue);
            }
        }
    }

    /// Serves nothing in a queue until something changes there, and then first this ask.
    pub(crate) fn keep_headroom(&mut self, queue: QueueId, lane: Lane, ask: AskSlot) {
        self.entry_mut(queue, lane.partition).kept_for = Some(ask);
        self.parked.keeps_headroom = true;
        self.hide(queue, lane, u64::MAX);
    }

    /// The ask that a queue's headroom is kept for.
    pub(crate) fn kept_for(&self, queue: QueueId, partition: PartitionId) -> Option<AskSlot> {
        self.entry(queue, partition).kept_for
    }

    /// Has a leaf's inactive apps looked at when its master limit may have eased.
    pub(crate) fn watch_master_limit(&mut self, leaf: QueueId) {
        self.parked.limited_leaves.insert(leaf);
    }

    /// Has an ask reviewed at every change of nodes or limits.
    pub(crate) fn watch_nodes(&mut self, ask: AskSlot) {
        self.parked.watching_nodes.insert(ask);
    }

    /// Notes that a limit keeps an ask from a node on which victims were evicted for it.
    pub(crate) fn watch_limit_on(&mut self, node: NodeId, ask: AskSlot) {
        self.parked.limited_holds.insert((node, ask));
    }

    /// Notes that a master was kept from a node that had room for it.
    pub(crate) fn note_kept_out(&mut self, partition: PartitionId) {
        self.partitions[partition.index()].guarded = true;
    }

    fn park(&mut self, cluster: &Cluster, route: RouteSlot) {
        self.set_ready(cluster, route, false);
        self.parked.last_ticket += 1;
        self.routes[route].ticket = self.parked.last_ticket;
    }

    /// Takes a route out of wherever it is parked.
    pub(super) fn unpark(&mut self, slot: RouteSlot) {
        let route = &mut self.routes[slot];
        route.ticket = 0;
        self.partitions[route.way.lane.partition.index()]
            .awaiting_room
            .set(&mut route.awaiting_room, None);
    }

    /// Hides a route's class at a queue. A route of no class is parked there alone.
    fn hide_class(&mut self, cluster: &Cluster, route: RouteSlot, queue: QueueId) {
        match self.routes[route] {
            Route { class: CLASSLESS, .. } => self.park_at_queue(cluster, route, queue),
            Route { class, way, .. } => self.hide(queue, way.lane, class),
        }
    }

    fn park_at_queue(&mut self, cluster: &Cluster, route: RouteSlot, queue: QueueId) {
        let lane = self.routes[route].way.lane;
        self.park(cluster, route);
        self.queues[queue].entries[lane.partition.index()].waitlist.add(route, &self.routes);
        self.hide(queue, lane, 0);
    }

    fn hide(&mut self, queue: QueueId, lane: Lane, classes: u64) {
        (self.parked.at_queues, self.queues[queue].blocks) = (true, true);
        let entry = self.entry_mut(queue, lane.partition);
        entry.blocks = true;
        entry.lines[lane.side()].hidden |= classes;
        self.touch_queue(queue, lane.partition);
    }

    fn park_at_user(&mut self, cluster: &Cluster, route: RouteSlot, user: UserSlot) {
        let (lane, leaf) = (self.routes[route].way.lane, cluster.users()[user].leaf);
        if cluster.queues[leaf].active_users == 1 {
            return self.hide(leaf, lane, u64::MAX);
        }
        self.park(cluster, route);
        let waitlist = self.parked.at_users.entry((user, lane.partition)).or_default();
        if waitlist.is_empty() {
            self.queues[leaf].entries[lane.partition.index()].limited_users.push(user);
        }
        waitlist.add(route, &self.routes);
    }

    /// Sets a route aside until a node that it may use gains room.
    pub(crate) fn park_for_room(&mut self, cluster: &Cluster, slot: RouteSlot) {
        let Route { class, way, ask, .. } = self.routes[slot];
        // A master must leave room for what its own app has asked for.
        let (guarded, ask) = (cluster.is_guarded(ask), &cluster.asks()[ask]);
        let particular = ask.batch > 0
            || guarded && cluster.apps[ask.app].has_asked
            || ask.has_estimate
            || ask.preferences.as_deref().is_some_and(Preferences::narrows);
        let id = way.lane.partition;
        if way.any && class != CLASSLESS && !particular {
            self.partitions[id.index()].classes[way.lane.side()].hidden |= class;
            return;
        }
        // What a booking or an offer rules out comes back with no change on the named nodes.
        let booked =
            cluster.reservations.booking(id).is_some() || self.partitions[id.index()].reopened;
        self.park(cluster, slot);
        if way.any || ask.batch > 0 || booked || guarded || cluster.cx.offered.is_some() {
            let entry = Entry {
                key: ask.order,
                summary: Smallest(Sketch::of(&ask.size)),
                item: slot.number(),
            };
            self.partitions[id.index()]
                .awaiting_room
                .put(&mut self.routes[slot].awaiting_room, entry);
        }
        if let Some(preferences) = ask.preferences.as_ref().filter(|_| !way.any) {
            for &node in &preferences.nodes {
                self.parked.at_nodes.entry(node).or_default().add(slot, &self.routes);
            }
            let racks = preferences.racks.iter().filter(|_| preferences.reach >= Reach::Racks);
            for rack in racks.filter(|rack| cluster.nodes.rack(rack).is_some()) {
                self.parked.at_racks.entry(rack.clone()).or_default().add(slot, &self.routes);
            }
        }
    }
}
