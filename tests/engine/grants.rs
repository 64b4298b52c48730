//! `acquire` and its grants.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fairweave::config::Preemption;
use fairweave::{
    AppEnd, Ask, AskId, Config, EndCause, Engine, Error, EventKind, Queue, ReasonCode,
};

use crate::common::*;

/// Containers that run, and containers that are waited for.
fn counts(engine: &Engine) -> (u64, u64) {
    let status = engine.status().done().unwrap();
    status.apps.iter().fold((0, 0), |sum, app| (sum.0 + app.running, sum.1 + app.pending))
}

#[test]
fn dropping_a_grant_serves_the_next_caller() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit("ann").done().unwrap();
    let first = app.acquire(slots(1).tag(7)).done().unwrap();
    assert_eq!((first.node(), first.tag()), ("n1", 7));
    let second = begin(app.acquire(slots(1)));
    assert_eq!(app.explain().done().unwrap().unwrap().code, ReasonCode::NoRoom);
    drop(first);
    assert!(!second.done().unwrap().is_revoked());
}

#[test]
fn callers_for_many_never_hold_a_part_each_and_their_grants_end_alone() {
    let engine = engine(Config::default(), node(4));
    engine.add_node("other", node(4)).done().unwrap();
    let [ann, bob, eve] = ["ann", "bob", "eve"].map(|user| engine.submit(user).done().unwrap());
    let all = eve.acquire_many(slots(8)).done().unwrap();
    let (first, second) = (begin(ann.acquire_many(slots(6))), begin(bob.acquire_many(slots(6))));
    assert_eq!(counts(&engine), (8, 12));
    drop(all);
    drop(first.done().unwrap());

    let held = second.done().unwrap();
    let kept = held.iter().filter(|grant| grant.node() != "other").count();
    engine.remove_node("other").done().unwrap();
    assert_eq!((kept, counts(&engine)), (4, (4, 0)));
}

#[test]
fn dropping_the_future_cancels_the_ask_and_a_grant_that_raced_it() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit("ann").done().unwrap();
    let half_met = begin(app.acquire_many(slots(2).gang(1).patient()));
    assert_eq!(counts(&engine), (1, 1));
    drop(half_met);
    // The freed slot may be granted again before the cancel arrives. That grant is given back by the next query.
    assert_eq!(counts(&engine).1, 0);
    assert_eq!(counts(&engine), (0, 0));
    for _ in 0..500 {
        let mut racing = Box::pin(app.acquire(slots(1)));
        drop(racing.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    }
    drop(app.acquire(slots(1)).done().unwrap());
    assert_eq!(counts(&engine), (0, 0));
}

#[test]
fn what_cannot_run_fails_at_once_unless_it_is_patient() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit("ann").done().unwrap();
    let large = || Ask::one([("slots", 2)]);
    let why = reason(app.acquire(large()).done());
    assert_eq!((why.code, why.waiting_helps), (ReasonCode::TooLarge, false));
    assert_eq!(counts(&engine), (0, 0));
    let patient = begin(app.acquire(large().patient()));
    assert_eq!(counts(&engine), (0, 1));
    engine.resize_node("n1", [("slots", 2)]).done().unwrap();
    assert_eq!(patient.done().unwrap().node(), "n1");
    assert!(matches!(app.acquire(slots(2)).done(), Err(Error::Invalid(_))));
}

#[test]
fn try_acquire_grants_all_or_leaves_nothing() {
    let engine = engine(Config::default(), node(3));
    let app = engine.submit("ann").done().unwrap();
    let held = app.try_acquire_many(slots(2)).done().unwrap();
    assert!(reason(app.try_acquire_many(slots(2)).done()).waiting_helps);
    assert_eq!(counts(&engine), (2, 0));
    drop(held);
    assert_eq!(app.try_acquire_many(slots(3)).done().unwrap().len(), 3);
}

#[test]
fn a_grant_learns_why_it_was_revoked() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit("ann").done().unwrap();
    let lost = app.acquire(slots(1)).done().unwrap();
    let revoked = begin(lost.revoked());
    engine.remove_node("n1").done().unwrap();
    assert_eq!((revoked.done(), lost.notice().done()), (Ok(EndCause::NodeLost), None));

    engine.add_node("n2", node(1)).done().unwrap();
    let adopted = app.adopt("n2", slots(1)).done().unwrap();
    let waiting = begin(app.acquire(slots(1)));
    engine.kill(app.id()).done().unwrap();
    assert_eq!(adopted.revoked().done(), Ok(EndCause::AppEnded));
    assert_eq!(waiting.done().unwrap_err(), Error::UnknownApp(app.id()));
}

#[test]
fn a_killed_apps_handles_do_not_wait_for_its_slowest_worker() {
    let engine = engine(Config::default(), worker(1));
    let app = engine.submit("ann").done().unwrap();
    let _never_reported = app.acquire(slots(1)).done().unwrap();
    engine.add_node("n2", node(1)).done().unwrap();
    let given_away = app.acquire(slots(1)).done().unwrap();
    let waiting = begin(app.acquire(slots(1)));
    engine.kill(app.id()).done().unwrap();
    assert!(given_away.is_revoked());
    assert_eq!(waiting.done().unwrap_err(), Error::UnknownApp(app.id()));
    assert_eq!(app.try_acquire(slots(1)).done().unwrap_err(), Error::UnknownApp(app.id()));
}

/// A task of an executor that has shut down: waking it drops it.
struct Orphan(Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>);

impl Wake for Orphan {
    fn wake(self: Arc<Self>) {
        drop(self.0.lock().unwrap().take());
    }
}

fn orphan(task: impl Future<Output = ()> + Send + 'static) {
    let orphan = Arc::new(Orphan(Mutex::new(Some(Box::pin(task)))));
    let waker = Waker::from(orphan.clone());
    let mut task = orphan.0.lock().unwrap();
    assert!(task.as_mut().unwrap().as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn a_task_may_be_dropped_inside_its_wake() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit("ann").done().unwrap();
    let (grant, waiter) = (app.acquire(slots(1)).done().unwrap(), app.clone());
    orphan(async move { drop(grant.revoked().await) });
    orphan(async move { drop(waiter.acquire(slots(1).patient()).await) });
    engine.remove_node("n1").done().unwrap();
    engine.add_node("n2", node(1)).done().unwrap();
    assert_eq!(counts(&engine), (0, 0));
}

#[test]
fn a_victim_gets_notice_and_can_step_aside() {
    let owed = Queue::new().guarantee([("slots", 1)]).guarantee_timeout(Duration::ZERO);
    let hour = Duration::from_secs(3600);
    let preemption = Preemption::for_shares(0.0).interval(hour).notice(hour);
    let config = Config::builder().queue("owed", owed).other_queues(Queue::new().weight(0.01));
    let engine = engine(config.preemption(preemption).build().unwrap(), node(1));
    let victim = engine.submit("ann").done().unwrap().acquire(slots(1)).done().unwrap();
    let owed = engine.submit("owed").done().unwrap();
    let waiting = begin(owed.acquire(slots(1)));
    let deadline = victim.notice().done().unwrap();
    assert!(deadline > engine.now() && victim.deadline() == Some(deadline));
    drop(victim);
    assert_eq!(waiting.done().unwrap().node(), "n1");
}

#[test]
fn a_notice_that_races_a_dropped_grant_stays_out_of_the_stream() {
    let owed = Queue::new().guarantee([("slots", 2)]).guarantee_timeout(Duration::ZERO);
    let hour = Duration::from_secs(3600);
    let preemption = Preemption::for_shares(0.0).interval(hour).notice(hour);
    let config = Config::builder().queue("owed", owed).other_queues(Queue::new().weight(0.01));
    let config = config.preemption(preemption).build().unwrap();
    // No event leaves before it is stored, so the store can drop the grant while one is on its way.
    let victim = Arc::new(Mutex::new(None));
    let held = victim.clone();
    let store = move |records: Vec<_>| {
        if serde_json::to_string(&records)?.contains("\"notice\"") {
            drop(held.lock().unwrap().take());
        }
        Ok(())
    };
    let engine = Engine::start_durable(setup(config), &Default::default(), store).unwrap();
    engine.add_node("n1", node(2)).done().unwrap();
    let app = engine.submit("ann").done().unwrap();
    let next = || app.events().next().done().unwrap().kind;
    *victim.lock().unwrap() = Some(app.acquire(slots(1)).done().unwrap());
    app.ask(AskId(1), slots(1)).done().unwrap();
    let streamed = granted([next(), next()])[0];

    let owed = engine.submit("owed").done().unwrap();
    let _waiting = begin(owed.acquire(Ask::one([("slots", 2)])));
    assert!(matches!(next(), EventKind::Notice { container, .. } if container == streamed));
    assert!(victim.lock().unwrap().is_none());
    app.finish().done().unwrap();
    assert_eq!(next(), EventKind::Finished(AppEnd::Done));
}

#[test]
fn an_app_ends_with_its_last_handle_or_grant_unless_detached() {
    let engine = engine(Config::default(), node(1));
    let grant = engine.submit("ann").done().unwrap().acquire(slots(1)).done().unwrap();
    let kept = engine.submit("bob").done().unwrap().detach();
    assert_eq!(engine.status().done().unwrap().apps.len(), 2);
    drop(grant);
    drop(engine.app(kept).done().unwrap());
    let status = engine.status().done().unwrap();
    assert_eq!(status.apps.iter().map(|app| app.id).collect::<Vec<_>>(), [kept]);
    engine.app(kept).done().unwrap().finish().done().unwrap();
    assert_eq!(engine.app(kept).done().unwrap_err(), Error::UnknownApp(kept));
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_of_the_hosts_runtime_never_hold_more_than_there_is() {
    let engine = Engine::start(setup(Config::default())).unwrap();
    engine.add_node("n1", node(3)).await.unwrap();
    let (holders, mut tasks) = (Arc::new(AtomicU64::new(0)), tokio::task::JoinSet::new());
    for task in 0..40 {
        let (engine, holders) = (engine.clone(), holders.clone());
        tasks.spawn(async move {
            let app = engine.submit(format!("tenant{}", task % 4)).await.unwrap();
            for _ in 0..20 {
                let _grant = app.acquire(slots(1)).await.unwrap();
                assert!(holders.fetch_add(1, Ordering::SeqCst) < 3);
                tokio::task::yield_now().await;
                holders.fetch_sub(1, Ordering::SeqCst);
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(engine.work().await.unwrap().grants, 800);
    engine.shutdown().await.unwrap();
}
