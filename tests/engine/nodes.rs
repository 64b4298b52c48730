//! A node's life, on the synchronous scheduler.

use fairweave::{
    AskId, Command, Config, ContainerId, EndCause, Error, EventKind, Heartbeat, Node, NodeState,
    Resources, Time,
};

use crate::common::*;

fn ended(container: ContainerId, cause: EndCause) -> EventKind {
    EventKind::Ended { container, ask: AskId(1), cause }
}

#[test]
fn a_shrunken_node_keeps_its_containers_and_takes_no_more() {
    let mut scheduler = scheduler(Config::default(), node(3));
    let (_, held) = run(&mut scheduler, "ann", 9);
    scheduler.resize_node("n1", [("slots", 2)]).unwrap();
    scheduler.release(held[0]);
    assert_eq!(step(&mut scheduler), []);
    scheduler.resize_node("n1", [("slots", 4)]).unwrap();
    assert_eq!(step(&mut scheduler).len(), 2);
}

#[test]
fn a_draining_or_unhealthy_node_takes_nothing() {
    let mut scheduler = scheduler(Config::default(), worker(1));
    scheduler.drain_node("n1", true).unwrap();
    scheduler.heartbeat("n1", Heartbeat::new().healthy(false)).unwrap();
    assert_eq!(scheduler.node("n1").unwrap().state, NodeState::Draining);
    assert_eq!(run(&mut scheduler, "ann", 1).1, []);
    scheduler.drain_node("n1", false).unwrap();
    assert_eq!(scheduler.node("n1").unwrap().state, NodeState::Unhealthy);
    assert_eq!(granted(step(&mut scheduler)), []);
    scheduler.heartbeat("n1", Heartbeat::new()).unwrap();
    assert_eq!(granted(step(&mut scheduler)).len(), 1);
}

#[test]
fn a_removed_node_ends_its_containers_and_its_place_is_reused() {
    let mut scheduler = scheduler(Config::default(), node(1));
    let (_, held) = run(&mut scheduler, "ann", 1);
    scheduler.remove_node("n1").unwrap();
    assert_eq!(step(&mut scheduler), [ended(held[0], EndCause::NodeLost)]);
    assert_eq!(scheduler.remove_node("n1"), Err(Error::UnknownNode("n1".into())));
    scheduler.add_node("n2", node(2)).unwrap();
    scheduler.add_node("n1", node(1)).unwrap();
    assert_eq!(run(&mut scheduler, "bob", 9).1.len(), 3);
}

#[test]
fn a_refused_change_leaves_the_node_as_it_was() {
    let mut scheduler = scheduler(Config::default(), node(1));
    let eight: Resources = (0..8).map(|kind| (format!("kind{kind}"), 1)).collect();
    assert!(matches!(scheduler.resize_node("n1", eight.clone()), Err(Error::Limit { .. })));
    assert!(matches!(scheduler.add_node("n2", Node::new(eight)), Err(Error::Limit { .. })));
    assert!(matches!(scheduler.add_node("n1", worker(1)), Err(Error::Invalid(_))));
    assert_eq!(scheduler.drain_node("n2", true), Err(Error::UnknownNode("n2".into())));
    scheduler.relabel_node("n1", "gpu").unwrap();
    assert_eq!(scheduler.node("n1").unwrap().size.get("slots"), 1);
}

#[test]
fn a_workers_room_is_free_only_once_it_reports_the_end() {
    let mut scheduler = scheduler(Config::default(), worker(1));
    let (_, held) = run(&mut scheduler, "ann", 2);
    assert!(matches!(scheduler.commands("n1").unwrap()[..], [(1, Command::Launch { .. })]));
    scheduler.heartbeat("n1", Heartbeat::new().acknowledge(1)).unwrap();
    scheduler.release(held[0]);
    assert_eq!(step(&mut scheduler), []);
    assert_eq!(scheduler.commands("n1").unwrap(), [(2, Command::Stop { container: held[0] })]);
    for grants in [1, 0] {
        scheduler.heartbeat("n1", Heartbeat::new().acknowledge(2).exited(held.clone())).unwrap();
        assert_eq!(step(&mut scheduler).len(), grants);
    }
}

#[test]
fn a_silent_node_is_lost_and_comes_back_empty() {
    let mut scheduler = scheduler(Config::default(), worker(1));
    let (app, held) = run(&mut scheduler, "ann", 1);
    scheduler.set_time(Time::from_secs(100));
    scheduler.heartbeat("n1", Heartbeat::new().acknowledge(1)).unwrap();
    assert_eq!(scheduler.deadline(), Some(Time::from_secs(700)));
    let events = step_at(&mut scheduler, Time::from_secs(700));
    assert_eq!(events, [ended(held[0], EndCause::NodeLost)]);
    assert_eq!(scheduler.node("n1").unwrap().state, NodeState::Lost);

    scheduler.heartbeat("n1", Heartbeat::new().running(held.clone())).unwrap();
    assert_eq!(scheduler.commands("n1").unwrap(), [(2, Command::Stop { container: held[0] })]);
    scheduler.ask(app, AskId(2), slots(1)).unwrap();
    assert_eq!(granted(step(&mut scheduler)).len(), 1);
}

#[test]
fn a_launch_on_its_way_is_not_taken_for_an_exit() {
    let mut scheduler = scheduler(Config::default(), worker(1));
    let (_, held) = run(&mut scheduler, "ann", 1);
    scheduler.heartbeat("n1", Heartbeat::new().running([])).unwrap();
    assert_eq!(step(&mut scheduler), []);
    scheduler.heartbeat("n1", Heartbeat::new().acknowledge(1).running([])).unwrap();
    assert_eq!(step(&mut scheduler), [ended(held[0], EndCause::Exited)]);
}

#[test]
fn reconciling_twice_changes_nothing() {
    let mut scheduler = scheduler(Config::default(), node(3));
    let (_, held) = run(&mut scheduler, "ann", 3);
    scheduler.release(held[0]);
    let first = scheduler.reconcile("n1", [held[0], held[1]]).unwrap();
    assert_eq!((first.ended, first.unknown), (vec![held[2]], vec![held[0]]));
    assert_eq!(step(&mut scheduler), [ended(held[2], EndCause::Exited)]);
    assert_eq!(scheduler.reconcile("n1", [held[1]]).unwrap(), Default::default());
    assert_eq!((step(&mut scheduler), used(&mut scheduler, "root")), (vec![], 1));
}

#[test]
fn free_room_can_be_restated_and_offered_by_node() {
    let mut scheduler = scheduler(Config::default(), node(2));
    run(&mut scheduler, "ann", 20);
    scheduler.add_node("n2", node(5)).unwrap();
    scheduler.take_records();
    for changes in [true, false] {
        scheduler.set_free("n1", [("slots", 3)]).unwrap();
        assert_eq!(scheduler.take_records().is_empty(), !changes);
    }
    scheduler.schedule_on(Time::ZERO, ["n1"]).unwrap();
    assert_eq!(["n1", "n2"].map(|name| scheduler.node(name).unwrap().containers), [5, 0]);
    assert_eq!(scheduler.schedule_on(Time::ZERO, ["n3"]), Err(Error::UnknownNode("n3".into())));
}
