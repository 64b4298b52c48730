//! The last defence against starvation: the ask that has waited longest has room kept for it, on nodes
//! and under every maximum, whatever its place in the order.
//!
//! Reservations depend on an ask being first when there is something to reserve. A review does not. One
//! is held each time the cluster's containers have turned over, so it costs fairness one grant in as many.

use std::time::Duration;

use super::Local;
use crate::allocator::change::Change;
use crate::allocator::cluster::Limit;
use crate::allocator::ids::{AskSlot, NodeScope};
use crate::protocol::Outbox;

/// The fewest ends between two reviews.
const LEAST_TURNOVER: u64 = 32;

/// How many asks one review makes a plan for. Each plan reads every container.
const PLANS: usize = 4;

/// An ask is passed over while its app or queue is ahead of its due by more than this part of its wait.
const SLACK: u32 = 64;

/// That ends once it has waited for this many runs of the longest task of its leaf, or of the last turnover. A queue can stay ahead for
/// good, by using what nobody else can.
const MOST_RUNS: u32 = 32;

impl Local {
    /// Starts an ask's wait afresh.
    #[inline]
    pub(super) fn begin_wait(&mut self, slot: AskSlot) {
        self.cluster.apps.begin_wait(slot, self.cluster.cx.now, self.cluster.reservations.ends());
        self.end_overdue(|ask, _| ask == slot);
    }

    /// Ends the plans of the asks and scopes that `which` picks.
    #[inline]
    pub(super) fn end_overdue(&mut self, which: impl Fn(AskSlot, NodeScope) -> bool) {
        for ask in self.cluster.reservations.end_overdue(which).into_iter().flatten() {
            self.end_gang_reservation_of(ask);
            self.wake(Change::NeedEnded);
        }
    }

    /// Ends the plan of a reviewed ask, unless it still has its scope.
    pub(super) fn review_overdue_scope(&mut self, slot: AskSlot) {
        if self
            .reservations
            .overdue_asks()
            .any(|(ask, scope)| ask == slot && !self.asks()[slot].scopes.contains(&scope))
        {
            self.end_overdue(|ask, _| ask == slot);
        }
    }

    /// If a review is due: the asks that have waited through a whole turnover, the oldest first.
    pub(super) fn open_review(&mut self) -> Vec<AskSlot> {
        // A review reads every container, ask and queue, so it waits for as many ends.
        let size = (2 * self.containers().len()).max(self.asks().len()).max(self.queues.len());
        let (ends, turnover) = (self.reservations.ends(), LEAST_TURNOVER.max(size as u64));
        if !self.cluster.reservations.begin_review(turnover, self.cluster.cx.now) {
            return Vec::new();
        }
        self.cluster.nodes.begin_turnover();
        let last: Vec<_> = self.reservations.overdue_asks().map(|(ask, _)| ask).collect();
        self.end_overdue(|_, _| true);
        let keeps_room = !self.cx.config.hadoop_rules && self.cx.config.reservations.total > 0.0;
        let mut asks = if keeps_room { self.asks().slots() } else { Vec::new() };
        asks.retain(|&slot| {
            let ask = &self.asks()[slot];
            let waited = ends - ask.ends_before >= turnover || last.contains(&slot);
            waited && !ask.scopes.is_empty() && !ask.immediate
        });
        asks.sort_unstable_by_key(|&ask| (self.asks()[ask].ends_before, self.asks()[ask].order));
        self.wake(Change::ReviewOpened.only_if(!asks.is_empty()));
        asks
    }

    /// Chooses the overdue ask among those of [`Self::open_review`].
    pub(super) fn close_review(&mut self, asks: &[AskSlot]) {
        if asks.is_empty() {
            return;
        }
        self.refresh_shares();
        self.publish();
        let mut plans = 0;
        for &slot in asks {
            let Some(ask) =
                self.asks().get(slot).filter(|ask| ask.ends_before < self.reservations.ends())
            else {
                continue;
            };
            let mut scopes: Vec<_> = ask.scopes.iter().copied().collect();
            scopes.retain(|&scope| !self.is_held_back(slot, scope));
            scopes.sort_by_key(|scope| scope.mode.borrows);
            if scopes.is_empty() {
                continue;
            }
            // A borrower's room can be taken back, so its start cannot be counted on.
            if !scopes[0].mode.borrows {
                self.reserve_for_old_gang(slot, scopes[0]);
                if self.has_expected_start(slot) {
                    return;
                }
            }
            scopes.sort_by_cached_key(|&scope| !self.fits_beside_masters(slot, scope));
            if self.reservations.has_plan_behind_masters()
                && !self.fits_beside_masters(slot, scopes[0])
            {
                continue;
            }
            match scopes.into_iter().find_map(|scope| self.plan_overdue(slot, scope)) {
                Some(plan) if self.fits_beside_masters(slot, plan.scope) => {
                    return self.cluster.reservations.set_overdue(plan);
                }
                Some(plan) => self.cluster.reservations.wait_behind_masters(plan),
                // It has had its turn, and goes to the back.
                None => {
                    let (since, ends) = (self.asks()[slot].waiting_since, self.reservations.ends());
                    self.cluster.apps.begin_wait(slot, since, ends);
                }
            }
            plans += 1;
            if plans == PLANS {
                return;
            }
        }
    }

    /// Whether it is a setting, or fairness, that keeps an ask from running in one scope.
    fn is_held_back(&self, slot: AskSlot, scope: NodeScope) -> bool {
        let (ask, mode) = (&self.asks()[slot], scope.mode);
        let app = &self.apps[ask.app];
        let (of_leaf, until) = self.queues[app.queue].longest_task;
        let of_leaf = Some(of_leaf).filter(|_| ask.waiting_since <= until);
        let recent = self.partitions()[mode.partition].runs.recent;
        let (waited, longest) = (
            self.cx.now - ask.waiting_since,
            recent.into_iter().chain(of_leaf).max().unwrap_or_default(),
        );
        let slack =
            if waited > longest.saturating_mul(MOST_RUNS) { Duration::MAX } else { waited / SLACK };
        !matches!(self.broken_limit(slot, mode, ask.step()), None | Some(Limit::Max(_)))
            || self.is_guarded(slot) && self.master_conflict_with_room(slot, mode).is_some()
            || !mode.borrows
                && self.queues.user_excess(self.basis(), app.user, mode.partition).is_some()
            || self.dead_end(slot, scope, self.locality(slot)).is_some()
            || self.waiting.is_outranked(&self.cluster, slot, mode, slack)
    }

    /// Grants the overdue ask, or else reserves its nodes once its maximums leave enough for it.
    pub(super) fn serve_overdue(&mut self, out: &mut Outbox) {
        let Some((slot, scope)) = self.reservations.overdue_ask() else { return };
        if self.asks()[slot].is_master() {
            self.refresh_shares();
        }
        let mut scopes: Vec<_> = self.asks()[slot].scopes.iter().copied().collect();
        scopes.sort_by_key(|scope| scope.mode.borrows);
        let allowed = |this: &Self, scope: NodeScope| {
            this.broken_limit(slot, scope.mode, this.asks()[slot].step())
        };
        match allowed(self, scope) {
            None => self.reserve_for_overdue(slot, scope, out),
            Some(Limit::Max(_)) => {}
            Some(_) => return self.end_overdue(|ask, _| ask == slot),
        }
        // It is never hidden, so no ask that it holds back can hide it.
        scopes
            .into_iter()
            .any(|scope| allowed(self, scope).is_none() && self.place(slot, scope, None, out));
    }
}
