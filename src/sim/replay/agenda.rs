//! What apps will do, and when.
//!
//! A busy cluster has a step for nearly every running container. Time only moves forward, so they
//! fit a radix heap, which reads and writes memory in order where a tree would jump about.

use std::collections::VecDeque;
use std::mem;

use smallvec::SmallVec;

use crate::model::{AppId, ContainerId, Time};

/// Steps of one instant keep the order in which they were planned.
pub(super) struct Agenda {
    /// No step is earlier.
    base: Time,
    /// The steps at `base`.
    due: VecDeque<Entry>,
    /// Later steps, by the highest bit in which their time differs from `base`.
    later: [Bucket; 64],
    /// A bit for each bucket that is not empty.
    filled: u64,
}

#[derive(Default)]
struct Bucket {
    earliest: Time,
    entries: VecDeque<Entry>,
}

struct Entry {
    at: Time,
    app: AppId,
    step: Step,
}

pub(super) type Containers = SmallVec<[ContainerId; 1]>;

/// A step outlives what it names: by its time the app or a container may be gone.
pub(super) enum Step {
    Ask {
        group: u32,
    },
    /// The tasks of a group that these containers run are done.
    TasksEnd {
        group: u32,
        containers: Containers,
    },
    /// These containers of a pool may have been idle for long enough.
    Idle {
        pool: u32,
        containers: Containers,
    },
    Finish,
}

impl Agenda {
    pub(super) fn new() -> Self {
        let later = std::array::from_fn(|_| Bucket::default());
        Self { base: Time::ZERO, due: VecDeque::new(), later, filled: 0 }
    }

    pub(super) fn next(&self) -> Option<Time> {
        if !self.due.is_empty() {
            return Some(self.base);
        }
        self.later.get(self.filled.trailing_zeros() as usize).map(|bucket| bucket.earliest)
    }

    /// Joins the step to the one before it if they differ only in their containers. `at` is not
    /// before the last step that was taken.
    pub(super) fn plan(&mut self, at: Time, app: AppId, step: Step) {
        use Step::{Idle, TasksEnd};
        assert!(at >= self.base, "a step is planned for the past");
        let entries = self.place_of(at);
        let last = entries.back_mut().filter(|last| (last.at, last.app) == (at, app));
        match (last.map(|last| &mut last.step), step) {
            (Some(TasksEnd { group: a, containers }), TasksEnd { group: b, containers: more })
            | (Some(Idle { pool: a, containers }), Idle { pool: b, containers: more })
                if *a == b =>
            {
                containers.extend(more);
            }
            (_, step) => entries.push_back(Entry { at, app, step }),
        }
    }

    /// Where a step at this time must be put.
    fn place_of(&mut self, at: Time) -> &mut VecDeque<Entry> {
        let Some(bit) = (at.as_millis() ^ self.base.as_millis()).checked_ilog2() else {
            return &mut self.due;
        };
        let bucket = &mut self.later[bit as usize];
        bucket.earliest = if bucket.entries.is_empty() { at } else { bucket.earliest.min(at) };
        self.filled |= 1 << bit;
        &mut bucket.entries
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<(AppId, Step)> {
        let next = self.next().filter(|&next| next <= now)?;
        if self.due.is_empty() {
            // With the base at its earliest step, all of the first bucket moves to lower ones.
            let bit = self.filled.trailing_zeros() as usize;
            let mut entries = mem::take(&mut self.later[bit].entries);
            self.filled &= !(1 << bit);
            self.base = next;
            for entry in entries.drain(..) {
                self.place_of(entry.at).push_back(entry);
            }
            self.later[bit].entries = entries;
        }
        self.due.pop_front().map(|entry| (entry.app, entry.step))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn steps_come_by_time_and_then_as_planned(
            rounds in vec((vec(prop_oneof![0..4_u64, 0..100_000_u64], 0..6), 0..3000_u64), 1..60),
        ) {
            let (mut agenda, mut plain) = (Agenda::new(), BTreeSet::new());
            let (mut now, mut ids) = (0, (0..).map(AppId));
            for (delays, pause) in rounds {
                for (delay, app) in delays.into_iter().zip(&mut ids) {
                    agenda.plan(Time::from_millis(now + delay), app, Step::Finish);
                    plain.insert((now + delay, app));
                }
                prop_assert_eq!(agenda.next(), plain.first().map(|&(at, _)| Time::from_millis(at)));
                now += pause;
                while let Some((app, _)) = agenda.pop_due(Time::from_millis(now)) {
                    prop_assert_eq!(plain.pop_first().filter(|&(at, _)| at <= now).map(|(_, app)| app), Some(app));
                }
                prop_assert!(plain.first().is_none_or(|&(at, _)| at > now));
            }
        }
    }
}
