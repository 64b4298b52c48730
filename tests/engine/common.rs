//! What the tests share.

use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use fairweave::{
    AppId, Ask, AskId, Config, ContainerId, Engine, Error, EventKind, Node, Queue, Reason,
    ReasonCode, Scheduler, Setup, Time, Wait,
};

/// Only a test that has hung ever waits this long.
pub const HUNG: Duration = Duration::from_secs(30);

pub trait Done: Future + Sized {
    /// Blocks on a call, and fails the test if it never ends.
    fn done(self) -> Self::Output {
        self.wait_for(HUNG).expect("the call hangs")
    }
}

impl<F: Future> Done for F {}

/// Starts a call and leaves it waiting.
pub fn begin<F: Future>(call: F) -> Pin<Box<F>> {
    let mut call = Box::pin(call);
    assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    call
}

/// Every test runs under the checker of the promises.
pub fn setup(config: Config) -> Setup {
    Setup::new(config).check_promises()
}

pub fn slots(count: u64) -> Ask {
    Ask::many(count, [("slots", 1)])
}

pub fn node(slots: u64) -> Node {
    Node::new([("slots", slots)])
}

pub fn worker(slots: u64) -> Node {
    node(slots).worker(Duration::from_secs(600))
}

/// A config with these children of root and no others.
pub fn queues<const N: usize>(queues: [(&str, Queue); N]) -> Config {
    let declare =
        |config: fairweave::config::ConfigBuilder, (name, queue)| config.queue(name, queue);
    queues.into_iter().fold(Config::builder(), declare).build().unwrap()
}

/// A scheduler with the one node `n1`.
pub fn scheduler(config: Config, n1: Node) -> Scheduler {
    let mut scheduler = Scheduler::new(setup(config).records()).unwrap();
    scheduler.add_node("n1", n1).unwrap();
    scheduler
}

/// An engine with the one node `n1`.
pub fn engine(config: Config, n1: Node) -> Engine {
    let engine = Engine::start(setup(config)).unwrap();
    engine.add_node("n1", n1).done().unwrap();
    engine
}

/// Schedules, and takes all events but `Started`.
pub fn step_at(scheduler: &mut Scheduler, now: Time) -> Vec<EventKind> {
    scheduler.schedule(now);
    scheduler.events().map(|event| event.kind).filter(|kind| *kind != EventKind::Started).collect()
}

pub fn step(scheduler: &mut Scheduler) -> Vec<EventKind> {
    step_at(scheduler, Time::ZERO)
}

pub fn granted(events: impl IntoIterator<Item = EventKind>) -> Vec<ContainerId> {
    let id =
        |kind| if let EventKind::Granted(container) = kind { Some(container.id()) } else { None };
    events.into_iter().filter_map(id).collect()
}

/// Submits a tenant's app that asks for slots under id 1, and schedules.
pub fn run(scheduler: &mut Scheduler, tenant: &str, count: u64) -> (AppId, Vec<ContainerId>) {
    let app = scheduler.submit(tenant).unwrap();
    scheduler.ask(app, AskId(1), slots(count)).unwrap();
    (app, granted(step(scheduler)))
}

pub fn paths(scheduler: &mut Scheduler) -> Vec<String> {
    scheduler.queues().into_iter().map(|queue| queue.path).collect()
}

pub fn used(scheduler: &mut Scheduler, path: &str) -> u64 {
    scheduler.queues().iter().find(|queue| queue.path == path).unwrap().used.get("slots")
}

#[track_caller]
pub fn reason<T: Debug>(outcome: Result<T, Error>) -> Reason {
    match outcome {
        Err(Error::Refused(reason)) => *reason,
        other => panic!("expected a refusal, not {other:?}"),
    }
}

#[track_caller]
pub fn code<T: Debug>(outcome: Result<T, Error>) -> ReasonCode {
    reason(outcome).code
}
