//! The resolver's machine: it orders loads, numbers the tables, and says when a caller may be
//! answered. It knows neither where tables come from nor who reads them.
//!
//! `loom-tests` includes this file, so it is generic over the caller `C` and a load's notes `N`.

use std::mem;
use std::time::Duration;

use super::table::Table;
use crate::model::Time;
use crate::sync::Arc;

/// A source that hangs must not block every later reload.
const LOAD_TIME: Duration = Duration::from_secs(60);
/// Loads that have timed out and still run. Each holds a thread that nothing can end.
const HUNG_LOADS: usize = 4;
/// Callers that wait for the next load. One load serves them all, so more is a runaway loop.
const CALLERS: usize = 10_000;

pub(crate) struct ResolverMachine<C> {
    /// Of the last table that was published.
    version: u64,
    /// The number of the last load that was started.
    loads: u64,
    state: State<C>,
    /// The loads that have timed out and not returned.
    hung: Vec<u64>,
    /// Whether a reload was refused for their sake, and no load has begun since.
    overdue: bool,
    /// The source's last table.
    listed: Arc<Table>,
    /// The nodes that have registered. Where they are counts for more than any list.
    learnt: Vec<Arc<Table>>,
}

enum State<C> {
    Idle,
    Loading {
        deadline: Time,
        callers: Vec<C>,
        /// They asked after this load began, so it may have missed their edit.
        next: Vec<C>,
    },
}

pub(crate) enum Input<C, N> {
    Reload(C),
    Loaded {
        load: u64,
        outcome: Result<(Table, N), N>,
    },
    /// Replaces the nodes that have registered.
    Learnt(Vec<Arc<Table>>),
    /// The deadline may have passed.
    Tick,
}

pub(crate) enum Effect<C, N> {
    /// Answered with [`Input::Loaded`].
    Load(u64),
    Publish {
        version: u64,
        table: Table,
    },
    Answer {
        callers: Vec<C>,
        outcome: Result<(u64, N), Failure<N>>,
    },
}

/// Why a reload left the table as it was.
#[derive(Debug, PartialEq)]
pub(crate) enum Failure<N> {
    Source(N),
    TimedOut(Duration),
    Busy(usize),
    Hung(usize),
}

impl<C> ResolverMachine<C> {
    pub(crate) fn new() -> Self {
        Self {
            version: 0,
            loads: 0,
            state: State::Idle,
            hung: Vec::new(),
            overdue: false,
            listed: Arc::default(),
            learnt: Vec::new(),
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        match self.state {
            State::Idle => None,
            State::Loading { deadline, .. } => Some(deadline),
        }
    }

    pub(crate) fn handle<N>(&mut self, now: Time, input: Input<C, N>, out: &mut Vec<Effect<C, N>>) {
        match (input, &mut self.state) {
            (Input::Reload(caller), State::Idle) => self.start(now, vec![caller], out),
            (Input::Reload(caller), State::Loading { next, .. }) if next.len() < CALLERS => {
                next.push(caller);
            }
            (Input::Reload(caller), State::Loading { .. }) => {
                let outcome = Err(Failure::Busy(CALLERS));
                out.push(Effect::Answer { callers: vec![caller], outcome });
            }
            (Input::Loaded { load, outcome }, State::Loading { .. }) if load == self.loads => {
                let outcome = outcome.map_err(Failure::Source).map(|(table, notes)| {
                    self.listed = Arc::new(table);
                    self.publish(out);
                    (self.version, notes)
                });
                self.finish(now, outcome, out);
            }
            (Input::Learnt(tables), _) => {
                self.learnt = tables;
                self.publish(out);
            }
            (Input::Tick, State::Loading { deadline, .. }) if *deadline <= now => {
                self.hung.push(self.loads);
                self.finish(now, Err(Failure::TimedOut(LOAD_TIME)), out);
            }
            (Input::Loaded { load, .. }, _) => {
                self.hung.retain(|&hung| hung != load);
                if self.overdue && self.hung.len() < HUNG_LOADS {
                    self.start(now, Vec::new(), out);
                }
            }
            (Input::Tick, _) => {}
        }
    }

    fn publish<N>(&mut self, out: &mut Vec<Effect<C, N>>) {
        self.version += 1;
        let table = Table::stack(self.learnt.iter().chain([&self.listed]).cloned().collect());
        out.push(Effect::Publish { version: self.version, table });
    }

    fn start<N>(&mut self, now: Time, callers: Vec<C>, out: &mut Vec<Effect<C, N>>) {
        self.overdue = self.hung.len() >= HUNG_LOADS;
        if self.overdue {
            return out.push(Effect::Answer { callers, outcome: Err(Failure::Hung(HUNG_LOADS)) });
        }
        self.loads += 1;
        self.state = State::Loading { deadline: now + LOAD_TIME, callers, next: Vec::new() };
        out.push(Effect::Load(self.loads));
    }

    fn finish<N>(
        &mut self,
        now: Time,
        outcome: Result<(u64, N), Failure<N>>,
        out: &mut Vec<Effect<C, N>>,
    ) {
        if let State::Loading { callers, next, .. } = mem::replace(&mut self.state, State::Idle) {
            out.push(Effect::Answer { callers, outcome });
            if !next.is_empty() {
                self.start(now, next, out);
            }
        }
    }
}
