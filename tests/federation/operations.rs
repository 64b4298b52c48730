//! An operator's calls, over all sub-clusters.

use fairweave::config::{Home, Route};
use fairweave::{AskId, Queue};

use super::*;

fn queues_at(router: &Router, name: &str) -> Vec<(String, u64)> {
    let queues = router.sub_cluster(name).unwrap().queues().done().unwrap();
    let busy = queues.into_iter().filter(|queue| queue.leaf && !queue.used.is_zero());
    busy.map(|queue| (queue.path, queue.used.get("slots"))).collect()
}

#[test]
fn a_move_takes_the_containers_of_every_sub_cluster_along() {
    let router = start(config(), &[("a", 2), ("b", 3)]);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(5)).done().unwrap();
    grants(&app, 5);
    router.move_app(app.id(), "bob").done().unwrap();
    until(|| (queues_at(&router, "b") == [("root.bob".into(), 3)]).then_some(()));
    let refusal = router.sub_cluster("b").unwrap().kill(app.id()).done().unwrap_err();
    assert!(refusal.to_string().ends_with("has its home in another sub-cluster"), "{refusal}");
}

#[test]
fn a_reload_that_one_sub_cluster_refuses_is_undone_in_all() {
    let router = start(config(), &[("a", 2), ("b", 2)]);
    let _busy = at(&router, "b", "ann");
    let parent = config().queue("ann", Queue::new().queue("inner", Queue::new())).build().unwrap();
    let refusal = router.reload(parent.clone()).done().unwrap_err();
    assert!(refusal.to_string().starts_with("in sub-cluster b: root.ann has apps"), "{refusal}");
    assert_eq!(at(&router, "a", "ann").queue(), "root.ann");
    let direct = router.sub_cluster("a").unwrap().reload(parent).done().unwrap_err();
    assert!(direct.to_string().ends_with("through a router"), "{direct}");
}

#[test]
fn a_node_goes_where_the_machine_list_says() {
    let folder = tempfile::tempdir().unwrap();
    let list = folder.path().join("machines");
    std::fs::write(&list, "n1, b, r1\nn2, x, r1").unwrap();
    let router = start(config().machine_list(&list), &[("a", 1), ("b", 1)]);
    router.add_node("n1", [("slots", 1)]).done().unwrap();
    assert_eq!(router.sub_cluster("b").unwrap().status().done().unwrap().nodes.len(), 2);
    let refusal = router.add_node("n2", [("slots", 1)]).done().unwrap_err();
    assert_eq!(refusal.to_string(), "no sub-cluster is named \"x\"");
    // Where a node has registered counts for more than the list.
    router.sub_cluster("a").unwrap().add_node("n2", [("slots", 1)]).done().unwrap();
    until(|| {
        router.federation().resolver().sub_cluster_of_node("n2").ok().filter(|holder| holder == "a")
    });
}

#[test]
fn routes_are_read_from_toml_and_checked() {
    let text = r#"
        [federation]
        beat = "2s"
        lost_after = "1m"
        home = "Least-Loaded"
        [federation.queues."root.eng"]
        weights = { east = 2 }
        ask_weights = { west = 1 }
        [queues.eng]
    "#;
    let built = Config::builder()
        .queue("eng", Queue::new())
        .beat(Duration::from_secs(2), Duration::from_secs(60))
        .route("root", Route::new(Home::LeastLoaded))
        .route("root.eng", Route::default().weight("east", 2.0).ask_weight("west", 1.0));
    assert_eq!(Config::from_toml(text).unwrap().to_toml(), built.build().unwrap().to_toml());
    for (old, new, cause) in [
        ("1m", "10s", "at least 8 times `beat`"),
        ("east = 2", "east = 0", "every weight is 0"),
        ("root.eng", "eng", "full path"),
    ] {
        let problems = Config::from_toml(&text.replace(old, new)).unwrap_err().to_string();
        assert!(problems.contains(cause), "{problems}");
    }
    assert!(Router::start(Config::default(), ["a", "a"]).is_err());
}

#[test]
fn a_router_warns_only_of_names_that_no_sub_cluster_has() {
    let router = start(config(), &[("a", 1), ("b", 1)]);
    router.sub_cluster("b").unwrap().add_node("g", [("gpus", 1)]).done().unwrap();
    catch_up(&router);
    let _app = at(&router, "b", "alice");
    router.set_max("alice", [("gpus", 1)]).done().unwrap();
    router.set_max("alcie", [("gpu", 1)]).done().unwrap();
    let warnings = router.warnings().done().unwrap();
    let fixes: Vec<_> = warnings.iter().filter_map(|warning| warning.fix.as_deref()).collect();
    assert_eq!(fixes, ["did you mean `gpus`?", "did you mean `alice`?"]);
    let at_a = router.sub_cluster("a").unwrap().warnings().done().unwrap().to_string();
    assert!(!at_a.contains("\"gpus\""), "{at_a}");
}

#[test]
fn an_ask_is_unschedulable_once_the_last_node_that_suits_it_has_left_any_sub_cluster() {
    for holder in ["a", "b"] {
        let router = start(config(), &[("a", 1), ("b", 1)]);
        router.sub_cluster(holder).unwrap().add_node("large", [("slots", 4)]).done().unwrap();
        catch_up(&router);
        let app = at(&router, "a", "ann");
        app.ask(AskId(1), fairweave::Ask::many(2, [("slots", 4)])).done().unwrap();
        grants(&app, 1);
        settles_at(&router, 4, 1);
        router.drain_node("large", true).done().unwrap();
        let event = app.events().next().done().unwrap().kind;
        assert!(matches!(event, EventKind::Stuck { ask: AskId(1), .. }), "{event:?}");
    }
}

#[test]
fn the_status_counts_an_app_once_and_gives_every_queue_every_label() {
    let router = start(config(), &[("a", 1), ("b", 1)]);
    let labelled = fairweave::Node::new([("slots", 1)]).label("gpu");
    router.sub_cluster("b").unwrap().add_node("g", labelled).done().unwrap();
    let (spread, _only_in_a) = (at(&router, "a", "ann"), at(&router, "a", "bob"));
    spread.ask(AskId(1), slots(2)).done().unwrap();
    grants(&spread, 2);
    let status = router.status().done().unwrap();
    let row = |path: &str| {
        let queue = status.queues.iter().find(|queue| queue.path == path).unwrap();
        let labels: Vec<_> = queue.partitions.iter().map(|part| part.label.as_str()).collect();
        (queue.apps, queue.used.get("slots"), labels)
    };
    assert_eq!(row("root"), (2, 2, vec!["", "gpu"]));
    assert_eq!(row("root.ann"), (1, 2, vec!["", "gpu"]));
    assert_eq!(row("root.bob"), (1, 0, vec!["", "gpu"]));
}
