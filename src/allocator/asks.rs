//! Asks: how many containers each still waits for, and when it is forgotten.

use smallvec::SmallVec;

use super::Allocator;
use super::apps::AppSlot;
use super::index::slot_type;
use super::partitions::PartitionId;
use super::progress::Need;
use super::routes::{Preferences, RouteSlot};
use super::virtual_time::AGE_STEP;
use crate::model::record::{Fact, SavedAsk};
use crate::model::{
    AppId, Ask, AskId, Error, EventKind, NodeId, Reason, ReasonCode, Time, Vector, limits,
};
use crate::policy::SortKey;
use crate::protocol::{AskMode, Outbox};

slot_type!(AskSlot);

/// An ask, for as long as it is open or any of its containers runs. The fields that every grant
/// touches come first.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct AskState {
    pub(super) size: Vector,
    pub(super) id: AskId,
    pub(super) tag: u64,
    /// Containers ever wanted.
    pub(super) total: u64,
    /// Containers ever granted.
    pub(super) granted: u64,
    /// What it counts for in demand.
    pub(super) counted: u64,
    /// Its place among all asks, by age.
    pub(super) order: u64,
    /// The same among the live asks, in the 32 bits that a key has for it.
    pub(super) age: u32,
    pub(super) app: AppSlot,
    pub(super) running: u32,
    /// How many must be granted together; zero if each stands alone.
    pub(super) batch: u32,
    /// Where its demand counts.
    pub(super) partition: PartitionId,
    pub(super) cancelled: bool,
    /// Whether it is forgotten once it is closed and its containers have ended.
    pub(super) transient: bool,
    pub(super) has_estimate: bool,
    /// Whether it is refused if the next pass does not meet it.
    pub(super) immediate: bool,
    /// Whether its app was told that it cannot run, and that still holds.
    pub(super) stuck: bool,
    /// Whether any of it waits or runs in another sub-cluster.
    pub(super) abroad: bool,
    /// When it was last granted, or began to wait.
    pub(super) waiting_since: Time,
    /// How many containers had ended by then, or by its last [review](super::overdue).
    pub(super) ends_before: u64,
    pub(super) need: Option<Box<Need>>,
    /// What it requires of a node, beyond room in the right partition.
    pub(super) preferences: Option<Box<Preferences>>,
    /// One entry for each container that room is kept for.
    pub(super) claims: Vec<NodeId>,
    /// How many of them are holds for preemption.
    pub(super) holds: u32,
    pub(super) routes: SmallVec<[RouteSlot; 2]>,
    pub(super) spec: Box<Ask>,
}

impl AskState {
    #[inline]
    pub(super) fn pending(&self) -> u64 {
        if self.cancelled { 0 } else { self.total.saturating_sub(self.granted) }
    }

    /// How many containers its next grant is. The last gang is whatever remains.
    #[inline]
    pub(super) fn step(&self) -> u64 {
        u64::from(self.batch).min(self.pending()).max(1)
    }

    pub(super) fn is_master(&self) -> bool {
        self.id == AskId::MASTER
    }

    /// Its place among its app's asks: the master, then by priority, then by age.
    pub(super) fn key(&self) -> u128 {
        let key = if self.is_master() {
            SortKey::by_priority(i32::MAX, 0)
        } else {
            SortKey::by_priority(self.spec.priority, self.order)
        };
        key.packed(self.age)
    }

    /// When a container that starts at `start` should have ended.
    pub(super) fn expected_end(&self, start: Time) -> Time {
        self.spec.estimate.map_or(Time::NEVER, |estimate| start + estimate)
    }
}

impl Allocator {
    pub(super) fn ask(
        &mut self,
        app: AppId,
        id: AskId,
        spec: Box<Ask>,
        mode: AskMode,
        out: &mut Outbox,
    ) {
        let Some(app) = self.live_app(app) else { return };
        let known = self.apps[app].asks.get(&id).copied();
        if let Some(Err(error)) = known.is_none().then(|| self.check_ask_count(app, &spec, mode)) {
            let reason = Box::new(Reason::lasting(ReasonCode::Invalid, error.to_string()));
            return self.tell(app, EventKind::Refused { ask: id, reason }, out);
        }
        let count = spec.count;
        match known {
            Some(slot) => self.restate(slot, count, mode, out),
            // It is counted only as it is split.
            None if self.is_member() && mode != AskMode::Now => {
                let slot = self.open_ask(app, id, Box::new(Ask { count: 0, ..*spec }), mode, out);
                self.set_wanted(slot, count, out);
            }
            None => {
                let slot = self.open_ask(app, id, spec, mode, out);
                self.reroute(slot, out);
                self.forget_if_done(slot, out);
            }
        }
    }

    /// Gives a known ask a new count.
    fn restate(&mut self, slot: AskSlot, count: u64, mode: AskMode, out: &mut Outbox) {
        let ((total, before), ask) = (self.whole_counts(slot), &mut self.asks[slot]);
        let wanted = match mode {
            AskMode::Outstanding => count,
            _ if ask.cancelled => return,
            _ => before.saturating_add(count.saturating_sub(total)),
        };
        if std::mem::take(&mut ask.cancelled) {
            ask.total = ask.granted;
            self.record_ask(slot, out);
        } else if wanted == before {
            return;
        }
        self.set_wanted(slot, wanted, out);
    }

    /// Sets how many an ask waits for in this sub-cluster. It may then be forgotten.
    pub(super) fn set_pending(&mut self, slot: AskSlot, count: u64, out: &mut Outbox) {
        if self.asks[slot].pending() == 0 {
            self.begin_wait(slot);
        }
        let ask = &mut self.asks[slot];
        ask.total = ask.granted.saturating_add(count);
        self.record_ask(slot, out);
        self.reroute(slot, out);
        self.forget_if_done(slot, out);
    }

    pub(super) fn check_ask_count(
        &self,
        app: AppSlot,
        spec: &Ask,
        mode: AskMode,
    ) -> Result<(), Error> {
        if mode == AskMode::Now {
            Error::within(
                "containers to grant at once",
                usize::try_from(spec.count).unwrap_or(usize::MAX),
                limits::GANG as usize,
            )?;
        }
        Error::within("open asks", self.asks.len() + 1, limits::ASKS)?;
        Error::within("asks of one app", self.apps[app].asks.len() + 1, limits::ASKS_PER_APP)
    }

    /// Adds an ask with no routes yet.
    pub(super) fn open_ask(
        &mut self,
        app: AppSlot,
        id: AskId,
        spec: Box<Ask>,
        mode: AskMode,
        out: &mut Outbox,
    ) -> AskSlot {
        let immediate = mode == AskMode::Now;
        let ask = AskState {
            size: self.names.vector(&spec.size),
            id,
            tag: spec.tag,
            total: spec.count,
            granted: 0,
            counted: 0,
            order: self.next_number(),
            age: self.next_age(),
            app,
            running: 0,
            batch: if immediate { spec.count as u32 } else { spec.gang.unwrap_or(0) },
            partition: PartitionId::UNLABELLED,
            cancelled: false,
            transient: matches!(mode, AskMode::Once | AskMode::Now),
            has_estimate: spec.estimate.is_some(),
            immediate,
            stuck: false,
            abroad: false,
            waiting_since: self.now,
            ends_before: self.overdue.ends,
            need: None,
            preferences: None,
            claims: Vec::new(),
            holds: 0,
            routes: SmallVec::new(),
            spec,
        };
        let slot = self.asks.insert(ask);
        self.apps[app].asks.insert(id, slot);
        if id != AskId::MASTER {
            self.end_silence(app);
        }
        if immediate {
            self.stale.immediate.push(slot);
        }
        self.record_ask(slot, out);
        slot
    }

    fn next_age(&mut self) -> u32 {
        if self.last_age > u32::MAX - 2 * AGE_STEP {
            self.renumber_asks();
        }
        self.last_age += AGE_STEP;
        self.last_age
    }

    /// Gives the live asks the lowest ages that keep their order.
    pub(super) fn renumber_asks(&mut self) {
        let mut slots = self.asks.slots();
        slots.sort_unstable_by_key(|&slot| self.asks[slot].order);
        self.last_age = 0;
        for slot in slots {
            self.asks[slot].age = self.next_age();
            for route in self.asks[slot].routes.clone() {
                self.set_ready(route, self.routes[route].ready.is_in());
            }
        }
    }

    /// Acts as if so many asks had come and gone that only `left` more have an age to take.
    #[cfg(test)]
    pub(crate) fn use_up_ages(&mut self, left: u32) {
        self.last_age = u32::MAX - (left + 2) * AGE_STEP + 1;
    }

    pub(super) fn refuse(&mut self, app: AppId, id: AskId, reason: Box<Reason>, out: &mut Outbox) {
        if let Some(app) = self.live_app(app) {
            self.tell(app, EventKind::Refused { ask: id, reason }, out);
        }
    }

    pub(super) fn cancel(&mut self, app: AppId, id: AskId, forget: bool, out: &mut Outbox) {
        let Some(app) = self.live_app(app).filter(|_| id != AskId::MASTER) else { return };
        let slot = match self.apps[app].asks.get(&id) {
            Some(&slot) => slot,
            // The cancel has overtaken its ask, which must find the id closed.
            None if !forget
                && self.check_ask_count(app, &Ask::default(), AskMode::Total).is_ok() =>
            {
                self.open_ask(app, id, Box::default(), AskMode::Total, out)
            }
            None => return,
        };
        self.close_ask(slot, forget, out);
    }

    pub(super) fn close_ask(&mut self, slot: AskSlot, forget: bool, out: &mut Outbox) {
        let ask = &mut self.asks[slot];
        ask.cancelled = true;
        ask.transient |= forget;
        self.record_ask(slot, out);
        self.call_off(slot, u64::MAX, out);
        self.tether(slot, out);
        self.reroute(slot, out);
        self.forget_if_done(slot, out);
    }

    #[inline]
    pub(super) fn forget_if_done(&mut self, slot: AskSlot, out: &mut Outbox) {
        let ask = &self.asks[slot];
        if ask.transient && ask.running == 0 && ask.pending() == 0 && !ask.abroad {
            self.record(out, || Fact::AskForgotten(self.apps[ask.app].id, ask.id));
            self.discard_ask(slot);
        }
    }

    /// Removes an ask that has no routes, claims or containers.
    pub(super) fn discard_ask(&mut self, slot: AskSlot) {
        self.remove_need(slot);
        self.watching_nodes.remove(&slot);
        self.progress
            .deadlock
            .forget(slot)
            .into_iter()
            .for_each(|master| self.stale.reroutes.push(master));
        let ask = self.asks.remove(slot);
        assert!(
            ask.routes.is_empty() && ask.claims.is_empty() && ask.running == 0,
            "a busy ask is discarded"
        );
        self.apps[ask.app].asks.remove(&ask.id);
    }

    pub(super) fn record_ask(&self, slot: AskSlot, out: &mut Outbox) {
        let AskState {
            id,
            app,
            total,
            granted,
            order,
            cancelled,
            transient,
            immediate,
            ref spec,
            ..
        } = self.asks[slot];
        self.record(out, || {
            // An immediate ask must not come back after a restart as one that waits.
            let (ask, cancelled) =
                (Ask { count: total, ..(**spec).clone() }, cancelled || immediate);
            Fact::Ask(
                self.apps[app].id,
                id,
                Box::new(SavedAsk { ask, granted, order, cancelled, transient }),
            )
        });
    }
}
