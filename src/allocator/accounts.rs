//! What each queue holds and waits for in each partition.

use super::Allocator;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::history::History;
use super::lines::Line;
use super::parking::Waitlist;
use super::partitions::PartitionId;
use super::progress::Needs;
use super::users::UserSlot;
use super::virtual_time::{Clock, Standing};
use crate::model::limits::RESOURCE_KINDS;
use crate::model::{QueueId, Vector};
use crate::policy::bounds::Bounds;

/// One queue in one partition. The fields that every grant touches come first.
#[derive(Clone, Default)]
#[repr(C, align(64))]
pub(super) struct Account {
    pub(super) used: Vector,
    /// Its maximum in the enforced resources; in a federation, its quota of that.
    pub(super) max: Vector,
    /// Whether its parent has yet to learn of a change.
    pub(super) stale: bool,
    pub(super) guaranteed: bool,
    /// Whether `max` limits anything.
    pub(super) capped: bool,
    /// Whether `reserved` is more than nothing.
    pub(super) reserves: bool,
    /// Whether anything is hidden or parked at its maximum or master limit.
    pub(super) blocks: bool,
    /// The asks in or below it that wait, in line or parked.
    pub(super) waiting_asks: u32,
    /// For its own asks, and for those that borrow.
    pub(super) lines: [Line; 2],
    /// For its children.
    pub(super) clock: Clock,
    /// With its parent.
    pub(super) standing: Standing,
    /// Users who are parked at their limit.
    pub(super) limited_users: Vec<UserSlot>,
    /// Routes of no class that are parked at its maximum or master limit.
    pub(super) waitlist: Waitlist,

    /// The ask that its headroom is kept for.
    pub(super) kept_for: Option<AskSlot>,

    /// What nodes are reserved for in or below it.
    pub(super) reserved: Vector,
    pub(super) bounds: Bounds,
    pub(super) share: Vector,
    pub(super) steady_share: Vector,
    /// What counts against its master limit.
    pub(super) masters: Vector,
    /// What running masters hold in or below it.
    pub(super) held_by_masters: Vector,
    /// What is held by the users who wait for something.
    pub(super) active_used: Vector,
    pub(super) pending: Pending,
    pub(super) needs: Needs,
    pub(super) history: History,
    pub(super) credit: super::credit::Credit,
    /// Its dominant share as an `hdrf` parent sees it.
    pub(super) hierarchical_share: f64,
}

/// The sum of what asks wait for. It is wide because an ask's count has no limit.
#[derive(Clone, Default)]
pub(super) struct Pending(Option<Box<[i128; RESOURCE_KINDS]>>);

impl Pending {
    pub(super) fn add(&mut self, size: &Vector, count: i128) {
        let sums = self.0.get_or_insert_default();
        sums.iter_mut().zip(size.0).for_each(|(sum, figure)| *sum += i128::from(figure) * count);
    }

    /// What is waited for on top of `used`, or no limit if that is more.
    pub(super) fn demand(&self, used: &Vector) -> Vector {
        let Some(sums) = &self.0 else { return *used };
        Vector::from_fn(|at| (sums[at] + i128::from(used[at])).min(Vector::NO_LIMIT.into()) as i64)
    }
}

/// More containers than this count as this many towards demand, which keeps its sums in range.
const MOST_COUNTED: u64 = 1 << 40;

impl Allocator {
    #[inline]
    pub(super) fn account(&self, queue: QueueId, partition: PartitionId) -> &Account {
        &self.queues[queue].accounts[partition.index()]
    }

    #[inline]
    pub(super) fn account_mut(&mut self, queue: QueueId, partition: PartitionId) -> &mut Account {
        &mut self.queues[queue].accounts[partition.index()]
    }

    /// Adds `change`, which may be negative, to an app, its user and its queues.
    #[inline]
    pub(super) fn charge(
        &mut self,
        app: AppSlot,
        partition: PartitionId,
        change: &Vector,
        frees: bool,
    ) {
        if self.features.history.is_some() {
            self.age_app(app, partition);
        }
        self.apps[app].seat_mut(partition).used += *change;
        self.touch_app(app);
        self.charge_queues(app, partition, change, frees);
    }

    /// The part of [`Self::charge`] that depends on which queue the app is in.
    #[inline]
    pub(super) fn charge_queues(
        &mut self,
        app: AppSlot,
        partition: PartitionId,
        change: &Vector,
        frees: bool,
    ) {
        let app = &self.apps[app];
        let leaf = app.queue;
        if app.user_limited {
            self.charge_user(app.user, partition, change);
        }
        if self.features.history.is_some() {
            self.age_queues(leaf, partition);
        }
        let mut next = Some(leaf);
        while let Some(id) = next {
            let queue = &mut self.queues[id];
            let account = &mut queue.accounts[partition.index()];
            account.used += *change;
            next = queue.parent;
            let mut blocks = account.blocks;
            if let Some(overall) = &mut queue.overall {
                overall.used += *change;
                blocks |= overall.blocks;
            }
            if frees && blocks {
                self.offer_headroom(id, partition);
            }
        }
        self.touch_queue(leaf, partition);
    }

    /// Brings demand and the set of active users in line with what an ask now waits for. Only an
    /// ask with a route counts.
    #[inline]
    pub(super) fn recount(&mut self, slot: AskSlot) {
        let ask = &mut self.asks[slot];
        let count = if ask.routes.is_empty() { 0 } else { ask.pending().min(MOST_COUNTED) };
        let before = std::mem::replace(&mut ask.counted, count);
        let (app, is_need) = (ask.app, ask.need.is_some() && !ask.is_master());
        if is_need {
            self.recount_need(slot, count);
        }
        if (before == 0) != (count == 0) {
            let user = self.apps[app].user;
            self.count_waiting(user, count > 0);
            let (partition, sign) = (self.asks[slot].partition, if count > 0 { 1 } else { -1 });
            let add = |asks: &mut u32| *asks = asks.strict_add_signed(sign);
            add(&mut self.apps[app].seat_mut(partition).waiting_asks);
            self.change_lineage(self.apps[app].queue, |queue| {
                add(&mut queue.accounts[partition.index()].waiting_asks)
            });
            self.touch_app(app);
        }
        if self.features.demand && before != count {
            self.add_pending(slot, i128::from(count) - i128::from(before));
        }
    }

    pub(super) fn start_counting_demand(&mut self) {
        self.features.demand = true;
        for ask in self.asks.slots() {
            if self.asks[ask].counted > 0 {
                self.add_pending(ask, self.asks[ask].counted.into());
            }
        }
    }

    fn add_pending(&mut self, ask: AskSlot, count: i128) {
        let ask = &self.asks[ask];
        let (app, partition) = (&mut self.apps[ask.app], ask.partition);
        app.seat_mut(partition).pending.add(&ask.size, count);
        let (slot, leaf, size) = (ask.app, app.queue, ask.size);
        self.change_lineage(leaf, |own| own.accounts[partition.index()].pending.add(&size, count));
        self.touch_app(slot);
        self.touch_queue(leaf, partition);
    }
}
