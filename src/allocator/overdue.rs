//! The last defence against starvation: the ask that has waited longest has room kept for it, on nodes
//! and under every maximum, whatever its place in line.
//!
//! Reservations depend on an ask being first when there is something to reserve. A review does not. One
//! is held each time the cluster's containers have turned over, so it costs fairness one grant in as many.
//! A container that has outlasted the later half of the ask's wait may never end, so no plan counts on it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Allocator;
use super::asks::AskSlot;
use super::limits::Limit;
use super::routes::Way;
use crate::model::{HashMap, NodeId, Time, Vector};
use crate::protocol::Outbox;

/// The fewest ends between two reviews.
const LEAST_TURNOVER: u64 = 32;
/// How many asks one review makes a plan for. Each plan reads every container.
const PLANS: usize = 4;
/// An ask is passed over while its app or queue is ahead of its due by more than this part of its wait.
const SLACK: u32 = 64;
/// That ends once it has waited for this many runs of the longest task of its leaf, or of the last turnover. A queue can stay ahead for
/// good, by using what nobody else can.
const MOST_RUNS: u32 = 32;
/// The least time for which a plan is given a chance.
const LEAST_TRIAL: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct State {
    /// How many containers have ever ended.
    pub(super) ends: u64,
    /// How many had at the last review.
    reviewed: u64,
    plan: Option<Plan>,
    /// An older ask that does not fit beside the masters. Until they have ended it only keeps further
    /// masters out, as their own tasks may need to be overdue.
    behind_masters: Option<Plan>,
}

#[derive(Clone)]
struct Plan {
    ask: AskSlot,
    way: Way,
    /// The nodes that it waits for, and what each will have free.
    nodes: BTreeMap<NodeId, Vector>,
    /// When it is reviewed even if nothing ends.
    until: Time,
}

impl State {
    pub(super) fn deadline(&self) -> Option<Time> {
        self.plans().map(|plan| plan.until).min()
    }

    #[inline]
    fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.plan.iter().chain(&self.behind_masters)
    }
}

impl Allocator {
    #[inline]
    pub(super) fn overdue_ask(&self) -> Option<(AskSlot, Way)> {
        self.overdue.plan.as_ref().map(|plan| (plan.ask, plan.way))
    }

    /// The asks that masters must leave room for.
    pub(super) fn overdue_asks(&self) -> impl Iterator<Item = (AskSlot, Way)> {
        self.overdue.plans().map(|plan| (plan.ask, plan.way))
    }

    /// If an ask is overdue: the nodes that it waits for, and what each will have free.
    pub(super) fn overdue_nodes(&self, slot: AskSlot) -> Option<&BTreeMap<NodeId, Vector>> {
        self.overdue.plan.as_ref().filter(|plan| plan.ask == slot).map(|plan| &plan.nodes)
    }

    pub(super) fn awaits_node(&self, slot: AskSlot, node: NodeId) -> bool {
        self.overdue.plans().any(|plan| plan.ask == slot && plan.nodes.contains_key(&node))
    }

    /// Starts an ask's wait afresh.
    #[inline]
    pub(super) fn begin_wait(&mut self, slot: AskSlot) {
        let ask = &mut self.asks[slot];
        (ask.waiting_since, ask.ends_before) = (self.now, self.overdue.ends);
        self.end_overdue(|ask, _| ask == slot);
    }

    /// Ends the plans of the asks and ways that `which` picks.
    #[inline]
    pub(super) fn end_overdue(&mut self, which: impl Fn(AskSlot, Way) -> bool) {
        let State { plan, behind_masters, .. } = &mut self.overdue;
        let ended =
            [plan, behind_masters].map(|own| Some(own.take_if(|own| which(own.ask, own.way))?.ask));
        for ask in ended.into_iter().flatten() {
            self.end_booking_of(ask);
            self.stale.masters = true;
        }
    }

    /// Ends the plan of a rerouted ask, unless it still has its way.
    pub(super) fn review_overdue_way(&mut self, slot: AskSlot) {
        let has = |way| self.asks[slot].routes.iter().any(|&route| self.routes[route].way == way);
        if self.overdue_asks().any(|(ask, way)| ask == slot && !has(way)) {
            self.end_overdue(|ask, _| ask == slot);
        }
    }

    /// If a review is due: the asks that have waited through a whole turnover, the oldest first. All that
    /// is parked is then woken, so that the lines show who outranks them.
    pub(super) fn open_review(&mut self) -> Vec<AskSlot> {
        let State { ends, reviewed, .. } = self.overdue;
        // A review reads every container, ask and queue, so it waits for as many ends.
        let size = (2 * self.containers.len()).max(self.asks.len()).max(self.queues.len());
        let turnover = LEAST_TURNOVER.max(size as u64);
        if ends - reviewed < turnover && self.overdue.deadline().is_none_or(|at| at > self.now) {
            return Vec::new();
        }
        self.overdue.reviewed = ends;
        self.partitions.iter_mut().for_each(|partition| {
            partition.runs.recent = [Duration::ZERO, partition.runs.recent[0]]
        });
        let last: Vec<_> = self.overdue_asks().map(|(ask, _)| ask).collect();
        self.end_overdue(|_, _| true);
        let keeps_room = !self.config.hadoop_rules && self.config.reservations.total > 0.0;
        let mut asks = if keeps_room { self.asks.slots() } else { Vec::new() };
        asks.retain(|&slot| {
            let ask = &self.asks[slot];
            let waited = ends - ask.ends_before >= turnover || last.contains(&slot);
            waited && !ask.routes.is_empty() && !ask.immediate
        });
        asks.sort_unstable_by_key(|&ask| (self.asks[ask].ends_before, self.asks[ask].order));
        if !asks.is_empty() {
            self.partitions.iter_mut().for_each(|partition| partition.reopened = true);
            self.queues.slots().into_iter().for_each(|queue| self.unblock_everywhere(queue));
        }
        asks
    }

    /// Chooses the overdue ask among those of [`Self::open_review`].
    pub(super) fn close_review(&mut self, asks: &[AskSlot]) {
        if asks.is_empty() {
            return;
        }
        self.refresh_shares();
        self.publish();
        let mut plans = 0;
        for &slot in asks {
            let Some(ask) = self.asks.get(slot).filter(|ask| ask.ends_before < self.overdue.ends)
            else {
                continue;
            };
            let mut ways: Vec<_> = ask.routes.iter().map(|&route| self.routes[route].way).collect();
            ways.retain(|&way| !self.is_held_back(slot, way));
            ways.sort_by_key(|way| way.lane.borrows);
            if ways.is_empty() {
                continue;
            }
            // A borrower's room can be taken back, so its start cannot be counted on.
            if !ways[0].lane.borrows {
                self.book_firmly(slot, ways[0]);
                if self.has_expected_start(slot) {
                    return;
                }
            }
            ways.sort_by_cached_key(|&way| !self.fits_beside_masters(slot, way));
            if self.overdue.behind_masters.is_some() && !self.fits_beside_masters(slot, ways[0]) {
                continue;
            }
            match ways.into_iter().find_map(|way| self.plan_overdue(slot, way)) {
                Some(plan) if self.fits_beside_masters(slot, plan.way) => {
                    return self.overdue.plan = Some(plan);
                }
                Some(plan) => _ = self.overdue.behind_masters.get_or_insert(plan),
                // It has had its turn, and goes to the back.
                None => self.asks[slot].ends_before = self.overdue.ends,
            }
            plans += 1;
            if plans == PLANS {
                return;
            }
        }
    }

    /// Whether it is a setting, or fairness, that keeps an ask from running by one way.
    fn is_held_back(&self, slot: AskSlot, way: Way) -> bool {
        let (ask, lane) = (&self.asks[slot], way.lane);
        let app = &self.apps[ask.app];
        let (of_leaf, until) = self.queues[app.queue].longest_task;
        let of_leaf = Some(of_leaf).filter(|_| ask.waiting_since <= until);
        let recent = self.partitions[lane.partition.index()].runs.recent;
        let (waited, longest) = (
            self.now - ask.waiting_since,
            recent.into_iter().chain(of_leaf).max().unwrap_or_default(),
        );
        let slack =
            if waited > longest.saturating_mul(MOST_RUNS) { Duration::MAX } else { waited / SLACK };
        !matches!(self.broken_limit(slot, lane, ask.step()), None | Some(Limit::Max(_)))
            || self.is_guarded(slot) && self.hindrance_with_room(slot, lane).is_some()
            || !lane.borrows && self.user_excess(app.user, lane.partition).is_some()
            || self.dead_end(slot, way, self.reach(slot)).is_some()
            || self.is_outranked(slot, lane, slack)
    }

    /// `None` if containers that may never end are in the way.
    fn plan_overdue(&self, slot: AskSlot, way: Way) -> Option<Plan> {
        let ask = &self.asks[slot];
        let waited = self.now - ask.waiting_since;
        let cutoff = ask.waiting_since + waited / 2;
        let (mut on_nodes, mut in_queues) =
            (HashMap::<_, Vector>::default(), HashMap::<_, Vector>::default());
        for container in self.containers.all().filter(|container| container.started < cutoff) {
            let (own, partition) =
                (&self.asks[container.ask], self.nodes[container.node].partition);
            *on_nodes.entry(container.node).or_default() += own.size;
            for queue in
                self.lineage(self.apps[own.app].queue).filter(|&id| self.has_maximum(id, partition))
            {
                *in_queues.entry((queue, partition)).or_default() += own.size;
            }
        }
        let under = |id| {
            let held = |partition| in_queues.get(&(id, partition)).copied().unwrap_or_default();
            ask.size.times(ask.step()).fits(&self.headroom_beside(id, way.lane, held))
        };
        if !self.lineage(self.apps[ask.app].queue).all(under) {
            return None;
        }
        let guard = self.master_guard(slot, way.lane.partition);
        let usable = |&node: &NodeId| {
            self.matches(slot, way, self.reach(slot), node)
                && self.objection(&guard, slot, node).is_none()
        };
        let mut candidates: Vec<_> = self.nodes_of(slot, way).filter(usable).collect();
        candidates.sort_by_cached_key(|&id| {
            (!self.could_hold(id, &ask.size), self.nodes[id].fullness().to_bits())
        });
        let (mut nodes, mut places) = (BTreeMap::new(), 0_u64);
        for node in candidates {
            let free = self.nodes[node].room - on_nodes.get(&node).copied().unwrap_or_default();
            if places < ask.step() && ask.size.fits(&free) {
                places = places.saturating_add(ask.size.count_in(&free));
                nodes.insert(node, free);
            }
        }
        let until = self.now + waited.max(LEAST_TRIAL);
        (places >= ask.step()).then_some(Plan { ask: slot, way, nodes, until })
    }

    /// Grants the overdue ask, or else books its nodes once its maximums leave enough for it.
    pub(super) fn serve_overdue(&mut self, out: &mut Outbox) {
        let Some((slot, way)) = self.overdue_ask() else { return };
        if self.asks[slot].is_master() {
            self.refresh_shares();
        }
        let mut ways: Vec<_> =
            self.asks[slot].routes.iter().map(|&route| self.routes[route].way).collect();
        ways.sort_by_key(|way| way.lane.borrows);
        let allowed =
            |this: &Self, way: Way| this.broken_limit(slot, way.lane, this.asks[slot].step());
        match allowed(self, way) {
            None => self.book_overdue(slot, way, out),
            Some(Limit::Max(_)) => {}
            Some(_) => return self.end_overdue(|ask, _| ask == slot),
        }
        // It is never hidden, so no ask that it holds back can hide it.
        ways.into_iter()
            .any(|way| allowed(self, way).is_none() && self.place(slot, way, None, out));
    }
}
