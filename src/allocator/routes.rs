//! Rule 1: where an ask may run. An ask that waits has one route for each lane that could serve it.

use smallvec::SmallVec;

use super::Allocator;
use super::admission::Admission;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::index::{Position, slot_type};
use super::partitions::{Lane, PartitionId};
use crate::model::{AskId, EventKind, LabelExpression, Name, NodeId, Time};
use crate::protocol::Outbox;

slot_type!(RouteSlot);

#[derive(Clone)]
pub(super) struct Route {
    pub(super) ask: AskSlot,
    pub(super) way: Way,
    /// The bit of its class in the lane.
    pub(super) class: u64,
    /// Its place among its app's routes, while it is ready.
    pub(super) ready: Position,
    /// Its place in the partition's `awaiting_room`, while it is parked there.
    pub(super) awaiting_room: Position,
    /// Matches its entries in waitlists while it is parked; otherwise zero.
    pub(super) ticket: u64,
}

/// Which nodes of a lane an ask may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Way {
    pub(super) lane: Lane,
    /// Those that it names, or that are in its racks.
    pub(super) named: bool,
    /// Those that satisfy its label expression.
    pub(super) any: bool,
}

/// How far from its preferred nodes an ask will go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Nodes,
    Racks,
    Anywhere,
}

/// An ask's names and label expression, resolved against the nodes that exist.
#[derive(Clone)]
pub(super) struct Preferences {
    pub(super) expression: LabelExpression,
    /// Sorted, as are the others.
    pub(super) nodes: Vec<NodeId>,
    /// Those that it names and, unless it is strict, those of its nodes.
    pub(super) racks: Vec<Name>,
    pub(super) avoid: Vec<NodeId>,
    pub(super) reach: Reach,
    /// When it took this reach, or was last served within it.
    pub(super) since: Time,
    /// Its entry in the allocator's `relaxations`.
    timer: Option<Time>,
}

impl Preferences {
    /// Whether some node of a partition could have room and still not do.
    pub(super) fn narrows(&self) -> bool {
        !self.avoid.is_empty() || !self.expression.attributes.is_empty()
    }
}

impl Allocator {
    pub(super) fn reroute_app(&mut self, app: AppSlot, out: &mut Outbox) {
        self.asks_of(app).into_iter().for_each(|ask| self.reroute(ask, out));
    }

    /// Gives an ask the routes that it should have now, tells its app if it is stuck, and drops
    /// the claims that it may no longer keep.
    pub(super) fn reroute(&mut self, slot: AskSlot, out: &mut Outbox) {
        self.withdraw(slot);
        let ask = &self.asks[slot];
        let app = &self.apps[ask.app];
        if ask.pending() > 0 && app.ending.is_none() {
            let served = app.admission == Admission::Active
                && !app.paused
                && match ask.is_master() {
                    true => self.progress.deadlock.yields_to(slot).is_none(),
                    false => !self.awaits_master(ask.app),
                };
            self.refresh_bounds();
            self.resolve(slot);
            if !self.note_if_stuck(slot, out) && served {
                self.add_routes(slot);
            }
        } else {
            self.asks[slot].stuck = false;
        }
        // What is kept from other asks may depend on this one.
        self.stale.masters |= self.guards_room();
        self.add_need(slot);
        self.review_overdue_way(slot);
        self.review_claims(slot, out);
    }

    fn note_if_stuck(&mut self, slot: AskSlot, out: &mut Outbox) -> bool {
        let obstacle = self.lasting_obstacle(slot);
        if obstacle.is_none() {
            self.note_feasible(slot);
        }
        let ask = &mut self.asks[slot];
        let told = std::mem::replace(&mut ask.stuck, obstacle.is_some()) || ask.immediate;
        let (app, id) = (ask.app, ask.id);
        if ask.stuck
            || !(ask.spec.nodes.is_empty()
                && ask.spec.racks.is_empty()
                && ask.spec.avoid.is_empty())
        {
            self.watching_nodes.insert(slot);
        }
        if let Some(obstacle) = obstacle.filter(|_| !told) {
            if self.is_member() && id != AskId::MASTER {
                // Another sub-cluster may have the nodes.
                self.federation.stuck.push(slot);
            } else {
                let reason = Box::new(self.own_reason(self.explain(slot, obstacle)));
                self.log_stuck(self.apps[app].id, &reason);
                self.tell(app, EventKind::Stuck { ask: id, reason }, out);
            }
        }
        obstacle.is_some()
    }

    fn add_routes(&mut self, slot: AskSlot) {
        let mut ways = self.ways(slot, self.reach(slot));
        // There is no point in holding out for places that are missing or closed to the queue.
        while ways.is_empty() && self.widen(slot) {
            ways = self.ways(slot, self.reach(slot));
        }
        let home = ways.iter().min_by_key(|way| (way.lane.borrows, !way.any));
        self.asks[slot].partition = home.map_or(PartitionId::UNLABELLED, |way| way.lane.partition);
        for way in ways {
            let class = self.join_class(slot, way.lane);
            let (ready, awaiting_room) = Default::default();
            let route = self.routes.insert(Route {
                ask: slot,
                way,
                class,
                ready,
                awaiting_room,
                ticket: 0,
            });
            self.asks[slot].routes.push(route);
            self.set_ready(route, true);
            self.reopen_headroom(self.apps[self.asks[slot].app].queue, way.lane.partition);
        }
        self.recount(slot);
        if self.relaxes_at(slot).is_some() {
            self.stale.holding_out.push(slot);
        }
    }

    /// Takes an ask out of every line and list, until it is rerouted.
    pub(super) fn withdraw(&mut self, slot: AskSlot) {
        self.remove_need(slot);
        for route in std::mem::take(&mut self.asks[slot].routes) {
            self.unpark(route);
            self.set_ready(route, false);
            let route = self.routes.remove(route);
            self.leave_class(route.class, route.way.lane);
            self.reopen_headroom(self.apps[self.asks[slot].app].queue, route.way.lane.partition);
        }
        self.recount(slot);
        self.watching_nodes.remove(&slot);
        if let Some(at) =
            self.asks[slot].preferences.as_mut().and_then(|preferences| preferences.timer.take())
        {
            self.relaxations.remove(&(at, slot));
        }
    }

    /// An ask's own label expression, or else its queue's default.
    pub(super) fn expression_of(&self, slot: AskSlot) -> LabelExpression {
        let (ask, queue) = (&self.asks[slot], self.apps[self.asks[slot].app].queue);
        let own = ask.spec.label.as_ref().filter(|text| !text.trim().is_empty());
        let text = own.or(self.queues[queue].settings.default_label.as_ref());
        text.and_then(|text| LabelExpression::parse(text).ok()).unwrap_or_default()
    }

    /// Looks up what an ask names: nodes, racks and its label expression.
    pub(super) fn resolve(&mut self, slot: AskSlot) {
        let (expression, ask) = (self.expression_of(slot), &mut self.asks[slot]);
        let spec = &ask.spec;
        if expression == LabelExpression::default()
            && spec.nodes.is_empty()
            && spec.racks.is_empty()
            && spec.avoid.is_empty()
        {
            ask.preferences = None;
            return;
        }
        let ids = |names: &[Name]| {
            sorted(names.iter().filter_map(|name| self.node_ids.get(name).copied()))
        };
        let (nodes, avoid) = (ids(&spec.nodes), ids(&spec.avoid));
        let near =
            nodes.iter().filter(|_| !spec.strict).map(|&node| self.nodes[node].spec.rack.clone());
        let racks = sorted(spec.racks.iter().cloned().chain(near));
        let first = match (spec.strict, spec.nodes.is_empty(), spec.racks.is_empty()) {
            (false, false, _) => Reach::Nodes,
            (false, true, true) => Reach::Anywhere,
            _ => Reach::Racks,
        };
        let (reach, since) =
            ask.preferences.as_ref().map_or((first, self.now), |old| (old.reach, old.since));
        ask.preferences = Some(Box::new(Preferences {
            expression,
            nodes,
            racks,
            avoid,
            reach,
            since,
            timer: None,
        }));
    }

    pub(super) fn reach(&self, slot: AskSlot) -> Reach {
        self.asks[slot]
            .preferences
            .as_ref()
            .map_or(Reach::Anywhere, |preferences| preferences.reach)
    }

    /// The furthest that an ask will ever reach.
    pub(super) fn full_reach(&self, slot: AskSlot) -> Reach {
        if self.asks[slot].spec.strict { Reach::Racks } else { Reach::Anywhere }
    }

    /// The label that an ask requires of any node that it does not name.
    pub(super) fn label_of(&self, slot: AskSlot) -> &str {
        self.asks[slot].preferences.as_ref().map_or("", |preferences| &preferences.expression.label)
    }

    /// The lanes in which an ask could be served with this reach.
    pub(super) fn ways(&self, slot: AskSlot, reach: Reach) -> SmallVec<[Way; 2]> {
        let ask = &self.asks[slot];
        let settings = &self.queues[self.apps[ask.app].queue].settings;
        let label = self.label_of(slot);
        let may_borrow = label.is_empty() && !(self.config.masters_never_borrow && ask.is_master());
        let mut named = SmallVec::<[PartitionId; 4]>::new();
        if let Some(preferences) = &ask.preferences {
            let nodes = preferences.nodes.iter().filter_map(|&node| self.nodes.get(node));
            named.extend(nodes.filter(|node| node.is_running()).map(|node| node.partition));
            let racks = preferences.racks.iter().filter_map(|rack| self.racks.get(rack));
            named.extend(
                racks
                    .filter(|_| reach >= Reach::Racks)
                    .flat_map(|rack| rack.partitions.keys().copied()),
            );
        }
        let mut ways = SmallVec::new();
        for partition in self.partition_ids() {
            let state = &self.partitions[partition.index()];
            let (usable, named) = (settings.may_use(&state.label), named.contains(&partition));
            let any = reach == Reach::Anywhere;
            let own = Way {
                lane: Lane { partition, borrows: false },
                named,
                any: any && state.label == label,
            };
            let borrowed =
                Way { lane: Lane { partition, borrows: true }, named: named && !usable, any };
            let open = [(own, usable), (borrowed, state.shared && may_borrow)];
            ways.extend(
                open.into_iter()
                    .filter(|(way, open)| *open && (way.named || way.any))
                    .map(|(way, _)| way),
            );
        }
        ways
    }

    /// Whether Rule 1 lets an ask use a node by this way and reach, room aside.
    pub(super) fn matches(&self, slot: AskSlot, way: Way, reach: Reach, id: NodeId) -> bool {
        let Some(node) = self
            .nodes
            .get(id)
            .filter(|node| node.is_running() && node.partition == way.lane.partition)
        else {
            return false;
        };
        let Some(preferences) = &self.asks[slot].preferences else { return way.any };
        let in_racks =
            || reach >= Reach::Racks && preferences.racks.binary_search(&node.spec.rack).is_ok();
        let named = || preferences.nodes.binary_search(&id).is_ok() || in_racks();
        preferences.avoid.binary_search(&id).is_err()
            && (way.any && preferences.expression.allows(&node.spec.attributes)
                || way.named && named())
    }

    /// When an ask will reach further, if it ever does.
    pub(super) fn relaxes_at(&self, slot: AskSlot) -> Option<Time> {
        let ask = &self.asks[slot];
        let preferences = ask
            .preferences
            .as_ref()
            .filter(|preferences| preferences.reach < self.full_reach(slot))?;
        let waits = &self.config.locality;
        let wait =
            if preferences.reach == Reach::Nodes { waits.node_wait } else { waits.rack_wait };
        Some(if ask.immediate { preferences.since } else { preferences.since + wait })
    }

    /// Takes an ask's reach one step further. False if it is already at its furthest.
    fn widen(&mut self, slot: AskSlot) -> bool {
        let full = self.full_reach(slot);
        let Some(preferences) =
            self.asks[slot].preferences.as_mut().filter(|preferences| preferences.reach < full)
        else {
            return false;
        };
        preferences.reach =
            if preferences.reach == Reach::Nodes { Reach::Racks } else { Reach::Anywhere };
        preferences.since = self.now;
        true
    }

    /// Widens an ask that has held out for long enough. False if it has not.
    pub(super) fn relax_if_due(&mut self, slot: AskSlot, out: &mut Outbox) -> bool {
        let due = self.relaxes_at(slot).is_some_and(|at| at <= self.now) && self.widen(slot);
        if due {
            self.reroute(slot, out);
        }
        due
    }

    /// Sets the timer of an ask that has had its chance at the places that it prefers.
    pub(super) fn arm_relaxation(&mut self, slot: AskSlot) {
        let at = self
            .asks
            .get(slot)
            .filter(|ask| !ask.routes.is_empty())
            .and_then(|_| self.relaxes_at(slot));
        if let Some(at) = at
            && let Some(preferences) = &mut self.asks[slot].preferences
        {
            if let Some(old) = preferences.timer.replace(at) {
                self.relaxations.remove(&(old, slot));
            }
            self.relaxations.insert((at, slot));
        }
    }

    pub(super) fn run_relaxations(&mut self, out: &mut Outbox) {
        while let Some(&(_, slot)) = self.relaxations.first().filter(|&&(at, _)| at <= self.now) {
            if !self.relax_if_due(slot, out) {
                self.arm_relaxation(slot);
            }
        }
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
