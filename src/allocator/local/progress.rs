//! Keeps the needs of started apps up to date, and evicts masters to end a deadlock.
//!
//! No master may take the last place for a need. Apps can still come to wait for each other's masters,
//! since asks come later than masters do.

use super::Local;
use crate::allocator::apps::AppState;
use crate::allocator::cluster::{Cluster, Remedy, Stalled};
use crate::allocator::containers::ContainerSlot;
use crate::allocator::ids::{AppSlot, AskSlot};
use crate::allocator::progress::Yield;
use crate::model::EndCause;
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

    pub(super) fn suspect_deadlock(&mut self) {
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
        if self.progress.check_at().is_some_and(|at| at <= self.cx.now) {
            self.break_deadlock(out);
        }
        self.end_yields(out);
    }

    fn break_deadlock(&mut self, out: &mut Outbox) {
        let stalled = self.find_stalled();
        match self.find_deadlock(stalled) {
            Some(Remedy::Evict(claimant, victims)) => self.evict_masters(claimant, &victims, out),
            Some(Remedy::GiveUp(apps)) => {
                let mut asks: Vec<_> =
                    apps.into_iter().flat_map(|app| self.apps.asks_of(app)).collect();
                asks.retain(|&ask| self.asks()[ask].pending() == 0);
                asks.into_iter().for_each(|ask| self.remove_need(ask));
            }
            None => {}
        }
    }

    /// Also counts every need afresh, as nodes or limits may have changed.
    fn find_stalled(&mut self) -> Vec<Stalled> {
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

    fn evict_masters(&mut self, claimant: AskSlot, victims: &[ContainerSlot], out: &mut Outbox) {
        let (app, granted) = (self.asks()[claimant].app, self.asks()[claimant].granted);
        for &victim in victims {
            let master = self.containers()[victim].ask;
            // Its own master only has to start again on another node.
            if self.asks()[master].app != app {
                self.cluster.progress.set_yield(master, Some(Yield { to: claimant, granted }));
            }
            let (evicted, for_app) = (self.apps[self.asks()[master].app].id, self.apps[app].id);
            tracing::warn!(%evicted, %for_app, "a master is evicted to end a deadlock");
            self.stop(victim, EndCause::Deadlock, out);
        }
        self.suspect_deadlock();
    }

    /// Lets evicted masters wait for room again once their claimants are served, or cannot be.
    pub(super) fn end_yields(&mut self, out: &mut Outbox) {
        let over = self.progress.yields().iter().filter(|(_, waits)| self.is_yield_over(waits));
        let masters: Vec<_> = over.map(|(&master, _)| master).collect();
        masters.iter().for_each(|&master| self.cluster.progress.set_yield(master, None));
        masters.into_iter().for_each(|master| self.review_ask(master, out));
    }
}
