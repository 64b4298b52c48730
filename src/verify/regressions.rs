//! Faults that a seed found, each cut down to a scenario. The checker of the promises is on.

use std::time::Duration;

use crate::config::{Amount, Config, ConfigBuilder, Preemption, Queue};
use crate::model::{App, AppId, Ask, AskId, EventKind, Node, ReasonCode, Time};
use crate::scheduler::{Scheduler, Setup};

fn start(config: ConfigBuilder, nodes: &[Node]) -> Scheduler {
    let mut scheduler =
        Scheduler::new(Setup::new(config.build().unwrap()).check_promises()).unwrap();
    for (at, node) in nodes.iter().enumerate() {
        scheduler.add_node(&format!("n{at}"), node.clone()).unwrap();
    }
    scheduler
}

fn slots(count: u64) -> Node {
    Node::new([("slots", count)])
}

/// Submits an app with one ask, and schedules.
fn run(scheduler: &mut Scheduler, queue: &str, ask: Ask) -> AppId {
    let app = scheduler.submit(App::new("ann").queue(queue)).unwrap();
    scheduler.ask(app, AskId(0), ask).unwrap();
    scheduler.schedule(scheduler.now());
    app
}

#[test]
fn an_ask_that_can_only_borrow_waits_for_room_and_not_for_its_empty_partition() {
    let config = Config::builder().queue("a", Queue::new().max(Amount::percent(50.0)));
    let mut scheduler =
        start(config.shared_labels(["x"]).hadoop_rules(true), &[slots(1).label("x")]);
    let app = run(&mut scheduler, "a", Ask::many(2, [("slots", 1)]));
    let reason = scheduler.explain(app).unwrap();
    assert_eq!((reason.code, reason.waiting_helps), (ReasonCode::NoRoom, true));
}

#[test]
fn a_running_container_is_charged_for_a_resource_once_a_node_has_it() {
    let config = Config::builder().queue("a", Queue::new());
    let mut scheduler = start(config.clone().enforced_resources(["slots"]), &[slots(4)]);
    let app = run(&mut scheduler, "a", Ask::one([("slots", 1), ("gpus", 1)]));
    scheduler.reload(config.build().unwrap()).unwrap();
    scheduler.resize_node("n0", [("slots", 4), ("gpus", 2)]).unwrap();
    scheduler.ask(app, AskId(0), Ask::many(4, [("slots", 1), ("gpus", 1)])).unwrap();
    scheduler.schedule(Time::ZERO);
    assert_eq!(scheduler.app(app).unwrap().running, 2);
    assert_eq!(scheduler.node("n0").unwrap().used.get("gpus"), 2);
}

#[test]
fn a_reload_keeps_queues_made_on_demand_behind_the_declared_ones_and_in_order() {
    let part = |percent| Queue::new().guarantee(Amount::percent_of_parent(percent));
    let config = Config::builder().root(|root| root.policy("capacity")).legacy_capacities(true);
    let config = config.queue("z", part(50.0)).other_queues(part(50.0));
    let mut scheduler = start(config.clone(), &[slots(8)]);
    for tenant in ["older", "newer"] {
        scheduler.submit(tenant).unwrap();
    }
    let before = scheduler.queues();
    scheduler.reload(config.build().unwrap()).unwrap();
    assert_eq!(scheduler.queues(), before);
}

#[test]
fn an_app_that_moves_in_raises_the_master_limit_at_once() {
    let config = Config::builder().queue("a", Queue::new().master_share_of_capacity(0.5));
    let mut scheduler = start(config.queue("b", Queue::new()), &[slots(8)]);
    let tenant = run(&mut scheduler, "b", Ask::many(6, [("slots", 1)]));
    let masters = [(); 2]
        .map(|()| scheduler.submit(App::new("bob").queue("a").master([("slots", 1)])).unwrap());
    scheduler.schedule(Time::ZERO);
    assert_eq!(scheduler.explain(masters[1]).unwrap().code, ReasonCode::MasterLimit);
    scheduler.move_app(tenant, "a").unwrap();
    scheduler.schedule(Time::ZERO);
    assert!(scheduler.app(masters[1]).unwrap().started.is_some());
}

#[test]
fn nobody_is_evicted_for_a_user_whom_the_eviction_would_put_past_the_user_limit() {
    let leaf =
        Queue::new().user_limit(0.0, None).share_timeout(Duration::ZERO).share_threshold(1.0);
    let config = Config::builder().queue("a", leaf).preemption(Preemption::for_shares(0.0));
    let mut scheduler = start(config, &[slots(12)]);
    let apps =
        ["ann", "bob", "bob"].map(|user| scheduler.submit(App::new(user).queue("a")).unwrap());
    for app in [apps[1], apps[0]] {
        scheduler.ask(app, AskId(0), Ask::many(3, [("slots", 2)])).unwrap();
        scheduler.schedule(Time::ZERO);
    }
    // Ann's containers are the newest, but without one Bob holds more than half of what the two do.
    for app in [apps[0], apps[2]] {
        scheduler.ask(app, AskId(1), Ask::one([("slots", 2)])).unwrap();
    }
    (0..20).for_each(|minute| scheduler.schedule(Time::from_secs(60 * minute)));
    assert_eq!(scheduler.work().preemptions, scheduler.app(apps[2]).unwrap().running);
}

#[test]
fn what_a_booking_held_back_runs_once_an_adoption_has_upset_the_booking() {
    let mut scheduler = start(Config::builder().queue("a", Queue::new()), &[slots(4), slots(8)]);
    let app = run(&mut scheduler, "a", Ask::one([("slots", 2)]).nodes(["n0"]));
    scheduler.ask(app, AskId(1), Ask::many(3, [("slots", 4)]).gang(3)).unwrap();
    scheduler.ask(app, AskId(2), Ask::one([("slots", 1)]).gang(1)).unwrap();
    scheduler.schedule(Time::ZERO);
    assert_eq!(scheduler.app(app).unwrap().waiting[1].reason.code, ReasonCode::Reserved);
    scheduler.adopt(app, AskId(3), "n1", Ask::one([("slots", 3)])).unwrap();
    scheduler.schedule(Time::ZERO);
    let waiting = scheduler.app(app).unwrap().waiting;
    assert!(waiting.iter().all(|ask| ask.reason.code != ReasonCode::InLine), "{waiting:?}");
}

#[test]
fn masters_count_in_their_label_once_its_first_node_comes() {
    let leaf = Queue::new().default_label("x").master_share_of_capacity(1.0);
    let mut scheduler =
        start(Config::builder().queue("a", leaf.guarantee_in("x", [("slots", 2)])), &[slots(1)]);
    let apps = [(); 3]
        .map(|()| scheduler.submit(App::new("ann").queue("a").master([("slots", 1)])).unwrap());
    scheduler.add_node("x0", slots(8).label("x")).unwrap();
    scheduler.schedule(Time::ZERO);
    assert_eq!(apps.map(|app| scheduler.app(app).unwrap().started.is_some()), [true, true, false]);
}

#[test]
fn a_limit_in_one_partition_leaves_a_reservation_in_another() {
    let config = Config::builder().queue("a", Queue::new().max([("slots", 1)]).master_share(0.1));
    let mut scheduler = start(config.hadoop_rules(true), &[slots(2), slots(2).label("x")]);
    // A master at its limit has the leaf try everything again whenever a node is freed.
    let first = scheduler.submit(App::new("bob").queue("a").master([("slots", 1)])).unwrap();
    scheduler.submit(App::new("bob").queue("a").master([("slots", 1)])).unwrap();
    scheduler.schedule(Time::ZERO);
    assert!(scheduler.app(first).unwrap().started.is_some());
    run(&mut scheduler, "a", Ask::one([("slots", 1)]).label("x"));
    let app = run(&mut scheduler, "a", Ask::one([("slots", 2)]).nodes(["n0", "n1"]).strict());
    assert_eq!(scheduler.node("n1").unwrap().reserved_for, [(app, AskId(0))]);
}

#[test]
fn a_release_on_a_draining_node_raises_a_master_limit() {
    let config = Config::builder().queue("a", Queue::new().weight(0.0).master_share(0.5));
    let mut scheduler = start(config.queue("b", Queue::new()), &[slots(4), slots(4)]);
    let tenant = run(&mut scheduler, "b", Ask::many(4, [("slots", 1)]).nodes(["n1"]).strict());
    scheduler.drain_node("n1", true).unwrap();
    let app = scheduler.submit(App::new("bob").queue("a").master([("slots", 2)])).unwrap();
    scheduler.schedule(Time::ZERO);
    assert_eq!(scheduler.explain(app).unwrap().code, ReasonCode::MasterLimit);
    for event in scheduler.events().filter(|event| event.app == tenant).collect::<Vec<_>>() {
        if let EventKind::Granted(container) = event.kind {
            scheduler.release(container.id());
        }
    }
    scheduler.schedule(Time::ZERO);
    assert!(scheduler.app(app).unwrap().started.is_some());
}

/// Has each app ask for plenty, the first before the others. Counts the evictions of an hour.
fn evictions(scheduler: &mut Scheduler, apps: &[AppId]) -> u64 {
    for &app in apps {
        scheduler.ask(app, AskId(1), Ask::many(1000, [("slots", 1)])).unwrap();
        scheduler.schedule(Time::ZERO);
    }
    (0..60).for_each(|minute| scheduler.schedule(Time::from_secs(60 * minute)));
    scheduler.work().preemptions
}

#[test]
fn queues_that_are_both_short_of_their_guarantees_do_not_take_turns() {
    let leaf = || Queue::new().guarantee([("slots", 4)]).guarantee_timeout(Duration::ZERO);
    let config = Config::builder().queue("a", leaf()).queue("b", leaf());
    let config = config.queue("c", Queue::new().preemptable(false));
    let config = config.default_policy("drf").preemption(Preemption::for_shares(0.0));
    let mut scheduler = start(config, &[Node::new([("slots", 4), ("gpus", 6)]), slots(8)]);
    // Another queue fills the second node with a container that is never evicted.
    run(&mut scheduler, "c", Ask::one([("slots", 8)]));
    let apps = ["a", "b"].map(|queue| run(&mut scheduler, queue, Ask::one([("gpus", 3)])));
    assert_eq!(evictions(&mut scheduler, &apps), 0);
}

#[test]
fn users_on_either_side_of_the_user_limit_do_not_take_turns() {
    let leaf = Queue::new().guarantee([("slots", 2)]).user_limit(100.0, Some(1.0));
    let goal = Preemption::for_guarantees(0.0, 1.0, 1.0).within_queue(0.0, 1.0, false);
    let mut scheduler = start(Config::builder().queue("a", leaf).preemption(goal), &[slots(5)]);
    let apps = ["ann", "bob"].map(|user| scheduler.submit(App::new(user).queue("a")).unwrap());
    assert_eq!(evictions(&mut scheduler, &apps), 0);
}

#[test]
fn held_room_is_granted_once_the_user_limit_that_stood_in_its_way_lifts() {
    let leaf = Queue::new().guarantee([("slots", 8)]).guarantee_timeout(Duration::ZERO);
    let config = Config::builder().queue("a", leaf.user_limit(25.0, None)).queue("b", Queue::new());
    let goal = Preemption::for_shares(0.0).notice(Duration::from_secs(600));
    let mut scheduler = start(config.preemption(goal), &[slots(6)]);
    let ann = run(&mut scheduler, "a", Ask::many(6, [("slots", 1)]));
    scheduler.add_node("n1", slots(2)).unwrap();
    run(&mut scheduler, "b", Ask::many(99, [("slots", 1)]));
    scheduler.ask(ann, AskId(0), Ask::many(8, [("slots", 1)])).unwrap();
    scheduler.schedule(Time::from_secs(60));
    let victim = scheduler.events().find_map(|event| match event.kind {
        EventKind::Notice { container, .. } => Some(container),
        _ => None,
    });

    let bob = scheduler.submit(App::new("bob").queue("a")).unwrap();
    scheduler.ask(bob, AskId(0), Ask::one([("slots", 1)])).unwrap();
    scheduler.release_all(&[victim.unwrap()]);
    scheduler.schedule(Time::from_secs(60));
    assert_eq!(scheduler.app(ann).unwrap().running, 6);
    scheduler.cancel(bob, AskId(0)).unwrap();
    scheduler.schedule(Time::from_secs(60));
    assert_eq!(scheduler.app(ann).unwrap().running, 7);
}
