//! Limits on the number of apps, over the whole federation. An app counts once, at its home.
//!
//! A limit on running apps is cut into quotas as a [maximum](super::maximums) is: a home publishes
//! how many it would run, reads what the others would, and starts no more than both allow. An app
//! may be under several limits, so all are cut at once, for the apps that have waited longest.
//!
//! A cap is cut in the same way. A submission for which the home has no quota is refused, and leaves a
//! bid for one. The engine submits it again after each heartbeat.

use std::collections::{BTreeMap, BTreeSet};

use super::SubCluster;
use crate::allocator::ids::{Admission, AppLimit};
use crate::allocator::queues::{AppLimitQuota, FederatedUpdate, scopes};
use crate::model::federation::{AppBid, AppGroup, AppQuota, Peer, Scope, View};
use crate::model::{AppId, HashMap, SubClusterState};
use crate::protocol::Outbox;

/// How many apps of a group count in one of its scopes.
fn counted(group: &AppGroup, scope: &Scope) -> u64 {
    let held_back = if matches!(scope, Scope::Live(_)) { group.waiting } else { 0 };
    group.running.saturating_add(held_back)
}

impl SubCluster<'_> {
    pub(super) fn app_bids(&self) -> Vec<AppBid> {
        let bids = self.local.queues.bids().iter().filter(|(_, (count, _))| *count > 0);
        let scopes = |caps: &[(Scope, u64)]| caps.iter().map(|(scope, _)| scope.clone()).collect();
        bids.map(|(caps, &(count, since))| AppBid { scopes: scopes(caps), count, since }).collect()
    }

    /// Its own apps that any limit or cap counts.
    fn app_groups(&self) -> Vec<AppGroup> {
        let mut groups = BTreeMap::new();
        for (_, app) in self.local.apps.iter().filter(|(_, app)| !self.local.cx.is_remote(app.id)) {
            let leaf = &self.local.queues[app.queue];
            let by_user = self
                .local
                .queues
                .running_apps(self.local.basis(), AppLimit::User, &app.spec.user)
                .0
                .is_some();
            let mut settings =
                self.local.lineage(app.queue).map(|queue| &self.local.queues[queue].settings);
            let by_queue = self.local.cx.config.max_apps.is_some()
                || settings.any(|queue| queue.max_apps.or(queue.max_running_apps).is_some());
            if !by_user && !by_queue {
                continue;
            }
            let capped = self.local.cx.config.divide_max_apps && leaf.settings.user_limit.is_some();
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
    fn wanted_quotas(&self, groups: &[AppGroup]) -> BTreeMap<Scope, AppLimitQuota> {
        let of_queues = self.local.queues.iter().filter_map(|(_, queue)| {
            Some((queue.settings.max_running_apps?, Scope::Queue(queue.path.clone())))
        });
        let of_users = groups.iter().flat_map(|group| &group.user).filter_map(|user| {
            Some((
                self.local.queues.running_apps(self.local.basis(), AppLimit::User, user).0?,
                Scope::User(user.clone()),
            ))
        });
        let divided = self.local.queues.iter().filter(|_| !self.local.cx.config.hadoop_rules);
        let caps = divided.filter_map(|(id, queue)| {
            Some((
                self.local.queues.cap_of(self.local.basis(), id)?.0,
                Scope::Live(queue.path.clone()),
            ))
        });
        let bids =
            self.local.queues.bids().keys().flatten().map(|(scope, cap)| (*cap, scope.clone()));
        let new = |(limit, scope)| (scope, AppLimitQuota { limit, quota: 0, contested: false });
        let mut local_quotas: BTreeMap<_, _> =
            bids.chain(caps).chain(of_queues).chain(of_users).map(new).collect();
        if local_quotas.is_empty() {
            return local_quotas;
        }
        let theirs = self.peers().flat_map(|peer| &peer.info.report.app_quotas);
        let mut free: HashMap<_, _> =
            theirs.map(|quota| (quota.scope.clone(), quota.limit)).collect();
        free.extend(
            local_quotas.iter().map(|(scope, local_quota)| (scope.clone(), local_quota.limit)),
        );

        let theirs = self.peers().flat_map(|peer| {
            peer.info.report.app_groups.iter().map(move |group| (Some(peer.state), group))
        });
        let mut ready = Vec::new();
        for (peer, group) in groups.iter().map(|group| (None, group)).chain(theirs) {
            let limited = scopes(&group.queue, group.user.as_ref());
            let mut limited: Vec<_> = limited.filter(|scope| free.contains_key(scope)).collect();
            let count = |scope: &Scope| counted(group, scope);
            take(&limited, count, &mut free, peer.is_none().then_some(&mut local_quotas));
            limited.retain(|scope| matches!(scope, Scope::Queue(_) | Scope::User(_)));
            // A place that went to a silent home would stay empty.
            if group.waiting > 0 && peer != Some(SubClusterState::Silent) {
                ready.push((group.oldest, peer.is_none(), group.waiting, limited));
            }
        }
        let running = self.peers().filter(|peer| peer.state != SubClusterState::Silent);
        let theirs = running.map(|peer| (peer.info.number, peer.info.report.app_bids.clone()));
        for (home, bids) in theirs.chain([(self.local.cx.number(), self.app_bids())]) {
            for AppBid { mut scopes, count, since } in bids {
                scopes.retain(|scope| free.contains_key(scope));
                ready.push((
                    Some((since, AppId(home.into()))),
                    home == self.local.cx.number(),
                    count,
                    scopes,
                ));
            }
        }
        ready.sort_by_key(|&(oldest, ..)| oldest);
        let mut contested = BTreeSet::new();
        while !ready.is_empty() {
            ready.retain_mut(|(_, is_own, waiting, limited)| {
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
            local_quota.quota +=
                if self.local.queues.is_in_touch() { free[scope] / homes } else { 0 };
            local_quota.contested = contested.contains(scope);
        }
        local_quotas
    }

    /// For a report. From now on it starts no more than it says here.
    pub(super) fn report_apps(&mut self) -> (Vec<AppGroup>, Vec<AppQuota>) {
        let groups = self.app_groups();
        let (mut wanted, mut quotas) = (self.wanted_quotas(&groups), Vec::new());
        for (scope, part) in &mut wanted {
            quotas.push(AppQuota { scope: scope.clone(), limit: part.limit, held: part.quota });
            part.quota = part
                .quota
                .min(self.local.queues.app_quotas().get(scope).map_or(0, |old| old.quota));
        }
        self.local.update_federated(FederatedUpdate::AppQuotas(wanted));
        (groups, quotas)
    }

    /// Works out its quotas from what all have published, and starts the apps that they allow.
    pub(super) fn recut_app_limits(&mut self, view: &View, out: &mut Outbox) {
        let (mut elsewhere, mut held) =
            (HashMap::<_, u64>::default(), HashMap::<_, u64>::default());
        let add = |sum: &mut u64, count| *sum = sum.saturating_add(count);
        for Peer { info, .. } in self.peers() {
            for group in &info.report.app_groups {
                for scope in scopes(&group.queue, group.user.as_ref()) {
                    add(elsewhere.entry(scope.clone()).or_default(), counted(group, &scope));
                }
            }
            for quota in &info.report.app_quotas {
                add(held.entry(quota.scope.clone()).or_default(), quota.held);
            }
        }
        let listed = view.member_list.numbered(self.local.cx.number()).into_iter();
        let published = listed.flat_map(|member| &member.info.report.app_quotas);
        let published: HashMap<_, _> = published.map(|quota| (&quota.scope, quota.held)).collect();
        let mut quotas = self.wanted_quotas(&self.app_groups());
        for (scope, part) in &mut quotas {
            let theirs = elsewhere.get(scope).max(held.get(scope)).copied().unwrap_or(0);
            let open = part.limit.saturating_sub(theirs);
            part.quota = part.quota.min(open).min(published.get(scope).copied().unwrap_or(0));
        }
        self.local.update_federated(FederatedUpdate::AppsElsewhere(elsewhere));
        self.local.update_federated(FederatedUpdate::AppQuotas(quotas));
        self.local.review_held(out);
    }
}

/// Takes places under each of an app's limits, for this home if its local quotas are given.
pub(crate) fn take(
    limited: &[Scope],
    count: impl Fn(&Scope) -> u64,
    free: &mut HashMap<Scope, u64>,
    mut local_quotas: Option<&mut BTreeMap<Scope, AppLimitQuota>>,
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
