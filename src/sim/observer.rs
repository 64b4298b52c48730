//! A view of a replay while it runs.

use super::AppState;
use crate::Scheduler;
use crate::model::{AppId, Container, ContainerId, EndCause, Reason, Resources, Time};

/// Watches a [`Replay`](super::Replay). `()` watches nothing.
pub trait Observer {
    /// Something happened to the app at this index of the [`Workload`](super::Workload).
    fn happened(&mut self, _now: Time, _app: usize, _what: Happening<'_>) {}

    /// Nothing more happens at `now`. The scheduler is there to be read, and must not be changed.
    fn instant_done(&mut self, _now: Time, _scheduler: &mut Scheduler) {}
}

impl Observer for () {}

/// What an [`Observer`] is told. Sizes are as the workload asks, before a queue rounds them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Happening<'a> {
    /// A queue took the app.
    Submitted {
        /// Its id in the scheduler.
        id: AppId,
        /// The queue's full path.
        queue: &'a str,
    },
    /// Its master was granted or, with none, it was admitted.
    Started,
    /// It got a container. The master's has the ask [`AskId::MASTER`](crate::AskId::MASTER).
    Granted {
        /// The container.
        container: &'a Container,
        /// Its size.
        size: &'a Resources,
    },
    /// A container ended. Each that was granted ends once, before its app is over.
    Ended {
        /// The container.
        container: ContainerId,
        /// Its size.
        size: &'a Resources,
        /// When it was granted.
        since: Time,
        /// Why: [`EndCause::Released`] when its work is done.
        cause: EndCause,
    },
    /// The app is over. For one that no queue took, this is all that is told.
    Over {
        /// Finished, killed or rejected.
        state: AppState,
        /// Why it was rejected.
        reason: Option<&'a Reason>,
    },
}
