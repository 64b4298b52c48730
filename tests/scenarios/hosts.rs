//! The calls of a host that stores apps and restates asks itself, as a ResourceManager does.

use fairweave::config::Preemption;
use fairweave::{
    App, AppStage, Ask, AskId, Config, Error, EventKind, Heartbeat, Node, Queue, QueueName,
    ReasonCode, Resources,
};

use crate::cluster::{Cluster, seconds, slots};

fn update(cluster: &mut Cluster, app: &str, id: AskId, ask: Ask) {
    cluster.scheduler.update_ask(cluster.id(app), id, ask).unwrap();
    cluster.schedule();
}

#[test]
fn placing_an_app_changes_nothing_and_refuses_as_a_submission_would() {
    let closed = Queue::new().submit_acl(&["ann"], &[]);
    let config = Config::builder().root(|root| root.submit_acl(&[], &[]));
    let mut cluster = Cluster::new(config.queue("etl", closed).other_queues(Queue::new()));
    let etl = cluster.scheduler.place(&App::new("ann").queue("etl")).unwrap();
    assert!(etl.exists() && etl.may_submit(&App::new("ann")) && !etl.may_submit(&App::new("bo")));
    let Err(Error::Refused(reason)) = cluster.scheduler.place(&App::new("bo").queue("etl")) else {
        panic!("a stranger was placed")
    };
    assert_eq!(reason.code, ReasonCode::AccessDenied);
    assert!(!cluster.scheduler.settings(QueueName::path("root.new")).unwrap().exists());
    assert_eq!(cluster.scheduler.queues().len(), 2);
}

#[test]
fn an_app_comes_back_past_limits_and_into_a_queue_that_has_gone() {
    let queue = Queue::new().max_running_apps(1).max_apps(1);
    let mut cluster = Cluster::new(Config::builder().queue("q", queue)).nodes("n", 1, slots(9));
    let app = || App::new("ann").queue("root.q");
    cluster.submit_at("a", app(), AppStage::Started);
    cluster.submit_at("b", app(), AppStage::Started);
    cluster.submit_at("c", app(), AppStage::Accepted);
    assert!(matches!(cluster.scheduler.submit_at(app(), AppStage::Placed), Err(Error::Refused(_))));
    let gone = cluster.submit_at("d", app().queue("root.old.leaf"), AppStage::Started);
    for name in ["a", "b", "c", "d"] {
        cluster.run(name, Ask::one(slots(1)));
    }
    assert_eq!(cluster.held(["a", "b", "c", "d"]), [1, 1, 0, 1]);
    assert_eq!(cluster.why("c"), ReasonCode::QueueRunningApps);
    assert_eq!(cluster.scheduler.queue_of(gone), Some("root.old.leaf"));
    assert!(cluster.scheduler.submit(app().queue("root.old.leaf")).is_err());
}

#[test]
fn an_updated_ask_takes_its_new_places_and_keeps_its_size() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 2, slots(2));
    cluster.submit("a", App::tenant("a"));
    update(&mut cluster, "a", AskId(1), Ask::many(3, slots(1)).avoid(["n2"]));
    assert_eq!(cluster.places("a"), ["n1", "n1"]);
    update(&mut cluster, "a", AskId(1), Ask::one(slots(2)));
    assert_eq!(cluster.count(|kind| matches!(kind, EventKind::Refused { .. })), 1);
    update(&mut cluster, "a", AskId(1), Ask::one(slots(1)));
    assert_eq!(cluster.places("a"), ["n1", "n1", "n2"]);
}

#[test]
fn a_master_is_held_back_asked_for_again_and_never_doubled() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 2, slots(4));
    cluster.submit("a", App::tenant("a").master(slots(1)));
    update(&mut cluster, "a", AskId::MASTER, Ask::many(0, slots(1)));
    assert_eq!(cluster.held(["a"]), [0]);
    for _ in 0..2 {
        update(&mut cluster, "a", AskId::MASTER, Ask::one(slots(1)).avoid(["n1"]));
        assert_eq!(cluster.places("a"), ["n2"]);
    }
    let b = cluster.submit("b", App::tenant("b").master(slots(1)));
    let mut adopt = || cluster.scheduler.adopt(b, AskId::MASTER, "n1", Ask::one(slots(1)));
    assert_eq!([adopt().is_ok(), adopt().is_ok()], [true, false]);
    cluster.run("b", Ask::one(slots(2)));
    assert_eq!(cluster.account("root.b", "").used, Resources::from(slots(3)));
}

#[test]
fn an_empty_label_is_not_the_queues_default() {
    let config = Config::builder().queue("a", Queue::new().default_label("x"));
    let labelled = Node::new(slots(2)).label("x");
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(2)).nodes("x", 1, labelled);
    cluster.run("a", Ask::one(slots(1)));
    cluster.run("a", Ask::one(slots(1)).label(""));
    assert_eq!(cluster.places("a"), ["n1", "x1"]);
}

#[test]
fn a_new_priority_changes_who_is_next() {
    let config = Config::builder().queue("q", Queue::new().policy("fifo"));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(1));
    for name in ["a", "b"] {
        cluster.submit(name, App::new("ann").queue("q"));
        cluster.run(name, Ask::many(9, slots(1)));
    }
    cluster.scheduler.set_priority(cluster.id("b"), 1).unwrap();
    cluster.churn(1);
    assert_eq!(cluster.held(["a", "b"]), [0, 1]);
}

#[test]
fn headroom_is_the_least_of_idle_room_and_of_what_maximums_leave() {
    let config =
        Config::builder().queue("a", Queue::new().max(slots(5))).other_queues(Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 2, slots(5));
    let headroom =
        |cluster: &mut Cluster| cluster.scheduler.headroom(cluster.id("a")).unwrap().get("slots");
    cluster.run("a", Ask::many(2, slots(1)));
    assert_eq!(headroom(&mut cluster), 3);
    cluster.run("b", Ask::many(7, slots(1)));
    assert_eq!(headroom(&mut cluster), 1);
}

/// The checker tests each step. At the end, nothing may be left on the books.
#[test]
fn any_order_of_these_calls_keeps_the_promises() {
    let seeds = std::env::var("FAIRWEAVE_SEEDS").map_or(60, |text| text.parse().unwrap());
    // The last one withdraws the master of an app that has started.
    for seed in (0..seeds).chain([267]) {
        let mut state: u64 = seed;
        let mut roll = |sides: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % sides
        };
        println!("seed {seed}");
        let limited =
            Queue::new().max_running_apps(2).max(slots(7)).policy(["fifo", "drf"][roll(2)]);
        let config = Config::builder()
            .hadoop_rules(roll(4) > 0)
            .preemption(Preemption::for_shares(0.0).notice(seconds(2)).masters(true))
            .root(|root| root.share_timeout(seconds(1)).share_threshold(1.0))
            .queue("a", limited)
            .queue("b", Queue::new().master_share(0.5));
        let worker = Node::new(slots(4)).worker(std::time::Duration::MAX);
        let mut scheduler = Cluster::new(config).nodes("n", 3, worker).scheduler;
        let (mut apps, mut running) = (Vec::new(), Vec::new());
        for _ in 0..80 {
            let (node, queue) = (["n1", "n2", "n3"][roll(3)], ["root.a", "root.b"][roll(2)]);
            let (app, id) = (apps.get(roll(apps.len() + 1)).copied(), roll(3));
            let size = slots(1 + id as u64 / 2);
            let id = if id == 0 { AskId::MASTER } else { AskId(id as u64) };
            let count = roll(if id == AskId::MASTER { 2 } else { 5 }) as u64;
            let ask = Ask::many(count, size).priority(roll(2) as i32);
            match (app, roll(12)) {
                (None, stage) => {
                    let app = App::new(["ann", "bo"][roll(2)]).queue(queue);
                    let app = if roll(4) > 0 { app.master(slots(1)) } else { app };
                    let stage =
                        [AppStage::Placed, AppStage::Accepted, AppStage::Started][stage % 3];
                    apps.push(scheduler.submit_at(app, stage).unwrap());
                }
                (Some(app), 0..=2) => scheduler.update_ask(app, id, ask).unwrap(),
                (Some(app), 3) => scheduler.update_ask(app, id, ask.avoid([node])).unwrap(),
                (Some(app), 4) => {
                    scheduler.update_ask(app, id, ask.nodes([node]).strict()).unwrap()
                }
                (Some(app), 5) => scheduler.set_priority(app, roll(3) as i32).unwrap(),
                (Some(app), 6) => {
                    let id = if id == AskId::MASTER { id } else { AskId(id.0 + 10) };
                    let adopted = scheduler.adopt(app, id, node, Ask::one(size));
                    running.extend(adopted.map(|container| (node.to_owned(), container)));
                }
                (Some(app), 7) => _ = scheduler.move_app(app, QueueName::path(queue)),
                (Some(app), 8) if roll(2) == 0 => {
                    scheduler.finish(app).unwrap();
                    apps.retain(|&other| other != app);
                }
                _ if running.is_empty() => {}
                _ => {
                    let (node, container) = running.swap_remove(roll(running.len()));
                    scheduler.heartbeat(&node, Heartbeat::new().exited([container])).unwrap();
                }
            }
            if roll(3) > 0 {
                scheduler.schedule(scheduler.now() + seconds(roll(3) as u64));
            }
            running.extend(scheduler.events().filter_map(|event| match event.kind {
                EventKind::Granted(container) => Some((container.node().into(), container.id())),
                _ => None,
            }));
        }
        apps.into_iter().for_each(|app| scheduler.finish(app).unwrap());
        for (node, container) in running {
            scheduler.heartbeat(&node, Heartbeat::new().exited([container])).unwrap();
        }
        let status = scheduler.status();
        assert!(status.apps.is_empty() && status.nodes.iter().all(|node| node.containers == 0));
    }
}
