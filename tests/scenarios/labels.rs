//! The label rule: labels, attributes and locality.

use fairweave::{App, Ask, Config, EventKind, Node, Queue, ReasonCode};

use crate::cluster::{Cluster, seconds, slots};

#[test]
fn a_maximum_on_a_label_is_tested_in_each_resource() {
    let capped = Queue::new().max_in("x", [("memory", 80), ("vcores", 10)]);
    let mut cluster = Cluster::new(Config::builder().queue("a", capped))
        .nodes("n", 1, [("memory", 240), ("vcores", 180)])
        .nodes("x", 1, Node::new([("memory", 160), ("vcores", 20)]).label("x"));
    cluster.run("a", Ask::many(20, [("memory", 4), ("vcores", 1)]).label("x"));
    assert_eq!(cluster.held(["a"]), [10]);
    assert_eq!(cluster.why("a"), ReasonCode::QueueMax);
}

#[test]
fn attributes_narrow_a_label() {
    let node = |os| Node::new(slots(1)).label("x").attribute("os", os);
    let mut cluster =
        Cluster::new(Config::builder()).nodes("l", 1, node("linux")).nodes("w", 1, node("windows"));
    cluster.run("a", Ask::many(2, slots(1)).label("x && os=windows"));
    cluster.run("b", Ask::many(2, slots(1)).label("os != windows && x"));
    cluster.run("c", Ask::one(slots(1)).label("os=linux"));
    assert_eq!([cluster.places("a"), cluster.places("b")], [["w1"], ["l1"]]);
    assert_eq!(cluster.why("c"), ReasonCode::NoMatchingNode);
}

#[test]
fn locality_relaxes_from_node_to_rack_to_anywhere() {
    let mut cluster = Cluster::new(Config::builder().locality(seconds(10), seconds(20)))
        .nodes("far", 1, Node::new(slots(9)).rack("r2"))
        .nodes("near", 2, Node::new(slots(1)).rack("r1"));
    cluster.run("a", Ask::many(3, slots(1)).nodes(["near2"]));
    cluster.wait(9);
    assert_eq!(cluster.places("a"), ["near2"]);
    assert_eq!(cluster.why("a"), ReasonCode::Locality);
    cluster.wait(20);
    assert_eq!(cluster.places("a"), ["near1", "near2"]);
    cluster.wait(1);
    assert_eq!(cluster.places("a"), ["far1", "near1", "near2"]);
}

#[test]
fn a_strict_ask_waits_for_its_node_to_join_and_to_have_room() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(9));
    cluster.run("a", Ask::many(2, slots(1)).nodes(["late"]).strict());
    assert_eq!(cluster.count(|kind| matches!(kind, EventKind::Stuck { .. })), 1);
    cluster.scheduler.add_node("late", slots(1)).unwrap();
    cluster.schedule();
    assert_eq!(cluster.why("a"), ReasonCode::NoRoom);
    cluster.release("a", 1);
    assert_eq!(cluster.places("a"), ["late"]);
}

#[test]
fn a_shared_label_is_borrowed_only_when_its_own_asks_are_met() {
    let config = Config::builder()
        .shared_labels(["x"])
        .queue("owner", Queue::new())
        .queue("guest", Queue::new().labels([""; 0]));
    let mut cluster =
        Cluster::new(config).nodes("n", 1, slots(1)).nodes("x", 1, Node::new(slots(4)).label("x"));
    cluster.ask("guest", Ask::many(9, slots(1)));
    cluster.run("owner", Ask::many(3, slots(1)).label("x"));
    assert_eq!(cluster.places("guest"), ["n1", "x1"]);
    cluster.run("guest", Ask::one(slots(1)).label("x").priority(1));
    assert_eq!(cluster.why("guest"), ReasonCode::LabelAccess);
}

#[test]
fn a_master_can_be_kept_from_borrowing_while_its_tasks_borrow() {
    for (never, started) in [(false, true), (true, false)] {
        let config = Config::builder().shared_labels(["x"]).masters_never_borrow(never);
        let mut cluster = Cluster::new(config).nodes("n", 1, slots(1)).nodes(
            "x",
            1,
            Node::new(slots(4)).label("x"),
        );
        cluster.submit("a", App::tenant("a").master(slots(1)));
        cluster.run("a", Ask::one(slots(1)));
        assert_eq!(cluster.places("a").last(), Some(&"x1"));
        let late = cluster.submit("b", App::tenant("b").master(slots(1)));
        cluster.schedule();
        assert_eq!(cluster.scheduler.explain(late).is_none(), started);
    }
}

#[test]
fn a_master_with_a_label_runs_there_and_counts_against_the_limit_there() {
    let config = Config::builder().queue("q", Queue::new().master_share(0.5));
    let labelled = Node::new(slots(8)).label("x");
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(2)).nodes("x", 1, labelled);
    for name in ["a", "b", "c"] {
        cluster.submit(name, App::new(name).queue("q").master(slots(2)).master_label("x"));
    }
    cluster.submit("plain", App::new("plain").queue("q").master(slots(1)));
    cluster.schedule();
    assert_eq!(["a", "b", "plain"].map(|app| cluster.places(app)), [["x1"], ["x1"], ["n1"]]);
    assert_eq!(cluster.why("c"), ReasonCode::MasterLimit);
}

#[test]
fn a_relabel_moves_the_charge_and_drops_the_reservation() {
    let config = Config::builder().queue("a", Queue::new()).queue("b", Queue::new());
    let mut cluster = Cluster::new(config).nodes("x", 1, Node::new(slots(8)).label("x"));
    cluster.run("a", Ask::one(slots(5)).label("x"));
    cluster.run("b", Ask::one(slots(4)).label("x"));
    assert_eq!(cluster.reserved(), ["x1"]);
    cluster.scheduler.relabel_node("x1", "").unwrap();
    assert!(cluster.reserved().is_empty());
    assert_eq!(["", "x"].map(|label| cluster.account("root.a", label).used.get("slots")), [5, 0]);
}

#[test]
fn a_plain_maximum_covers_all_partitions_and_a_label_narrows_it() {
    let queue = Queue::new().max(slots(5)).max_in("y", slots(1));
    let config = Config::builder().queue("q", queue).shared_labels(["x", "y"]);
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(2));
    cluster = cluster.nodes("y", 1, Node::new(slots(8)).label("y"));
    cluster.run("q", Ask::many(9, slots(1)));
    assert_eq!(cluster.places("q"), ["n1", "n1", "y1"]);
    cluster = cluster.nodes("x", 1, Node::new(slots(8)).label("x"));
    cluster.schedule();
    assert_eq!(cluster.places("q"), ["n1", "n1", "x1", "x1", "y1"]);
    assert_eq!(cluster.reason("q").key.as_deref(), Some("queues.q.max"));

    // What is freed in one partition can be used in another.
    cluster.run("q", Ask::one(slots(1)).label("x").priority(1));
    cluster.scheduler.remove_node("n1").unwrap();
    cluster.schedule();
    assert_eq!(cluster.places("q"), ["x1", "x1", "x1", "x1", "y1"]);
}

#[test]
fn under_hadoops_rules_a_plain_maximum_is_for_unlabelled_nodes() {
    let config = Config::builder().queue("q", Queue::new().max(slots(1))).hadoop_rules(true);
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(2));
    cluster = cluster.nodes("x", 1, Node::new(slots(2)).label("x"));
    cluster.run("q", Ask::many(2, slots(1)));
    cluster.run("q", Ask::many(2, slots(1)).label("x"));
    assert_eq!(cluster.places("q"), ["n1", "x1", "x1"]);
}

#[test]
fn siblings_in_two_partitions_share_their_parents_maximum_by_weight() {
    let parent =
        Queue::new().max(slots(8)).queue("a", Queue::new()).queue("b", Queue::new().weight(3.0));
    let mut cluster = Cluster::new(Config::builder().queue("p", parent))
        .nodes("n", 1, slots(16))
        .nodes("x", 1, Node::new(slots(16)).label("x"));
    cluster.ask("p.a", Ask::many(999, slots(1)).label("x"));
    cluster.ask("p.b", Ask::many(999, slots(1)));
    assert_eq!(cluster.rounds(10, ["p.a", "p.b"]), [20, 60]);
}
