//! An engine's start, overload, failure and shutdown.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use fairweave::policy::{Child, Policies, Policy, SortKey};
use fairweave::record::Saved;
use fairweave::{App, AppEnd, AskId, Config, Engine, Error, EventKind, Queue, Wait};

use crate::common::*;

#[test]
fn engines_in_one_process_are_apart() {
    let (first, second) = (engine(Config::default(), node(1)), engine(Config::default(), node(2)));
    assert!(matches!(first.submit_to("ann", &second.new_stream()).done(), Err(Error::Invalid(_))));
    first.shutdown().done().unwrap();
    assert_eq!(first.submit("ann").done().unwrap_err(), Error::Stopped);
    let app = second.submit("ann").done().unwrap();
    assert_eq!(app.acquire_many(slots(2)).done().unwrap().len(), 2);
}

#[test]
fn a_bad_config_stops_the_start() {
    let config = queues([("a", Queue::new().policy("unregistered"))]);
    assert!(Engine::start(config).unwrap_err().to_string().contains("unregistered"));
}

#[test]
fn a_queues_timer_ends_an_app() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit(App::tenant("ann").lifetime(Duration::from_millis(1))).done().unwrap();
    let last = std::iter::from_fn(|| app.events().next().done().ok()).last().unwrap();
    assert_eq!(last.kind, EventKind::Finished(AppEnd::Expired));
}

#[test]
fn the_read_view_is_the_last_status() {
    let engine = engine(Config::default(), node(1));
    let status = engine.status().done().unwrap();
    assert_eq!((engine.recent_status(), status.nodes.len()), (status, 1));
}

#[test]
fn the_threads_end_with_the_last_handle() {
    let (alive, ended) = mpsc::channel::<()>();
    let sink = move |_| alive.send(()).map_err(io::Error::other);
    let engine = Engine::start_durable(setup(Config::default()), &Saved::default(), sink).unwrap();
    let app = engine.submit("ann").done().unwrap();
    drop(engine);
    app.ask(AskId(1), slots(1)).done().unwrap();
    drop(app);
    assert!(ended.iter().count() >= 2);
}

struct PanicsOnUse;

impl Policy for PanicsOnUse {
    fn key(&self, child: &Child<'_>) -> SortKey {
        assert!(child.used("slots") < 2, "a broken policy");
        SortKey::new(0, 0.0)
    }
}

#[test]
fn a_panic_reaches_every_call_and_handle() {
    let config = Config::builder().default_policy("broken").build().unwrap();
    let policies = Policies::default().with("broken", PanicsOnUse);
    let engine = Engine::start(setup(config).policies(policies)).unwrap();
    engine.add_node("n1", worker(4)).done().unwrap();
    let (line, events) = (engine.worker("n1").done().unwrap(), engine.new_stream());
    let app = engine.submit("ann").done().unwrap();
    let grant = app.acquire(slots(1)).done().unwrap();
    line.commands().done().unwrap();

    let failed = Error::Failed("a broken policy".into());
    assert_eq!(app.acquire_many(slots(3)).done().unwrap_err(), failed);
    assert_eq!(grant.revoked().done().unwrap_err(), failed);
    assert_eq!(events.next().done().unwrap_err(), failed);
    assert_eq!(line.commands().done().unwrap_err(), failed);
    assert_eq!(engine.submit("bob").done().unwrap_err(), failed);
    assert_eq!(engine.release([grant.id()]).done().unwrap_err(), failed);
    assert_eq!(engine.shutdown().done().unwrap_err(), failed);
}

#[test]
fn a_store_that_fails_acknowledges_nothing() {
    let sink = |_| Err(io::Error::other("disk full"));
    let engine = Engine::start_durable(setup(Config::default()), &Saved::default(), sink).unwrap();
    let error = engine.add_node("n1", node(1)).done().unwrap_err();
    assert!(matches!(&error, Error::Failed(why) if why.contains("disk full")), "{error}");
}

#[test]
fn behind_a_stalled_store_asks_wait_and_releases_get_in() {
    let gate = std::sync::Arc::new(std::sync::Mutex::new(()));
    let sink = {
        let gate = gate.clone();
        move |_| gate.lock().map(drop).map_err(|_| io::Error::other("the test failed"))
    };
    let engine = Engine::start_durable(setup(Config::default()), &Saved::default(), sink).unwrap();
    engine.add_node("n1", node(2)).done().unwrap();
    let app = engine.submit("ann").done().unwrap();
    let mut held = app.acquire_many(slots(2)).done().unwrap();
    assert_eq!(app.events().next().done().unwrap().kind, EventKind::Started);
    engine.status().done().unwrap();

    let stalled = gate.lock().unwrap();
    let taken = |total: &u64| app.ask(AskId(1), slots(*total)).wait_for(Duration::ZERO).is_some();
    assert_eq!((1..100_000).take_while(taken).count(), 8192);
    assert_eq!(engine.release([held[0].id()]).wait_for(Duration::ZERO), Some(Ok(())));
    held.pop();
    assert_eq!(app.events().try_next(), None);

    drop(stalled);
    let next = || app.events().next().done().unwrap().kind;
    assert_eq!(granted([next(), next()]).len(), 2);
    assert_eq!(engine.app_status(app.id()).done().unwrap().pending, 8190);
}
