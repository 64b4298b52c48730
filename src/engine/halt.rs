//! The news that an engine has stopped, and why.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{Poll, ready};

use crate::model::Error;
use crate::sync::{SetOnce, unconstrained};

/// Set once, by a shutdown or a failure.
pub(super) struct Halt {
    cause: SetOnce<Error>,
}

impl Halt {
    pub(super) fn new() -> Self {
        Self { cause: SetOnce::new() }
    }

    /// True if this is the first cause, which is the one that callers get.
    pub(super) fn set(&self, cause: Error) -> bool {
        self.cause.set(cause).is_ok()
    }

    pub(super) fn is_set(&self) -> bool {
        self.cause.get().is_some()
    }

    /// Fails with the cause once there is one.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.cause.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    /// Why the engine takes no more work. During a shutdown there is no cause yet.
    pub(super) fn error(&self) -> Error {
        self.check().err().unwrap_or(Error::Stopped)
    }

    pub(super) async fn wait(&self) -> Error {
        self.cause.wait().await.clone()
    }

    /// Waits for `work`, or fails at the halt. Work that was done before the halt always wins.
    pub(super) async fn or_fail<F: Future>(&self, work: F) -> Result<F::Output, Error> {
        let (mut work, mut halted) = (pin!(work), pin!(self.wait()));
        poll_fn(|context| {
            if let Poll::Ready(output) = work.as_mut().poll(context) {
                return Poll::Ready(Ok(output));
            }
            let cause = ready!(halted.as_mut().poll(context));
            // Another thread may have finished the work and then halted, between those two polls.
            // Or the work was done, and only yielded because the task had spent its budget.
            match pin!(unconstrained(work.as_mut())).poll(context) {
                Poll::Ready(output) => Poll::Ready(Ok(output)),
                Poll::Pending => Poll::Ready(Err(cause)),
            }
        })
        .await
    }
}

/// Turns a panic into [`Error::Failed`]. The engine then halts, so no broken state is used again.
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Error::Failed(text.unwrap_or("a panic with no message").into())
    })
}
