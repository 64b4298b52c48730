//! Keeps what cannot run out of the way until its obstacle changes.
//!
//! Routes of one size form a class, and each class has one bit in the summaries of the lines. When
//! an obstacle holds for a whole class (no node has room, a queue is at its maximum), one bit hides
//! all of its routes and one brings them back, however many there are. Any other route is parked
//! alone, in a waitlist that belongs to its obstacle.

use super::Allocator;
use super::asks::AskSlot;
use super::index::{Entry, Largest, Sketch, Slab, Slot, Smallest, Summary};
use super::partitions::{Lane, PartitionId};
use super::routes::{Reach, Route, RouteSlot};
use super::users::UserSlot;
use crate::model::{NodeId, QueueId, Vector};

/// The bit of the routes for which no class is left. It never hides one route for another's size.
const CLASSLESS: u64 = 1 << 63;

/// The classes of one lane.
#[derive(Clone, Default)]
pub(super) struct Classes {
    /// By bit.
    pub(super) list: Vec<Class>,
    /// Those that no node has room for.
    pub(super) hidden: u64,
}

impl Classes {
    /// Whether a smaller ask has found no room, and so is ahead of one of this size.
    pub(super) fn hides_smaller_than(&self, size: &Vector) -> bool {
        bits(self.hidden)
            .map(|at| &self.list[at])
            .any(|class| class.routes > 0 && class.size.fits(size) && class.size != *size)
    }
}

#[derive(Clone)]
pub(super) struct Class {
    pub(super) size: Vector,
    sketch: Sketch,
    /// What else a limit or a search for room depends on.
    traits: (u64, bool, bool, bool),
    pub(super) routes: usize,
}

/// Parked routes. An entry goes stale, and is not removed, when its route is woken by another list.
#[derive(Clone, Default)]
pub(super) struct Waitlist(Vec<(RouteSlot, u64)>);

impl Waitlist {
    pub(super) const EMPTY: Self = Self(Vec::new());

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, route: RouteSlot, routes: &Slab<RouteSlot, Route>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|&(route, ticket)| {
                routes.get(route).is_some_and(|route| route.ticket == ticket)
            });
            self.0.reserve(self.0.len());
        }
        self.0.push((route, routes[route].ticket));
    }
}

fn bits(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        bit
    })
}

impl Allocator {
    /// The class bit for a new route.
    pub(super) fn join_class(&mut self, ask: AskSlot, lane: Lane) -> u64 {
        let ask = &self.asks[ask];
        let urgent = ask.is_master() && self.apps[ask.app].urgent && !self.config.hadoop_rules;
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
                    self.stale.hidden = true;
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

    fn park(&mut self, route: RouteSlot) {
        self.set_ready(route, false);
        self.routes[route].ticket = self.next_number();
    }

    /// Takes a route out of wherever it is parked.
    pub(super) fn unpark(&mut self, slot: RouteSlot) {
        let route = &mut self.routes[slot];
        route.ticket = 0;
        self.partitions[route.way.lane.partition.index()]
            .awaiting_room
            .set(&mut route.awaiting_room, None);
    }

    fn wake(&mut self, route: RouteSlot) {
        self.unpark(route);
        self.set_ready(route, true);
    }

    fn wake_all(&mut self, waitlist: Waitlist) {
        for (route, ticket) in waitlist.0 {
            if self.routes.get(route).is_some_and(|route| route.ticket == ticket) {
                self.wake(route);
            }
        }
    }

    /// Sets a route aside at a queue's maximum or master limit.
    pub(super) fn block_at_queue(&mut self, route: RouteSlot, queue: QueueId) {
        match self.routes[route] {
            Route { class: CLASSLESS, .. } => self.park_at_queue(route, queue),
            Route { class, way, .. } => self.hide(queue, way.lane, class),
        }
    }

    /// The same for one route alone.
    pub(super) fn park_at_queue(&mut self, route: RouteSlot, queue: QueueId) {
        let lane = self.routes[route].way.lane;
        self.park(route);
        self.queues[queue].accounts[lane.partition.index()].waitlist.add(route, &self.routes);
        self.hide(queue, lane, 0);
    }

    /// Sets a route aside at a queue for the sake of another ask's room.
    pub(super) fn block_for_others(&mut self, route: RouteSlot, queue: QueueId) {
        self.guarded_queues.insert(queue);
        self.block_at_queue(route, queue);
    }

    /// Lists a parked route among those that new room wakes.
    fn await_room(&mut self, slot: RouteSlot) {
        let route = &mut self.routes[slot];
        let ask = &self.asks[route.ask];
        let entry =
            Entry { key: ask.order, summary: Smallest(Sketch::of(&ask.size)), item: slot.number() };
        let partition = &mut self.partitions[route.way.lane.partition.index()];
        partition.awaiting_room.set(&mut route.awaiting_room, Some(entry));
    }

    pub(super) fn hide(&mut self, queue: QueueId, lane: Lane, classes: u64) {
        self.queues[queue].overall.iter_mut().for_each(|overall| overall.blocks = true);
        let account = self.account_mut(queue, lane.partition);
        account.blocks = true;
        account.lines[lane.side()].hidden |= classes;
        self.touch_queue(queue, lane.partition);
    }

    /// Lets all that was set aside at a queue try again.
    pub(super) fn unblock_queue(&mut self, queue: QueueId, partition: PartitionId) {
        let account = self.account_mut(queue, partition);
        if std::mem::take(&mut account.blocks) {
            account.kept_for = None;
            account.lines.iter_mut().for_each(|line| line.hidden = 0);
            let waitlist = std::mem::take(&mut account.waitlist);
            self.wake_all(waitlist);
        }
        self.touch_queue(queue, partition);
    }

    /// Sets a route aside at its user's limit.
    pub(super) fn block_at_user(&mut self, route: RouteSlot, user: UserSlot) {
        let (lane, leaf) = (self.routes[route].way.lane, self.users[user].leaf);
        if self.queues[leaf].active_users == 1 {
            return self.hide(leaf, lane, u64::MAX);
        }
        self.park(route);
        let waitlist = &mut self.users[user].account_mut(lane.partition).waitlist;
        if waitlist.is_empty() {
            self.queues[leaf].accounts[lane.partition.index()].limited_users.push(user);
        }
        waitlist.add(route, &self.routes);
    }

    /// Wakes the users of a leaf who are no longer past their limit.
    pub(super) fn wake_users(&mut self, leaf: QueueId, partition: PartitionId) {
        let mut users = std::mem::take(&mut self.account_mut(leaf, partition).limited_users);
        users.retain(|&user| {
            let limited = self.user_excess(user, partition).is_some();
            if !limited {
                let waitlist =
                    std::mem::take(&mut self.users[user].account_mut(partition).waitlist);
                self.wake_all(waitlist);
            }
            limited
        });
        self.account_mut(leaf, partition).limited_users = users;
    }

    /// Sets a route aside until a node that it may use gains room.
    pub(super) fn block_for_room(&mut self, slot: RouteSlot) {
        let Route { class, way, ask, .. } = self.routes[slot];
        // A master must leave room for what its own app has asked for.
        let guarded = self.is_guarded(ask);
        let ask = &self.asks[ask];
        let particular = ask.batch > 0
            || guarded && self.apps[ask.app].has_asked
            || ask.has_estimate
            || ask.preferences.as_ref().is_some_and(|own| own.narrows());
        if way.any && class != CLASSLESS && !particular {
            self.partitions[way.lane.partition.index()].classes[way.lane.side()].hidden |= class;
            return;
        }
        // What a booking or an offer rules out comes back with no change on the named nodes.
        let partition = &self.partitions[way.lane.partition.index()];
        let booked = partition.booking.is_some() || partition.reopened;
        let anywhere = way.any || ask.batch > 0 || booked || guarded || self.offered.is_some();
        self.park(slot);
        if anywhere {
            self.await_room(slot);
        }
        let ask = &self.asks[self.routes[slot].ask];
        if let Some(preferences) = ask.preferences.as_ref().filter(|_| !way.any) {
            for &node in &preferences.nodes {
                self.nodes[node].waitlist.add(slot, &self.routes);
                self.features.node_waits = true;
            }
            for rack in preferences.racks.iter().filter(|_| preferences.reach >= Reach::Racks) {
                if let Some(rack) = self.racks.get_mut(rack) {
                    rack.waitlist.add(slot, &self.routes);
                    self.features.rack_waits = true;
                }
            }
        }
    }

    /// Wakes the routes that name a node that has gained room, or its rack.
    #[inline]
    pub(super) fn wake_near(&mut self, id: NodeId) {
        if self.features.node_waits && !self.nodes[id].waitlist.is_empty() {
            let waitlist = std::mem::take(&mut self.nodes[id].waitlist);
            self.wake_all(waitlist);
        }
        if self.features.rack_waits
            && let Some(rack) = self.racks.get_mut(&self.nodes[id].spec.rack)
        {
            let waitlist = std::mem::take(&mut rack.waitlist);
            self.wake_all(waitlist);
        }
    }

    /// Brings back what may fit in `room`, the most that any node has just gained. With `None`,
    /// brings back all that waits for room.
    pub(super) fn wake_for_room(&mut self, id: PartitionId, room: Option<Largest>) {
        let partition = &mut self.partitions[id.index()];
        let may_fit = |size: &Sketch| room.is_none_or(|room| size.may_fit(&room.0));
        for classes in &mut partition.classes {
            let back = bits(classes.hidden).filter(|&at| may_fit(&classes.list[at].sketch));
            classes.hidden = back.fold(classes.hidden, |hidden, at| hidden & !(1 << at));
        }
        if partition.awaiting_room.top().summary != Smallest::EMPTY {
            for route in partition.awaiting_room.matching(|size| may_fit(&size.0)) {
                self.wake(RouteSlot::new(route));
            }
        }
    }

    /// Brings back every class, and the oldest route that is parked for room, so that they can
    /// reserve a node on which they do not fit yet.
    pub(super) fn wake_to_reserve(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id.index()];
        partition.classes.iter_mut().for_each(|classes| classes.hidden = 0);
        let oldest = *partition.awaiting_room.top();
        if oldest.summary != Smallest::EMPTY {
            self.wake(RouteSlot::new(oldest.item));
        }
    }
}
