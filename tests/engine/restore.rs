//! Every machine can be rebuilt from the records.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fairweave::record::{Record, Saved};
use fairweave::{
    App, AppEnd, AskId, Command, Config, Engine, Error, EventKind, Heartbeat, NodeState, Queue,
    ReasonCode, Scheduler, Time, Wait,
};

use crate::common::*;

/// The records go through their stored form.
fn saved(scheduler: &mut Scheduler) -> Saved {
    let text = serde_json::to_string(&scheduler.take_records()).unwrap();
    let mut saved = Saved::default();
    saved.extend(serde_json::from_str::<Vec<Record>>(&text).unwrap());
    saved
}

#[test]
fn a_restored_scheduler_carries_on() {
    let config = Config::builder().queue("paid", Queue::new()).other_queues(Queue::new());
    let config = config.build().unwrap();
    let mut old = scheduler(config.clone(), node(2));
    old.add_node("w", worker(1)).unwrap();
    old.add_node("empty", node(1)).unwrap();
    old.drain_node("empty", true).unwrap();
    let (ann, held) = run(&mut old, "ann@example.com", 4);
    let (bob, _) = run(&mut old, "bob", 1);
    old.move_app(bob, "paid").unwrap();
    let brief = old.submit(App::tenant("cy").lifetime(Duration::from_secs(9))).unwrap();
    let (_, Command::Launch { container: stopping, .. }) = old.commands("w").unwrap()[0] else {
        panic!("the worker was given no container")
    };
    old.release(stopping);
    step(&mut old);

    let mut new = Scheduler::restore(setup(config), &saved(&mut old), Time::ZERO).unwrap();
    assert_eq!(step(&mut new), []);
    assert_eq!(new.status(), old.status());
    assert_eq!(new.commands("w").unwrap(), [(1, Command::Stop { container: stopping })]);
    assert!(new.submit("dee").unwrap() > brief);

    new.ask(ann, AskId(1), slots(4)).unwrap();
    new.heartbeat("w", Heartbeat::new().exited([stopping])).unwrap();
    held.iter().for_each(|&container| new.release(container));
    let fresh = granted(step(&mut new));
    assert_eq!(fresh.len(), 2);
    assert!(fresh.iter().all(|container| !held.contains(container)));
    assert_eq!(step_at(&mut new, Time::from_secs(9)), [EventKind::Finished(AppEnd::Expired)]);
    assert_eq!(new.deadline(), Some(Time::from_secs(600)));
}

#[test]
fn event_numbers_go_on_after_a_restore() {
    let mut old = scheduler(Config::default(), node(1));
    let (app, _) = run(&mut old, "ann", 1);
    let mut new =
        Scheduler::restore(setup(Config::default()), &saved(&mut old), Time::ZERO).unwrap();
    new.kill(app).unwrap();
    new.schedule(Time::ZERO);
    assert_eq!(new.events().map(|event| event.number).collect::<Vec<_>>(), [3]);
}

#[test]
fn a_queue_that_the_new_config_lacks_drains() {
    let team = Queue::new().queue("etl", Queue::new());
    let mut old = scheduler(queues([("team", team)]), node(1));
    let app = old.submit(App::new("ann").queue("team.etl")).unwrap();
    let saved = saved(&mut old);
    let restore = |config| Scheduler::restore(setup(config), &saved, Time::ZERO);
    assert_eq!(code(restore(queues([("team", Queue::new())]))), ReasonCode::QueueBusy);

    let mut new = restore(queues([("b", Queue::new())])).unwrap();
    assert_eq!(code(new.submit(App::new("bob").queue("team.etl"))), ReasonCode::QueueStopped);
    new.finish(app).unwrap();
    step(&mut new);
    assert_eq!(paths(&mut new), ["root", "root.b"]);
}

fn durable(store: &Arc<Mutex<Saved>>) -> Engine {
    let (saved, store) = (store.lock().unwrap().clone(), store.clone());
    let sink = move |records| {
        store.lock().unwrap().extend(records);
        Ok(())
    };
    Engine::start_durable(setup(Config::default()), &saved, sink).unwrap()
}

#[test]
fn a_restarted_engine_keeps_containers_and_forgets_callers_of_acquire() {
    let store = Arc::default();
    let old = durable(&store);
    old.add_node("n1", node(1)).done().unwrap();
    let app = old.submit("ann").done().unwrap();
    let grant = app.acquire(slots(1)).done().unwrap();
    let mut waiting = Box::pin(app.acquire(slots(1)));
    assert!(waiting.as_mut().wait_for(Duration::ZERO).is_none());
    app.ask(AskId(1), slots(1)).done().unwrap();
    old.shutdown().done().unwrap();
    assert_eq!(waiting.done().unwrap_err(), Error::Stopped);

    let new = durable(&store);
    let status = new.app_status(app.id()).done().unwrap();
    assert_eq!((status.running, status.pending), (1, 1));
    let again = new.app(app.id()).done().unwrap();
    new.release([grant.id()]).done().unwrap();
    let next = granted([again.events().next().done().unwrap().kind]);
    new.release(next).done().unwrap();
    assert_ne!(again.acquire(slots(1)).done().unwrap().id(), grant.id());
}

#[test]
fn a_lost_node_comes_back_as_drained_as_it_was_left() {
    for (before, after) in [(true, true), (false, true), (true, false)] {
        let (mut old, now) = (scheduler(Config::default(), worker(1)), Time::from_secs(700));
        old.drain_node("n1", before).unwrap();
        step_at(&mut old, now);
        old.drain_node("n1", after).unwrap();

        let mut new = Scheduler::restore(setup(Config::default()), &saved(&mut old), now).unwrap();
        assert_eq!(new.node("n1").unwrap().state, NodeState::Lost);
        new.add_node("n1", worker(1)).unwrap();
        let state = if after { NodeState::Draining } else { NodeState::Running };
        assert_eq!(new.node("n1").unwrap().state, state);
    }
}

#[test]
fn a_drained_node_comes_back_as_healthy_as_it_was_left() {
    for (before, after) in [(false, false), (true, false), (false, true)] {
        let mut old = scheduler(Config::default(), worker(1));
        old.heartbeat("n1", Heartbeat::new().healthy(before)).unwrap();
        old.drain_node("n1", true).unwrap();
        old.heartbeat("n1", Heartbeat::new().healthy(after)).unwrap();

        let saved = saved(&mut old);
        let mut new = Scheduler::restore(setup(Config::default()), &saved, Time::ZERO).unwrap();
        assert_eq!(new.node("n1").unwrap().state, NodeState::Draining);
        new.drain_node("n1", false).unwrap();
        let state = if after { NodeState::Running } else { NodeState::Unhealthy };
        assert_eq!(new.node("n1").unwrap().state, state, "{before} {after}");
    }
}
