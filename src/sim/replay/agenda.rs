//! What apps will do, and when.

use std::collections::{BTreeMap, VecDeque};

use smallvec::SmallVec;

use crate::model::{AppId, ContainerId, Time};

/// Steps of one instant keep the order in which they were planned.
#[derive(Default)]
pub(super) struct Agenda(BTreeMap<Time, VecDeque<(AppId, Step)>>);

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
    pub(super) fn next(&self) -> Option<Time> {
        self.0.first_key_value().map(|(&at, _)| at)
    }

    /// Joins the step to the one before it if they differ only in their containers.
    pub(super) fn plan(&mut self, at: Time, app: AppId, step: Step) {
        use Step::{Idle, TasksEnd};
        let steps = self.0.entry(at).or_insert_with(|| VecDeque::with_capacity(1));
        match (steps.back_mut().filter(|(last, _)| *last == app), step) {
            (
                Some((_, TasksEnd { group: a, containers })),
                TasksEnd { group: b, containers: more },
            )
            | (Some((_, Idle { pool: a, containers })), Idle { pool: b, containers: more })
                if *a == b =>
            {
                containers.extend(more);
            }
            (_, step) => steps.push_back((app, step)),
        }
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<(AppId, Step)> {
        let mut first = self.0.first_entry().filter(|first| *first.key() <= now)?;
        let step = first.get_mut().pop_front();
        if first.get().is_empty() {
            first.remove();
        }
        step
    }
}
