//! The way into an engine. It bounds the work in flight, and refuses all work once it is closed.

use super::halt::Halt;
use super::permits::Permits;
use crate::model::Error;
use crate::sync::{Arc, oneshot};

pub(super) struct Intake {
    halt: Arc<Halt>,
    /// For asks and calls.
    calls: Permits,
    /// For releases and heartbeats. They have permits of their own, so no flood of asks holds them.
    releases: Permits,
}

/// A call that waits for its answer. It holds one permit.
pub(super) struct Caller<T> {
    intake: Arc<Intake>,
    reply: oneshot::Sender<Result<T, Error>>,
}

impl Intake {
    pub(super) fn new(halt: Arc<Halt>, calls: u32, releases: u32) -> Self {
        Self { halt, calls: Permits::new(calls), releases: Permits::new(releases) }
    }

    /// Waits until `count` asks or calls may enter, and returns the permits that they took.
    pub(super) async fn admit_calls(&self, count: usize) -> Result<u32, Error> {
        self.admit(&self.calls, count).await
    }

    /// As [`admit_calls`](Self::admit_calls), for releases and heartbeats.
    pub(super) async fn admit_releases(&self, count: usize) -> Result<u32, Error> {
        self.admit(&self.releases, count).await
    }

    pub(super) fn give_back_calls(&self, permits: u32) {
        self.calls.give_back(permits);
    }

    pub(super) fn give_back_releases(&self, permits: u32) {
        self.releases.give_back(permits);
    }

    /// Refuses new work. What has entered goes on.
    pub(super) fn close(&self) {
        self.calls.close();
        self.releases.close();
    }

    /// Halts the engine, and fails all who wait here with the cause. True if it was the first.
    pub(super) fn halt(&self, cause: Error) -> bool {
        let first = self.halt.set(cause);
        self.close();
        first
    }

    async fn admit(&self, permits: &Permits, count: usize) -> Result<u32, Error> {
        // A halt is announced a moment before the permits close.
        self.halt.check()?;
        permits.take(count).await.ok_or_else(|| self.halt.error())
    }
}

/// Takes a permit, has `send` pass a [`Caller`] to another thread, and waits for its answer.
pub(super) async fn call<T>(
    intake: &Arc<Intake>,
    send: impl FnOnce(Caller<T>),
) -> Result<T, Error> {
    intake.admit_calls(1).await?;
    let (reply, answer) = oneshot::channel();
    send(Caller { intake: intake.clone(), reply });
    match intake.halt.or_fail(answer).await? {
        Ok(outcome) => outcome,
        // Only a thread that is ending drops a caller. A panic does so before it halts the engine.
        Err(_) => Err(intake.halt.wait().await),
    }
}

impl<T> Caller<T> {
    /// If the caller has gone, the value is dropped, which ends an app or releases a grant.
    pub(super) fn answer(self, outcome: Result<T, Error>) {
        self.intake.give_back_calls(1);
        drop(self.reply.send(outcome));
    }
}
