//! A node belongs to one sub-cluster.

use super::*;

fn add(router: &Router, to: &str, node: &str) -> Result<(), String> {
    let added = router.sub_cluster(to).unwrap().add_node(node, [("slots", 1)]).done();
    added.map_err(|error| error.to_string())
}

#[test]
fn of_those_that_add_a_node_at_once_one_gets_it() {
    let router = start(config(), &[("a", 1), ("b", 1), ("c", 1)]);
    let add_all = |to| (0..50).filter(|at| add(&router, to, &format!("n{at}")).is_ok()).count();
    let added = std::thread::scope(|scope| {
        ["a", "b", "c"].map(|to| scope.spawn(move || add_all(to))).map(|own| own.join().unwrap())
    });
    assert_eq!(added.iter().sum::<usize>(), 50);
    assert_eq!(router.status().done().unwrap().nodes.len(), 53);
}

#[test]
fn a_node_moves_as_soon_as_it_is_removed_and_a_refused_one_is_not_kept() {
    let router = start(config(), &[("a", 1), ("b", 1)]);
    add(&router, "a", "n").unwrap();
    let refusal = add(&router, "b", "n").unwrap_err();
    assert_eq!(refusal, r#"node "n" belongs to sub-cluster "a"; remove it there first"#);
    router.remove_node("n").done().unwrap();
    add(&router, "b", "n").unwrap();

    let kinds: fairweave::Resources = (0..8).map(|at| (format!("kind-{at}"), 1)).collect();
    router.sub_cluster("a").unwrap().add_node("odd", kinds).done().unwrap_err();
    add(&router, "b", "odd").unwrap();
}

#[cfg(feature = "store")]
#[test]
fn a_lost_sub_cluster_returns_without_the_node_that_another_took() {
    use fairweave::federation::MemoryState;
    use fairweave::store::Memory;
    use fairweave::{AskId, EndCause};

    let (state, stores) = (MemoryState::default(), [Memory::default(), Memory::default()]);
    let start = || {
        let config = config().beat(BEAT, Duration::from_secs(3)).build().unwrap();
        let members = ["a", "b"].into_iter().zip(stores.clone());
        Router::start_stored(Setup::new(config).check_promises(), state.clone(), members).unwrap()
    };
    let router = start();
    ["kept", "taken"].into_iter().for_each(|node| add(&router, "b", node).unwrap());
    let app = at(&router, "b", "ann");
    app.ask(AskId(1), slots(2)).done().unwrap();
    let (held, id) = (grants(&app, 2), app.detach());
    router.sub_cluster("b").unwrap().shutdown().done().unwrap();
    until(|| add(&router, "a", "taken").ok());
    router.shutdown().done().unwrap();

    let router = start();
    let nodes = |name| router.sub_cluster(name).unwrap().status().done().unwrap().nodes.clone();
    let names = |name| nodes(name).into_iter().map(|node| node.name).collect::<Vec<_>>();
    assert_eq!([names("a"), names("b")], [["taken"], ["kept"]]);
    let container = held.iter().find(|own| own.node() == "taken").unwrap().id();
    let ended = EventKind::Ended { container, ask: AskId(1), cause: EndCause::NodeLost };
    assert_eq!(router.app(id).done().unwrap().events().next().done().unwrap().kind, ended);
    assert!(add(&router, "b", "taken").is_err() && add(&router, "a", "kept").is_err());
}
