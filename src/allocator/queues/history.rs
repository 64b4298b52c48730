//! Past use, which counts against the children of a queue that has a half-life. It is recorded, and it
//! outlives the queue of a tenant who leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Basis, Queues};
use crate::allocator::ids::PartitionId;
use crate::allocator::usage::History;
use crate::model::record::{Fact, Saved, UseOf};
use crate::model::{Name, QueueId, Time, limits};

/// A mean below this part of the partition is forgotten once its queue has gone.
const NEGLIGIBLE: f64 = 1e-6;

/// A queue's path and a label.
pub(crate) type Account = (Name, Name);

/// The past use of the queues that have gone.
#[derive(Clone, Default)]
pub(super) struct Departed {
    /// Each with the time when it will be negligible.
    departed: BTreeMap<Account, (Time, History)>,
    by_expiry: BTreeSet<(Time, Account)>,
}

impl Departed {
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

    pub(crate) fn recall(&mut self, account: Account) -> Option<History> {
        let (expiry, history) = self.departed.remove(&account)?;
        self.by_expiry.remove(&(expiry, account));
        Some(history)
    }
}

impl Queues {
    /// Brings the past use of a leaf and the queues above it up to date, before their use changes.
    pub(crate) fn age(
        &mut self,
        basis: Basis<'_>,
        leaf: QueueId,
        id: PartitionId,
        unrecorded: &mut Vec<Fact>,
    ) {
        let (mut next, partition) = (leaf, &basis.partitions[id]);
        while let Some(parent) = self.table[next].parent {
            let (half_life, queue) = (self.table[parent].settings.half_life, &mut self.table[next]);
            let account = &mut queue.accounts[id.index()];
            if account.history.advance(
                basis.cx.now,
                half_life,
                partition.scale.dominant(&account.used),
            ) {
                unrecorded.push(
                    account.history.fact(UseOf::Queue(queue.path.clone()), partition.label.clone()),
                );
            }
            next = parent;
        }
    }

    /// Keeps the past use of a queue that holds nothing and is about to go.
    pub(super) fn shelve_history(&mut self, basis: Basis<'_>, id: QueueId) {
        let queue = &self.table[id];
        let half_life = queue.parent.and_then(|parent| self.table[parent].settings.half_life);
        for (account, partition) in queue.accounts.iter().zip(basis.partitions.iter()) {
            if account.history.mean > 0.0 || account.history.recorded > Time::ZERO {
                let key = (queue.path.clone(), partition.label.clone());
                self.departed.shelve(key, account.history, half_life);
            }
        }
    }

    /// Gives a new queue the past use that was kept under its path.
    pub(super) fn recall_history(&mut self, basis: Basis<'_>, id: QueueId) {
        let queue = &mut self.table[id];
        for (account, partition) in queue.accounts.iter_mut().zip(basis.partitions.iter()) {
            if let Some(history) =
                self.departed.recall((queue.path.clone(), partition.label.clone()))
            {
                account.history = history;
            }
        }
    }

    /// Forgets one departed queue's use, if it is due, and gives the record of that.
    pub(crate) fn forget_departed(&mut self, now: Time) -> Option<Fact> {
        let (path, label) = self.departed.forget_one(now)?;
        Some(Fact::PastUse(UseOf::Queue(path), label, None))
    }

    /// What runs now is taken to have run since each record was made.
    pub(crate) fn restore_history(&mut self, basis: Basis<'_>, saved: &Saved) {
        self.departed = Departed::default();
        // Putting the containers back has brought these to the present.
        let accounts = self.table.values_mut().flat_map(|queue| &mut queue.accounts);
        accounts.for_each(|account| account.history.recorded = Time::ZERO);
        let half_lives: BTreeMap<_, _> = self
            .table
            .iter()
            .map(|(_, queue)| (queue.path.clone(), queue.settings.half_life))
            .collect();
        for ((of, label), past) in &saved.past_use {
            let UseOf::Queue(path) = of else { continue };
            // A parent that is made on demand may have gone too.
            let parent = path.rsplit_once('.').and_then(|(parent, _)| half_lives.get(parent));
            let half_life = parent.copied().unwrap_or(self.features.history);
            self.departed.shelve((path.clone(), label.clone()), past.into(), half_life);
        }
        self.table.slots().into_iter().for_each(|queue| self.recall_history(basis, queue));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_departs_twice_is_forgotten_once() {
        let (mut state, account) = (Departed::default(), (Name::new("root.a"), Name::default()));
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
        let (mut state, day) = (Departed::default(), Duration::from_secs(86_400));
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
