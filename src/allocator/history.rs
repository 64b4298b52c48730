//! Past use, which counts against the children of a queue that has a half-life. It is recorded, and it
//! outlives the queue of a tenant who leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Allocator;
use super::apps::AppSlot;
use super::partitions::PartitionId;
use crate::model::record::{Fact, PastUse, Saved, UseOf};
use crate::model::{Name, QueueId, Time, limits};
use crate::protocol::Outbox;

/// A mean below this part of the partition is forgotten once its queue has gone.
const NEGLIGIBLE: f64 = 1e-6;
/// Records hold a mean as a whole number of these parts.
const RECORDED_PARTS: f64 = 1e12;
/// Keys that depend on the time are worked out again, and a change is recorded, at most this many
/// times in each half-life.
const STEPS: u32 = 64;

/// The mean of a dominant share over all past time, weighted towards the present.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    mean: f64,
    at: Time,
    recorded: Time,
}

/// A queue's path and a label.
type Account = (Name, Name);

#[derive(Clone, Default)]
pub(super) struct State {
    /// The past use of the queues that have gone, each with the time when it will be negligible.
    departed: BTreeMap<Account, (Time, History)>,
    by_expiry: BTreeSet<(Time, Account)>,
    /// For the end of the pass.
    unrecorded: Vec<Fact>,
}

impl State {
    fn shelve(&mut self, account: Account, history: History, half_life: Option<Duration>) {
        let halvings = (history.mean / NEGLIGIBLE).log2().max(0.0);
        let kept =
            Duration::try_from_secs_f64(half_life.unwrap_or_default().as_secs_f64() * halvings);
        let expiry = history.at + kept.unwrap_or(Duration::MAX);
        self.recall(account.clone());
        self.by_expiry.insert((expiry, account.clone()));
        self.departed.insert(account, (expiry, history));
    }

    /// Forgets the departed queue whose use is least, if that is negligible or there are too many.
    fn forget_one(&mut self, now: Time) -> Option<Account> {
        let (expiry, account) = self.by_expiry.first()?;
        let account = (*expiry <= now || self.departed.len() > limits::DEPARTED_QUEUES)
            .then(|| account.clone())?;
        self.recall(account.clone());
        Some(account)
    }

    fn recall(&mut self, account: Account) -> Option<History> {
        let (expiry, history) = self.departed.remove(&account)?;
        self.by_expiry.remove(&(expiry, account));
        Some(history)
    }
}

impl History {
    /// The mean at `now`, if the share has been `share` since it was last brought up to date.
    pub(super) fn mean(&self, now: Time, half_life: Duration, share: f64) -> f64 {
        let kept = 0.5_f64.powf((now - self.at).as_secs_f64() / half_life.as_secs_f64().max(1e-3));
        self.mean * kept + share * (1.0 - kept)
    }

    /// True if it is time for a record.
    fn advance(&mut self, now: Time, half_life: Option<Duration>, share: f64) -> bool {
        self.mean = half_life.map_or(0.0, |half_life| self.mean(now, half_life, share));
        self.at = now;
        let due = half_life.is_some_and(|half_life| now - self.recorded > half_life / STEPS);
        if due {
            self.recorded = now;
        }
        due
    }

    fn fact(&self, of: UseOf, label: Name) -> Fact {
        let past = PastUse { parts: (self.mean * RECORDED_PARTS) as u64, at: self.at };
        Fact::PastUse(of, label, Some(past))
    }
}

impl From<&PastUse> for History {
    fn from(past: &PastUse) -> Self {
        Self { mean: past.parts as f64 / RECORDED_PARTS, at: past.at, recorded: past.at }
    }
}

impl Allocator {
    /// Brings an app's history up to date, before its use changes.
    pub(super) fn age_app(&mut self, app: AppSlot, id: PartitionId) {
        let (app, partition) = (&mut self.apps[app], &self.partitions[id.index()]);
        let (of, half_life) = (UseOf::App(app.id), self.queues[app.queue].settings.half_life);
        let seat = app.seat_mut(id);
        if seat.history.advance(self.now, half_life, partition.scale.dominant(&seat.used)) {
            self.past.unrecorded.push(seat.history.fact(of, partition.label.clone()));
        }
    }

    /// The same for a leaf and the queues above it.
    pub(super) fn age_queues(&mut self, leaf: QueueId, id: PartitionId) {
        let (mut next, partition) = (leaf, &self.partitions[id.index()]);
        while let Some(parent) = self.queues[next].parent {
            let (half_life, queue) =
                (self.queues[parent].settings.half_life, &mut self.queues[next]);
            let account = &mut queue.accounts[id.index()];
            if account.history.advance(self.now, half_life, partition.scale.dominant(&account.used))
            {
                let of = UseOf::Queue(queue.path.clone());
                self.past.unrecorded.push(account.history.fact(of, partition.label.clone()));
            }
            next = parent;
        }
    }

    /// Keeps the past use of a queue that holds nothing and is about to go.
    pub(super) fn shelve_history(&mut self, id: QueueId) {
        let queue = &self.queues[id];
        let half_life = queue.parent.and_then(|parent| self.queues[parent].settings.half_life);
        for (account, partition) in queue.accounts.iter().zip(&self.partitions) {
            if account.history.mean > 0.0 || account.history.recorded > Time::ZERO {
                let key = (queue.path.clone(), partition.label.clone());
                self.past.shelve(key, account.history, half_life);
            }
        }
    }

    /// Gives a new queue the past use that was kept under its path.
    pub(super) fn recall_history(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        for (account, partition) in queue.accounts.iter_mut().zip(&self.partitions) {
            if let Some(history) = self.past.recall((queue.path.clone(), partition.label.clone())) {
                account.history = history;
            }
        }
    }

    /// Records what has changed, and what is forgotten.
    pub(super) fn record_history(&mut self, out: &mut Outbox) {
        for fact in std::mem::take(&mut self.past.unrecorded) {
            if !matches!(fact, Fact::PastUse(UseOf::App(id), ..) if !self.app_slots.contains_key(&id))
            {
                self.record(out, || fact);
            }
        }
        while let Some((path, label)) = self.past.forget_one(self.now) {
            self.record(out, || Fact::PastUse(UseOf::Queue(path), label, None));
        }
    }

    /// What runs now is taken to have run since each record was made.
    pub(super) fn restore_history(&mut self, saved: &Saved) {
        self.past = State::default();
        // Putting the containers back has brought these to the present.
        let accounts = self.queues.values_mut().flat_map(|queue| &mut queue.accounts);
        accounts.for_each(|account| account.history.recorded = Time::ZERO);
        let half_lives: BTreeMap<_, _> = self
            .queues
            .iter()
            .map(|(_, queue)| (queue.path.clone(), queue.settings.half_life))
            .collect();
        for ((of, label), past) in &saved.past_use {
            match of {
                UseOf::App(id) => {
                    if let Some((&app, partition)) =
                        self.app_slots.get(id).zip(self.find_partition(label))
                    {
                        self.apps[app].seat_mut(partition).history = past.into();
                    }
                }
                UseOf::Queue(path) => {
                    // A parent that is made on demand may have gone too.
                    let parent =
                        path.rsplit_once('.').and_then(|(parent, _)| half_lives.get(parent));
                    let half_life = parent.copied().unwrap_or(self.features.history);
                    self.past.shelve((path.clone(), label.clone()), past.into(), half_life);
                }
            }
        }
        self.queues.slots().into_iter().for_each(|queue| self.recall_history(queue));
    }

    /// Works out all keys again if time alone has changed them enough to matter.
    pub(super) fn age_keys(&mut self) {
        if self
            .features
            .history
            .is_some_and(|half_life| self.now - self.stale.aged > half_life / STEPS)
        {
            self.stale.aged = self.now;
            self.touch_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_departs_twice_is_forgotten_once() {
        let (mut state, account) = (State::default(), (Name::new("root.a"), Name::default()));
        for mean in [0.1, 0.5] {
            state.shelve(
                account.clone(),
                History { mean, ..History::default() },
                Some(Duration::from_secs(1)),
            );
        }
        let later = Time::from_secs(100);
        assert_eq!([state.forget_one(later), state.forget_one(later)], [Some(account), None]);
    }

    #[test]
    fn past_the_limit_the_departed_whose_use_is_least_are_forgotten() {
        let (mut state, day) = (State::default(), Duration::from_secs(86_400));
        let account = |tenant: usize| (Name::new(format!("root.t{tenant}")), Name::default());
        for tenant in 0..=limits::DEPARTED_QUEUES {
            let mean = if tenant == 7 { 0.01 } else { 0.5 };
            state.shelve(account(tenant), History { mean, ..History::default() }, Some(day));
        }
        assert_eq!(state.forget_one(Time::ZERO), Some(account(7)));
        assert_eq!(state.forget_one(Time::ZERO + 18 * day), None);
        assert!(state.forget_one(Time::ZERO + 19 * day).is_some());
    }
}
