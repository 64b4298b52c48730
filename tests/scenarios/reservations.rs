//! Large asks among small ones.

use fairweave::{App, Ask, Config, Node, Queue, ReasonCode};

use crate::cluster::{Cluster, seconds, slots};

#[test]
fn a_large_ask_is_not_starved_by_a_stream_of_small_ones() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    cluster.run("small", Ask::many(1000, slots(1)));
    cluster.run("large", Ask::one(slots(4)));
    cluster.churn(3);
    assert_eq!(cluster.why("small"), ReasonCode::Reserved);
    cluster.churn(1);
    assert_eq!(cluster.held(["small", "large"]), [0, 1]);
}

#[test]
fn a_large_ask_is_not_starved_under_a_queue_maximum() {
    let config = Config::builder().queue("q", Queue::new().max(slots(4)));
    let mut cluster = Cluster::new(config).nodes("n", 9, slots(4));
    for (app, ask) in [("small", Ask::many(1000, slots(1))), ("large", Ask::one(slots(4)))] {
        cluster.submit(app, App::new(app).queue("q"));
        cluster.run(app, ask);
    }
    cluster.churn(3);
    assert_eq!(cluster.reason("small").queue.as_deref(), Some("root.q"));
    cluster.churn(1);
    assert_eq!(cluster.held(["small", "large"]), [0, 1]);
}

#[test]
fn an_app_stops_reserving_when_its_reservations_put_it_behind() {
    let mut cluster =
        Cluster::new(Config::builder().reservations(1.0, 1.0).pack(false)).nodes("n", 20, slots(4));
    cluster.run("small", Ask::many(9999, slots(1)));
    cluster.run("large", Ask::many(9999, slots(4)));
    // One slot comes free on each node in turn. Sixteen reservations weigh as the 64 slots left.
    cluster.churn(20);
    assert_eq!(cluster.reserved().len(), 16);
}

#[test]
fn no_headroom_is_kept_in_a_partition_whose_nodes_are_too_small() {
    let config = Config::builder().shared_labels(["x"]).hadoop_rules(true);
    let config = config.queue("q", Queue::new().max(slots(10)));
    let large = Node::new(slots(12)).label("x");
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(8)).nodes("x", 1, large);
    cluster.run("q", Ask::one(slots(12)).label("x"));
    cluster.run("q", Ask::one(slots(2)));
    cluster.run("q", Ask::one(slots(10)));
    cluster.run("q", Ask::one(slots(6)));
    assert_eq!(cluster.places("q"), ["n1", "n1", "x1"]);
}

#[test]
fn nothing_is_reserved_while_a_smaller_ask_that_came_first_lacks_room() {
    let config = Config::builder().reservations(0.5, 1.0).pack(false);
    let mut cluster = Cluster::new(config).nodes("n", 2, slots(4));
    cluster.run("old", Ask::many(6, slots(1)));
    cluster.run("middling", Ask::many(2, slots(2)));
    cluster.run("large", Ask::one(slots(4)));
    assert_eq!(cluster.reserved().len(), 1);
}

#[test]
fn one_app_reserves_only_some_nodes() {
    let mut cluster = Cluster::new(Config::builder().pack(false)).nodes("n", 10, slots(8));
    cluster.run("old", Ask::many(10, slots(4)));
    cluster.run("a", Ask::many(10, slots(6)));
    cluster.run("b", Ask::one(slots(1)));
    assert_eq!(cluster.reserved(), ["n1"]);
    assert_eq!(cluster.held(["a", "b"]), [0, 1]);
}

#[test]
fn an_ask_that_comes_to_avoid_its_node_gives_it_up() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(8));
    cluster.run("old", Ask::one(slots(4)));
    let first = cluster.run("a", Ask::one(slots(6)));
    assert_eq!(cluster.reserved(), ["n1"]);
    cluster.scheduler.cancel(cluster.id("a"), first).unwrap();
    cluster.ask("a", Ask::one(slots(6)).avoid(["n1"]));
    cluster.release("old", 1);
    cluster.run("b", Ask::one(slots(8)));
    assert_eq!(cluster.held(["a", "b"]), [0, 1]);
    assert_eq!(cluster.why("a"), ReasonCode::NoMatchingNode);
}

#[test]
fn a_reservation_is_dropped_when_its_ask_is_placed_elsewhere() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 2, slots(8));
    cluster.run("stays", Ask::one(slots(4)));
    cluster.run("goes", Ask::one(slots(7)));
    cluster.run("a", Ask::one(slots(6)));
    assert_eq!(cluster.reserved(), ["n1"]);
    cluster.release("goes", 1);
    assert_eq!(cluster.places("a"), ["n2"]);
    assert!(cluster.reserved().is_empty());
    assert_eq!(cluster.scheduler.node("n1").unwrap().used.get("slots"), 4);
}

#[test]
fn no_node_is_reserved_whose_masters_would_have_to_end_first() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    cluster.submit("job", App::new("job").master(slots(1)));
    cluster.schedule();
    cluster.run("large", Ask::one(slots(4)));
    cluster.run("job", Ask::one(slots(1)));
    assert_eq!(cluster.held(["job", "large"]), [2, 0]);
}

#[test]
fn a_queue_at_its_maximum_reserves_no_node() {
    let config = Config::builder().queue("a", Queue::new().max(slots(7))).queue("b", Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(8));
    cluster.run("a", Ask::one(slots(4)));
    cluster.run("a", Ask::one(slots(6)));
    cluster.run("b", Ask::one(slots(4)));
    assert_eq!(cluster.why("a"), ReasonCode::QueueMax);
    assert_eq!(cluster.held(["b"]), [1]);
}

#[test]
fn a_reserved_node_is_backfilled_only_by_what_will_not_delay_it() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(10));
    cluster.run("old", Ask::one(slots(6)).estimate(seconds(100)));
    cluster.run("large", Ask::one(slots(9)));
    cluster.run("unknown", Ask::one(slots(1)));
    cluster.run("long", Ask::one(slots(2)).estimate(seconds(101)));
    cluster.run("short", Ask::one(slots(2)).estimate(seconds(100)));
    cluster.run("spare", Ask::many(2, slots(1)).estimate(seconds(999)));
    assert_eq!(cluster.held(["unknown", "long", "short", "spare"]), [0, 0, 1, 1]);
    cluster.wait(100);
    cluster.release("old", 1);
    cluster.release("short", 1);
    assert_eq!(cluster.held(["large"]), [1]);
}

#[test]
fn room_is_kept_for_a_borrower_until_an_ask_that_belongs_there_wants_it() {
    let config = Config::builder().shared_labels(["x"]);
    let mut cluster = Cluster::new(config).nodes("x", 1, Node::new(slots(4)).label("x"));
    cluster.run("small", Ask::many(1000, slots(1)));
    cluster.run("large", Ask::one(slots(4)));
    cluster.churn(2);
    cluster.run("owner", Ask::one(slots(1)).label("x"));
    assert_eq!(cluster.held(["small", "owner", "large"]), [2, 1, 0]);
    cluster.churn(3);
    assert_eq!(cluster.held(["small", "owner", "large"]), [0, 0, 1]);
}

#[test]
fn a_reservation_keeps_its_part_of_a_maximum_from_backfill() {
    let config =
        Config::builder().queue("old", Queue::new()).queue("q", Queue::new().max(slots(9)));
    let mut cluster = Cluster::new(config).nodes("big", 1, slots(8));
    cluster.run("old", Ask::one(slots(4)).estimate(seconds(100)));
    cluster = cluster.nodes("small", 1, slots(4));
    cluster.run("q", Ask::one(slots(8)));
    cluster.submit("backfill", App::new("bob").queue("q"));
    cluster.run("backfill", Ask::many(4, slots(1)).estimate(seconds(999)));
    assert_eq!(cluster.held(["backfill"]), [1]);
    cluster.release("old", 1);
    assert_eq!(cluster.held(["q"]), [1]);
}

#[test]
fn an_overdue_ask_does_not_wait_for_a_container_that_never_ends() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 2, slots(4));
    cluster.run("service", Ask::one(slots(1)).nodes(["n1"]).strict());
    cluster.run("small", Ask::many(1000, slots(1)).nodes(["n2"]).strict());
    cluster.run("large", Ask::one(slots(4)));
    assert_eq!(cluster.reserved(), ["n1"]);
    for _ in 0..70 {
        cluster.wait(1);
        cluster.release("small", usize::from(cluster.held(["small"]) != [0]));
    }
    assert_eq!(cluster.places("large"), ["n2"]);
}

#[test]
fn an_overdue_ask_gets_its_room_from_a_stream_of_masters() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(8));
    let names: Vec<_> = (0..80).map(|at| format!("job{at}")).collect();
    cluster.submit(&names[0], App::new("ann").master(slots(1)));
    cluster.schedule();
    cluster.run("large", Ask::one(slots(8)));
    for pair in names.windows(2) {
        cluster.submit(&pair[1], App::new("ann").master(slots(1)));
        cluster.wait(1);
        cluster.finish(&pair[0]);
    }
    assert_eq!(cluster.held(["large"]), [1]);
}

#[test]
fn kept_room_is_given_up_when_nothing_has_ended_for_an_hour() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    cluster.run("holder", Ask::one(slots(1)));
    cluster.run("large", Ask::one(slots(4)));
    cluster.run("holder", Ask::one(slots(1)));
    cluster.wait(3599);
    assert_eq!(cluster.why("holder"), ReasonCode::Reserved);
    cluster.wait(1);
    assert_eq!(cluster.held(["holder"]), [2]);
    cluster.release("holder", 1);
    assert_eq!(cluster.reserved(), ["n1"]);
}

#[test]
fn a_long_task_of_the_past_does_not_lengthen_a_wait() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    cluster = cluster.nodes("g", 1, [("gpus", 4)]);
    cluster.run("long", Ask::one(slots(1)));
    cluster.wait(2000);
    cluster.finish("long");
    cluster.run("ann", Ask::many(4, [("gpus", 1)]));
    cluster.run("bob", Ask::many(10_000, slots(1)));
    cluster.run("ann", Ask::one(slots(4)));
    for _ in 0..300 {
        cluster.wait(1);
        cluster.release("bob", usize::from(cluster.held(["bob"]) != [0]));
    }
    assert_eq!(cluster.held(["ann"]), [5]);
}
