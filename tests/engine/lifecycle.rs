//! An engine's start, overload, failure and shutdown.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use fairweave::config::Preemption;
use fairweave::federation::{MachineList, Registry, ResolverError};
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
fn an_unknown_policy_in_any_template_stops_a_start_or_a_reload() {
    let unknown = || Queue::new().policy("unregistered");
    let open = || Queue::new().other_queues(Queue::new());
    let running = engine(Config::default(), node(1));
    for config in [
        queues([("a", Queue::new().other_queues(unknown()))]),
        queues([("a", Queue::new().other_parents(unknown()))]),
        queues([("a", Queue::new().other_parents(Queue::new().other_queues(unknown())))]),
        queues([("a", open().preset("b", unknown()))]),
        Config::builder()
            .default_policy("unregistered")
            .root(|root| root.policy("fair"))
            .build()
            .unwrap(),
    ] {
        assert!(Engine::start(config.clone()).unwrap_err().to_string().contains("unregistered"));
        assert!(running.reload(config).done().unwrap_err().to_string().contains("unregistered"));
    }
}

#[test]
fn preemption_that_nothing_sets_off_is_refused() {
    let config = Config::builder().preemption(Preemption::for_shares(0.0));
    assert!(config.clone().build().unwrap_err().to_string().contains("share_timeout"));
    config.root(|root| root.share_timeout(Duration::ZERO)).build().unwrap();
}

#[test]
fn the_engine_starts_and_stops_the_resolver() {
    assert!(engine(Config::default(), node(1)).federation().is_none());
    let folder = tempfile::tempdir().unwrap();
    let list = folder.path().join("machines");
    let config = Config::builder().machine_list(&list).resolver_class("own").build().unwrap();
    assert!(Engine::start(config.clone()).unwrap_err().to_string().contains("\"own\""));
    let registry = Registry::default().register("own", |list| MachineList::new(list.unwrap()));
    let setup = setup(config).resolvers(registry);
    assert!(Engine::start(setup.clone()).unwrap_err().to_string().contains("cannot read"));

    std::fs::write(list, "n1, east, r1").unwrap();
    let engine = Engine::start(setup).unwrap();
    let federation = engine.federation().unwrap();
    assert_eq!(federation.reload().done().unwrap().version, 2);
    engine.shutdown().done().unwrap();
    assert_eq!(federation.reload().done(), Err(ResolverError::Stopped));
    assert_eq!(federation.resolver().sub_cluster_of_node("n1").unwrap(), "east");
}

#[test]
fn a_shutdown_answers_the_queries_made_before_it() {
    for _ in 0..50 {
        let engine = engine(Config::default(), node(1));
        let mut queries: Vec<_> = (0..1000).map(|_| Box::pin(engine.work())).collect();
        queries.retain_mut(|query| query.wait_for(Duration::ZERO).is_none());
        engine.shutdown().wait_for(Duration::ZERO);
        assert!(queries.into_iter().rev().all(|query| query.done().is_ok()));
    }
}

#[tokio::test]
async fn a_task_that_has_spent_its_budget_still_gets_the_answers_from_before_a_shutdown() {
    let engine = engine(Config::default(), node(1));
    let mut queries: Vec<_> = (0..1000).map(|_| Box::pin(engine.work())).collect();
    queries.retain_mut(|query| query.wait_for(Duration::ZERO).is_none());
    engine.shutdown().done().unwrap();
    for query in queries {
        query.await.unwrap();
    }
}

#[test]
fn a_queues_timer_ends_an_app() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit(App::tenant("ann").lifetime(Duration::ZERO)).done().unwrap();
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
    assert!(std::iter::from_fn(|| ended.recv_timeout(HUNG).ok()).count() >= 2);
    assert_eq!(ended.try_recv(), Err(mpsc::TryRecvError::Disconnected));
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
    let (worker, events) = (engine.worker("n1").done().unwrap(), engine.new_stream());
    let app = engine.submit("ann").done().unwrap();
    let grant = app.acquire(slots(1)).done().unwrap();
    worker.commands().done().unwrap();

    let failed = Error::Failed("a broken policy".into());
    assert_eq!(app.acquire_many(slots(3).gang(1)).done().unwrap_err(), failed);
    assert_eq!(grant.revoked().done().unwrap_err(), failed);
    assert_eq!(events.next().done().unwrap_err(), failed);
    assert_eq!(worker.commands().done().unwrap_err(), failed);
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

#[test]
fn a_grant_that_is_on_its_way_when_its_caller_gives_up_is_released() {
    let (gate, (storing, stores)) =
        (std::sync::Arc::new(std::sync::Mutex::new(())), mpsc::channel());
    let sink = {
        let gate = gate.clone();
        move |_| {
            let _ = storing.send(());
            gate.lock().map(drop).map_err(|_| io::Error::other("the test failed"))
        }
    };
    let engine = Engine::start_durable(setup(Config::default()), &Saved::default(), sink).unwrap();
    engine.add_node("n1", node(1)).done().unwrap();
    let app = engine.submit("ann").done().unwrap();
    engine.status().done().unwrap();
    stores.try_iter().for_each(drop);

    let stalled = gate.lock().unwrap();
    let granted_but_not_stored = begin(app.acquire(slots(1)));
    stores.recv_timeout(HUNG).unwrap();
    drop(granted_but_not_stored);
    drop(stalled);
    assert_eq!(engine.work().done().unwrap().grants, 1);
    assert_eq!(engine.status().done().unwrap().nodes[0].containers, 0);
}
