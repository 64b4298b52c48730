//! Guarantees, shares and user limits count what is held in all sub-clusters.

use fairweave::config::{Amount, Preemption};
use fairweave::status::PartitionStatus;
use fairweave::{App, AskId, Queue, ReasonCode};

use super::*;

const TWO: [(&str, u64); 2] = [("a", 20), ("b", 20)];

fn whole(router: &Router, path: &str) -> PartitionStatus {
    let queues = router.queues().done().unwrap();
    queues.into_iter().find(|queue| queue.path == path).unwrap().partitions.remove(0)
}

#[test]
fn a_guarantee_is_owed_once_and_is_restored_where_its_work_can_run() {
    let owed = Queue::new().weight(0.0).guarantee([("slots", 12)]).guarantee_timeout(HEARTBEAT);
    let preemption = Preemption::for_shares(0.0).interval(HEARTBEAT).notice(HEARTBEAT);
    let router = start(config().queue("bob", owed).preemption(preemption), &TWO);
    assert_eq!(whole(&router, "root.bob").guarantee.get("slots"), 12);
    let (ann, bob) = (at(&router, "a", "ann"), at(&router, "a", "bob"));
    ann.ask(AskId(1), slots(40)).done().unwrap();
    grants(&ann, 40);
    bob.ask(AskId(1), slots(30).nodes(["b"]).strict()).done().unwrap();
    assert_eq!(by_node(&grants(&bob, 12)), [("b", 12)]);
    catch_up(&router);
    let bob = whole(&router, "root.bob");
    assert_eq!((bob.guarantee.get("slots"), bob.used.get("slots")), (12, 12));
}

#[test]
fn a_guarantee_lifts_no_maximum_that_it_is_below() {
    let queue = Queue::new().guarantee([("slots", 16)]).max(Amount::percent(50.0));
    let router = start(config().queue("ann", queue), &TWO);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(40)).done().unwrap();
    settles_at(&router, 20, 20);
}

#[test]
fn room_goes_to_the_queue_that_holds_less_in_all_sub_clusters() {
    let router = start(config(), &TWO);
    let [ann, bob, filler] = ["ann", "bob", "cy"].map(|user| at(&router, "a", user));
    let on = |node, count| slots(count).nodes([node]).strict();
    for (app, node) in [(&ann, "b"), (&filler, "a")] {
        app.ask(AskId(1), on(node, 20)).done().unwrap();
    }
    grants(&ann, 20);
    let held = grants(&filler, 20);
    [&ann, &bob].iter().for_each(|app| app.ask(AskId(2), on("a", 20)).done().unwrap());
    catch_up(&router);
    router.release(held[..4].iter().map(Container::id)).done().unwrap();
    let used = |path| whole(&router, path).used.get("slots");
    until(|| (used("root.ann") + used("root.bob") == 24).then_some(()));
    assert_eq!((used("root.ann"), used("root.bob")), (20, 4));
}

#[test]
fn a_user_who_is_past_their_limit_in_one_sub_cluster_gets_nothing_in_another() {
    let queue = Queue::new().guarantee([("slots", 10)]).user_limit(100.0, Some(1.0));
    let router = start(config().queue("q", queue), &TWO);
    let app = router.sub_cluster("a").unwrap().submit(App::new("ann").queue("q")).done().unwrap();
    app.ask(AskId(1), slots(11).nodes(["b"]).strict()).done().unwrap();
    // As in one cluster, one grant may take a user past the limit.
    grants(&app, 11);
    catch_up(&router);
    app.ask(AskId(2), slots(5).nodes(["a"]).strict()).done().unwrap();
    settles_at(&router, 11, 5);
    let reason = router.app_status(app.id()).done().unwrap().reason.unwrap();
    assert_eq!(reason.code, ReasonCode::UserLimit);
    assert!(reason.text.ends_with("given what they hold in other sub-clusters"), "{reason}");
}
