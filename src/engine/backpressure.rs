//! The rule for a slow reader of a stream: its apps get no grants from when the unread events pass
//! a limit until they are down to half of it.

use std::collections::BTreeMap;
use std::mem;

use crate::model::AppId;
use crate::sync::Arc;

type SetPaused = Box<dyn Fn(AppId, bool) + Send + Sync>;

/// Pauses and resumes the grants of one allocator's apps. It does not keep the engine running.
#[derive(Clone)]
pub(crate) struct PauseHandle(Arc<SetPaused>);

/// The apps that are paused for one reader.
///
/// It belongs under the same lock as the unread events. Pauses and resumptions are then sent in the
/// order in which they were decided.
#[derive(Default)]
pub(crate) struct Backpressure {
    /// With their allocators, which differ if the reader is a router's.
    paused: BTreeMap<AppId, PauseHandle>,
}

/// Whether a reader's apps are to be paused. It `was` if they are now.
pub(crate) fn is_behind(was: bool, unread: usize, limit: usize) -> bool {
    unread > if was { limit / 2 } else { limit }
}

impl PauseHandle {
    /// `set_paused` must not block.
    pub(super) fn new(set_paused: impl Fn(AppId, bool) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Box::new(set_paused)))
    }

    pub(crate) fn set(&self, app: AppId, paused: bool) {
        (self.0)(app, paused);
    }
}

impl Backpressure {
    /// To be called when events are added. Past the limit, it pauses `apps`.
    pub(crate) fn after_write(
        &mut self,
        unread: usize,
        limit: usize,
        apps: impl IntoIterator<Item = AppId>,
        allocator: &PauseHandle,
    ) {
        if !is_behind(false, unread, limit) {
            return;
        }
        for app in apps {
            self.paused.entry(app).or_insert_with(|| {
                tracing::warn!(%app, "paused until its events are read");
                allocator.set(app, true);
                allocator.clone()
            });
        }
    }

    /// To be called when events are read. At half of the limit, it resumes every app.
    pub(crate) fn after_read(&mut self, unread: usize, limit: usize) {
        if !self.paused.is_empty() && !is_behind(true, unread, limit) {
            for (app, allocator) in mem::take(&mut self.paused) {
                allocator.set(app, false);
            }
        }
    }
}
