//! The production `crate::sync`, with every operation visible to loom.
//!
//! The locks and atomics are loom's. loom has no async primitives, so those are tokio's own, each
//! behind a loom lock that makes one operation one step. Tokio checks their insides itself.

use std::pin::Pin;
use std::task::{Context, Poll};

pub(crate) use loom::sync::Arc;
pub(crate) use loom::sync::atomic::{AtomicU64, Ordering};
use loom::sync::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
pub(crate) use tokio::task::coop::unconstrained;

/// loom's lock with parking_lot's signatures.
pub(crate) struct RwLock<T>(loom::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::RwLock::new(value))
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap()
    }
}

/// loom's lock with parking_lot's signatures.
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

/// The operations on one of tokio's primitives, which loom tries in every order.
#[derive(Clone)]
struct Steps(std::sync::Arc<Mutex<()>>);

impl Steps {
    fn new() -> Self {
        Self(std::sync::Arc::new(Mutex::new(())))
    }

    fn run<T>(&self, operation: impl FnOnce() -> T) -> T {
        // Once a model has failed, a call into loom would abort the process.
        let _step = (!std::thread::panicking()).then(|| self.0.lock());
        operation()
    }

    fn future<F>(&self, future: F) -> Stepped<F> {
        Stepped { steps: self.clone(), future: Some(Box::pin(future)) }
    }
}

/// A future whose every poll is a step. So is its drop, unless it has finished.
pub(crate) struct Stepped<F> {
    steps: Steps,
    future: Option<Pin<Box<F>>>,
}

impl<F: Future> Future for Stepped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let Self { steps, future } = self.get_mut();
        steps.run(|| {
            let outcome = future.as_mut().unwrap().as_mut().poll(context);
            future.take_if(|_| outcome.is_ready());
            outcome
        })
    }
}

impl<F> Drop for Stepped<F> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            self.steps.run(|| drop(future));
        }
    }
}

pub(crate) struct Notify(Steps, tokio::sync::Notify);

impl Notify {
    pub(crate) fn new() -> Self {
        Self(Steps::new(), tokio::sync::Notify::new())
    }

    pub(crate) fn notified(&self) -> impl Future<Output = ()> {
        self.0.future(self.0.run(|| self.1.notified()))
    }

    pub(crate) fn notify_waiters(&self) {
        self.0.run(|| self.1.notify_waiters());
    }
}

pub(crate) struct Semaphore(Steps, tokio::sync::Semaphore);

impl Semaphore {
    pub(crate) fn new(permits: usize) -> Self {
        Self(Steps::new(), tokio::sync::Semaphore::new(permits))
    }

    /// The permit's drop is no step, so the code under test must forget it.
    pub(crate) fn acquire_many(
        &self,
        permits: u32,
    ) -> impl Future<Output = Result<tokio::sync::SemaphorePermit<'_>, tokio::sync::AcquireError>>
    {
        self.0.future(self.1.acquire_many(permits))
    }

    pub(crate) fn add_permits(&self, permits: usize) {
        self.0.run(|| self.1.add_permits(permits));
    }

    pub(crate) fn close(&self) {
        self.0.run(|| self.1.close());
    }
}

pub(crate) struct SetOnce<T>(Steps, tokio::sync::SetOnce<T>);

impl<T> SetOnce<T> {
    pub(crate) fn new() -> Self {
        Self(Steps::new(), tokio::sync::SetOnce::new())
    }

    pub(crate) fn set(&self, value: T) -> Result<(), tokio::sync::SetOnceError<T>> {
        self.0.run(|| self.1.set(value))
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.0.run(|| self.1.get())
    }

    pub(crate) fn wait(&self) -> impl Future<Output = &T> {
        self.0.future(self.1.wait())
    }
}

pub(crate) mod oneshot {
    use tokio::sync::oneshot;

    use super::{Stepped, Steps};

    pub(crate) struct Sender<T>(Steps, Option<oneshot::Sender<T>>);

    pub(crate) fn channel<T>() -> (Sender<T>, Stepped<oneshot::Receiver<T>>) {
        let (steps, (sender, receiver)) = (Steps::new(), oneshot::channel());
        (Sender(steps.clone(), Some(sender)), steps.future(receiver))
    }

    impl<T> Sender<T> {
        pub(crate) fn send(mut self, value: T) -> Result<(), T> {
            self.0.run(|| self.1.take().unwrap().send(value))
        }
    }

    impl<T> Drop for Sender<T> {
        fn drop(&mut self) {
            if let Some(sender) = self.1.take() {
                self.0.run(|| drop(sender));
            }
        }
    }
}
