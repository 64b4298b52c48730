//! Limits on the number of apps, over the whole federation. An app counts once, at its home.
//!
//! A limit on running apps is cut into quotas as a [maximum](super::maximums) is: a home publishes
//! how many it would run, reads what the others would, and starts no more than both allow. An app
//! may be under several limits, so all are cut at once, for the apps that have waited longest.
//!
//! A cap is cut in the same way. A submission for which the home has no quota is refused, and leaves a
//! bid for one. The engine submits it again after each beat.

use std::collections::{BTreeMap, BTreeSet};

use crate::allocator::Allocator;
use crate::allocator::admission::{Admission, Cap, Holder, app_figures};
use crate::allocator::apps::AppSlot;
use crate::config::lineage;
use crate::model::federation::{AppBid, AppGroup, AppQuota, Member, Scope, View};
use crate::model::{
    AppId, Error, Figures, HashMap, Name, Reason, ReasonCode, SubClusterState, Time,
};
use crate::protocol::Outbox;

#[derive(Clone, Default)]
pub(super) struct Counts {
    /// The apps of other homes that are here. All of them are runnable.
    pub(super) remote_apps: HashMap<Scope, u64>,
    /// The sums of what the other homes last reported.
    elsewhere: HashMap<Scope, Tally>,
    pub(super) quotas: BTreeMap<Scope, LocalQuota>,
    /// For each set of caps: how many submissions lacked a quota in this beat, and since when some have.
    bids: BTreeMap<Vec<(Scope, u64)>, (u64, Time)>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    apps: u64,
    /// What must be left to them.
    held: u64,
}

/// This home's part in one limit or cap.
#[derive(Clone, Copy)]
pub(super) struct LocalQuota {
    limit: u64,
    /// The most of its own apps that may run.
    quota: u64,
    /// Whether an app of another home waits under the limit. A place that comes free is then not
    /// this home's to fill again.
    contested: bool,
}

/// Every count that an app of `user` in the leaf `path` is part of.
fn scopes<'a>(path: &'a Name, user: Option<&'a Name>) -> impl Iterator<Item = Scope> + 'a {
    let own = |user: &Name| [Scope::User(user.clone()), Scope::UserIn(path.clone(), user.clone())];
    let queues =
        lineage(path).flat_map(|path| [Scope::Queue(path.into()), Scope::Live(path.into())]);
    queues.chain(user.into_iter().flat_map(own))
}

/// How many apps of a group count in one of its scopes.
fn counted(group: &AppGroup, scope: &Scope) -> u64 {
    let held_back = if matches!(scope, Scope::Live(_)) { group.waiting } else { 0 };
    group.running.saturating_add(held_back)
}

impl Allocator {
    fn scope(&self, holder: Holder, user: &Name) -> Scope {
        match holder {
            Holder::Queue(queue) => Scope::Queue(self.queues[queue].path.clone()),
            Holder::User => Scope::User(user.clone()),
        }
    }

    /// Turns a count of the apps that are here into one of all homes' own.
    pub(in crate::allocator) fn count_everywhere(
        &self,
        here: u64,
        scope: impl FnOnce() -> Scope,
    ) -> u64 {
        if !self.is_member() {
            return here;
        }
        let (scope, Counts { remote_apps, elsewhere, .. }) = (scope(), &self.federation.counts);
        let own = here.saturating_sub(remote_apps.get(&scope).copied().unwrap_or(0));
        own.saturating_add(elsewhere.get(&scope).map_or(0, |own| own.apps))
    }

    /// The runnable apps that count against a limit, of which there are `here` in this allocator.
    pub(in crate::allocator) fn running_everywhere(
        &self,
        holder: Holder,
        user: &Name,
        here: u64,
    ) -> u64 {
        self.count_everywhere(here, || self.scope(holder, user))
    }

    /// Refuses one more app unless this home has a quota left of each cap, and then bids for those.
    pub(in crate::allocator) fn check_cap_quotas(&mut self, caps: Vec<Cap>) -> Result<(), Error> {
        let Counts { elsewhere, quotas, .. } = &self.federation.counts;
        let is_spent = |cap: &&Cap| {
            let own = cap.held - elsewhere.get(&cap.scope).map_or(0, |others| others.apps);
            own >= quotas.get(&cap.scope).map_or(0, |local_quota| local_quota.quota)
        };
        let sliced = self.is_member() && !self.config.hadoop_rules;
        let Some(Cap { queue, limit, .. }) = caps.iter().filter(|_| sliced).find(is_spent) else {
            return Ok(());
        };
        let path = &self.queues[*queue].path;
        let text = format!("this home has no quota left of the cap of {limit} apps in {path}");
        let reason =
            Reason::wait(ReasonCode::SubCluster, text + self.out_of_touch()).in_queue(path);
        if self.is_in_touch() {
            let caps = caps.into_iter().map(|cap| (cap.scope, cap.limit)).collect();
            self.federation.counts.bids.entry(caps).or_insert((0, self.now)).0 += 1;
        }
        Err(reason.into())
    }

    pub(super) fn app_bids(&self) -> Vec<AppBid> {
        let bids = self.federation.counts.bids.iter().filter(|(_, (count, _))| *count > 0);
        let scopes = |caps: &[(Scope, u64)]| caps.iter().map(|(scope, _)| scope.clone()).collect();
        bids.map(|(caps, &(count, since))| AppBid { scopes: scopes(caps), count, since }).collect()
    }

    /// Notes that an app has become runnable, or with `-1` ceased to be.
    pub(in crate::allocator) fn count_in_federation(&mut self, app: AppSlot, change: i64) {
        if !self.is_member() {
            return;
        }
        let app = &self.apps[app];
        let is_remote = self.is_remote(app.id);
        let Counts { remote_apps, quotas, .. } = &mut self.federation.counts;
        for scope in scopes(&self.queues[app.queue].path, Some(&app.spec.user)) {
            if is_remote {
                let count = remote_apps.remove(&scope).unwrap_or(0).strict_add_signed(change);
                remote_apps.extend((count > 0).then_some((scope, count)));
            } else if let Some(local_quota) = quotas.get_mut(&scope).filter(|_| change < 0) {
                local_quota.quota = local_quota.quota.saturating_sub(local_quota.contested.into());
            }
        }
    }

    /// This home's quota of a limit on running apps, and how many of its own apps count against it.
    fn app_quota(&self, holder: Holder, user: &Name) -> Option<(u64, u64)> {
        let (limit, running) = self.is_member().then(|| self.running_apps(holder, user))?;
        let (limit, scope, counts) = (limit?, self.scope(holder, user), &self.federation.counts);
        let others = counts.elsewhere.get(&scope).map_or(0, |own| own.apps);
        let quota = counts.quotas.get(&scope).map_or(0, |local_quota| local_quota.quota.min(limit));
        Some((quota, running - others))
    }

    pub(in crate::allocator) fn fills_quota(&self, holder: Holder, user: &Name) -> bool {
        self.app_quota(holder, user).is_some_and(|(quota, running)| running >= quota)
    }

    /// Why an app waits under a limit that the whole federation has yet to reach.
    pub(in crate::allocator) fn explain_quota(
        &self,
        (who, holder): (&str, Holder),
        user: &Name,
    ) -> Option<(String, Figures)> {
        let (quota, own) = self.app_quota(holder, user)?;
        let (limit, running) = self.running_apps(holder, user);
        let limit = limit.filter(|&limit| running < limit)?;
        let text = format!(
            "{who} has {own} running apps with their home here, and its quota of its limit of {limit} is {quota}"
        );
        Some((text + self.out_of_touch(), app_figures(quota, own)))
    }

    /// Its own apps that any limit or cap counts.
    fn app_groups(&self) -> Vec<AppGroup> {
        let mut groups = BTreeMap::new();
        for (_, app) in self.apps.iter().filter(|(_, app)| !self.is_remote(app.id)) {
            let leaf = &self.queues[app.queue];
            let by_user = self.running_apps(Holder::User, &app.spec.user).0.is_some();
            let mut settings = self.lineage(app.queue).map(|queue| &self.queues[queue].settings);
            let by_queue = self.config.max_apps.is_some()
                || settings.any(|own| own.max_apps.or(own.max_running_apps).is_some());
            if !by_user && !by_queue {
                continue;
            }
            let capped = self.config.divide_max_apps && leaf.settings.user_limit.is_some();
            let user = (by_user || capped).then_some(&app.spec.user);
            let group = groups.entry((&leaf.path, user)).or_insert_with(|| AppGroup {
                queue: leaf.path.clone(),
                user: user.cloned(),
                ..AppGroup::default()
            });
            if matches!(app.admission, Admission::Held(_)) {
                group.waiting += 1;
                group.oldest = group.oldest.into_iter().chain([(app.submitted, app.id)]).min();
            } else {
                group.running += 1;
            }
        }
        groups.into_values().collect()
    }

    /// What it would run under each limit, if the free places went round the groups of all homes,
    /// from the one whose app has waited longest.
    fn claims(&self, own: &[AppGroup]) -> BTreeMap<Scope, LocalQuota> {
        let of_queues = self.queues.iter().filter_map(|(_, queue)| {
            Some((queue.settings.max_running_apps?, Scope::Queue(queue.path.clone())))
        });
        let of_users = own.iter().flat_map(|group| &group.user).filter_map(|user| {
            Some((self.running_apps(Holder::User, user).0?, Scope::User(user.clone())))
        });
        let sliced = self.queues.iter().filter(|_| !self.config.hadoop_rules);
        let caps = sliced
            .filter_map(|(id, queue)| Some((self.cap_of(id)?.0, Scope::Live(queue.path.clone()))));
        let bids =
            self.federation.counts.bids.keys().flatten().map(|(scope, cap)| (*cap, scope.clone()));
        let new = |(limit, scope)| (scope, LocalQuota { limit, quota: 0, contested: false });
        let mut local_quotas: BTreeMap<_, _> =
            bids.chain(caps).chain(of_queues).chain(of_users).map(new).collect();
        if local_quotas.is_empty() {
            return local_quotas;
        }
        let theirs = self.peers().flat_map(|peer| &peer.info.report.app_quotas);
        let mut free: HashMap<_, _> = theirs.map(|own| (own.scope.clone(), own.limit)).collect();
        free.extend(
            local_quotas.iter().map(|(scope, local_quota)| (scope.clone(), local_quota.limit)),
        );

        let theirs = self.peers().flat_map(|peer| {
            peer.info.report.app_groups.iter().map(move |group| (Some(peer.state), group))
        });
        let mut line = Vec::new();
        for (peer, group) in own.iter().map(|group| (None, group)).chain(theirs) {
            let limited = scopes(&group.queue, group.user.as_ref());
            let mut limited: Vec<_> = limited.filter(|scope| free.contains_key(scope)).collect();
            let count = |scope: &Scope| counted(group, scope);
            take(&limited, count, &mut free, peer.is_none().then_some(&mut local_quotas));
            limited.retain(|scope| matches!(scope, Scope::Queue(_) | Scope::User(_)));
            // A place that went to a silent home would stay empty.
            if group.waiting > 0 && peer != Some(SubClusterState::Silent) {
                line.push((group.oldest, peer.is_none(), group.waiting, limited));
            }
        }
        let running = self.peers().filter(|peer| peer.state != SubClusterState::Silent);
        let theirs = running.map(|peer| (peer.info.number, peer.info.report.app_bids.clone()));
        for (home, bids) in theirs.chain([(self.number(), self.app_bids())]) {
            for AppBid { mut scopes, count, since } in bids {
                scopes.retain(|scope| free.contains_key(scope));
                line.push((
                    Some((since, AppId(home.into()))),
                    home == self.number(),
                    count,
                    scopes,
                ));
            }
        }
        line.sort_by_key(|&(oldest, ..)| oldest);
        let mut contested = BTreeSet::new();
        while !line.is_empty() {
            line.retain_mut(|(_, is_own, waiting, limited)| {
                if limited.iter().any(|scope| free[scope] == 0) {
                    contested.extend(limited.drain(..).filter(|_| !*is_own));
                    return false;
                }
                take(limited, |_| 1, &mut free, is_own.then_some(&mut local_quotas));
                *waiting -= 1;
                *waiting > 0 && !limited.is_empty()
            });
        }
        // What nobody waits for is spread, so that a new app can start at once.
        let homes = self.peers().count() as u64 + 1;
        for (scope, local_quota) in &mut local_quotas {
            local_quota.quota += if self.is_in_touch() { free[scope] / homes } else { 0 };
            local_quota.contested = contested.contains(scope);
        }
        local_quotas
    }

    /// For a report. From now on it starts no more than it says here.
    pub(super) fn report_apps(&mut self) -> (Vec<AppGroup>, Vec<AppQuota>) {
        let groups = self.app_groups();
        let (mut claims, mut quotas) = (self.claims(&groups), Vec::new());
        for (scope, local_quota) in &mut claims {
            quotas.push(AppQuota {
                scope: scope.clone(),
                limit: local_quota.limit,
                held: local_quota.quota,
            });
            let old = self.federation.counts.quotas.get(scope);
            local_quota.quota = local_quota.quota.min(old.map_or(0, |old| old.quota));
        }
        self.federation.counts.quotas = claims;
        (groups, quotas)
    }

    /// Works out its quotas from what all have published, and starts the apps that they allow.
    pub(super) fn recut_app_limits(&mut self, view: &View, out: &mut Outbox) {
        let mut elsewhere = HashMap::<_, Tally>::default();
        for Member { info, .. } in self.peers() {
            for group in &info.report.app_groups {
                for scope in scopes(&group.queue, group.user.as_ref()) {
                    let count = counted(group, &scope);
                    let sum = elsewhere.entry(scope).or_default();
                    sum.apps = sum.apps.saturating_add(count);
                }
            }
            for quota in &info.report.app_quotas {
                let sum = elsewhere.entry(quota.scope.clone()).or_default();
                sum.held = sum.held.saturating_add(quota.held);
            }
        }
        let own = view.member_list.numbered(self.number()).into_iter();
        let published = own.flat_map(|own| &own.info.report.app_quotas);
        let published: HashMap<_, _> = published.map(|own| (&own.scope, own.held)).collect();
        let mut quotas = self.claims(&self.app_groups());
        for (scope, local_quota) in &mut quotas {
            let theirs = elsewhere.get(scope).map_or(0, |own| own.held.max(own.apps));
            let open = local_quota.limit.saturating_sub(theirs);
            local_quota.quota =
                local_quota.quota.min(open).min(published.get(scope).copied().unwrap_or(0));
        }
        let counts = &mut self.federation.counts;
        (counts.elsewhere, counts.quotas) = (elsewhere, quotas);
        counts.bids.retain(|_, (count, _)| std::mem::take(count) > 0);

        let held = self.apps.iter().filter(|(_, app)| matches!(app.admission, Admission::Held(_)));
        let mut held: std::collections::BTreeSet<_> =
            held.map(|(slot, app)| (app.turn, slot)).collect();
        while let Some((turn, app)) = held.pop_first() {
            let Admission::Held(holder) = self.apps[app].admission else { continue };
            if self.holder_of(app) != Some(holder) {
                self.readmit(app, out);
                held.extend(Some((self.apps[app].turn, app)).filter(|own| own.0 != turn));
            }
        }
    }
}

/// Takes places under each of an app's limits, for this home if its local quotas are given.
fn take(
    limited: &[Scope],
    count: impl Fn(&Scope) -> u64,
    free: &mut HashMap<Scope, u64>,
    mut local_quotas: Option<&mut BTreeMap<Scope, LocalQuota>>,
) {
    for scope in limited {
        let count = count(scope);
        free.entry(scope.clone()).and_modify(|free| *free = free.saturating_sub(count));
        if let Some(local_quota) =
            local_quotas.as_mut().and_then(|local_quotas| local_quotas.get_mut(scope))
        {
            local_quota.quota += count;
        }
    }
}
