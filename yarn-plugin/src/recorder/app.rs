//! One app of the workload. Each container is a task, which is asked for when it was and runs for as long as it did.
//! Times are in seconds.

use std::collections::{BTreeMap, VecDeque};

use fairweave::Resources;
use serde::Serialize;
use serde_json::{Value, json};

use crate::wire::{Admitted, Submission};

/// An app's containers are kept in memory until it ends, so no more than this many are recorded.
const RUNS: usize = 1_000_000;

pub struct App {
    app: Submission,
    admitted: Admitted,
    submitted: f64,
    started: Option<f64>,
    /// Each request's task, with when and how many of it were asked for and still wait, the oldest first.
    requests: BTreeMap<u64, (Task, VecDeque<(f64, u64)>)>,
    runs: Vec<Run>,
}

/// The keys of a task group that do not depend on time.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Task {
    pub resources: Resources,
    pub priority: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub racks: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

impl Task {
    pub fn of(resources: Resources) -> Self {
        Self { resources, ..Self::default() }
    }
}

struct Run {
    task: Task,
    asked: f64,
    granted: f64,
    ended: Option<f64>,
}

/// The time between two moments, without the noise of their subtraction.
fn between(from: f64, to: f64) -> f64 {
    ((to - from).max(0.0) * 1e3).round() / 1e3
}

impl App {
    pub fn new(now: f64, app: Submission, admitted: Admitted) -> Self {
        Self {
            app,
            admitted,
            submitted: now,
            started: None,
            requests: BTreeMap::new(),
            runs: Vec::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.admitted.id
    }

    pub fn has_started(&self) -> bool {
        self.started.is_some()
    }

    pub fn request(&mut self, id: u64, task: Task) {
        self.requests.entry(id).or_default().0 = task;
    }

    /// A lower count withdraws what was asked for last.
    pub fn recount(&mut self, now: f64, id: u64, count: u64) {
        let Some((_, waiting)) = self.requests.get_mut(&id) else { return };
        let mut left = count;
        waiting.retain_mut(|(_, asked)| {
            *asked = left.min(*asked);
            left -= *asked;
            *asked > 0
        });
        waiting.extend((left > 0).then_some((now, left)));
        if waiting.is_empty() {
            self.requests.remove(&id);
        }
    }

    /// Gives the place of the task. A request that was never noted is the master's.
    pub fn grant(
        &mut self,
        now: f64,
        id: u64,
        node: Option<String>,
        rack: Option<String>,
    ) -> Option<usize> {
        self.note_start(now);
        let (task, waiting) = self.requests.get_mut(&id)?;
        let (nodes, racks) = (Vec::from_iter(node), Vec::from_iter(rack));
        let task = Task {
            strict: task.strict && nodes.len() + racks.len() > 0,
            nodes,
            racks,
            ..task.clone()
        };
        let (asked, count) = waiting.pop_front()?;
        if count > 1 {
            waiting.push_front((asked, count - 1));
        } else if waiting.is_empty() {
            self.requests.remove(&id);
        }
        self.add(Run { task, asked, granted: now, ended: None })
    }

    /// The same for a container from before a restart; `None` is the master.
    pub fn adopt(&mut self, now: f64, task: Option<Task>) -> Option<usize> {
        self.note_start(now);
        self.add(Run { task: task?, asked: now, granted: now, ended: None })
    }

    fn add(&mut self, run: Run) -> Option<usize> {
        let place = Some(self.runs.len()).filter(|&place| place < RUNS)?;
        self.runs.push(run);
        Some(place)
    }

    /// In a replay, an app with no master starts when it is submitted.
    fn note_start(&mut self, now: f64) {
        self.started.get_or_insert(if self.admitted.master.is_some() {
            now
        } else {
            self.submitted
        });
    }

    pub fn end(&mut self, now: f64, task: usize) {
        self.runs[task].ended = Some(now);
    }

    /// What still runs in an app that has not `finished` has no duration, and so runs for ever.
    pub fn to_json(&self, finished: Option<f64>) -> Value {
        let started = self.started.unwrap_or(self.submitted);
        let group = |task: &Task, count: u64, asked: f64| {
            let mut group = json!(task);
            (group["count"], group["after"]) = (json!(count), json!(between(started, asked)));
            group
        };
        let is_gang = self.admitted.gang.is_some();
        let together = |a: &Run, b: &Run| {
            a.granted == b.granted
                && (is_gang || (a.asked, a.ended) == (b.asked, b.ended))
                && a.task == b.task
        };
        let (mut tasks, mut last_end) = (Vec::new(), started);
        for runs in self.runs.chunk_by(together) {
            let mut entry = group(&runs[0].task, runs.len() as u64, runs[runs.len() - 1].asked);
            let mut ends = runs.iter().map(|run| run.ended.or(finished));
            if let Some(end) = ends.try_fold(0.0, |last: f64, end| Some(last.max(end?))) {
                entry["duration"] = json!(between(runs[0].granted, end));
                last_end = last_end.max(end);
            }
            entry["gang"] = json!(is_gang.then_some(runs.len()));
            tasks.push(entry);
        }
        for (task, waiting) in self.requests.values().filter(|_| finished.is_none()) {
            let task = Task { strict: false, ..task.clone() };
            tasks.extend(waiting.iter().map(|&(asked, count)| group(&task, count, asked)));
        }
        let since_submission = |at: Option<f64>| at.map(|at| between(self.submitted, at));
        let linger = finished.map(|at| between(last_end, at));
        json!({
            "name": self.admitted.id,
            "user": self.app.user,
            "groups": self.app.groups,
            "queue": self.admitted.requested,
            "priority": self.app.priority,
            "submit": self.submitted,
            "master": self.admitted.master,
            "master_label": self.admitted.master_label,
            "linger": linger,
            "recorded": {
                "title": self.app.name,
                "wait": since_submission(self.started),
                "turnaround": since_submission(finished),
            },
            "tasks": tasks,
        })
    }
}
