//! The handles' calls, for a thread that may block.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam::sync::{Parker, Unparker};
use tokio::task::coop::unconstrained;

/// Makes a blocking call of any call of the engine's handles. No runtime is needed.
///
/// ```
/// use fairweave::{Ask, Config, Engine, Wait};
///
/// let engine = Engine::start(Config::default())?;
/// engine.add_node("worker-1", [("slots", 8)]).wait()?;
/// let app = engine.submit("ann").wait()?;
/// assert_eq!(app.acquire(Ask::one([("slots", 1)])).wait()?.node(), "worker-1");
/// # Ok::<(), fairweave::Error>(())
/// ```
pub trait Wait: Future + Sized {
    /// Blocks this thread until the call is done.
    fn wait(self) -> Self::Output {
        block(self, None).expect("only a deadline ends a wait early")
    }

    /// As [`wait`](Self::wait), but after `limit` it drops the call and gives `None`.
    fn wait_for(self, limit: Duration) -> Option<Self::Output> {
        block(self, Instant::now().checked_add(limit))
    }
}

impl<F: Future> Wait for F {}

struct Unpark(Unparker);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block<F: Future>(call: F, deadline: Option<Instant>) -> Option<F::Output> {
    let parker = Parker::new();
    let waker = Waker::from(Arc::new(Unpark(parker.unparker().clone())));
    // Inside a tokio task, a spent budget would wait for a yield that never comes.
    let mut call = pin!(unconstrained(call));
    loop {
        if let Poll::Ready(output) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            None => parker.park(),
            Some(deadline) if Instant::now() < deadline => parker.park_deadline(deadline),
            Some(_) => return None,
        }
    }
}
