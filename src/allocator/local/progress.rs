//! Keeps the needs of started apps up to date, and evicts masters to end a deadlock.
//!
//! No master may take the last place for a need. Apps can still come to wait for each other's masters,
//! since asks come later than masters do.

use super::Local;
use crate::allocator::apps::AppState;
use crate::allocator::cluster::{Cluster, Deadlock, Stalled};
use crate::allocator::ids::{AppSlot, AskSlot};
use crate::allocator::progress::Claimant;
use crate::model::{AppId, EndCause};
use crate::protocol::Outbox;

impl Local {
    /// Counts an ask as a need, if it is one. It has just been withdrawn.
    pub(super) fn add_need(&mut self, slot: AskSlot) {
        if !self.is_need(slot) {
            return;
        }
        self.refresh_bounds();
        if self.asks()[slot].pending() == 0 {
            self.look_up(slot);
        }
        let (need, unfit) = self.as_need(slot);
        if unfit {
            self.suspect_deadlock();
        }
        // If its app could not run it even alone, that lasts until nodes or limits change.
        let Some(need) = need else { return self.waiting.watch_nodes(slot) };
        let Cluster { apps, queues, progress, .. } = &mut self.cluster;
        let ask = &apps.asks()[slot];
        let count = if ask.is_master() {
            u64::from(!queues[need.leaf].silence_is_usual)
        } else {
            ask.counted
        };
        progress.add_need(queues, slot, need);
        progress.recount_need(queues, slot, count);
    }

    #[inline]
    pub(super) fn remove_need(&mut self, slot: AskSlot) {
        self.apply(|cluster| cluster.progress.remove_need(&cluster.queues, slot));
    }

    /// Notes that an app has said what its tasks need or, by ending, that it has none.
    pub(super) fn end_silence(&mut self, app: AppSlot) {
        if self.cluster.apps.note_asked(app)
            && let Some(master) = self.apps.master_ask(app)
            && self.progress.need(master).is_some()
        {
            let AppState { queue, ending, .. } = self.apps[app];
            self.cluster.queues.set_silence_is_usual(queue, ending.is_some());
            self.remove_need(master);
        }
    }

    pub(crate) fn suspect_deadlock(&mut self) {
        self.cluster.progress.suspect(self.cluster.cx.now);
    }

    /// Acts on what is due, before a pass makes any grant.
    pub(super) fn tend_progress(&mut self, out: &mut Outbox) {
        while let Some((_, slot)) = self.progress.next_expiry().filter(|&(at, _)| at <= self.cx.now)
        {
            if self.asks()[slot].is_master() {
                let leaf = self.apps[self.asks()[slot].app].queue;
                self.cluster.queues.set_silence_is_usual(leaf, true);
            }
            self.remove_need(slot);
            self.add_need(slot);
        }
        // A federation's member makes the search itself, with what the others have reported.
        if self.is_search_due() && !self.cx.is_member() {
            self.break_deadlock(out);
        }
        self.end_served_yields(out);
    }

    pub(crate) fn is_search_due(&self) -> bool {
        self.progress.check_at().is_some_and(|at| at <= self.cx.now)
    }

    fn break_deadlock(&mut self, out: &mut Outbox) {
        let stalled = self.find_stalled();
        let mut deadlock = Deadlock::among(self, stalled);
        let claimants = deadlock.claimants(self, |ask| self.has_scope_alone(ask));
        match claimants.into_iter().find_map(|ask| Some((ask, deadlock.victims(self, ask)?))) {
            Some((ask, victims)) => {
                self.evict_masters(&deadlock, &victims, self.as_claimant(ask), out)
            }
            None => self.give_up_on(&deadlock),
        }
    }

    /// No eviction helps these apps, so they will never run again what they ran before.
    pub(crate) fn give_up_on(&mut self, deadlock: &Deadlock) {
        let apps = deadlock.apps.iter().filter_map(|app| app.here);
        let mut asks: Vec<_> = apps.flat_map(|(app, _)| self.apps.asks_of(app)).collect();
        asks.retain(|&ask| self.asks()[ask].pending() == 0);
        asks.into_iter().for_each(|ask| self.remove_need(ask));
    }

    /// Also counts every need afresh, as nodes or limits may have changed.
    pub(crate) fn find_stalled(&mut self) -> Vec<Stalled> {
        let (mut stalled, mut jammed) = (Vec::new(), false);
        for app in if self.cx.config.hadoop_rules { Vec::new() } else { self.apps.slots() } {
            let Some(master) =
                self.apps.master_ask(app).filter(|&ask| self.asks()[ask].running > 0)
            else {
                continue;
            };
            // A reload may have changed where it would start again.
            self.look_up(master);
            for ask in self.apps.asks_of(app) {
                self.remove_need(ask);
                self.add_need(ask);
            }
            let (app, is_jammed) = self.as_stalled(app);
            stalled.extend(app);
            jammed |= is_jammed;
        }
        self.cluster.progress.note_search(jammed);
        stalled
    }

    /// Evicts those of the victims that are in this sub-cluster.
    pub(crate) fn evict_masters(
        &mut self,
        deadlock: &Deadlock,
        victims: &[AppId],
        claimant: Claimant,
        out: &mut Outbox,
    ) {
        let for_app = match claimant {
            Claimant::Here { ask, .. } => self.apps[self.asks()[ask].app].id,
            Claimant::Elsewhere(app) => app,
        };
        for &evicted in victims {
            let victim = deadlock.apps.iter().find(|app| app.master.app == evicted);
            let Some((_, container)) = victim.and_then(|victim| victim.here) else { continue };
            // Its own master only has to start again on another node.
            if evicted != for_app {
                let master = self.containers()[container].ask;
                self.cluster.progress.set_yield(master, Some(claimant));
            }
            tracing::warn!(%evicted, %for_app, "a master is evicted to end a deadlock");
            self.stop(container, EndCause::Deadlock, out);
        }
        self.suspect_deadlock();
    }

    /// Lets evicted masters wait for room again once their claimants are served, or cannot be.
    #[inline]
    pub(super) fn end_served_yields(&mut self, out: &mut Outbox) {
        if !self.progress.yields().is_empty() {
            self.end_yields(out, |cluster, to| {
                matches!(to, Claimant::Here { ask, granted } if cluster.is_served_since(ask, granted))
            });
        }
    }

    pub(crate) fn end_yields(
        &mut self,
        out: &mut Outbox,
        mut is_over: impl FnMut(&Cluster, Claimant) -> bool,
    ) {
        let over = self.progress.yields().iter().filter(|(_, to)| is_over(self, **to));
        let masters: Vec<_> = over.map(|(&master, _)| master).collect();
        masters.iter().for_each(|&master| self.cluster.progress.set_yield(master, None));
        masters.into_iter().for_each(|master| self.review_ask(master, out));
    }
}
