//! Batches, event streams and workers.

use std::collections::BTreeMap;

use fairweave::{
    AppEnd, AskId, Command, Config, EndCause, Error, EventKind, Heartbeat, ReasonCode,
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
    let worker = engine.worker("n1").done().unwrap();
    let app = engine.submit("ann").done().unwrap();
    let container = app.acquire(slots(1)).done().unwrap().id();
    assert_eq!(engine.status().done().unwrap().nodes[0].containers, 1);
    let commands = worker.commands().done().unwrap();
    assert!(matches!(commands[0], (1, Command::Launch { .. })));
    assert_eq!(commands[1..], [(2, Command::Stop { container })]);
    worker.heartbeat(Heartbeat::new().acknowledge(2).exited([container])).done().unwrap();
    let grant = app.acquire(slots(1)).done().unwrap();
    worker.heartbeat(Heartbeat::new().exited([grant.id()])).done().unwrap();
    assert_eq!(grant.revoked().done(), Ok(EndCause::Exited));

    engine.remove_node("n1").done().unwrap();
    assert_eq!(worker.heartbeat(Heartbeat::new()).done(), Err(Error::UnknownNode("n1".into())));
}

#[test]
fn a_channel_carries_every_event_and_ends_with_the_engine() {
    let engine = engine(Config::default(), node(3000));
    let events = engine.new_stream();
    let app = engine.submit_to("ann", &events).done().unwrap();
    let channel = events.into_channel().unwrap();
    app.ask(AskId(1), slots(3000)).done().unwrap();
    let next = || channel.recv_timeout(HUNG);
    assert!((1..=3001).all(|number| next().unwrap().number == number));
    drop((app, engine));
    assert_eq!(next().unwrap().kind, EventKind::Finished(AppEnd::Done));
    assert!(next().unwrap_err().is_disconnected());
}

#[test]
fn a_stream_that_is_far_behind_takes_no_more_asks_or_apps() {
    let engine = fairweave::Engine::start(Config::default()).unwrap();
    let events = engine.new_stream();
    let app = engine.submit_to("ann", &events).done().unwrap();
    let empty = || (AskId(1), fairweave::Ask::one([("slots", 0)]));
    app.ask_batch(std::iter::repeat_with(empty).take(16_384 + 262_144)).done().unwrap();
    engine.status().done().unwrap();
    assert!(matches!(app.ask(AskId(2), slots(1)).done(), Err(Error::Limit { .. })));
    assert!(matches!(engine.submit_to("bob", &events).done(), Err(Error::Limit { .. })));
    events.next_batch(&mut Vec::new()).done().unwrap();
    engine.submit_to("bob", &events).done().unwrap();
}
