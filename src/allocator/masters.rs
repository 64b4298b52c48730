//! The master limit, which keeps masters from filling a queue and leaving no room for their tasks.
//!
//! Under [`MasterBase::Capacity`] an app is activated when its master fits under the limit, and
//! counts from then on. Under [`MasterBase::FairShare`] the limit is tested at the master's grant.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Allocator;
use super::admission::Admission;
use super::apps::AppSlot;
use super::partitions::PartitionId;
use super::users::UserSlot;
use crate::config::{MasterBase, MasterLimit};
use crate::model::{AppId, AskId, QueueId, Vector};
use crate::protocol::Outbox;

/// A leaf's inactive apps, grouped so that if the first of a group must wait, all must.
pub(super) type Inactive =
    BTreeMap<(UserSlot, PartitionId, Vector), BTreeSet<(Reverse<i32>, AppId)>>;

/// A master limit that one more master would pass.
pub(super) struct MasterExcess {
    pub(super) of_user: bool,
    pub(super) limit: Vector,
    pub(super) used: Vector,
}

impl Allocator {
    fn master_base(&self, leaf: QueueId) -> Option<MasterBase> {
        self.queues[leaf].settings.master_limit.map(|limit| limit.of)
    }

    /// The partition and size of an app's master.
    pub(super) fn master_of(&self, app: AppSlot) -> Option<(PartitionId, Vector)> {
        let slot = *self.apps[app].asks.get(&AskId::MASTER)?;
        let partition = self.find_partition(&self.expression_of(slot).label);
        Some((partition.unwrap_or(PartitionId::UNLABELLED), self.asks[slot].size))
    }

    /// Lets a runnable app's asks be served, as soon as the master limit allows.
    pub(super) fn activate(&mut self, app: AppSlot, out: &mut Outbox) {
        let leaf = self.apps[app].queue;
        match (self.master_base(leaf), self.master_of(app)) {
            (Some(MasterBase::Capacity), Some((partition, size)))
                if self.apps[app].started.is_none() =>
            {
                self.queues[leaf].master_users = self.queues[leaf].contending_users;
                self.set_admission(app, Admission::Inactive);
                let state = &self.apps[app];
                let group =
                    self.queues[leaf].inactive.entry((state.user, partition, size)).or_default();
                group.insert((Reverse(state.priority), state.id));
                self.limited_leaves.insert(leaf);
                self.reroute_app(app, out);
                self.activate_waiting(leaf, out);
            }
            _ => self.set_active(app, out),
        }
    }

    fn set_active(&mut self, app: AppSlot, out: &mut Outbox) {
        self.set_admission(app, Admission::Active);
        match self.master_of(app) {
            None if self.apps[app].started.is_none() => self.start_app(app, out),
            None => {}
            Some((partition, size)) => {
                let runs = self.asks[self.apps[app].asks[&AskId::MASTER]].running > 0;
                if runs || self.master_base(self.apps[app].queue) == Some(MasterBase::Capacity) {
                    self.charge_master(app, Some((partition, size)));
                }
            }
        }
        self.reroute_app(app, out);
    }

    pub(super) fn deactivate(&mut self, app: AppSlot) {
        self.charge_master(app, None);
        let state = &self.apps[app];
        if state.admission == Admission::Inactive {
            self.queues[state.queue].inactive.retain(|_, group| {
                group.remove(&(Reverse(state.priority), state.id));
                !group.is_empty()
            });
        }
    }

    /// Activates the apps of a leaf whose masters now fit, by priority and then by age.
    pub(super) fn activate_waiting(&mut self, leaf: QueueId, out: &mut Outbox) {
        self.refresh_bounds();
        loop {
            let groups = self.queues[leaf].inactive.iter();
            let fitting = groups.filter(|((user, partition, size), _)| {
                self.master_excess(*user, *partition, size).is_none()
            });
            let Some(&(_, id)) = fitting.filter_map(|(_, group)| group.first()).min() else {
                return;
            };
            let app = self.app_slots[&id];
            self.deactivate(app);
            self.set_active(app, out);
        }
    }

    /// Counts every master afresh, as a new label or resource can change its partition or size.
    pub(super) fn restate_masters(&mut self) {
        self.queues.values_mut().for_each(|queue| queue.inactive.clear());
        for app in self.apps.slots() {
            let Some((partition, size)) = self.master_of(app) else { continue };
            let state = &self.apps[app];
            if state.admission == Admission::Inactive {
                let group = self.queues[state.queue].inactive.entry((state.user, partition, size));
                group.or_default().insert((Reverse(state.priority), state.id));
            } else if state.master_charge.is_some() {
                self.charge_master(app, Some((partition, size)));
            }
        }
        self.stale.masters = true;
    }

    /// Notes that an app's master was granted or has ended.
    pub(super) fn master_changed(&mut self, app: AppSlot, runs: bool) {
        if self.master_base(self.apps[app].queue) != Some(MasterBase::Capacity) {
            let master = self.master_of(app).filter(|_| runs);
            self.charge_master(app, master);
        }
    }

    /// Replaces what an app counts for against the master limit.
    fn charge_master(&mut self, app: AppSlot, charge: Option<(PartitionId, Vector)>) {
        let state = &mut self.apps[app];
        let (leaf, user) = (state.queue, state.user);
        let old = std::mem::replace(
            &mut state.master_charge,
            charge.map(|(partition, size)| (partition, Box::new(size))),
        );
        self.stale.masters |= old.is_some();
        for (partition, change) in
            old.map(|(partition, size)| (partition, Vector::ZERO - *size)).into_iter().chain(charge)
        {
            self.account_mut(leaf, partition).masters += change;
            self.users[user].account_mut(partition).masters += change;
        }
    }

    /// Whether a leaf's master limit is tested at each master's grant.
    pub(super) fn limits_master_grants(&self, leaf: QueueId) -> bool {
        self.master_base(leaf) == Some(MasterBase::FairShare)
    }

    /// The limit, if any, that one more master of this user and size would pass. Shares must be
    /// fresh.
    pub(super) fn master_excess(
        &self,
        user: UserSlot,
        partition: PartitionId,
        size: &Vector,
    ) -> Option<MasterExcess> {
        let leaf = self.users[user].leaf;
        let settings = &self.queues[leaf].settings;
        let MasterLimit { share, of } = settings.master_limit?;
        let own = settings.partitions.get(&self.partitions[partition.index()].label);
        let share = own.and_then(|limits| limits.master_share).unwrap_or(share);
        let passed = |of_user, limit: Vector, used: Vector| {
            let limit = limit.greatest(&self.unenforced);
            (!(used + *size).fits(&limit)).then_some(MasterExcess { of_user, limit, used })
        };
        let account = self.account(leaf, partition);
        if of == MasterBase::FairShare {
            let reachable = self.idle(partition).least(&account.max).greatest(&Vector::ZERO);
            let fair = self.share_for_masters(leaf, partition);
            let base = Vector::from_fn(|at| if fair[at] > 0 { fair[at] } else { reachable[at] });
            return passed(
                false,
                Vector::from_fn(|at| round_up(base[at] as f64 * share, 1)),
                account.masters,
            );
        }
        if account.masters.is_zero() {
            return None;
        }
        let limit = self.rounded_up(&self.master_base_amount(leaf, partition), share);
        let of_user = || {
            let part = self.user_master_part(user)?;
            let own = self.rounded_up(&self.guarantee_for_masters(leaf, partition), share * part);
            passed(true, own, self.users[user].account(partition).masters)
        };
        passed(false, limit, account.masters).or_else(of_user)
    }

    /// The greater of a leaf's guarantee and what it could grow to now.
    fn master_base_amount(&self, leaf: QueueId, partition: PartitionId) -> Vector {
        let account = self.account(leaf, partition);
        let guarantee = self.guarantee_for_masters(leaf, partition);
        if partition != PartitionId::UNLABELLED {
            return guarantee;
        }
        let headroom = self.lineage(leaf).map(|queue| self.account(queue, partition));
        let headroom = headroom
            .fold(self.idle(partition), |room, above| room.least(&(above.bounds.max - above.used)));
        let reach = account.used + headroom;
        let covers = guarantee.fits(&reach.greatest(&self.unenforced));
        if covers { reach } else { guarantee }
    }

    /// The multiple of the guarantee that one user's master limit is a share of.
    fn user_master_part(&self, user: UserSlot) -> Option<f64> {
        let queue = &self.queues[self.users[user].leaf];
        let limit = queue.settings.user_limit.as_ref()?;
        let even = (limit.min_percent / 100.0).max(1.0 / queue.master_users.max(1) as f64);
        Some(limit.factor.map_or(1.0, |factor| factor * (even * self.users[user].weight).min(1.0)))
    }

    /// `amount` times `factor`, rounded up to a multiple of the minimum allocation.
    pub(super) fn rounded_up(&self, amount: &Vector, factor: f64) -> Vector {
        Vector::from_fn(|at| round_up(amount[at] as f64 * factor, self.minimum[at].max(1)))
    }
}

/// Forgives the error of a product such as 0.1 times 30, which would otherwise round up to 4.
fn round_up(figure: f64, step: i64) -> i64 {
    let steps = (figure / step as f64 * (1.0 - 1e-12)).ceil() as i64;
    steps.saturating_mul(step).min(Vector::NO_LIMIT)
}
