//! A view of a replay while it runs.

use std::time::Duration;

use super::AppState;
use crate::Scheduler;
use crate::model::{AppId, AskId, Container, ContainerId, EndCause, Reason, Resources, Time};

/// Watches a [`Replay`](super::Replay). `()` watches nothing.
pub trait Observer {
    /// Something happened to the app at this index of the [`Workload`](super::Workload).
    fn happened(&mut self, _now: Time, _app: usize, _what: Happening<'_>) {}

    /// Nothing more happens at `now`. The scheduler is there to be read, and must not be changed.
    fn instant_done(&mut self, _now: Time, _scheduler: &mut Scheduler) {}

    /// After [`instant_done`](Self::instant_done): the scheduler stays as it is until the next
    /// instant, which is [`Time::NEVER`] if there is none. An observer that samples needs to know.
    fn rests(&mut self, _now: Time, _until: Time, _scheduler: &mut Scheduler) {}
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
    /// It made or changed an ask. The scheduler asks for a master by itself.
    Asked {
        /// The ask.
        ask: AskId,
        /// How many containers it now waits for.
        outstanding: u64,
    },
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
    /// The container that has just ended was preempted.
    Preempted {
        /// Its size.
        size: &'a Resources,
        /// The running time that is wasted. What a pool's container had finished is kept.
        lost: Duration,
    },
    /// The app is over. For one that no queue took, this is all that is told.
    Over {
        /// Finished, killed or rejected.
        state: AppState,
        /// Why it was rejected.
        reason: Option<&'a Reason>,
    },
}
