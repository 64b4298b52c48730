//! What a sub-cluster knows of the rest of its federation, as far as that bears on queues. Outside a
//! federation it stays empty.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::admission::Cap;
use super::federated_usage::GlobalPartition;
use super::{Basis, Queues};
use crate::allocator::change::Change;
use crate::allocator::ids::{AppLimit, PartitionId, PartitionMode};
use crate::config::{Amount, Portion, lineage};
use crate::model::federation::{PartitionReport, Scope, SubClusterInfo, View};
use crate::model::{
    AppId, Error, Figures, HashMap, Name, QueueId, Reason, ReasonCode, Resources, Time, Vector,
};

/// All that a federation's member can tell the queues.
pub(crate) enum FederatedUpdate {
    View(Arc<View>),
    /// What queues and users hold in other sub-clusters is to be read from the latest view.
    Usage,
    /// Out of touch, it has no quota of any limit on apps.
    InTouch(bool),
    /// What it may use of each maximum that is a figure, by the queue's path and the label.
    Quotas(HashMap<(Name, Name), Resources>),
    /// The maximums under which an ask elsewhere waits for masters to end, by the same keys.
    HeldMasters(BTreeSet<(Name, Name)>),
    AppQuotas(BTreeMap<Scope, AppLimitQuota>),
    /// The counts of a new view, which settle the bids that were made before it.
    AppsElsewhere(HashMap<Scope, u64>),
}

#[derive(Clone, Default)]
pub(super) struct Federated {
    held_masters: BTreeSet<(Name, Name)>,
    pub(super) view: Option<Arc<View>>,
    /// Its own info in the view before that.
    pub(super) earlier: Option<Arc<SubClusterInfo>>,
    /// By partition, from its first view on.
    pub(super) wholes: Vec<GlobalPartition>,
    /// Whether the view's time has yet to run out. If not, others may have taken over.
    in_touch: bool,
    /// What it may use of each maximum that is a figure, by the queue's path and the label.
    quotas: HashMap<(Name, Name), Resources>,
    /// What masters in other sub-clusters hold under those maximums.
    masters_elsewhere: HashMap<(Name, Name), Resources>,
    /// The apps of other homes that are here. All of them are runnable.
    remote_apps: HashMap<Scope, u64>,
    /// The apps that the other homes last reported.
    apps_elsewhere: HashMap<Scope, u64>,
    app_quotas: BTreeMap<Scope, AppLimitQuota>,
    bids: Bids,
}

/// For each set of caps: how many submissions lacked a quota since the last view, and since when some have.
pub(crate) type Bids = BTreeMap<Vec<(Scope, u64)>, (u64, Time)>;

/// This home's part of one limit or cap on apps.
#[derive(Clone, Copy)]
pub(crate) struct AppLimitQuota {
    pub(crate) limit: u64,
    /// The most of its own apps that may count against it.
    pub(crate) quota: u64,
    /// Whether an app of another home waits under the limit. A place that comes free is then not
    /// this home's to fill again.
    pub(crate) contested: bool,
}

/// Every count that an app of `user` in the leaf `path` is part of.
pub(crate) fn scopes<'a>(
    path: &'a Name,
    user: Option<&'a Name>,
) -> impl Iterator<Item = Scope> + 'a {
    let of_user =
        |user: &Name| [Scope::User(user.clone()), Scope::UserIn(path.clone(), user.clone())];
    let queues =
        lineage(path).flat_map(|path| [Scope::Queue(path.into()), Scope::Live(path.into())]);
    queues.chain(user.into_iter().flat_map(of_user))
}

impl Queues {
    pub(crate) fn view(&self) -> Option<&Arc<View>> {
        self.federated.view.as_ref()
    }

    pub(crate) fn is_in_touch(&self) -> bool {
        self.federated.in_touch
    }

    /// What to add to a reason that depends on the others.
    pub(crate) fn out_of_touch(&self) -> &'static str {
        if self.is_in_touch() { "" } else { "; it has yet to reach the federation's state store" }
    }

    /// The running nodes of each label in each sub-cluster, as last reported.
    pub(crate) fn federation_rooms(&self) -> impl Iterator<Item = &PartitionReport> {
        let members = self.view().into_iter().flat_map(|view| view.member_list.present());
        members.flat_map(|member| &member.info.report.rooms)
    }

    pub(crate) fn update_federated(&mut self, basis: Basis<'_>, update: FederatedUpdate) -> Change {
        let federated = &mut self.federated;
        match update {
            FederatedUpdate::View(view) => {
                let others = view.member_list.present().map(|member| &member.info);
                let others = others.filter(|info| info.number != basis.cx.number());
                federated.masters_elsewhere.clear();
                for quota in others.flat_map(|info| &info.report.quotas) {
                    let key = (quota.queue.clone(), quota.label.clone());
                    federated.masters_elsewhere.entry(key).or_default().add(&quota.masters, 1);
                }
                federated.earlier = federated.view.replace(view).and_then(|earlier| {
                    Some(earlier.member_list.numbered(basis.cx.number())?.info.clone())
                });
            }
            FederatedUpdate::Usage => return self.follow_usage(basis),
            FederatedUpdate::InTouch(in_touch) => {
                federated.in_touch = in_touch;
                if !in_touch {
                    federated.app_quotas.clear();
                }
            }
            // Whoever waits for a quota is woken as the bounds are refreshed.
            FederatedUpdate::Quotas(quotas) => {
                self.stale_bounds |= federated.quotas != quotas;
                federated.quotas = quotas;
            }
            FederatedUpdate::HeldMasters(held) => {
                self.stale_bounds |= federated.held_masters != held;
                federated.held_masters = held;
            }
            FederatedUpdate::AppQuotas(quotas) => federated.app_quotas = quotas,
            FederatedUpdate::AppsElsewhere(counts) => {
                federated.apps_elsewhere = counts;
                federated.bids.retain(|_, (count, _)| std::mem::take(count) > 0);
            }
        }
        Change::Nothing
    }

    /// Whether an ask in another sub-cluster holds back a queue's new masters.
    pub(crate) fn holds_masters(
        &self,
        basis: Basis<'_>,
        queue: QueueId,
        partition: PartitionId,
    ) -> bool {
        let held = &self.federated.held_masters;
        let is_held = |partition| held.contains(&self.quota_key(basis, queue, partition));
        !held.is_empty() && self.is_in_touch() && self.covering(basis, partition).any(is_held)
    }

    /// A queue's maximum, in the resources where it does not grow with the cluster.
    pub(crate) fn whole_max(
        &self,
        basis: Basis<'_>,
        queue: QueueId,
        partition: PartitionId,
    ) -> Vector {
        let label = &basis.partitions[partition].label;
        let lineage: Vec<_> = self.lineage(queue).collect();
        let (mut above, mut most) = (Vector::UNLIMITED, Vector::UNLIMITED);
        for &id in lineage.iter().rev() {
            let settings = &self.table[id].settings;
            let labelled =
                settings.partitions.get(label).map(|limits| (&limits.guarantee, &limits.max));
            let amounts = if label.is_empty() {
                Some((&settings.guarantee, &settings.max))
            } else {
                labelled
            };
            (above, most) = (above.least(&most), Vector::UNLIMITED);
            for (at, name) in basis.cx.names.iter().enumerate() {
                most[at] = amounts
                    .and_then(|amounts| figure(amounts, name, above[at]))
                    .unwrap_or(Vector::NO_LIMIT);
            }
        }
        most.greatest(&basis.cx.unenforced)
    }

    /// The partitions that a queue's maximum in one of them counts.
    pub(crate) fn covered(
        &self,
        basis: Basis<'_>,
        partition: PartitionId,
    ) -> impl Iterator<Item = PartitionId> + use<> {
        let is_plain = partition == PartitionId::UNLABELLED && !basis.cx.config.hadoop_rules;
        basis.partitions.ids().filter(move |&other| is_plain || other == partition)
    }

    /// The partitions whose maximums count what is held in this one.
    pub(crate) fn covering(
        &self,
        basis: Basis<'_>,
        partition: PartitionId,
    ) -> impl Iterator<Item = PartitionId> + use<> {
        let plain = Some(PartitionId::UNLABELLED)
            .filter(|&other| other != partition && !basis.cx.config.hadoop_rules);
        plain.into_iter().chain([partition])
    }

    /// What masters in other sub-clusters hold under a maximum, by the queue's path and the label.
    pub(crate) fn masters_elsewhere(&self, basis: Basis<'_>, key: &(Name, Name)) -> Vector {
        let held = self.federated.masters_elsewhere.get(key);
        held.map_or(Vector::ZERO, |held| basis.cx.names.vector(held))
    }

    /// As [`Self::headroom_beside`], once the quotas have moved to where they are needed. The other
    /// sub-clusters go on holding what `elsewhere` gives for each maximum.
    pub(crate) fn lasting_headroom(
        &self,
        basis: Basis<'_>,
        (id, mode): (QueueId, PartitionMode),
        held: impl Fn(PartitionId) -> Vector,
        elsewhere: impl Fn(&(Name, Name)) -> Vector,
    ) -> Vector {
        if !basis.cx.is_member() {
            return self.headroom_beside(basis, id, mode, held);
        }
        let less = |max, partition| {
            self.covered(basis, partition).fold(max, |left: Vector, other| left - held(other))
        };
        let overall = self.table[id].overall.as_ref();
        let mut room =
            overall.map_or(Vector::UNLIMITED, |all| less(all.max, PartitionId::UNLABELLED));
        let is_open = mode.borrows && !self.limits_borrowing(basis, id, mode.partition);
        if !is_open {
            room =
                room.least(&(self.lasting_max(basis, id, mode.partition) - held(mode.partition)));
        }
        for partition in self.covering(basis, mode.partition) {
            if !(is_open && partition == mode.partition) {
                let whole = less(self.whole_max(basis, id, partition), partition);
                room = room.least(&(whole - elsewhere(&self.quota_key(basis, id, partition))));
            }
        }
        room
    }

    /// What a queue may hold here of its maximums; no limit where none is divided.
    pub(super) fn quota(&self, basis: Basis<'_>, queue: QueueId, partition: PartitionId) -> Vector {
        if !basis.cx.is_member() {
            return Vector::UNLIMITED;
        }
        let quotas =
            self.covering(basis, partition).map(|other| self.quota_of(basis, queue, other));
        quotas.fold(Vector::UNLIMITED, |most, quota| most.least(&quota))
    }

    fn quota_of(&self, basis: Basis<'_>, queue: QueueId, partition: PartitionId) -> Vector {
        let whole = self.whole_max(basis, queue, partition);
        let quota = self.federated.quotas.get(&self.quota_key(basis, queue, partition));
        let quota = quota.map_or(Vector::ZERO, |quota| basis.cx.names.vector(quota));
        Vector::from_fn(|at| {
            if whole[at] < Vector::NO_LIMIT { quota[at].min(whole[at]) } else { whole[at] }
        })
    }

    pub(crate) fn quota_key(
        &self,
        basis: Basis<'_>,
        queue: QueueId,
        partition: PartitionId,
    ) -> (Name, Name) {
        (self.table[queue].path.clone(), basis.partitions[partition].label.clone())
    }

    pub(crate) fn app_quotas(&self) -> &BTreeMap<Scope, AppLimitQuota> {
        &self.federated.app_quotas
    }

    pub(crate) fn bids(&self) -> &Bids {
        &self.federated.bids
    }

    /// How many counts of remote apps it keeps.
    #[cfg(test)]
    pub(crate) fn remote_counts(&self) -> usize {
        self.federated.remote_apps.len()
    }

    fn apps_elsewhere(&self, scope: &Scope) -> u64 {
        self.federated.apps_elsewhere.get(scope).copied().unwrap_or(0)
    }

    fn scope(&self, holder: AppLimit, user: &Name) -> Scope {
        match holder {
            AppLimit::Queue(queue) => Scope::Queue(self.table[queue].path.clone()),
            AppLimit::User => Scope::User(user.clone()),
        }
    }

    /// Turns a count of the apps that are here into one of all homes' own.
    pub(super) fn count_everywhere(
        &self,
        basis: Basis<'_>,
        here: u64,
        scope: impl FnOnce() -> Scope,
    ) -> u64 {
        if !basis.cx.is_member() {
            return here;
        }
        let scope = scope();
        let remote = self.federated.remote_apps.get(&scope).copied().unwrap_or(0);
        here.saturating_sub(remote).saturating_add(self.apps_elsewhere(&scope))
    }

    /// The runnable apps that count against a limit, of which there are `here` in this allocator.
    pub(super) fn running_everywhere(
        &self,
        basis: Basis<'_>,
        holder: AppLimit,
        user: &Name,
        here: u64,
    ) -> u64 {
        self.count_everywhere(basis, here, || self.scope(holder, user))
    }

    /// Refuses one more app unless this home has a quota left of each cap, and then bids for those.
    pub(super) fn check_cap_quotas(
        &mut self,
        basis: Basis<'_>,
        caps: Vec<Cap>,
    ) -> Result<(), Error> {
        let is_spent = |cap: &&Cap| {
            let quota = self.federated.app_quotas.get(&cap.scope).map_or(0, |part| part.quota);
            cap.held - self.apps_elsewhere(&cap.scope) >= quota
        };
        // Hadoop's rules go by the other homes' reports, but a home that has just started has read none.
        let by_reports = basis.cx.config.hadoop_rules && self.federated.view.is_some();
        let divided = basis.cx.is_member() && !by_reports;
        let Some(Cap { queue, limit, .. }) = caps.iter().filter(|_| divided).find(is_spent) else {
            return Ok(());
        };
        let path = &self.table[*queue].path;
        let text = format!("this home has no quota left of the cap of {limit} apps in {path}");
        let reason =
            Reason::wait(ReasonCode::SubCluster, text + self.out_of_touch()).in_queue(path);
        if self.is_in_touch() {
            let caps = caps.into_iter().map(|cap| (cap.scope, cap.limit)).collect();
            self.federated.bids.entry(caps).or_insert((0, basis.cx.now)).0 += 1;
        }
        Err(reason.into())
    }

    /// Notes that an app has become runnable, or with `-1` ceased to be.
    pub(super) fn count_in_federation(
        &mut self,
        basis: Basis<'_>,
        app: AppId,
        leaf: QueueId,
        user: &Name,
        change: i64,
    ) {
        if !basis.cx.is_member() {
            return;
        }
        let Federated { remote_apps, app_quotas, .. } = &mut self.federated;
        for scope in scopes(&self.table[leaf].path, Some(user)) {
            if basis.cx.is_remote(app) {
                let count = remote_apps.remove(&scope).unwrap_or(0).strict_add_signed(change);
                remote_apps.extend((count > 0).then_some((scope, count)));
            } else if let Some(part) = app_quotas.get_mut(&scope).filter(|_| change < 0) {
                part.quota = part.quota.saturating_sub(part.contested.into());
            }
        }
    }

    /// This home's quota of a limit on running apps, and how many of its own apps count against it.
    fn app_quota(&self, basis: Basis<'_>, holder: AppLimit, user: &Name) -> Option<(u64, u64)> {
        let (limit, running) =
            basis.cx.is_member().then(|| self.running_apps(basis, holder, user))?;
        let (limit, scope) = (limit?, self.scope(holder, user));
        let quota = self.federated.app_quotas.get(&scope).map_or(0, |part| part.quota.min(limit));
        Some((quota, running - self.apps_elsewhere(&scope)))
    }

    pub(super) fn fills_quota(&self, basis: Basis<'_>, holder: AppLimit, user: &Name) -> bool {
        self.app_quota(basis, holder, user).is_some_and(|(quota, running)| running >= quota)
    }

    /// Why an app waits under a limit that the whole federation has yet to reach.
    pub(crate) fn explain_quota(
        &self,
        basis: Basis<'_>,
        (who, holder): (&str, AppLimit),
        user: &Name,
    ) -> Option<(String, Figures)> {
        let (quota, here) = self.app_quota(basis, holder, user)?;
        let (limit, running) = self.running_apps(basis, holder, user);
        let limit = limit.filter(|&limit| running < limit)?;
        let text = format!(
            "{who} has {here} running apps with their home here, and its quota of its limit of {limit} is {quota}"
        );
        Some((text + self.out_of_touch(), Figures::of_count("apps", quota, here, 1)))
    }
}

/// A maximum in one resource, if it is a figure or a part of the figure `above` it.
fn figure((guarantee, max): (&Amount, &Amount), resource: &str, above: i64) -> Option<i64> {
    let absolute = |figure: u64| figure.min(Vector::NO_LIMIT as u64) as i64;
    let most = match max.portion(resource)? {
        Portion::Absolute(figure) => absolute(figure),
        Portion::PercentOfParent(part) if part < 100.0 && above < Vector::NO_LIMIT => {
            // Under `capacity`, a part too small for one unit leaves only its parent's limit.
            Some((above as f64 * part / 100.0) as i64).filter(|&most| most > 0 || part == 0.0)?
        }
        _ => return None,
    };
    // As in one cluster, a guarantee lifts a lower maximum.
    Some(match guarantee.portion(resource) {
        Some(Portion::Absolute(figure)) => most.max(absolute(figure)),
        _ => most,
    })
}
