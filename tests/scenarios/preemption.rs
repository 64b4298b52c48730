//! Promise 5: who is evicted, for whom, and that it stops.

use fairweave::config::{Amount, ConfigBuilder, Preemption};
use fairweave::{App, Ask, Config, EndCause, EventKind, Node, Queue, ReasonCode};

use crate::cluster::{Cluster, seconds, slots};

fn for_shares() -> ConfigBuilder {
    let prompt = |root: Queue| root.share_timeout(seconds(5)).share_threshold(1.0);
    Config::builder().preemption(Preemption::for_shares(0.0).notice(seconds(10))).root(prompt)
}

fn for_guarantees() -> Preemption {
    Preemption::for_guarantees(0.0, 1.0, 1.0)
}

fn owed(percent: f64) -> Queue {
    Queue::new().guarantee(Amount::percent_of_parent(percent))
}

fn evicted(cluster: &Cluster) -> usize {
    cluster.ended_by(EndCause::Preempted)
}

fn notices(cluster: &Cluster) -> usize {
    cluster.count(|kind| matches!(kind, EventKind::Notice { .. }))
}

#[test]
fn idle_siblings_do_not_shrink_what_a_queue_may_preempt_for() {
    let high = (0..10)
        .fold(Queue::new().weight(8.0), |parent, n| parent.queue(&format!("c{n}"), Queue::new()));
    let mut cluster =
        Cluster::new(for_shares().queue("low", Queue::new().weight(2.0)).queue("high", high))
            .nodes("n", 10, slots(10));
    cluster.run("low", Ask::many(95, slots(1)));
    cluster.run("high.c0", Ask::many(999, slots(1)));
    cluster.wait(1000);
    assert_eq!(cluster.held(["low", "high.c0"]), [20, 80]);
    assert_eq!(cluster.scheduler.deadline(), None);
}

#[test]
fn victims_get_notice_and_their_room_is_held_for_the_claimant() {
    let mut cluster = Cluster::new(for_shares()).nodes("n", 1, slots(4));
    cluster.run("a", Ask::many(99, slots(1)));
    cluster.run("b", Ask::one(slots(2)));
    cluster.wait(9);
    assert_eq!((notices(&cluster), evicted(&cluster)), (2, 0));
    assert_eq!(cluster.why("b"), ReasonCode::Preempting);
    cluster.wait(10);
    assert_eq!((cluster.held(["a", "b"]), evicted(&cluster)), ([2, 1], 2));
}

#[test]
fn victims_are_spared_when_the_claimant_leaves_or_gets_other_room() {
    for leaves in [true, false] {
        let mut cluster = Cluster::new(for_shares()).nodes("n", 1, slots(4));
        cluster.run("a", Ask::many(4, slots(1)));
        cluster.run("b", Ask::one(slots(2)));
        cluster.wait(9);
        if leaves {
            cluster.scheduler.kill(cluster.id("b")).unwrap();
        } else {
            cluster.release("a", 2);
        }
        cluster.wait(100);
        assert_eq!(cluster.count(|kind| matches!(kind, EventKind::Spared { .. })), 2);
        assert_eq!((evicted(&cluster), cluster.reserved().len()), (0, 0));
    }
}

#[test]
fn nobody_is_evicted_if_the_ask_still_would_not_fit() {
    let fixed = Queue::new().preemptable(false).weight(0.0);
    let config = for_shares()
        .pack(false)
        .queue("fixed", fixed)
        .queue("a", Queue::new())
        .queue("b", Queue::new().weight(9.0));
    let mut cluster = Cluster::new(config).nodes("n", 2, slots(4));
    cluster.run("fixed", Ask::many(2, slots(2)));
    cluster.run("a", Ask::many(4, slots(1)));
    cluster.run("b", Ask::one(slots(3)));
    cluster.wait(1000);
    assert_eq!(notices(&cluster), 0);
}

#[test]
fn what_is_owed_outranks_an_old_reservation() {
    let config = for_shares()
        .reservations(1.0, 1.0)
        .queue("low", Queue::new())
        .queue("high", Queue::new().weight(3.0));
    let mut cluster = Cluster::new(config).nodes("n", 2, slots(4));
    cluster.run("low", Ask::many(2, slots(3)));
    cluster.run("low", Ask::many(2, slots(4)));
    assert_eq!(cluster.reserved(), ["n1", "n2"]);
    cluster.run("high", Ask::one(slots(4)));
    cluster.wait(100);
    assert_eq!((cluster.held(["high"]), evicted(&cluster)), ([1], 1));
}

#[test]
fn shares_are_of_the_partition_that_the_asks_can_use() {
    let gpus = Node::new([("gpus", 10)]);
    let mut cluster =
        Cluster::new(for_shares()).nodes("n", 5, gpus.clone()).nodes("x", 5, gpus.label("x"));
    cluster.run("q1", Ask::many(40, [("gpus", 1)]).label("x"));
    cluster.run("q2", Ask::many(20, [("gpus", 1)]).label("x"));
    cluster.wait(100);
    assert_eq!(cluster.held(["q1", "q2"]), [30, 20]);
}

#[test]
fn a_queue_past_its_guarantee_evicts_nobody() {
    let config = Config::builder().default_policy("capacity").preemption(for_guarantees());
    let config = config.queue("a", owed(50.0)).queue("b", owed(50.0)).queue("spare", Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 3, slots(100));
    cluster.run("a", Ask::many(5, slots(50)));
    cluster.run("spare", Ask::one(slots(50)));
    cluster.run("a", Ask::one(slots(50)));
    cluster.wait(1000);
    assert_eq!(notices(&cluster), 0);
    cluster.run("b", Ask::many(2, slots(50)));
    cluster.wait(1000);
    assert_eq!((cluster.held(["b"]), evicted(&cluster)), ([2], 2));
}

#[test]
fn equal_jobs_run_in_waves_and_never_evict_each_other() {
    let mut cluster = Cluster::new(for_shares().queue("q", Queue::new())).nodes("n", 4, slots(3));
    for job in 0..24 {
        cluster.submit(&format!("job{job}"), App::new("ann").queue("q"));
        cluster.run(&format!("job{job}"), Ask::one(slots(1)));
    }
    cluster.wait(1000);
    cluster.churn(12);
    cluster.wait(1000);
    assert_eq!((cluster.scheduler.work().grants, notices(&cluster)), (24, 0));
}

#[test]
fn a_queue_far_past_its_share_disturbs_nobody_to_fit_a_large_ask() {
    let mut cluster = Cluster::new(for_shares()).nodes("n", 4, slots(8));
    cluster.run("b", Ask::many(4, slots(1)));
    cluster.run("a", Ask::many(4, slots(6)));
    cluster.run("a", Ask::one(slots(2)));
    cluster.wait(1000);
    assert_eq!(notices(&cluster), 0);
}

#[test]
fn masters_go_last() {
    let config = for_shares().preemption(Preemption::for_shares(0.0).masters(true));
    let mut cluster = Cluster::new(config).nodes("n", 2, slots(1));
    cluster.submit("a", App::tenant("a").master(slots(1)));
    cluster.run("a", Ask::one(slots(1)));
    cluster.run("b", Ask::one(slots(1)));
    cluster.wait(100);
    assert_eq!([cluster.places("a"), cluster.places("b")], [["n1"], ["n2"]]);
}

#[test]
fn a_master_stays_while_its_app_is_owed_its_tasks() {
    let config = Config::builder().preemption(for_guarantees().masters(true));
    let mut cluster =
        Cluster::new(config.queue("a", owed(50.0)).queue("b", owed(50.0))).nodes("n", 1, slots(8));
    cluster.submit("a", App::new("a").queue("a").master(slots(1)));
    cluster.run("a", Ask::many(2, slots(2)));
    cluster.run("b", Ask::many(4, slots(1)));
    cluster.wait(100);
    assert_eq!((cluster.held(["a", "b"]), evicted(&cluster)), ([3, 3], 0));
}

#[test]
fn a_sibling_is_evicted_to_make_room_under_the_parents_maximum() {
    let parent = Queue::new().max(slots(4)).queue("a", Queue::new()).queue("b", Queue::new());
    let mut cluster = Cluster::new(for_shares().queue("p", parent)).nodes("n", 2, slots(8));
    cluster.run("p.a", Ask::many(9, slots(1)));
    cluster.run("p.b", Ask::many(9, slots(1)));
    cluster.wait(100);
    assert_eq!((cluster.held(["p.a", "p.b"]), evicted(&cluster)), ([2, 2], 2));
}

#[test]
fn a_gang_preempts_whole_and_is_evicted_whole() {
    let mut cluster = Cluster::new(for_shares()).nodes("n", 8, slots(1));
    cluster.run("a", Ask::many(8, slots(1)).gang(4));
    cluster.run("b", Ask::many(3, slots(1)).gang(3));
    cluster.wait(100);
    assert_eq!((cluster.held(["a", "b"]), notices(&cluster)), ([4, 3], 4));
}

#[test]
fn within_a_leaf_priority_and_the_user_limit_are_restored() {
    for (user, priority, held) in [("ann", 1, [0, 10]), ("ann", 0, [10, 0]), ("bob", 0, [5, 5])] {
        let config = Config::builder().preemption(for_guarantees().within_queue(0.5, 0.2, false));
        let queue = owed(100.0).policy("fifo").user_limit(50.0, Some(1.0));
        let mut cluster = Cluster::new(config.queue("q", queue)).nodes("n", 1, slots(10));
        cluster.submit("early", App::new("ann").queue("q"));
        cluster.run("early", Ask::many(99, slots(1)));
        cluster.submit("late", App::new(user).queue("q").priority(priority));
        cluster.run("late", Ask::many(99, slots(1)));
        cluster.wait(1000);
        assert_eq!(cluster.held(["early", "late"]), held, "{user} at {priority}");
    }
}

#[test]
fn a_fair_leaf_loses_from_its_largest_apps() {
    let config = Config::builder()
        .preemption(for_guarantees())
        .default_policy("capacity")
        .queue("a", owed(50.0).policy("fair"))
        .queue("b", owed(50.0));
    let mut cluster = Cluster::new(config).nodes("n", 4, slots(16));
    for (app, count) in [("large", 32), ("medium", 28), ("small", 4)] {
        cluster.submit(app, App::new(app).queue("a"));
        cluster.run(app, Ask::many(count, slots(1)));
    }
    cluster.run("b", Ask::many(99, slots(1)));
    cluster.wait(1000);
    assert_eq!(cluster.held(["large", "medium", "small", "b"]), [14, 14, 4, 32]);
}

#[test]
fn under_a_full_parent_a_guarantee_is_restored_whatever_resource_the_maximum_names() {
    let size = [("memory", 1), ("vcores", 1)];
    for goal in [Preemption::for_shares(0.0), for_guarantees()] {
        let b =
            Queue::new().guarantee([("memory", 4), ("vcores", 4)]).guarantee_timeout(seconds(5));
        let parent = Queue::new().max([("vcores", 10)]).queue("a", Queue::new()).queue("b", b);
        let config = Config::builder().preemption(goal).queue("p", parent);
        let mut cluster = Cluster::new(config).nodes("n", 2, [("memory", 16), ("vcores", 16)]);
        cluster.run("a", Ask::many(20, size));
        cluster.run("b", Ask::many(4, size));
        cluster.wait(300);
        assert_eq!((cluster.held(["a", "b"]), evicted(&cluster)), ([6, 4], 4));
    }
}

#[test]
fn a_guarantee_is_reclaimed_under_a_maximum_from_other_nodes_and_partitions() {
    let by_shares = || for_shares().root(|root| root.guarantee_timeout(seconds(5)));
    let damped = || Config::builder().preemption(Preemption::for_guarantees(0.1, 0.1, 0.2));
    for label in ["", "x"] {
        for config in [by_shares(), damped()] {
            let parent = Queue::new()
                .max(slots(10))
                .queue("a", Queue::new())
                .queue("b", Queue::new().guarantee(slots(8)));
            let small = Node::new(slots(2)).label(label);
            let mut cluster = Cluster::new(config.queue("p", parent))
                .nodes("small", 8, small)
                .nodes("big", 1, slots(8));
            cluster.run("p.a", Ask::many(20, slots(1)).label(label));
            cluster.run("p.b", Ask::many(2, slots(4)));
            cluster.wait(1000);
            assert_eq!((cluster.held(["p.a", "p.b"]), evicted(&cluster)), ([2, 2], 8));
        }
    }
}

#[test]
fn victims_under_a_maximum_are_spared_when_the_claimant_leaves() {
    let parent = Queue::new()
        .max(slots(4))
        .queue("a", Queue::new())
        .queue("b", Queue::new().guarantee(slots(4)));
    let config = for_shares().root(|root| root.guarantee_timeout(seconds(5))).queue("p", parent);
    let mut cluster = Cluster::new(config).nodes("small", 4, slots(1)).nodes("big", 1, slots(4));
    cluster.run("p.a", Ask::many(4, slots(1)));
    cluster.run("p.b", Ask::one(slots(4)));
    cluster.wait(9);
    cluster.finish("p.b");
    cluster.wait(1000);
    assert_eq!((notices(&cluster), evicted(&cluster)), (4, 0));
}
