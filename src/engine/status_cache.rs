//! The last status that was read, for readers who will not wait for the allocator.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;

use super::clock::Clock;
use crate::model::Time;
use crate::model::status::Status;

/// How old the status gets before a reader causes a new one to be made.
const STALE: Duration = Duration::from_secs(1);

pub(super) struct StatusCache {
    clock: Clock,
    /// With the time at which it was stored.
    latest: RwLock<(Time, Arc<Status>)>,
    refreshing: AtomicBool,
}

impl StatusCache {
    pub(super) fn new(clock: Clock, status: Status) -> Self {
        let latest = RwLock::new((clock.now(), Arc::new(status)));
        Self { clock, latest, refreshing: AtomicBool::new(false) }
    }

    /// The last status. If it is stale, one reader's `refresh` is called, which must lead to
    /// [`finish_refresh`](Self::finish_refresh).
    pub(super) fn get(&self, refresh: impl FnOnce()) -> Arc<Status> {
        let (stored, status) = self.latest.read().clone();
        if self.clock.now() - stored >= STALE && !self.refreshing.swap(true, Ordering::AcqRel) {
            refresh();
        }
        status
    }

    pub(super) fn set(&self, status: Arc<Status>) {
        let fresh = (self.clock.now(), status);
        // The old one is freed after the lock is.
        let _old = mem::replace(&mut *self.latest.write(), fresh);
    }

    pub(super) fn finish_refresh(&self, status: Arc<Status>) {
        self.set(status);
        self.refreshing.store(false, Ordering::Release);
    }
}
