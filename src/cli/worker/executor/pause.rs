//! Pauses a task: through its cgroup, which no program notices, or else with signals.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::cli::worker::{cgroups, processes};

/// The first and last time at which SIGCONT is repeated. Some programs, such as `script`, stop
/// themselves when they hear that a child had stopped.
const REPEATS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_secs(4));

#[derive(Default)]
pub(super) struct Pause {
    cgroup: Option<PathBuf>,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Running,
    Frozen,
    Stopped,
    /// When that was, and how long after it SIGCONT is next due.
    Resumed(Instant, Duration),
}

impl Pause {
    pub(super) fn new(cgroup: Option<PathBuf>) -> Self {
        Self { cgroup, state: State::Running }
    }

    pub(super) fn set(&mut self, paused: bool) {
        let freeze =
            |frozen| self.cgroup.as_ref().is_some_and(|it| cgroups::freeze(it, frozen).is_ok());
        self.state = match (self.state, paused) {
            (State::Running, true) if freeze(true) => State::Frozen,
            (State::Running | State::Resumed(..), true) => {
                processes::pause_descendants();
                State::Stopped
            }
            (State::Frozen, false) if freeze(false) => State::Running,
            (State::Stopped, false) => State::Resumed(Instant::now(), Duration::ZERO),
            (state, _) => state,
        };
    }

    /// Sends each SIGCONT when it is due. It never ends, and may be dropped at any time.
    pub(super) async fn resume(&mut self) {
        while let State::Resumed(at, due) = self.state {
            sleep_until(at + due).await;
            processes::resume_descendants();
            let next = REPEATS.0.max(2 * due);
            self.state = if next > REPEATS.1 { State::Running } else { State::Resumed(at, next) };
        }
        std::future::pending().await
    }
}
