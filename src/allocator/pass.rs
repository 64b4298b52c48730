//! A scheduling pass: catch up with what has changed, then grant until nothing more can run.

use std::collections::{BTreeSet, VecDeque};

use smallvec::SmallVec;

use super::Allocator;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::index::{Largest, Summary};
use super::limits::Limit;
use super::obstacles::Obstacle;
use super::partitions::{Lane, PartitionId};
use super::progress::Hindrance;
use super::routes::{Route, RouteSlot};
use crate::config::Packing;
use crate::model::{EventKind, NodeId, QueueId, Time};
use crate::promises::StepKind;
use crate::protocol::Outbox;

/// The most routes that one pass tries. Messages then never wait long for the allocator, and the
/// other actors deliver one pass while it makes the next.
const PASS_BUDGET: u32 = 384;

/// What has changed since it was last acted on.
#[derive(Clone, Default)]
pub(super) struct Stale {
    /// Whose key their leaf does not have.
    pub(super) apps: Vec<AppSlot>,
    /// Whose key their parent does not have.
    pub(super) queues: VecDeque<(QueueId, PartitionId)>,
    /// Whose children's shares are out of date.
    pub(super) shares: BTreeSet<QueueId>,
    /// Guarantees and maximums are out of date.
    pub(super) bounds: bool,
    /// They have changed, and with them every key and what is stuck.
    pub(super) limits: bool,
    /// What queues hide may no longer hold.
    pub(super) hidden: bool,
    /// Nodes have come, gone or changed.
    pub(super) nodes: bool,
    /// Any ask may now have other routes.
    pub(super) routes: bool,
    /// These asks may have other routes.
    pub(super) reroutes: Vec<AskSlot>,
    /// A master limit may have loosened, or room that was kept from some asks may no longer be.
    pub(super) masters: bool,
    /// Changed nodes with claims on them.
    pub(super) claims: Vec<NodeId>,
    /// Asks, with their age, in whose queue the headroom that is kept for them has grown.
    pub(super) keepers: Vec<(AskSlot, u64, PartitionId)>,
    /// Nodes that are held for asks which a limit keeps from them.
    pub(super) limited_holds: BTreeSet<(NodeId, AskSlot)>,
    /// Asks that must be met or refused.
    pub(super) immediate: Vec<AskSlot>,
    /// Asks that hold out for places and have no timer yet.
    pub(super) holding_out: Vec<AskSlot>,
    /// When queues will be owed the last part of their guarantees again.
    pub(super) credits: BTreeSet<(Time, QueueId, PartitionId)>,
    /// When keys last took account of past use.
    pub(super) aged: Time,
    /// The lane in which the last pass ran out of budget.
    interrupted: usize,
}

impl Allocator {
    /// Runs what is due and makes a bounded number of grants. True if it left work for another.
    pub(crate) fn pass(&mut self, now: Time, out: &mut Outbox) -> bool {
        self.now = self.now.max(now);
        self.work.passes += 1;
        let first = out.records.len();
        self.check_touch(out);
        self.evict_overdue(out);
        let grants = self.work.grants;
        self.catch_up(out);
        let finished = self.serve_lanes(out);
        // A grant can change what holds a master back.
        self.stale.masters |= self.work.grants > grants && self.guards_room();
        self.end_yields(out);
        self.retry_holds();
        for partition in self.partitions.iter_mut().filter(|partition| partition.keeps_room) {
            partition.runs.last_end.get_or_insert(self.now);
        }
        self.settle_immediate(finished, out);
        if finished {
            for ask in std::mem::take(&mut self.stale.holding_out) {
                self.arm_relaxation(ask);
            }
        }
        if finished && !self.has_news() && self.offered.is_none() {
            self.plan_preemption(out);
        }
        self.record_history(out);
        self.conclude_pass(out);
        let whole = self.offered.is_none();
        let more = !finished
            || self.has_news()
            || whole && self.deadline().is_some_and(|at| at <= self.now);
        self.audit(if whole && !more { StepKind::LastPass } else { StepKind::Pass }, first, out);
        more
    }

    /// Makes every grant that is possible on the offered nodes, and none elsewhere.
    pub(crate) fn pass_on(&mut self, now: Time, offered: &[NodeId], out: &mut Outbox) {
        let mut offered = offered.to_vec();
        offered.sort_unstable();
        self.offered = Some(offered);
        self.partitions.iter_mut().for_each(|partition| partition.reopened = true);
        while self.pass(now, out) {}
        self.offered = None;
        for id in self.partition_ids() {
            self.partitions[id.index()].reopened = true;
            for node in self.partitions[id.index()].claimed.clone() {
                self.note_freed(node);
            }
        }
    }

    /// When a pass is next due if no message comes.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let relaxation = self.relaxations.first().map(|&(at, _)| at);
        relaxation
            .into_iter()
            .chain(self.preemption_deadline())
            .chain(self.progress_deadline())
            .chain(self.overdue.deadline())
            .chain(self.partitions.iter().filter_map(|partition| self.stalls_at(partition)))
            .chain(self.federation_deadline())
            .min()
            .filter(|&at| at < Time::NEVER)
    }

    /// Whether any ask is set aside for the sake of another's room.
    pub(super) fn guards_room(&self) -> bool {
        !self.guarded_queues.is_empty() || self.partitions.iter().any(|partition| partition.guarded)
    }

    /// Whether the pass itself has made room, or loosened a limit, behind its back.
    fn has_news(&self) -> bool {
        let room = self
            .partitions
            .iter()
            .any(|partition| partition.reopened || !partition.freed.is_empty());
        let due = self.relaxations.first().is_some_and(|&(at, _)| at <= self.now);
        let Stale { hidden, masters, apps, reroutes, .. } = &self.stale;
        room || due || *hidden || *masters || !apps.is_empty() || !reroutes.is_empty()
    }

    /// Brings limits and routes in line with the nodes and the config.
    pub(super) fn refresh(&mut self, out: &mut Outbox) {
        // With no app there is nothing to work them out for, and nodes may be joining one by one.
        if !self.app_slots.is_empty() {
            self.refresh_bounds();
        }
        let (limits, nodes) =
            (std::mem::take(&mut self.stale.limits), std::mem::take(&mut self.stale.nodes));
        if std::mem::take(&mut self.stale.routes) {
            self.asks.slots().into_iter().for_each(|ask| self.reroute(ask, out));
        } else if limits || nodes {
            self.watching_nodes.clone().into_iter().for_each(|ask| self.reroute(ask, out));
        }
        if limits || nodes {
            self.find_newly_stuck(out);
        }
        // Nodes may be joining one by one until the first app comes.
        if limits && !self.app_slots.is_empty() {
            self.log_unknown_resources();
        }
        for ask in std::mem::take(&mut self.stale.reroutes) {
            if self.asks.get(ask).is_some() {
                self.reroute(ask, out);
            }
        }
        let masters = |id| !self.account(QueueId::ROOT, id).held_by_masters.is_zero();
        if (limits || nodes) && !self.config.hadoop_rules && self.partition_ids().any(masters) {
            self.progress.deadlock.suspect(self.now);
        }
        for node in std::mem::take(&mut self.stale.claims) {
            self.review_claims_on(node, out);
        }
        if limits {
            self.touch_all();
            self.stale.masters = true;
        }
        if std::mem::take(&mut self.stale.hidden) || limits {
            self.queues.slots().into_iter().for_each(|queue| self.unblock_everywhere(queue));
        }
    }

    fn catch_up(&mut self, out: &mut Outbox) {
        self.partition_ids().for_each(|partition| self.give_up_if_stalled(partition, out));
        self.refresh(out);
        self.run_relaxations(out);
        self.tend_progress(out);
        self.age_keys();
        self.clear_credits();
        let long_waiting = self.open_review();
        for partition in self.partition_ids() {
            self.offer_freed(partition, out);
        }
        self.close_review(&long_waiting);
        self.serve_overdue(out);
        if !self.limited_leaves.is_empty() {
            self.refresh_shares();
        }
        if std::mem::take(&mut self.stale.masters) {
            self.retry_masters(out);
        }
        self.serve_keepers(out);
    }

    /// Offers new room first to those who have a claim on it, then wakes whoever it may suit.
    fn offer_freed(&mut self, id: PartitionId, out: &mut Outbox) {
        let partition = &mut self.partitions[id.index()];
        let reopened = std::mem::take(&mut partition.reopened);
        if partition.freed.is_empty() && !reopened {
            return;
        }
        self.stale.masters = true;
        let mut freed = std::mem::take(&mut partition.freed);
        let mut room = Largest::EMPTY;
        let mut claimed = Vec::new();
        for node in freed.drain(..) {
            let Some(entry) = self.nodes.get_mut(node).filter(|entry| entry.partition == id) else {
                continue;
            };
            if std::mem::take(&mut entry.freed) {
                claimed.extend((!entry.claims.is_empty()).then_some(node));
                room = room.merge(Largest(self.index_node(node)));
                self.wake_near(node);
            }
        }
        self.partitions[id.index()].freed = freed;
        claimed.into_iter().for_each(|node| self.serve_claims(node, out));
        let booked = self.serve_booking(id, out);
        let reopened = std::mem::take(&mut self.partitions[id.index()].reopened) || reopened;
        self.wake_for_room(id, (!reopened && !booked).then_some(room));
        if self.may_reserve_in(id) {
            self.wake_to_reserve(id);
        }
    }

    fn retry_masters(&mut self, out: &mut Outbox) {
        for queue in std::mem::take(&mut self.guarded_queues) {
            self.unblock_everywhere(queue);
        }
        for id in self.partition_ids() {
            if std::mem::take(&mut self.partitions[id.index()].guarded) {
                self.wake_for_room(id, None);
            }
        }
        for leaf in std::mem::take(&mut self.limited_leaves) {
            if self.limits_master_grants(leaf) {
                self.unblock_everywhere(leaf);
            } else {
                self.activate_waiting(leaf, out);
                self.limited_leaves
                    .extend((!self.queues[leaf].inactive.is_empty()).then_some(leaf));
            }
        }
    }

    /// Serves each partition's own asks, then those that borrow. False if the budget ran out.
    fn serve_lanes(&mut self, out: &mut Outbox) -> bool {
        let mut budget = PASS_BUDGET;
        let count = self.partitions.len();
        // Starting after the interrupted partition keeps a busy one from starving the others.
        let first = self.stale.interrupted + 1;
        for borrows in [false, true] {
            let mut order: SmallVec<[_; 4]> =
                self.partition_ids().cycle().skip(first % count).take(count).collect();
            if borrows && self.config.packing == Packing::Pack {
                // Borrowers go first where there are no GPUs or the like to strand.
                order.sort_by_key(|id| {
                    self.partitions[id.index()].total.0.iter().filter(|&&own| own > 0).count()
                });
            }
            for partition in order {
                let lane = Lane { partition, borrows };
                let idle = |this: &mut Self| {
                    borrows
                        && (!this.partitions[partition.index()].shared
                            || this.has_news()
                            || this.has_own_route())
                };
                self.publish();
                while !idle(self)
                    && let Some(route) = self.ordered_route(lane)
                {
                    // A gang must not book ahead of asks that are about to try again.
                    let early = self.partitions[partition.index()].reopened
                        && self.asks[self.routes[route].ask].batch > 0;
                    if budget == 0 || early {
                        self.stale.interrupted = partition.index();
                        return false;
                    }
                    budget -= 1;
                    self.attempt(route, out);
                    self.publish();
                }
            }
        }
        !self.has_own_route()
    }

    /// A lane that was already served gains a route when an ask relaxes or a user limit rises.
    fn has_own_route(&mut self) -> bool {
        self.partition_ids()
            .any(|partition| self.next_route(Lane { partition, borrows: false }).is_some())
    }

    #[inline]
    fn ordered_route(&mut self, lane: Lane) -> Option<RouteSlot> {
        if self.features.hdrf {
            self.weigh_hierarchy(lane);
        }
        let route = self.next_route(lane)?;
        if self.partitions.len() == 1 {
            return Some(route);
        }
        Some(self.needier_lane(route).and_then(|other| self.next_route(other)).unwrap_or(route))
    }

    /// Grants a route its next containers, or else sets it aside.
    #[inline]
    pub(super) fn attempt(&mut self, route: RouteSlot, out: &mut Outbox) {
        let Route { ask, way, .. } = self.routes[route];
        let state = &self.asks[ask];
        let (app, count) = (state.app, state.step());
        if state.is_master() && self.limits_master_grants(self.apps[app].queue) {
            self.refresh_shares();
        }
        if let Some(limit) = self.broken_limit(ask, way.lane, count) {
            self.drop_reservations(ask, way.lane.partition, out);
            let (leaf, user) = (self.apps[app].queue, self.apps[app].user);
            match limit {
                // Headroom is no use to a user who is past their limit.
                Limit::Max(_)
                    if !way.lane.borrows
                        && self.user_excess(user, way.lane.partition).is_some() =>
                {
                    self.block_at_user(route, user)
                }
                Limit::Max(queue) if self.keep_headroom(ask, way, queue) => {}
                Limit::Max(queue) => self.block_at_queue(route, queue),
                Limit::User => self.block_at_user(route, user),
                Limit::Masters => {
                    self.limited_leaves.insert(leaf);
                    self.block_at_queue(route, leaf);
                }
                Limit::Progress(Hindrance::UserLimit(_)) => {
                    self.guarded_queues.insert(leaf);
                    self.park_at_queue(route, leaf);
                }
                Limit::Progress(hindrance) => self.block_for_others(route, hindrance.queue()),
            }
        } else if let Some((queue, _)) = self.reserved_headroom(ask, way.lane) {
            self.block_for_others(route, queue);
        } else if !self.place(ask, way, None, out) && !self.relax_if_due(ask, out) {
            if !way.lane.borrows && self.partitions[way.lane.partition.index()].shared {
                self.displace_borrowers(way.lane.partition, out);
            }
            if !self.reserve(ask, way) {
                self.book(ask, way);
                self.block_for_room(route);
            }
        }
    }

    /// Refuses the immediate asks that have had their chance.
    fn settle_immediate(&mut self, finished: bool, out: &mut Outbox) {
        for slot in std::mem::take(&mut self.stale.immediate) {
            let unmet = self.asks.get(slot).filter(|ask| ask.immediate && ask.pending() > 0);
            let Some((app, id)) = unmet.map(|ask| (ask.app, ask.id)) else { continue };
            if self.apps[app].ending.is_some() {
                continue;
            }
            self.refresh_shares();
            let obstacle = self.obstacle(slot);
            if matches!(obstacle, Obstacle::InLine | Obstacle::Locality)
                && (!finished || self.has_news())
            {
                self.stale.immediate.push(slot);
            } else {
                let reason = Box::new(self.own_reason(self.explain(slot, obstacle)));
                self.tell(app, EventKind::Refused { ask: id, reason }, out);
                self.close_ask(slot, true, out);
            }
        }
    }
}
