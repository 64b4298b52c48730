//! Containers that start together or not at all, and backfill around them.

use fairweave::{App, Ask, Config, EndCause, Node, Queue, ReasonCode};

use crate::cluster::{Cluster, seconds, slots};

fn gang(size: u32) -> Ask {
    Ask::many(size.into(), slots(1)).gang(size)
}

#[test]
fn a_gang_waits_whole_and_is_not_starved() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 4, slots(1));
    cluster.run("small", Ask::many(1000, slots(1)));
    cluster.run("gang", gang(3));
    cluster.churn(2);
    assert_eq!(cluster.held(["small", "gang"]), [2, 0]);
    assert_eq!(
        [cluster.why("small"), cluster.why("gang")],
        [ReasonCode::Reserved, ReasonCode::Gang]
    );
    cluster.churn(1);
    assert_eq!(cluster.held(["small", "gang"]), [1, 3]);
}

#[test]
fn two_gangs_never_hold_a_part_each() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 4, slots(1));
    cluster.run("old", Ask::many(4, slots(1)));
    cluster.run("a", gang(3));
    cluster.run("b", gang(3));
    cluster.churn(4);
    assert_eq!(cluster.held(["a", "b"]), [3, 0]);
    cluster.release("a", 3);
    assert_eq!(cluster.held(["a", "b"]), [0, 3]);
}

#[test]
fn a_gang_that_loses_a_member_lets_go_and_restarts_whole() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 2, slots(1));
    cluster.run("gang", gang(2));
    cluster.scheduler.remove_node("n2").unwrap();
    cluster.schedule();
    assert_eq!(
        [cluster.ended_by(EndCause::NodeLost), cluster.ended_by(EndCause::GangBroken)],
        [1, 1]
    );
    cluster.run("gang", gang(2));
    cluster.run("single", Ask::many(9, slots(1)));
    cluster.scheduler.add_node("n2", slots(1)).unwrap();
    cluster.schedule();
    assert_eq!(cluster.held(["gang", "single"]), [0, 1]);
    cluster.release("single", 1);
    assert_eq!(cluster.held(["gang", "single"]), [2, 0]);
}

#[test]
fn a_gang_that_is_cancelled_or_released_twice_leaves_nothing_behind() {
    let mut cluster =
        Cluster::new(Config::builder().queue("a", Queue::new())).nodes("n", 3, slots(1));
    let ask = cluster.ask("a", Ask::many(4, slots(1)).gang(2));
    cluster.scheduler.schedule(cluster.scheduler.now());
    let granted = cluster.scheduler.events().filter_map(|event| match event.kind {
        fairweave::EventKind::Granted(container) => Some(container.id()),
        _ => None,
    });
    let granted: Vec<_> = granted.collect();
    assert_eq!(granted.len(), 2);
    cluster.scheduler.cancel(cluster.id("a"), ask).unwrap();
    granted.iter().chain(&granted).for_each(|&id| cluster.scheduler.release(id));
    assert!(cluster.account("root", "").used.is_zero());
    cluster.run("a", Ask::many(3, slots(1)));
    assert_eq!(cluster.held(["a"]), [3]);
}

#[test]
fn a_gang_that_can_never_start_says_so_and_blocks_nobody() {
    let config = Config::builder()
        .queue("wide", Queue::new())
        .queue("capped", Queue::new().max(slots(2)))
        .queue("small", Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 4, slots(1));
    cluster.run("wide", gang(5));
    cluster.run("capped", gang(3));
    cluster.run("small", Ask::many(4, slots(1)));
    let reasons = ["wide", "capped"]
        .map(|app| cluster.reason(app))
        .map(|reason| (reason.code, reason.waiting_helps));
    assert_eq!(reasons, [(ReasonCode::TooLarge, false), (ReasonCode::QueueMax, false)]);
    assert_eq!(cluster.held(["small"]), [4]);
}

#[test]
fn backfill_takes_what_ends_in_time_or_is_spare() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 10, slots(1));
    cluster.run("old", gang(5).estimate(seconds(100)));
    cluster.run("head", gang(8));
    cluster.run("too-wide", gang(3).estimate(seconds(101)));
    cluster.run("spare", gang(2).estimate(seconds(999)));
    cluster.run("too-long", gang(1).estimate(seconds(101)));
    cluster.run("in-time", gang(3).estimate(seconds(100)));
    assert_eq!(cluster.held(["too-wide", "spare", "too-long", "in-time"]), [0, 2, 0, 3]);
    cluster.wait(100);
    cluster.release("old", 5);
    cluster.release("in-time", 3);
    assert_eq!(cluster.held(["head"]), [8]);
}

#[test]
fn the_next_gang_reserves_in_the_very_pass_that_starts_the_one_before() {
    let config = Config::builder().queue("default", Queue::new().policy("fifo"));
    let mut cluster = Cluster::new(config).nodes("n", 10, slots(1));
    for (app, size, run) in
        [("old", 10, 100), ("reserved", 7, 100), ("next", 9, 100), ("late", 3, 999)]
    {
        cluster.submit(app, App::new("ann"));
        cluster.run(app, gang(size).estimate(seconds(run)));
    }
    cluster.wait(100);
    cluster.finish("old");
    assert_eq!(cluster.held(["reserved", "next", "late"]), [7, 0, 0]);
}

#[test]
fn a_gang_reservation_leaves_alone_the_nodes_that_its_gang_cannot_use() {
    let big = Node::new([("slots", 2), ("gpus", 1)]);
    let mut cluster = Cluster::new(Config::builder()).nodes("g", 2, big).nodes("c", 1, slots(2));
    cluster.run("old", Ask::one([("gpus", 1)]));
    cluster.run("gang", Ask::many(2, [("slots", 1), ("gpus", 1)]).gang(2));
    cluster.run("cpu", Ask::many(9, slots(1)));
    assert_eq!(cluster.places("cpu"), ["c1", "c1", "g1", "g2"]);
    cluster.release("old", 1);
    assert_eq!(cluster.held(["gang"]), [2]);
}

#[test]
fn a_gang_whose_members_leave_part_of_a_node_over_is_not_starved() {
    let mut cluster = Cluster::new(Config::builder().pack(false)).nodes("n", 2, slots(10));
    cluster.run("small", Ask::many(1000, slots(1)));
    cluster.run("gang", Ask::many(2, slots(8)).gang(2));
    cluster.churn(16);
    assert_eq!(cluster.held(["small", "gang"]), [4, 2]);
}

#[test]
fn backfill_leaves_a_waiting_gang_its_part_of_a_queues_maximum() {
    let config =
        Config::builder().queue("old", Queue::new()).queue("q", Queue::new().max(slots(9)));
    for cancel in [false, true] {
        let mut cluster = Cluster::new(config.clone()).nodes("n", 10, slots(1));
        cluster.run("old", gang(5).estimate(seconds(100)));
        let head = cluster.run("q", gang(8));
        cluster.submit("spare", App::new("ann").queue("q"));
        cluster.run("spare", Ask::many(2, slots(1)).estimate(seconds(999)));
        assert_eq!(cluster.held(["spare"]), [1]);
        let reason = cluster.reason("spare");
        assert_eq!((reason.code, reason.queue.as_deref()), (ReasonCode::Reserved, Some("root.q")));
        if cancel {
            cluster.scheduler.cancel(cluster.id("q"), head).unwrap();
        }
        cluster.release("old", if cancel { 0 } else { 5 });
        assert_eq!(cluster.held(["q", "spare"]), if cancel { [0, 2] } else { [8, 1] });
    }
}

#[test]
fn a_gang_that_masters_keep_out_says_so() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 4, slots(1));
    for name in ["a", "b"] {
        cluster.submit(name, App::new(name).master(slots(1)));
    }
    cluster.schedule();
    cluster.run("a", gang(3));
    assert!(cluster.reason("a").text.ends_with("one of them must end first"));
    cluster.scheduler.finish(cluster.id("b")).unwrap();
    cluster.schedule();
    assert_eq!(cluster.held(["a"]), [4]);
}
