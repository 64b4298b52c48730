//! Which node gets a container by default.

use fairweave::{Ask, Config, Node};

use crate::cluster::{Cluster, slots};

fn size(cores: u64, licences: u64) -> [(&'static str, u64); 2] {
    [("cores", cores), ("licences", licences)]
}

#[test]
fn work_stays_off_nodes_with_a_rare_resource_even_if_that_is_used_up() {
    let mut cluster =
        Cluster::new(Config::builder()).nodes("rare", 1, size(4, 1)).nodes("plain", 1, size(8, 0));
    cluster.run("licensed", Ask::one(size(1, 1)));
    cluster.run("other", Ask::many(5, size(2, 0)));
    assert_eq!(cluster.places("other"), ["plain1", "plain1", "plain1", "plain1", "rare1"]);
}

#[test]
fn the_tightest_node_is_found_among_many_and_whole_nodes_stay_whole() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 100, slots(8));
    for (node, held) in [("n3", 7), ("n40", 2), ("n77", 5), ("n90", 4)] {
        cluster.run("old", Ask::one(slots(held)).nodes([node]).strict());
    }
    cluster.run("new", Ask::many(3, slots(3)));
    assert_eq!(cluster.places("new"), ["n40", "n77", "n90"]);
}

#[test]
fn a_scarce_resource_is_not_left_without_what_goes_with_it() {
    let mut cluster = Cluster::new(Config::builder()).nodes("small", 1, size(12, 3)).nodes(
        "wide",
        1,
        size(32, 4),
    );
    cluster.run("usual", Ask::one(size(4, 1)));
    cluster.run("hungry", Ask::one(size(8, 1)));
    assert_eq!([cluster.places("usual"), cluster.places("hungry")], [["small1"], ["wide1"]]);
}

#[test]
fn small_asks_stay_off_an_unusually_large_node() {
    let size = |memory, cores| [("memory", memory), ("cores", cores)];
    let mut cluster =
        Cluster::new(Config::builder()).nodes("large", 1, size(256, 8)).nodes("n", 3, size(64, 32));
    cluster.run("small", Ask::many(2, size(4, 2)));
    assert_eq!(cluster.places("small"), ["n1", "n1"]);
}

#[test]
fn borrowers_go_first_where_no_rare_resource_is() {
    let mut cluster = Cluster::new(Config::builder().shared_labels(["x", "y"]))
        .nodes("rare", 1, Node::new(size(4, 1)).label("x"))
        .nodes("plain", 1, Node::new(size(4, 0)).label("y"));
    cluster.run("borrower", Ask::many(3, size(2, 0)));
    assert_eq!(cluster.places("borrower"), ["plain1", "plain1", "rare1"]);
}
