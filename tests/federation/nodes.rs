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
        ["a", "b", "c"]
            .map(|to| scope.spawn(move || add_all(to)))
            .map(|thread| thread.join().unwrap())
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
mod stored {
    use std::io;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use fairweave::federation::{MemoryState, Row, StateStore};
    use fairweave::store::Memory;
    use fairweave::{AskId, EndCause, Queue};

    use super::*;

    /// Nobody but a fencer can write the info of `b` while its flag is set.
    #[derive(Clone, Default)]
    struct Disks(MemoryState, Arc<AtomicBool>, [Memory; 2]);

    impl StateStore for Disks {
        fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
            self.0.get(table, key)
        }

        fn list(&self, table: &str) -> io::Result<Vec<Row>> {
            self.0.list(table)
        }

        fn swap(
            &self,
            table: &str,
            key: &str,
            expected: Option<u64>,
            value: Option<&[u8]>,
        ) -> io::Result<Option<u64>> {
            let is_heartbeat =
                String::from_utf8_lossy(value.unwrap_or(b"")).contains(r#""lost":false"#);
            if is_heartbeat && key == "b" && self.1.load(SeqCst) {
                return Err(io::Error::other("down"));
            }
            self.0.swap(table, key, expected, value)
        }
    }

    impl Disks {
        fn start(&self, config: ConfigBuilder) -> Router {
            let config = config.beat(HEARTBEAT, Duration::from_secs(3)).build().unwrap();
            let members = ["a", "b"].into_iter().zip(self.2.clone());
            Router::start_stored(Setup::new(config).check_promises(), self.clone(), members)
                .unwrap()
        }
    }

    #[test]
    fn a_lost_sub_cluster_returns_without_the_node_that_another_took() {
        for restarts in [false, true] {
            let disks = Disks::default();
            let mut router = disks.start(config().queue("ann", Queue::new().max([("slots", 1)])));
            add(&router, "b", "kept").unwrap();
            router.sub_cluster("b").unwrap().add_node("taken", [("slots", 2)]).done().unwrap();
            let app = at(&router, "b", "ann");
            app.ask(AskId(1), slots(2).nodes(["taken"]).strict()).done().unwrap();
            let (container, id) = (grants(&app, 1)[0].id(), app.detach());
            disks.1.store(true, SeqCst);
            let refusal = || add(&router, "a", "taken").unwrap_err();
            until(|| refusal().ends_with("so stop it and `forget` it first").then_some(()));
            router.forget("b").done().unwrap();
            add(&router, "a", "taken").unwrap();
            if restarts {
                router.shutdown().done().unwrap();
            }
            disks.1.store(false, SeqCst);
            if restarts {
                // With no maximum, its first pass could grant the second slot.
                router = disks.start(config());
            }

            let ended = EventKind::Ended { container, ask: AskId(1), cause: EndCause::NodeLost };
            assert_eq!(router.app(id).done().unwrap().events().next().done().unwrap().kind, ended);
            let nodes = |name| router.sub_cluster(name).unwrap().status().done().unwrap();
            let names =
                |name| nodes(name).nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
            assert_eq!([names("a"), names("b")], [["taken"], ["kept"]]);
            assert!(add(&router, "b", "taken").is_err() && add(&router, "a", "kept").is_err());
        }
    }
}
