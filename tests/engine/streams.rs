//! Batches, event streams and workers.

use std::collections::BTreeMap;
use std::time::Duration;

use fairweave::{
    AppEnd, AskId, Command, Config, EndCause, Error, EventKind, Heartbeat, NodeState, ReasonCode,
};

use crate::common::*;

#[test]
fn one_stream_carries_many_apps_each_in_order() {
    let engine = engine(Config::default(), node(30));
    let events = engine.new_stream();
    for tenant in ["ann", "bob", "cy"] {
        let app = engine.submit_to(tenant, &events).done().unwrap();
        app.ask_batch((0..5).map(|id| (AskId(id), slots(2)))).done().unwrap();
        app.detach();
    }
    let mut all = Vec::new();
    while all.len() < 33 {
        events.next_batch(&mut all).done().unwrap();
    }
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    all.iter().for_each(|event| numbers.entry(event.app).or_default().push(event.number));
    assert_eq!(numbers.into_values().collect::<Vec<_>>(), vec![Vec::from_iter(1..=11); 3]);
    engine.release(granted(all.into_iter().map(|event| event.kind))).done().unwrap();
    assert_eq!(engine.status().done().unwrap().nodes[0].containers, 0);
    assert_eq!(events.try_next(), None);
}

#[test]
fn an_apps_own_stream_ends_after_its_last_event() {
    let engine = engine(Config::default(), node(1));
    let app = engine.submit("ann").done().unwrap();
    let (events, id) = (app.events(), app.id());
    assert!(matches!(engine.submit_to("bob", &events).done(), Err(Error::Invalid(_))));
    assert!(matches!(app.ask(AskId(1 << 63), slots(1)).done(), Err(Error::Invalid(_))));
    assert_eq!(events.next().done().unwrap().kind, EventKind::Started);
    drop(app);
    assert_eq!(events.next().done().unwrap().kind, EventKind::Finished(AppEnd::Done));
    assert_eq!(events.next().done(), Err(Error::UnknownApp(id)));
}

#[test]
fn an_app_that_stops_reading_gets_no_more_until_it_reads() {
    let engine = engine(Config::default(), node(17_000));
    let app = engine.submit("ann").done().unwrap();
    app.ask(AskId(1), slots(17_001)).done().unwrap();
    while app.explain().done().unwrap().unwrap().code != ReasonCode::NotReading {}
    engine.add_node("n2", node(1)).done().unwrap();
    assert_eq!(app.explain().done().unwrap().unwrap().code, ReasonCode::NotReading);
    let mut all = Vec::new();
    while all.len() < 1 + 17_001 {
        app.events().next_batch(&mut all).done().unwrap();
    }
    assert!(all.iter().map(|event| event.number).eq(1..=17_002));
}

#[test]
fn a_worker_launches_stops_and_reports() {
    let engine = engine(Config::default(), worker(1));
    let line = engine.worker("n1").done().unwrap();
    let app = engine.submit("ann").done().unwrap();
    let container = app.acquire(slots(1)).done().unwrap().id();
    assert_eq!(engine.status().done().unwrap().nodes[0].containers, 1);
    let commands = line.commands().done().unwrap();
    assert!(matches!(commands[0], (1, Command::Launch { .. })));
    assert_eq!(commands[1..], [(2, Command::Stop { container })]);
    line.heartbeat(Heartbeat::new().acknowledge(2).exited([container])).done().unwrap();
    let grant = app.acquire(slots(1)).done().unwrap();
    line.heartbeat(Heartbeat::new().exited([grant.id()])).done().unwrap();
    assert_eq!(grant.revoked().done(), Ok(EndCause::Exited));

    engine.remove_node("n1").done().unwrap();
    assert_eq!(line.heartbeat(Heartbeat::new()).done(), Err(Error::UnknownNode("n1".into())));
}

#[test]
fn the_sweep_finds_a_silent_worker_and_a_heartbeat_brings_it_back() {
    let engine = engine(Config::default(), worker(1));
    let line = engine.worker("n1").done().unwrap();
    let grant = engine.submit("ann").done().unwrap().acquire(slots(1)).done().unwrap();
    engine.add_node("n1", node(1).worker(Duration::ZERO)).done().unwrap();
    line.heartbeat(Heartbeat::new()).done().unwrap();
    assert_eq!(grant.revoked().done(), Ok(EndCause::NodeLost));
    line.heartbeat(Heartbeat::new()).done().unwrap();
    assert_eq!(engine.status().done().unwrap().nodes[0].state, NodeState::Running);
}
