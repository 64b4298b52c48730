//! Sub-clusters that stop, and come back.

use fairweave::config::Route;
use fairweave::{AskId, EndCause, Error, EventKind, SubClusterState};

use super::*;

#[test]
fn what_waits_in_a_lost_sub_cluster_moves_once_it_is_fenced() {
    let router = start(config(), &[("a", 2), ("b", 2)]);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(10)).done().unwrap();
    let held = grants(&app, 4);
    settles_at(&router, 4, 6);
    router
        .reload(config().beat(HEARTBEAT, Duration::from_secs(3)).build().unwrap())
        .done()
        .unwrap();
    catch_up(&router);
    router.sub_cluster("b").unwrap().shutdown().done().unwrap();
    router.resize_node("a", [("slots", 20)]).done().unwrap();

    // Its own three come at once, and the other three only after the fence.
    assert_eq!(by_node(&grants(&app, 3)), [("a", 3)]);
    for lost in held.iter().filter(|container| container.node() == "b") {
        let ended =
            EventKind::Ended { container: lost.id(), ask: AskId(1), cause: EndCause::NodeLost };
        assert_eq!(app.events().next().done().unwrap().kind, ended);
    }
    assert_eq!(by_node(&grants(&app, 3)), [("a", 3)]);
    let status = router.app_status(app.id()).done().unwrap();
    assert_eq!((status.running, status.pending), (8, 0));
    until(|| (router.sub_clusters()[1].state == SubClusterState::Lost).then_some(()));
    assert!((0..4).all(|_| router.submit("bob").done().is_ok()));
}

#[test]
fn a_shared_stream_lasts_until_the_last_sub_cluster_stops() {
    let router =
        start(config().route("root", Route::default().weight("b", 1.0)), &[("a", 0), ("b", 1)]);
    let (events, alone) = (router.new_stream(), router.sub_cluster("a").unwrap().new_stream());
    assert!(matches!(router.submit_to("ann", &alone).done(), Err(Error::Invalid(_))));
    let app = router.submit_to("ann", &events).done().unwrap();
    assert_eq!(events.next().done().unwrap().kind, EventKind::Started);

    let mut waiting = Box::pin(events.next());
    assert!(waiting.as_mut().wait_for(Duration::ZERO).is_none());
    router.sub_cluster("a").unwrap().shutdown().done().unwrap();
    assert!(waiting.as_mut().wait_for(Duration::ZERO).is_none());
    assert!(events.next().wait_for(Duration::ZERO).is_none());
    let channel = events.clone().into_channel().unwrap();
    drop(waiting);
    app.ask(AskId(1), slots(1)).done().unwrap();
    assert!(matches!(channel.recv_timeout(HUNG).unwrap().kind, EventKind::Granted(_)));

    router.sub_cluster("b").unwrap().shutdown().done().unwrap();
    assert_eq!(events.next().done(), Err(Error::Stopped));
}

#[test]
fn only_a_lost_sub_cluster_can_be_forgotten() {
    let router = start(config(), &[("a", 2), ("b", 2)]);
    let refusal = |name| router.forget(name).done().unwrap_err().to_string();
    assert_eq!(refusal("b"), r#"sub-cluster "b" is not lost; stop it, and wait until it is"#);
    assert_eq!(refusal("c"), r#"no sub-cluster is named "c""#);
    router
        .reload(config().beat(HEARTBEAT, Duration::from_secs(3)).build().unwrap())
        .done()
        .unwrap();
    catch_up(&router);
    router.sub_cluster("b").unwrap().shutdown().done().unwrap();
    until(|| router.forget("b").done().ok());

    assert_eq!(router.sub_clusters().iter().map(|member| &*member.name).collect::<Vec<_>>(), ["a"]);
    until(|| router.federation().resolver().sub_cluster_of_node("b").err());
    assert_eq!(
        router.submit("ann").done().unwrap().acquire_many(slots(2)).done().unwrap().len(),
        2
    );
}

#[cfg(feature = "store")]
mod stored {
    use fairweave::Engine;
    use fairweave::federation::MemoryState;
    use fairweave::store::Memory;

    use super::*;

    #[derive(Clone, Default)]
    struct Disks(MemoryState, [Memory; 2]);

    impl Disks {
        fn start(&self, names: [&str; 2]) -> Result<Router, Error> {
            let setup = Setup::new(config().build().unwrap()).check_promises();
            Router::start_stored(setup, self.0.clone(), names.into_iter().zip(self.1.clone()))
        }
    }

    #[test]
    fn a_restart_keeps_the_split_and_a_repeat_grants_nothing_twice() {
        let disks = Disks::default();
        let router = disks.start(["a", "b"]).unwrap();
        add_nodes(&router, &[("a", 2), ("b", 2)]);
        let app = at(&router, "a", "ann");
        app.ask(AskId(1), slots(6)).done().unwrap();
        let (held, id) = (grants(&app, 4), app.detach());
        router.shutdown().done().unwrap();

        let router = disks.start(["a", "b"]).unwrap();
        let app = router.app(id).done().unwrap();
        app.ask(AskId(1), slots(6)).done().unwrap();
        settles_at(&router, 4, 2);
        router.release(held.iter().map(Container::id)).done().unwrap();
        assert!(grants(&app, 2).iter().all(|new| !held.contains(new)));
        settles_at(&router, 2, 0);
    }

    #[test]
    fn a_setters_value_outlasts_reloads_and_restarts_in_every_sub_cluster() {
        let disks = Disks::default();
        let guarantees = |router: &Router| {
            ["a", "b"].map(|name| {
                let _app = at(router, name, "root");
                let queues = router.sub_cluster(name).unwrap().queues().done().unwrap();
                let tenant = queues.iter().find(|queue| queue.path == "root.root").unwrap();
                tenant.partitions[0].guarantee.get("slots")
            })
        };
        let half = || fairweave::config::Amount::percent(50.0);
        let router = disks.start(["a", "b"]).unwrap();
        add_nodes(&router, &[("a", 4), ("b", 4)]);
        router.set_guarantee("root", half()).done().unwrap();
        router.reload(config().queue("paid", Default::default()).build().unwrap()).done().unwrap();
        let set = guarantees(&router);
        assert!(set.iter().all(|&slots| slots > 0), "{set:?}");
        router.shutdown().done().unwrap();

        let router = disks.start(["a", "b"]).unwrap();
        assert!(guarantees(&router).iter().all(|&slots| slots > 0));
        let none = fairweave::Queue::new().guarantee([("slots", 0)]);
        router.reload(config().queue("root", none).build().unwrap()).done().unwrap();
        router.reload(config().build().unwrap()).done().unwrap();
        assert_eq!(guarantees(&router), [0, 0]);

        router.set_guarantee("root", half()).done().unwrap();
        router.set_guarantee("root", fairweave::config::Amount::default()).done().unwrap();
        assert_eq!(guarantees(&router), [0, 0]);
    }

    #[test]
    fn a_store_serves_only_the_sub_cluster_that_it_belongs_to() {
        let disks = Disks::default();
        disks.start(["a", "b"]).unwrap().shutdown().done().unwrap();
        let refusal = disks.start(["b", "a"]).unwrap_err();
        assert_eq!(refusal.to_string(), r#"the store is that of "a", not of "b""#);
        let refusal = Engine::start_stored(Config::default(), disks.1[0].clone()).unwrap_err();
        assert!(refusal.to_string().ends_with("start it in its federation"), "{refusal}");

        let disks = Disks::default();
        let alone = Engine::start_stored(Config::default(), disks.1[0].clone()).unwrap();
        alone.submit("ann").done().unwrap();
        alone.shutdown().done().unwrap();
        assert!(
            disks.start(["a", "b"]).unwrap_err().to_string().contains("outside the federation")
        );
    }
}
