//! What the handles and the threads of one engine have in common: the clock, the bounded intake,
//! and the news that it has stopped.

use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Poll;
use std::time::{Instant, SystemTime};

use crossbeam::queue::ArrayQueue;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, SetOnce, mpsc, oneshot};

use super::ResolverHandle;
use super::member::{Member, Transport};
use super::ownership::Requests;
use super::passes::{AllocatorMail, Passes};
use super::post::{Input, Post};
use super::shell::Mailbox;
use crate::config::Config;
use crate::model::status::Status;
use crate::model::{AskId, CallId, ContainerId, Error, Time};
use crate::protocol::{Envelope, Outbox, ToRoot};
use crate::scheduler::Setup;

/// Asks and calls that are on their way to the allocator. A few passes' worth keeps it busy.
const INTAKE: u32 = 8192;
/// Releases and heartbeats on their way. They have their own room, so no flood of asks holds them.
const RELEASES: u32 = 65_536;
/// Emptied outboxes that wait for the next pass.
const SPARE_OUTBOXES: usize = 4;

pub(super) struct Shared {
    origin: (Instant, Time),
    pub(super) federation: Option<Arc<ResolverHandle>>,
    pub(super) sub_cluster: u32,
    /// Set if it is a member of a federation.
    pub(super) transport: Option<Transport>,
    /// Likewise.
    pub(super) ownership: Option<Requests>,
    /// Told at the end of each of a member's beats.
    pub(super) beaten: Notify,
    /// The one that the allocator has.
    pub(super) config: RwLock<Arc<Config>>,
    pub(super) intake: Room,
    pub(super) releases: Room,
    post: mpsc::UnboundedSender<Input>,
    pub(super) allocator: Mailbox<Passes>,
    /// The containers of dropped grants. There are never more than there were grants.
    pub(super) dropped: Mutex<Vec<ContainerId>>,
    pub(super) spare: ArrayQueue<Outbox>,
    /// The last status that was read, and when.
    pub(super) view: RwLock<(Time, Arc<Status>)>,
    pub(super) refreshing: AtomicBool,
    /// The ask ids of this run's [`Grant`](super::Grant)s start here.
    pub(super) first_claim: AskId,
    next_claim: AtomicU64,
    halted: SetOnce<Error>,
    /// Set once every thread is done.
    pub(super) exited: SetOnce<()>,
}

/// A bound on work in flight. The room that an input takes comes back when it has had its effect.
pub(super) struct Room {
    permits: Semaphore,
    size: u32,
}

/// A host's hold on an engine. The engine stops when the last is dropped.
pub(super) struct Link(pub(super) Arc<Shared>);

impl Shared {
    pub(super) fn new(
        post: mpsc::UnboundedSender<Input>,
        allocator: Mailbox<Passes>,
        first_claim: AskId,
        setup: &Setup,
        (federation, member): (Option<Arc<ResolverHandle>>, Option<&Member>),
    ) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            origin: (Instant::now(), Time::ZERO + since_epoch),
            federation,
            sub_cluster: setup.options.sub_cluster,
            transport: member.map(Member::transport),
            ownership: member.map(|member| member.ownership.requests.clone()),
            beaten: Notify::new(),
            config: RwLock::new(setup.config.clone()),
            intake: Room::new(INTAKE),
            releases: Room::new(RELEASES),
            post,
            allocator,
            dropped: Mutex::default(),
            spare: ArrayQueue::new(SPARE_OUTBOXES),
            view: RwLock::default(),
            refreshing: AtomicBool::new(false),
            first_claim,
            next_claim: AtomicU64::new(first_claim.0),
            halted: SetOnce::new(),
            exited: SetOnce::new(),
        }
    }

    /// Wall-clock time at the start, plus a clock that never goes back.
    pub(super) fn now(&self) -> Time {
        self.origin.1 + self.origin.0.elapsed()
    }

    pub(super) fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    /// Sends a letter that carries a call, and waits until its effect is stored.
    pub(super) async fn command(
        &self,
        letter: impl FnOnce(CallId) -> Envelope + Send + 'static,
    ) -> Result<(), Error> {
        let command = self.call(|post, caller| {
            let call = post.next_call();
            post.request(call, letter(call), |post, outcome| post.confirm(caller, outcome));
        });
        command.await
    }

    pub(super) async fn reload(&self, config: Arc<Config>) -> Result<(), Error> {
        let outcome = self.command(|call| Envelope::Root(ToRoot::Reload { call, config })).await;
        match &outcome {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(error) => tracing::warn!(%error, "refused a reload"),
        }
        outcome
    }

    pub(super) fn new_claim(&self) -> AskId {
        AskId(self.next_claim.fetch_add(1, Ordering::Relaxed))
    }

    /// Whether the ask was made by `acquire` or `adopt`.
    pub(super) fn is_claim(&self, ask: AskId) -> bool {
        (self.first_claim..AskId::MASTER).contains(&ask)
    }

    /// Sends past the intake. After a halt the input is dropped.
    pub(super) fn send(&self, input: Input) {
        let _ = self.post.send(input);
    }

    /// Waits for room for `count` items, and returns how much it took.
    pub(super) async fn enter(&self, room: &Room, count: usize) -> Result<u32, Error> {
        // A halt is announced a moment before the intake closes.
        if self.is_halted() {
            return Err(self.error());
        }
        let weight = count.clamp(1, room.size as usize) as u32;
        room.permits.acquire_many(weight).await.map_err(|_| self.error())?.forget();
        Ok(weight)
    }

    /// Runs `errand` on the actors' thread, and waits for what it or its sequel answers.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut Post, Caller<T>) + Send + 'static,
    ) -> Result<T, Error> {
        self.enter(&self.intake, 1).await?;
        let (caller, answer) = oneshot::channel();
        self.send(Input::Errand(Box::new(move |post| errand(post, Caller(caller)))));
        // Whatever holds the sender is dropped when the threads end.
        self.unless_halted(answer).await?.unwrap_or_else(|_| Err(self.error()))
    }

    /// Releases without waiting for room.
    pub(super) fn release_now(&self, container: ContainerId) {
        let mut dropped = self.dropped.lock();
        dropped.push(container);
        if dropped.len() == 1 {
            drop(dropped);
            self.allocator.send(AllocatorMail::Wake);
        }
    }

    /// Refuses new work, and halts once all that came before has had its effect.
    pub(super) fn stop(&self) {
        self.close();
        self.send(Input::Stop);
    }

    /// Stops at once. The first cause is the one that callers get.
    pub(super) fn halt(&self, error: Error) {
        if self.halted.set(error.clone()).is_ok() {
            match error {
                Error::Stopped => tracing::info!("the engine stopped"),
                error => tracing::error!(%error),
            }
            self.close();
        }
    }

    fn close(&self) {
        self.intake.permits.close();
        self.releases.permits.close();
    }

    pub(super) fn is_halted(&self) -> bool {
        self.halted.initialized()
    }

    pub(super) async fn halted(&self) -> Error {
        self.halted.wait().await.clone()
    }

    /// Why the engine takes no more work.
    pub(super) fn error(&self) -> Error {
        self.halted.get().cloned().unwrap_or(Error::Stopped)
    }

    pub(super) async fn unless_halted<F: Future>(&self, work: F) -> Result<F::Output, Error> {
        let (mut work, mut halted) = (pin!(work), pin!(self.halted()));
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => halted.as_mut().poll(context).map(Err),
        })
        .await
    }
}

/// A call that waits for its answer. It holds one place in the intake.
pub(super) struct Caller<T>(oneshot::Sender<Result<T, Error>>);

impl<T> Caller<T> {
    /// If the caller has gone, the value is dropped, which ends an app or releases a grant.
    pub(super) fn answer(self, shared: &Shared, outcome: Result<T, Error>) {
        shared.intake.give_back(1);
        drop(self.0.send(outcome));
    }
}

impl Room {
    fn new(size: u32) -> Self {
        Self { permits: Semaphore::new(size as usize), size }
    }

    pub(super) fn give_back(&self, weight: u32) {
        self.permits.add_permits(weight as usize);
    }
}

impl Deref for Link {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop();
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
