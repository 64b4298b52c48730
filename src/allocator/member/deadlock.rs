//! The search for a deadlock, over all sub-clusters.
//!
//! Each reports its stalled masters, and the remote apps that those block. An app is part of a deadlock only
//! if every holder of its parts says so. If all sub-clusters then evicted at once, two apps could lose their
//! masters for each other. So each first reports whom it would evict for, and only the lowest claim is acted on.

use std::collections::BTreeSet;

use super::SubCluster;
use crate::allocator::cluster::{Deadlock, Stalled};
use crate::allocator::ids::{AppSlot, AskSlot, PartitionId};
use crate::allocator::progress::Claimant;
use crate::model::federation::{Claim, DeadlockReport};
use crate::model::{AppId, AskId, QueueId};
use crate::protocol::Outbox;

/// What a member remembers between searches. None of it is stored.
#[derive(Clone, Default)]
pub(super) struct Search {
    found: DeadlockReport,
    /// Masters that make way for an ask here, which had been granted so many containers.
    evictions: Vec<(AppId, (AppId, AskId), u64)>,
}

impl Search {
    pub(super) fn report(&self) -> DeadlockReport {
        let evictions = self.evictions.iter().map(|&(victim, (app, _), _)| (victim, app));
        DeadlockReport { evictions: evictions.collect(), ..self.found.clone() }
    }
}

impl SubCluster<'_> {
    /// What the other sub-clusters last found, by their numbers. Out of touch, that may no longer hold.
    fn findings(&self) -> impl Iterator<Item = (u32, &DeadlockReport)> {
        let peers = self.peers().filter(|_| self.local.queues.is_in_touch());
        peers.map(|peer| (peer.info.number, &peer.info.report.deadlock))
    }

    /// At each view: ends the waits that are over, and keeps searches coming while any master runs.
    pub(super) fn follow_deadlocks(&mut self, out: &mut Outbox) {
        let mut evictions = std::mem::take(&mut self.member.deadlock.evictions);
        evictions.retain(|&(_, ask, granted)| {
            self.find_ask(ask).is_some_and(|ask| !self.local.is_served_since(ask, granted))
        });
        self.member.deadlock.evictions = evictions;
        let ordered: Vec<_> = self.ordered_evictions().iter().map(|&(_, app)| app).collect();
        self.local.end_yields(
            out,
            |_, claimant| matches!(claimant, Claimant::Elsewhere(app) if !ordered.contains(&app)),
        );
        let masters = |id| !self.local.account(QueueId::ROOT, id).held_by_masters.is_zero();
        if self.local.partition_ids().any(masters)
            || self.findings().any(|(_, found)| !found.stalled.is_empty())
            || self.member.deadlock.found != DeadlockReport::default()
        {
            self.local.suspect_deadlock();
        }
    }

    /// The masters here that others have asked to be evicted, each with the app that it is for.
    fn ordered_evictions(&self) -> Vec<(AppId, AppId)> {
        let all = self.findings().flat_map(|(_, found)| found.evictions.iter().copied());
        all.filter(|&(victim, _)| !self.local.cx.is_remote(victim)).collect()
    }

    /// Whether a remote app's home has found that it waits for nothing that it could run alone.
    pub(super) fn is_hopeless(&self, app: AppId) -> bool {
        let mut stalled = self.findings().flat_map(|(_, found)| &found.stalled);
        stalled.any(|master| master.app == app && !master.feasible)
    }

    /// Whether masters make way for an app. Its asks then stay where they are.
    pub(super) fn is_claimant(&self, app: AppId) -> bool {
        let mut elsewhere = self.findings().flat_map(|(_, found)| &found.evictions);
        self.member.deadlock.evictions.iter().any(|&(_, ask, _)| ask.0 == app)
            || elsewhere.any(|&(_, claimant)| claimant == app)
    }

    pub(super) fn search_for_deadlock(&mut self, out: &mut Outbox) {
        self.local.refresh(out);
        let mut stalled = self.stalled_here();
        let mut masters: Vec<_> = stalled.iter().map(|app| app.master.clone()).collect();
        let elsewhere = self.findings().flat_map(|(_, found)| found.stalled.iter().cloned());
        stalled.extend(elsewhere.map(Stalled::from));
        // What is reported must not depend on the others' verdicts, or two could wait for each other's.
        let suspected = Deadlock::among(self.local, stalled);
        let blocked = self.blocked_remote_apps(&suspected);
        let is_confirmed = |app: &Stalled| {
            app.here.map_or(app.master.confirmed, |(app, _)| self.is_blocked_elsewhere(app))
        };
        let confirmed = suspected.apps.iter().filter(|app| is_confirmed(app));
        let confirmed: BTreeSet<_> = confirmed.map(|app| app.master.app).collect();
        masters.iter_mut().for_each(|master| master.confirmed = confirmed.contains(&master.app));
        let found = DeadlockReport { stalled: masters, blocked, ..DeadlockReport::default() };
        let claimed = std::mem::replace(&mut self.member.deadlock.found, found).claim;
        let mut ordered = self.ordered_evictions();
        ordered.retain(|order| suspected.apps.iter().any(|app| app.master.app == order.0));
        if let Some(&(_, app)) = ordered.first() {
            let victims = ordered.iter().filter(|order| order.1 == app).map(|order| order.0);
            let victims: Vec<_> = victims.collect();
            return self.evict(&suspected, &victims, Claimant::Elsewhere(app), out);
        }

        let mut stalled = suspected.apps;
        stalled.retain(|app| confirmed.contains(&app.master.app));
        let mut deadlock = Deadlock::among(self.local, stalled);
        self.end_futile_waits(&mut deadlock, out);
        let Some((claim, ask, victims)) = self.plan_eviction(&mut deadlock) else {
            return self.local.give_up_on(&deadlock);
        };
        // Out of touch, it knows only of deadlocks that are wholly its own.
        if self.findings().next().is_some() && !(claimed == Some(claim) && self.has_won(claim)) {
            self.member.deadlock.found.claim = Some(claim);
            return self.local.suspect_deadlock();
        }
        let (name, granted) = (self.name_of(ask), self.local.asks()[ask].granted);
        let evictions = &mut self.member.deadlock.evictions;
        evictions.retain(|(victim, ..)| !victims.contains(victim));
        evictions.extend(victims.iter().map(|&victim| (victim, name, granted)));
        self.evict(&deadlock, &victims, self.local.as_claimant(ask), out);
        // Until it has taken effect, nobody else may act on what was found before it.
        self.member.deadlock.found.claim = Some(claim);
    }

    fn evict(
        &mut self,
        deadlock: &Deadlock,
        victims: &[AppId],
        claimant: Claimant,
        out: &mut Outbox,
    ) {
        if victims.iter().any(|&victim| !self.local.cx.is_remote(victim)) {
            self.member.deadlock.found = DeadlockReport::default();
        }
        self.local.evict_masters(deadlock, victims, claimant, out);
    }

    /// This home's apps that run only their masters, in the whole federation.
    fn stalled_here(&mut self) -> Vec<Stalled> {
        let mut stalled = self.local.find_stalled();
        stalled.retain_mut(|stalled| {
            let Some((app, _)) = stalled.here else { return false };
            let mut asks = self.local.apps.asks_of(app);
            let runs_elsewhere =
                asks.iter().any(|&ask| self.remote_ask(ask).is_some_and(|ask| ask.running > 0));
            asks.retain(|&ask| self.whole_counts(ask).1 > 0);
            stalled.master.feasible |= asks.iter().any(|&ask| self.is_feasible_elsewhere(ask));
            !runs_elsewhere && !asks.is_empty() && !asks.iter().any(|&ask| self.is_unsettled(ask))
        });
        stalled
    }

    /// Whether another sub-cluster has nodes for a task, and its maximums leave room for it beside its master.
    pub(super) fn is_feasible_elsewhere(&self, slot: AskSlot) -> bool {
        let (local, count) = (&*self.local, self.whole_counts(slot).1);
        let ask = &local.asks()[slot];
        let master = local.apps.master_ask(ask.app).map(|master| local.asks()[master].size);
        let both = ask.size.times(self.unit(slot).min(count)) + master.unwrap_or_default();
        let under =
            |id| both.fits(&local.queues.whole_max(local.basis(), id, PartitionId::UNLABELLED));
        local.lineage(local.apps[ask.app].queue).all(under)
            && self.offers(slot, count, true).iter().any(|offer| offer.member != local.cx.number())
    }

    fn blocked_remote_apps(&self, deadlock: &Deadlock) -> Vec<AppId> {
        let mut apps =
            if deadlock.apps.is_empty() { Vec::new() } else { self.remote_apps(|_| true) };
        apps.retain(|&id| {
            let asks = self.local.apps.find(id).map(|app| self.local.apps.asks_of(app));
            let mut waiting = asks
                .into_iter()
                .flatten()
                .filter(|&ask| self.local.asks()[ask].pending() > 0)
                .peekable();
            waiting.peek().is_some() && waiting.all(|ask| deadlock.blocks(self.local, ask))
        });
        apps
    }

    /// Whether every holder of an app's parts has said that they are blocked.
    fn is_blocked_elsewhere(&self, app: AppSlot) -> bool {
        let app = &self.local.apps[app];
        let mut parts =
            app.asks.values().filter_map(|&ask| self.remote_ask(ask)).flat_map(|ask| &ask.parts);
        parts.all(|part| {
            let mut theirs = self.findings().filter(|&(member, _)| member == part.holder);
            theirs.any(|(_, found)| found.blocked.binary_search(&app.id).is_ok())
        })
    }

    /// A remote app's master is known only once the app stalls. It may then turn out that no eviction helps it.
    fn end_futile_waits(&mut self, deadlock: &mut Deadlock, out: &mut Outbox) {
        let mut is_futile = |cluster: &_, ask| {
            deadlock.blocks(cluster, ask) && deadlock.victims(cluster, ask).is_none()
        };
        let mut evictions = std::mem::take(&mut self.member.deadlock.evictions);
        evictions.retain(|&(_, ask, _)| {
            self.find_ask(ask).is_some_and(|ask| !is_futile(self.local, ask))
        });
        self.member.deadlock.evictions = evictions;
        self.local.end_yields(out, |cluster, claimant| {
            matches!(claimant, Claimant::Here { ask, .. } if is_futile(cluster, ask))
        });
    }

    /// The lowest claim that an eviction would help, with its ask and its victims.
    fn plan_eviction(&self, deadlock: &mut Deadlock) -> Option<(Claim, AskSlot, Vec<AppId>)> {
        let feasible = |ask| self.local.has_scope_alone(ask) || self.is_feasible_elsewhere(ask);
        let claim = |ask: AskSlot| {
            let app = &self.local.apps[self.local.asks()[ask].app];
            let not_stalled = !deadlock.apps.iter().any(|stalled| stalled.master.app == app.id);
            (Claim { not_stalled, submitted: app.submitted, app: app.id }, ask)
        };
        let mut claims: Vec<_> =
            deadlock.claimants(self.local, feasible).into_iter().map(claim).collect();
        claims.sort_by_key(|&(claim, _)| claim);
        claims
            .into_iter()
            .find_map(|(claim, ask)| Some((claim, ask, deadlock.victims(self.local, ask)?)))
    }

    /// Whether its last view shows its claim, and no lower one.
    fn has_won(&self, claim: Claim) -> bool {
        let (view, number) = (self.local.queues.view(), self.local.cx.number());
        let published = view.and_then(|view| view.member_list.numbered(number));
        published.is_some_and(|member| member.info.report.deadlock.claim == Some(claim))
            && self.findings().all(|(member, found)| {
                found.claim.is_none_or(|other| (claim, number) < (other, member))
            })
    }
}
