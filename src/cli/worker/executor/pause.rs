//! Pauses a task: through its cgroup, which no program notices, and with signals for any process
//! outside that.

use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::Pid;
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
    Paused,
    /// When that was, and how long after it SIGCONT is next due.
    Resumed(Instant, Duration),
}

impl Pause {
    pub(super) fn new(cgroup: Option<PathBuf>) -> Self {
        Self { cgroup, state: State::Running }
    }

    pub(super) fn set(&mut self, paused: bool) {
        if paused == matches!(self.state, State::Paused) {
            return;
        }
        // Linux before 5.2 cannot freeze one.
        self.cgroup.take_if(|cgroup| cgroups::freeze(cgroup, paused).is_err());
        if paused {
            processes::pause_descendants(|pid| self.needs_signal(pid));
            self.state = State::Paused;
        } else {
            self.state = State::Resumed(Instant::now(), Duration::ZERO);
        }
    }

    /// `su` and `systemd-run --scope`, among others, move to another cgroup.
    fn needs_signal(&self, pid: Pid) -> bool {
        let holds = |own: &PathBuf| cgroups::of(pid).is_some_and(|found| found.starts_with(own));
        !self.cgroup.as_ref().is_some_and(holds)
    }

    /// Sends each SIGCONT when it is due. It never ends, and may be dropped at any time.
    pub(super) async fn resume(&mut self) {
        while let State::Resumed(at, due) = self.state {
            sleep_until(at + due).await;
            processes::resume_descendants(|pid| self.needs_signal(pid));
            let next = REPEATS.0.max(2 * due);
            self.state = if next > REPEATS.1 { State::Running } else { State::Resumed(at, next) };
        }
        std::future::pending().await
    }
}
