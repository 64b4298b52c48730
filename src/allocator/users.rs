//! Each user's standing in a leaf, and the user limit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Allocator;
use super::admission::Admission;
use super::apps::AppSlot;
use super::index::slot_type;
use super::parking::Waitlist;
use super::partitions::{Lane, PartitionId};
use super::priorities::Group;
use crate::model::{AppId, Name, QueueId, Vector};
use crate::policy::Scale;

slot_type!(UserSlot);

/// One user in one leaf, for as long as they have an app there.
#[derive(Clone)]
pub(super) struct UserState {
    pub(super) name: Name,
    pub(super) leaf: QueueId,
    pub(super) weight: f64,
    pub(super) apps: BTreeSet<AppSlot>,
    /// Those of the apps that a limit on running apps holds back, the first to start first.
    pub(super) held: BTreeSet<(Reverse<i32>, AppId)>,
    /// The lowest priority that any of their apps here has had.
    lowest_priority: i32,
    /// Those that wait for the master limit.
    inactive_apps: u64,
    active_apps: u64,
    /// Held and inactive apps that have a master.
    stalled_masters: u64,
    waiting_asks: u64,
    /// By partition; those past the end are empty.
    accounts: Vec<UserAccount>,
}

#[derive(Clone, Default)]
pub(super) struct UserAccount {
    /// Only kept in a leaf with a user limit.
    pub(super) used: Vector,
    /// What counts against the master limit.
    pub(super) masters: Vector,
    pub(super) running_masters: Vector,
    /// Routes that are parked at the user limit.
    pub(super) waitlist: Waitlist,
    pub(super) group: Option<Box<Group>>,
}

impl UserState {
    /// Whether the user limit divides the leaf with them. As in Hadoop, a master that may not start
    /// yet counts as waiting once another app of its user is active.
    pub(super) fn is_active(&self) -> bool {
        self.waiting_asks > 0 || (self.active_apps > 0 && self.stalled_masters > 0)
    }

    /// Whether the master limit is divided with them.
    fn contends(&self) -> bool {
        self.is_active() || self.inactive_apps > 0
    }

    pub(super) fn account(&self, partition: PartitionId) -> &UserAccount {
        static EMPTY: UserAccount = UserAccount {
            used: Vector::ZERO,
            masters: Vector::ZERO,
            running_masters: Vector::ZERO,
            waitlist: Waitlist::EMPTY,
            group: None,
        };
        self.accounts.get(partition.index()).unwrap_or(&EMPTY)
    }

    pub(super) fn account_mut(&mut self, partition: PartitionId) -> &mut UserAccount {
        if self.accounts.len() <= partition.index() {
            self.accounts.resize_with(partition.index() + 1, UserAccount::default);
        }
        &mut self.accounts[partition.index()]
    }
}

/// What one user may hold before they get no more.
pub(super) struct UserCeiling {
    pub(super) limit: Vector,
    /// Whether the user-limit factor sets it, not the sharing among users.
    pub(super) by_factor: bool,
}

/// What the user limit reads of a leaf, in one partition.
pub(super) struct Leaf<'a> {
    pub(super) scale: &'a Scale,
    pub(super) total: Vector,
    pub(super) guarantee: Vector,
    pub(super) ceiling: Vector,
    pub(super) used: Vector,
    pub(super) active_used: Vector,
    pub(super) active_weight: f64,
}

pub(super) const MILLIONTHS: f64 = 1e6;

impl Allocator {
    pub(super) fn join_user(&mut self, slot: AppSlot) {
        let app = &mut self.apps[slot];
        let queue = &mut self.queues[app.queue];
        let limit = queue.settings.user_limit.as_ref();
        let weight =
            limit.and_then(|limit| limit.weights.get(&app.spec.user)).copied().unwrap_or(1.0);
        let new = || {
            self.users.insert(UserState {
                name: app.spec.user.clone(),
                leaf: app.queue,
                weight,
                apps: BTreeSet::new(),
                held: BTreeSet::new(),
                lowest_priority: app.priority,
                inactive_apps: 0,
                active_apps: 0,
                stalled_masters: 0,
                waiting_asks: 0,
                accounts: Vec::new(),
            })
        };
        app.user = *queue.users.entry(app.spec.user.clone()).or_insert_with(new);
        app.user_limited = limit.is_some();
        let user = &mut self.users[app.user];
        user.apps.insert(slot);
        app.urgent = app.priority > user.lowest_priority;
        user.lowest_priority = user.lowest_priority.min(app.priority);
    }

    pub(super) fn leave_user(&mut self, slot: AppSlot) {
        let app = &self.apps[slot];
        self.users[app.user].apps.remove(&slot);
        let queue = &mut self.queues[app.queue];
        self.stale.masters |= queue.contending_users < queue.master_users;
        queue.master_users = queue.contending_users;
        if self.users[app.user].apps.is_empty() {
            self.users.remove(app.user);
            let queue = &mut self.queues[app.queue];
            queue.users.remove(&app.spec.user);
            queue
                .accounts
                .iter_mut()
                .for_each(|account| account.limited_users.retain(|&user| user != app.user));
            self.stale.masters = true;
        }
    }

    pub(super) fn charge_user(&mut self, user: UserSlot, partition: PartitionId, change: &Vector) {
        let user = &mut self.users[user];
        user.account_mut(partition).used += *change;
        if user.is_active() {
            self.queues[user.leaf].accounts[partition.index()].active_used += *change;
        }
    }

    /// Notes that one of a user's asks has begun or ceased to wait.
    pub(super) fn count_waiting(&mut self, slot: UserSlot, waits: bool) {
        self.change_user(slot, |user| {
            user.waiting_asks = user.waiting_asks.strict_add_signed(if waits { 1 } else { -1 });
        });
    }

    /// Moves an app to another stage, in its user's counts too.
    pub(super) fn set_admission(&mut self, app: AppSlot, admission: Admission) {
        let app = &mut self.apps[app];
        let before = std::mem::replace(&mut app.admission, admission);
        let (slot, has_master) = (app.user, app.spec.master.is_some());
        let rank = (Reverse(app.priority), app.id);
        self.change_user(slot, |user| {
            for (stage, sign) in [(before, -1), (admission, 1)] {
                let count = |count: &mut u64| *count = count.strict_add_signed(sign);
                match stage {
                    Admission::Detached => continue,
                    Admission::Held(_) if sign > 0 => _ = user.held.insert(rank),
                    Admission::Held(_) => _ = user.held.remove(&rank),
                    Admission::Inactive => count(&mut user.inactive_apps),
                    Admission::Active => count(&mut user.active_apps),
                }
                if has_master && stage != Admission::Active {
                    user.stalled_masters = user.stalled_masters.strict_add_signed(sign);
                }
            }
        });
    }

    /// Changes a user's counts, and keeps their leaf's sums over users in line.
    fn change_user(&mut self, slot: UserSlot, change: impl FnOnce(&mut UserState)) {
        let user = &mut self.users[slot];
        let (was_active, contended) = (user.is_active(), user.contends());
        change(user);
        let (leaf, queue) = (user.leaf, &mut self.queues[user.leaf]);
        queue.contending_users =
            queue.contending_users + u64::from(user.contends()) - u64::from(contended);
        if user.is_active() == was_active || queue.settings.user_limit.is_none() {
            return;
        }
        let sign = if was_active { -1 } else { 1 };
        queue.active_users = queue.active_users.strict_add_signed(sign);
        queue.active_weight =
            queue.active_weight.wrapping_add_signed(sign * (user.weight * MILLIONTHS) as i64);
        for (account, own) in queue.accounts.iter_mut().zip(&user.accounts) {
            account.active_used += Vector::from_fn(|at| sign * own.used[at]);
        }
        self.count_active_in_federation(slot, sign);
        self.unblock_everywhere(leaf);
    }

    /// The user's limit if they are past it. As in Hadoop, a grant may take them past it.
    pub(super) fn user_excess(
        &self,
        user: UserSlot,
        partition: PartitionId,
    ) -> Option<UserCeiling> {
        let UserAccount { used, running_masters, .. } = self.users[user].account(partition);
        let scale = &self.partitions[partition.index()].scale;
        let ceiling = self.user_ceiling(user, partition)?;
        // Masters alone can be more than an even part, and only their tasks can end them.
        let excused = || {
            !(ceiling.by_factor || self.config.hadoop_rules || used.is_zero())
                && used == running_masters
                && !self.passes_user_factor(user, Lane::own(partition), used)
        };
        (scale.compare(used, &ceiling.limit).is_gt() && !excused()).then_some(ceiling)
    }

    /// The greater of an even part of what the active users hold and the minimum percentage of the
    /// queue, but no more than the factor allows; then scaled by the user's weight.
    pub(super) fn user_ceiling(
        &self,
        user: UserSlot,
        partition: PartitionId,
    ) -> Option<UserCeiling> {
        self.user_ceiling_after(user, partition, &Vector::ZERO, &Vector::ZERO)
    }

    /// The same, once the leaf has gained `gain`, and its active users `active_gain`.
    pub(super) fn user_ceiling_after(
        &self,
        user: UserSlot,
        partition: PartitionId,
        gain: &Vector,
        active_gain: &Vector,
    ) -> Option<UserCeiling> {
        let id = self.users[user].leaf;
        let queue = Some(&self.queues[id]).filter(|own| own.settings.user_limit.is_some())?;
        let account = &queue.accounts[partition.index()];
        let leaf = Leaf {
            scale: &self.partitions[partition.index()].scale,
            total: self.partitions[partition.index()].total,
            guarantee: account.bounds.guarantee,
            ceiling: self.ceiling(id, partition),
            used: account.used + *gain,
            active_used: account.active_used + *active_gain,
            active_weight: queue.active_weight as f64 / MILLIONTHS,
        };
        let federated = self.user_ceiling_in_federation(user, partition, &leaf);
        federated.or_else(|| self.user_ceiling_in(user, &leaf))
    }

    pub(super) fn user_ceiling_in(&self, user: UserSlot, leaf: &Leaf<'_>) -> Option<UserCeiling> {
        let (user, scale) = (&self.users[user], leaf.scale);
        let rule = self.queues[user.leaf].settings.user_limit.as_ref()?;
        let greater = |a: Vector, b: Vector| if scale.compare(&a, &b).is_ge() { a } else { b };

        let guarantee = greater(leaf.guarantee, self.minimum);
        let consumed = self.rounded_up(&leaf.total, scale.dominant(&leaf.used));
        let size = if scale.compare(&consumed, &guarantee).is_lt() {
            guarantee
        } else {
            consumed + self.minimum
        };
        let weights = leaf.active_weight.max(1.0 / MILLIONTHS);
        let even = self.rounded_up(&(leaf.active_used + self.minimum), 1.0 / weights);
        let shared = greater(even, self.rounded_up(&size, rule.min_percent / 100.0));
        let most = match rule.factor {
            Some(factor) if !leaf.guarantee.is_zero() => {
                // Hadoop's single precision shows: 1.4 times 80 is 111.
                self.rounded_up(&guarantee.scaled(f64::from(factor as f32)), 1.0)
            }
            _ => self.rounded_down(&leaf.ceiling),
        };
        let by_factor = scale.compare(&shared, &most).is_ge();
        let limit = if by_factor { most } else { shared };
        let limit =
            if user.weight == 1.0 { limit } else { self.rounded_down(&limit.scaled(user.weight)) };
        Some(UserCeiling { limit, by_factor })
    }

    fn rounded_down(&self, amount: &Vector) -> Vector {
        Vector::from_fn(|at| {
            if self.minimum[at] > 1 {
                amount[at] - amount[at] % self.minimum[at]
            } else {
                amount[at]
            }
        })
    }
}
