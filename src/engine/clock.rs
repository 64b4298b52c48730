//! The engine's clock.

use std::time::{Instant, SystemTime};

use crate::model::Time;

/// The wall-clock time at the start, plus a clock that never goes back.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    started: Instant,
    origin: Time,
}

impl Clock {
    pub(super) fn start() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), origin: Time::ZERO + since_epoch }
    }

    pub(super) fn now(&self) -> Time {
        self.origin + self.started.elapsed()
    }
}
