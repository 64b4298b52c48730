//! What masters must leave room for, and which masters were evicted to end a deadlock.
//!
//! A master stays until its app's tasks have run. So each ask of an app whose master runs is a *need*.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::change::Change;
use super::ids::{AskSlot, NodeScope, PartitionId};
use super::index::{Slab, grown};
use super::queues::Queues;
use super::usage::Pending;
use crate::model::{AppId, QueueId, Time, Vector};

/// The time from the first sign of a deadlock to the search for one, in which apps can act themselves.
const DELAY: Duration = Duration::from_secs(5);

/// An ask as something that masters must leave room for.
#[derive(Clone)]
pub(crate) struct Need {
    pub(crate) leaf: QueueId,
    pub(crate) scope: NodeScope,
    pub(crate) shape: Shape,
    /// What it counts for in [`Needs::waiting`].
    pub(crate) counted: u64,
    /// When it stops holding back masters, if it does not fit or its app is silent.
    pub(crate) expiry: Option<Time>,
}

/// Needs of one shape fit in the same places.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub(crate) size: Vector,
    pub(crate) members: u64,
    pub(crate) borrows: bool,
    /// The ask, if some nodes of the partition would not do for it.
    pub(crate) particular: Option<AskSlot>,
}

/// The needs in or below one queue, in one partition.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    pub(crate) by_shape: BTreeMap<Shape, BTreeSet<AskSlot>>,
    /// All the containers that they wait for.
    pub(crate) waiting: Pending,
}

/// What an evicted master made way for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claimant {
    /// An ask, which had been granted this many containers.
    Here { ask: AskSlot, granted: u64 },
    /// An app that waits in another sub-cluster.
    Elsewhere(AppId),
}

#[derive(Clone, Default)]
pub(crate) struct Progress {
    by_ask: Slab<AskSlot, Box<Need>>,
    /// By queue and then partition; those past the end have none.
    by_queue: Vec<Vec<Needs>>,
    expiries: BTreeSet<(Time, AskSlot)>,
    /// When to search for a deadlock.
    check_at: Option<Time>,
    /// Whether some ask did not fit beside the masters at the last search.
    jammed: bool,
    /// The masters that were evicted. Each waits until the ask that it made way for has had a grant.
    yields: BTreeMap<AskSlot, Claimant>,
}

impl Progress {
    #[inline]
    pub(crate) fn need(&self, ask: AskSlot) -> Option<&Need> {
        self.by_ask.get(ask).map(|need| &**need)
    }

    /// The needs in or below a queue.
    pub(crate) fn needs(&self, queue: QueueId, partition: PartitionId) -> &Needs {
        static NONE: Needs = Needs { by_shape: BTreeMap::new(), waiting: Pending::NONE };
        self.by_queue
            .get(queue.0 as usize)
            .and_then(|row| row.get(partition.index()))
            .unwrap_or(&NONE)
    }

    fn needs_mut(&mut self, queue: QueueId, partition: PartitionId) -> &mut Needs {
        grown(grown(&mut self.by_queue, queue.0 as usize), partition.index())
    }

    /// Adds a need that does not count yet.
    pub(crate) fn add_need(&mut self, queues: &Queues, ask: AskSlot, need: Need) {
        for queue in queues.lineage(need.leaf) {
            self.needs_mut(queue, need.scope.mode.partition)
                .by_shape
                .entry(need.shape)
                .or_default()
                .insert(ask);
        }
        self.expiries.extend(need.expiry.map(|at| (at, ask)));
        self.by_ask.put(ask, Box::new(need));
    }

    /// Notes how many containers a need now waits for.
    pub(crate) fn recount_need(&mut self, queues: &Queues, ask: AskSlot, count: u64) {
        let Some(need) = self.by_ask.get_mut(ask) else { return };
        let change = i128::from(count) - i128::from(std::mem::replace(&mut need.counted, count));
        let (partition, size) = (need.scope.mode.partition, need.shape.size);
        for queue in queues.lineage(need.leaf) {
            self.needs_mut(queue, partition).waiting.add(&size, change);
        }
    }

    #[inline]
    pub(crate) fn remove_need(&mut self, queues: &Queues, ask: AskSlot) -> Change {
        self.recount_need(queues, ask, 0);
        let Some(need) = self.by_ask.take(ask) else { return Change::Nothing };
        for queue in queues.lineage(need.leaf) {
            let shapes = &mut self.needs_mut(queue, need.scope.mode.partition).by_shape;
            if shapes.get_mut(&need.shape).is_some_and(|asks| asks.remove(&ask) && asks.is_empty())
            {
                shapes.remove(&need.shape);
            }
        }
        need.expiry.map(|at| self.expiries.remove(&(at, ask)));
        Change::NeedEnded
    }

    /// The need that expires first.
    pub(crate) fn next_expiry(&self) -> Option<(Time, AskSlot)> {
        self.expiries.first().copied()
    }

    /// When to search for a deadlock.
    pub(crate) fn check_at(&self) -> Option<Time> {
        self.check_at
    }

    /// Notes a sign of a deadlock.
    pub(crate) fn suspect(&mut self, now: Time) {
        self.check_at.get_or_insert(now + DELAY);
    }

    #[inline]
    pub(crate) fn note_change(&mut self, now: Time) {
        if self.jammed {
            self.suspect(now);
        }
    }

    /// Notes a search for a deadlock, and whether some ask did not fit beside the masters.
    pub(crate) fn note_search(&mut self, jammed: bool) {
        (self.check_at, self.jammed) = (None, jammed);
    }

    /// What an evicted master waits for.
    pub(crate) fn yields_to(&self, master: AskSlot) -> Option<Claimant> {
        self.yields.get(&master).copied()
    }

    pub(crate) fn yields(&self) -> &BTreeMap<AskSlot, Claimant> {
        &self.yields
    }

    /// Has a master wait for another ask, or with `None` no longer.
    pub(crate) fn set_yield(&mut self, master: AskSlot, to: Option<Claimant>) {
        match to {
            Some(to) => self.yields.insert(master, to),
            None => self.yields.remove(&master),
        };
    }

    /// Forgets an ask that is gone.
    pub(crate) fn forget(&mut self, ask: AskSlot) -> Vec<Change> {
        self.yields.remove(&ask);
        self.yields
            .extract_if(
                ..,
                |_, to| matches!(*to, Claimant::Here { ask: other, .. } if other == ask),
            )
            .map(|(master, _)| Change::YieldEnded(master))
            .collect()
    }
}
