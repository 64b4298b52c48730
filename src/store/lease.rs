//! How long a process may take its memory for the truth, when others could take its store over.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::StoreError;

/// The time for which no other process can have a [`Store`](super::Store). Once it has ended it
/// never holds again. Clones share it.
#[derive(Clone, Debug)]
pub struct Lease(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// By both clocks: one can be set back, and the other stands still while the machine sleeps.
    until: Mutex<(Instant, SystemTime)>,
    end: SetOnce<StoreError>,
}

impl Lease {
    /// One that holds up to `until`.
    pub fn new(until: Instant) -> Self {
        Self(Arc::new(Shared { until: Mutex::new(both_clocks(until)), end: SetOnce::new() }))
    }

    /// Makes it hold up to `until`, unless it has ended.
    pub fn extend(&self, until: Instant) {
        if self.check().is_ok() {
            *self.0.until.lock() = both_clocks(until);
        }
    }

    /// Ends it now. Only the first cause is kept.
    pub fn end(&self, cause: StoreError) {
        let _ = self.0.end.set(cause);
    }

    /// Fails once it has ended or run out. It costs a look at the clock.
    pub fn check(&self) -> Result<(), StoreError> {
        let (steady, wall) = *self.0.until.lock();
        if Instant::now() >= steady || SystemTime::now() >= wall {
            self.end(StoreError::Deposed("its lease ran out".into()));
        }
        self.0.end.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until it has ended or run out, and gives the cause.
    pub async fn ended(&self) -> StoreError {
        loop {
            let until = self.0.until.lock().0;
            let _ = tokio::time::timeout_at(until.into(), self.0.end.wait()).await;
            if let Err(cause) = self.check() {
                return cause;
            }
        }
    }

    /// Whether it ended as [`Deposed`](StoreError::Deposed), and not because its store was closed.
    pub fn is_lost(&self) -> bool {
        matches!(self.check(), Err(StoreError::Deposed(_)))
    }
}

fn both_clocks(until: Instant) -> (Instant, SystemTime) {
    let wall = SystemTime::now();
    (until, wall + until.saturating_duration_since(Instant::now()))
}
