//! Where asks go, and how they move.

use fairweave::config::Route;
use fairweave::{AskId, EndCause, Error, EventKind, Node, ReasonCode};

use super::*;

const THREE: [(&str, u64); 3] = [("a", 10), ("b", 10), ("c", 10)];

#[test]
fn four_containers_over_three_equal_sub_clusters_make_four() {
    let router = start(config(), &THREE);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(4)).done().unwrap();
    let mut parts: Vec<_> = by_node(&grants(&app, 4)).iter().map(|part| part.1).collect();
    parts.sort_unstable();
    assert_eq!(parts, [1, 1, 2]);
    app.ask(AskId(1), slots(4)).done().unwrap();
    settles_at(&router, 4, 0);
    app.ask(AskId(1), slots(7)).done().unwrap();
    settles_at(&router, 7, 0);
    assert_eq!(router.app_status(app.id()).done().unwrap().running, 7);
}

#[test]
fn asks_for_any_node_go_by_weight_and_free_room() {
    let route = Route::default().weight("a", 1.0).weight("b", 3.0);
    let router = start(config().route("root", route), &[("a", 60), ("b", 40), ("c", 100)]);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(30)).done().unwrap();
    assert_eq!(by_node(&grants(&app, 30)), [("a", 10), ("b", 20)]);
}

#[test]
fn named_nodes_and_racks_go_where_they_registered() {
    let router = start(config(), &THREE);
    assert_eq!(router.federation().resolver().sub_cluster_of_node("B").unwrap(), "b");
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(3).nodes(["b"])).done().unwrap();
    assert_eq!(by_node(&grants(&app, 3)), [("b", 3)]);
    app.ask(AskId(2), slots(12).racks(["c-rack"]).strict()).done().unwrap();
    assert_eq!(by_node(&grants(&app, 10)), [("c", 10)]);
    settles_at(&router, 13, 2);
    // What only prefers a full sub-cluster goes on to another.
    app.ask(AskId(3), slots(1).nodes(["c"])).done().unwrap();
    assert_ne!(grants(&app, 1)[0].node(), "c");
}

#[test]
fn a_name_that_does_not_resolve_is_refused_and_goes_nowhere_at_random() {
    let router = start(config(), &THREE);
    let refusal = at(&router, "a", "ann").acquire(slots(1).nodes(["x"]).strict()).done();
    let Err(Error::Refused(reason)) = refusal else { panic!("{refusal:?}") };
    assert_eq!(reason.code, ReasonCode::NoMatchingNode);
    assert!(reason.text.starts_with("in sub-cluster a: "), "{reason}");
    let refusal = router.add_node("x", [("slots", 1)]).done().unwrap_err();
    assert!(refusal.to_string().starts_with("no sub-cluster holds a node named \"x\""));
}

#[test]
fn an_ask_finds_the_one_sub_cluster_with_its_label_and_attributes() {
    let router = start(config(), &THREE);
    for (name, system) in [("b", "mac"), ("c", "linux")] {
        let node = Node::new([("gpus", 8)]).label("gpu").attribute("os", system);
        router.sub_cluster(name).unwrap().add_node(system, node).done().unwrap();
    }
    let ask = Ask::many(8, [("gpus", 1)]).label("gpu && os=linux");
    let held = at(&router, "a", "ann").acquire_many(ask).done().unwrap();
    assert!(held.iter().all(|grant| grant.node() == "linux"));
}

#[test]
fn what_waits_in_a_full_sub_cluster_moves_and_is_granted_once() {
    let router = start(config(), &[("a", 4), ("b", 4), ("c", 4)]);
    let (bob, ann) = (at(&router, "a", "bob"), at(&router, "a", "ann"));
    bob.ask(AskId(1), slots(12)).done().unwrap();
    let held = grants(&bob, 12);
    settles_at(&router, 12, 0);
    ann.ask(AskId(1), slots(3)).done().unwrap();
    settles_at(&router, 12, 3);
    let waiting = router.app_status(ann.id()).done().unwrap().waiting;
    for (part, name) in waiting.iter().zip(["a", "b", "c"]) {
        assert_eq!((part.pending, part.sub_cluster.as_deref()), (1, Some(name)));
        let text = format!("in sub-cluster {name}: no node in the cluster has slots=1 free");
        assert!(part.reason.text.starts_with(&text), "{}", part.reason);
    }
    router
        .release(held.iter().filter(|container| container.node() == "c").map(Container::id))
        .done()
        .unwrap();
    assert_eq!(by_node(&grants(&ann, 3)), [("c", 3)]);
    assert_eq!(router.app_status(bob.id()).done().unwrap().running, 8);
    bob.finish().done().unwrap();
    settles_at(&router, 3, 0);
}

#[test]
fn a_cancel_or_a_lower_count_reaches_every_part() {
    let router = start(config(), &THREE);
    let app = at(&router, "b", "ann");
    app.set_outstanding(AskId(1), slots(90)).done().unwrap();
    let held = grants(&app, 30);
    settles_at(&router, 30, 60);
    app.set_outstanding(AskId(1), slots(5)).done().unwrap();
    settles_at(&router, 30, 5);
    app.cancel(AskId(1)).done().unwrap();
    settles_at(&router, 30, 0);
    router.sub_cluster("b").unwrap().release(held.iter().map(Container::id)).done().unwrap();
    settles_at(&router, 0, 0);
    assert_eq!(app.events().try_next(), None);
}

#[test]
fn a_gang_is_never_split() {
    let router = start(config(), &[("a", 3), ("b", 3), ("c", 5)]);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(8).gang(4)).done().unwrap();
    assert_eq!(by_node(&grants(&app, 4)), [("c", 4)]);
    settles_at(&router, 4, 4);
}

#[test]
fn grants_elsewhere_are_revoked_released_and_ended_as_at_home() {
    let router = start(config(), &THREE);
    let app = at(&router, "a", "ann");
    let on = |node| app.acquire(slots(1).nodes([node]).strict()).done().unwrap();
    let (lost, dropped, _kept) = (on("b"), on("c"), on("c"));
    router.remove_node("b").done().unwrap();
    assert_eq!(lost.revoked().done(), Ok(EndCause::NodeLost));
    drop(dropped);
    settles_at(&router, 1, 0);
    router.kill(app.id()).done().unwrap();
    while !matches!(app.events().next().done().unwrap().kind, EventKind::Finished(_)) {}
    // It finishes only once nothing of it is left anywhere.
    let status = router.sub_cluster("c").unwrap().status().done().unwrap();
    assert!(status.apps.iter().all(|other| other.id != app.id()));
}
