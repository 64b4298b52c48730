//! Which sub-cluster an app is submitted to.

use fairweave::config::{Home, Route};
use fairweave::{App, AskId, Error, Queue};

use super::*;

fn home(router: &Router, app: &AppHandle) -> String {
    router.app_status(app.id()).done().unwrap().home.unwrap()
}

#[test]
fn each_queue_has_its_own_weights() {
    let weighted = Route::default().weight("a", 3.0).weight("b", 1.0);
    let config = config().queue("eng", Queue::new().other_queues(Queue::new()));
    let config =
        config.route("root", weighted).route("root.eng", Route::default().weight("c", 1.0));
    let router = start(config, &[("a", 1), ("b", 1), ("c", 1)]);
    let submit = |app: App| home(&router, &router.submit(app).done().unwrap());
    let homes: Vec<_> = (0..40).map(|_| submit("ann".into())).collect();
    let count = |name| homes.iter().filter(|home| *home == name).count();
    assert!((28..=32).contains(&count("a")) && count("c") == 0, "{homes:?}");
    assert_eq!(submit(App::new("bob").queue("eng.etl")), "c");
}

#[test]
fn least_loaded_goes_by_what_is_held_and_waited_for() {
    let router =
        start(config().route("root", Route::new(Home::LeastLoaded)), &[("a", 9), ("b", 9)]);
    let bob = at(&router, "a", "bob");
    bob.ask(AskId(1), slots(3).nodes(["a"]).strict()).done().unwrap();
    settles_at(&router, 3, 0);
    assert!((0..8).all(|_| home(&router, &router.submit("ann").done().unwrap()) == "b"));
}

#[test]
fn locality_goes_where_most_of_the_named_places_are() {
    let sizes = [("a", 1), ("b", 1), ("c", 1)];
    let router = start(config().route("root", Route::new(Home::Locality)), &sizes);
    let near = || router.submit_near("ann", ["a", "c", "c-rack", "x"]).done().unwrap();
    assert!((0..8).all(|_| home(&router, &near()) == "c"));
}

#[test]
fn a_master_gets_a_home_that_can_hold_it_and_its_tasks_go_anywhere() {
    let router = start(config(), &[("a", 2), ("b", 8)]);
    for _ in 0..4 {
        let app = router.submit(App::tenant("ann").master([("slots", 4)])).done().unwrap();
        assert_eq!(home(&router, &app), "b");
        app.ask(AskId(1), slots(6)).done().unwrap();
        assert_eq!(by_node(&grants(&app, 7)), [("a", 2), ("b", 5)]);
    }
}

#[test]
fn a_route_with_no_running_sub_cluster_refuses_apps() {
    let router = start(config().route("root", Route::default().weight("x", 1.0)), &[("a", 1)]);
    assert_eq!(router.submit("ann").done().unwrap_err(), Error::NoSubCluster("root".into()));
}

#[test]
fn one_stream_takes_the_events_of_all_homes() {
    let router = start(config(), &[("a", 4), ("b", 4)]);
    let stream = router.new_stream();
    let apps: Vec<_> = (0..6).map(|_| router.submit_to("ann", &stream).done().unwrap()).collect();
    let mut started: Vec<_> = apps.iter().map(|_| stream.next().done().unwrap().app).collect();
    let mut ids: Vec<_> = apps.iter().map(AppHandle::id).collect();
    started.sort_unstable();
    ids.sort_unstable();
    assert_eq!(started, ids);
    assert!(["a", "b"].iter().all(|name| apps.iter().any(|app| home(&router, app) == *name)));
}
