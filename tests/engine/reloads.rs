//! Reloads, moves and changes to one queue.

use std::thread;

use fairweave::{App, Ask, AskId, Config, Error, EventKind, Queue, QueueName, ReasonCode};

use crate::common::*;

fn a_and_b() -> Config {
    queues([("a", Queue::new()), ("b", Queue::new())])
}

#[test]
fn a_removed_queue_drains() {
    let mut scheduler = scheduler(a_and_b(), node(4));
    let (app, _) = run(&mut scheduler, "a", 1);
    scheduler.reload(queues([("c", Queue::new())])).unwrap();
    assert_eq!(paths(&mut scheduler), ["root", "root.a", "root.c"]);
    assert_eq!(code(scheduler.submit("a")), ReasonCode::QueueStopped);
    scheduler.ask(app, AskId(2), slots(1)).unwrap();
    assert_eq!(granted(step(&mut scheduler)).len(), 1);
    scheduler.finish(app).unwrap();
    step(&mut scheduler);
    assert_eq!(paths(&mut scheduler), ["root", "root.c"]);
}

#[test]
fn a_draining_queue_can_be_declared_again() {
    let team = || queues([("team", Queue::new().queue("etl", Queue::new()))]);
    let mut scheduler = scheduler(team(), node(4));
    scheduler.submit(App::new("ann").queue("team.etl")).unwrap();
    scheduler.reload(a_and_b()).unwrap();
    scheduler.reload(team()).unwrap();
    scheduler.submit(App::new("bob").queue("team.etl")).unwrap();
    assert_eq!(paths(&mut scheduler), ["root", "root.team", "root.team.etl"]);
}

#[test]
fn a_refused_reload_changes_nothing() {
    let mut scheduler = scheduler(a_and_b(), node(4));
    run(&mut scheduler, "a", 1);
    let before = scheduler.status();
    let parent = || Queue::new().queue("child", Queue::new());
    assert_eq!(code(scheduler.reload(queues([("a", parent())]))), ReasonCode::QueueBusy);
    assert!(scheduler.reload(queues([("c", Queue::new().policy("unregistered"))])).is_err());
    assert_eq!(scheduler.status(), before);

    scheduler.reload(queues([("a", Queue::new()), ("b", parent())])).unwrap();
    scheduler.submit(App::new("ann").queue("b.child")).unwrap();
    assert_eq!(code(scheduler.reload(a_and_b())), ReasonCode::QueueBusy);
}

/// YUNIKORN-2169.
#[test]
fn a_maximum_that_a_reload_removes_is_gone() {
    let mut scheduler = scheduler(queues([("a", Queue::new().max([("slots", 4)]))]), node(16));
    scheduler.reload(a_and_b()).unwrap();
    let mut fresh = crate::common::scheduler(a_and_b(), node(16));
    assert_eq!(run(&mut scheduler, "a", 8).1.len(), 8);
    run(&mut fresh, "a", 8);
    assert_eq!(scheduler.status(), fresh.status());
}

#[test]
fn a_moved_app_lives_by_its_new_queues_rules_through_reloads() {
    let limited = |most| {
        let b = Queue::new().max_allocation([("slots", most)]);
        Config::builder().queue("b", b).other_queues(Queue::new()).build().unwrap()
    };
    let mut scheduler = scheduler(limited(1), node(8));
    let (app, _) = run(&mut scheduler, "ann", 2);
    scheduler.move_app(app, "b").unwrap();
    assert_eq!(step(&mut scheduler), [EventKind::Moved { queue: "root.b".into() }]);
    assert_eq!(paths(&mut scheduler), ["root", "root.b"]);
    assert_eq!(used(&mut scheduler, "root.b"), 2);

    // Another tenant comes while the app's first queue is gone.
    run(&mut scheduler, "bob", 1);
    scheduler.ask(app, AskId(2), Ask::one([("slots", 2)])).unwrap();
    assert!(matches!(step(&mut scheduler)[..], [EventKind::Refused { .. }]));
    scheduler.reload(limited(2)).unwrap();
    scheduler.ask(app, AskId(3), Ask::one([("slots", 2)])).unwrap();
    assert_eq!(granted(step(&mut scheduler)).len(), 1);

    scheduler.move_app(app, "ann@example.com").unwrap();
    assert_eq!(scheduler.queue_of(app), Some("root.ann@example%2Ecom"));
    scheduler.kill(app).unwrap();
    step(&mut scheduler);
    assert_eq!(paths(&mut scheduler), ["root", "root.b", "root.bob"]);
}

#[test]
fn a_move_needs_an_open_leaf_with_a_place() {
    let (stopped, full) = (Queue::new().stopped(true), Queue::new().max_apps(0));
    let config = queues([("a", Queue::new()), ("stopped", stopped), ("full", full)]);
    let mut scheduler = scheduler(config, node(1));
    let (app, _) = run(&mut scheduler, "a", 1);
    assert_eq!(code(scheduler.move_app(app, "stopped")), ReasonCode::QueueStopped);
    assert_eq!(code(scheduler.move_app(app, QueueName::path("root"))), ReasonCode::NoQueue);
    assert_eq!(code(scheduler.move_app(app, "full")), ReasonCode::AppCap);
    assert!(matches!(scheduler.move_app(app, "x"), Err(Error::UnknownQueue { .. })));
    scheduler.reload(queues([("a", Queue::new())])).unwrap();
    assert_eq!(paths(&mut scheduler), ["root", "root.a"]);
}

#[test]
fn a_tenants_own_setting_outlasts_its_idle_spells() {
    let mut scheduler = scheduler(Config::default(), node(8));
    scheduler.set_max("ann@example.com", [("slots", 2)]).unwrap();
    for _ in 0..2 {
        let (app, held) = run(&mut scheduler, "ann@example.com", 8);
        assert_eq!(held.len(), 2);
        scheduler.finish(app).unwrap();
    }
    assert_eq!(run(&mut scheduler, "bob", 8).1.len(), 8);
}

#[test]
fn one_call_changes_a_weight() {
    let mut scheduler = scheduler(a_and_b(), node(8));
    scheduler.set_weight("a", 3.0).unwrap();
    assert!(matches!(scheduler.set_weight("a", f64::NAN), Err(Error::Invalid(_))));
    assert!(matches!(scheduler.set_weight("c", 1.0), Err(Error::UnknownQueue { .. })));
    let app = scheduler.submit("b").unwrap();
    scheduler.ask(app, AskId(1), slots(8)).unwrap();
    run(&mut scheduler, "a", 8);
    assert_eq!((used(&mut scheduler, "root.a"), used(&mut scheduler, "root.b")), (6, 2));
}

/// YARN-11191, with moves and submissions in the race too.
#[test]
fn grants_go_on_while_the_config_is_reloaded() {
    let engine = engine(Config::default(), node(2));
    let with_a = Config::builder().queue("a", Queue::new()).other_queues(Queue::new());
    let configs = [with_a.build().unwrap(), Config::default()];
    thread::scope(|threads| {
        for (tenant, other) in [("a", "b"), ("b", "c"), ("c", "a")] {
            let engine = &engine;
            threads.spawn(move || {
                for _ in 0..50 {
                    let app = engine.submit(tenant).done().unwrap();
                    let grant = app.acquire(slots(1)).done().unwrap();
                    engine.move_app(app.id(), other).done().unwrap();
                    assert_eq!(app.queue(), format!("root.{other}"));
                    drop(grant);
                    app.finish().done().unwrap();
                }
            });
        }
        for config in configs.iter().cycle().take(100) {
            engine.reload(config.clone()).done().unwrap();
        }
    });
    engine.reload(Config::default()).done().unwrap();
    let status = engine.status().done().unwrap();
    assert_eq!((status.queues.len(), status.apps.len(), status.nodes[0].containers), (1, 0, 0));
    engine.shutdown().done().unwrap();
}
