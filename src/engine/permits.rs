//! A bound on work in flight.

use crate::sync::Semaphore;

/// Permits that one thread takes and another gives back, once the work has had its effect.
pub(super) struct Permits {
    semaphore: Semaphore,
    size: u32,
}

impl Permits {
    pub(super) fn new(size: u32) -> Self {
        Self { semaphore: Semaphore::new(size as usize), size }
    }

    /// Waits for a permit for each of `count` items, and returns how many it took: at least one, and
    /// at most all that there are. It gives `None` once it is closed.
    pub(super) async fn take(&self, count: usize) -> Option<u32> {
        let permits = count.clamp(1, self.size as usize) as u32;
        self.semaphore.acquire_many(permits).await.ok()?.forget();
        Some(permits)
    }

    pub(super) fn give_back(&self, permits: u32) {
        self.semaphore.add_permits(permits as usize);
    }

    /// Fails all who wait, and all who come later.
    pub(super) fn close(&self) {
        self.semaphore.close();
    }
}
