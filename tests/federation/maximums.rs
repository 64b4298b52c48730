//! A queue's maximum holds for all sub-clusters together.

use fairweave::config::Amount;
use fairweave::{App, AskId, Error, Queue, ReasonCode};

use super::*;

const THREE: [(&str, u64); 3] = [("a", 20), ("b", 20), ("c", 20)];

fn capped(most: u64) -> ConfigBuilder {
    config().other_queues(Queue::new().max([("slots", most)]))
}

#[test]
fn apps_of_all_homes_share_one_maximum_and_its_quotas_sum_to_it() {
    let router = start(capped(10), &THREE);
    let apps = THREE.map(|(home, _)| at(&router, home, "ann"));
    // So that no sub-cluster can get the whole.
    let on = |node| apps[0].acquire(slots(1).nodes([node]).strict()).done().unwrap();
    let _held = ["b", "c"].map(on);
    apps.iter().for_each(|app| app.ask(AskId(1), slots(15)).done().unwrap());
    settles_at(&router, 10, 37);
    let ann = || router.queues().done().unwrap().into_iter().find(|queue| queue.path == "root.ann");
    assert_eq!(ann().unwrap().apps, 3);
    let reason = router.app_status(apps[0].id()).done().unwrap().reason.unwrap();
    assert_eq!((reason.code, reason.waiting_helps), (ReasonCode::QueueMax, true));
    assert!(reason.text.contains("its quota of its maximum of slots=10"), "{reason}");

    apps.iter().for_each(|app| app.cancel(AskId(1)).done().unwrap());
    until(|| (ann()?.partitions[0].max.get("slots") == 10).then_some(()));
    router.set_max("ann", [("slots", 25)]).done().unwrap();
    apps[1].ask(AskId(2), slots(30)).done().unwrap();
    settles_at(&router, 25, 15);
}

#[test]
fn one_sub_cluster_can_have_the_whole_and_gives_it_up_before_another_grows() {
    let router = start(capped(8), &THREE);
    let app = at(&router, "a", "ann");
    let whole = |node| Ask::one([("slots", 8)]).nodes([node]).strict();
    let first = app.acquire(whole("b")).done().unwrap();
    app.ask(AskId(1), whole("c")).done().unwrap();
    settles_at(&router, 8, 1);
    drop(first);
    assert_eq!(grants(&app, 1)[0].node(), "c");
}

#[test]
fn only_an_ask_above_the_whole_maximum_is_hopeless() {
    let router = start(capped(8), &THREE);
    let refusal = at(&router, "a", "ann").acquire(Ask::one([("slots", 9)])).done();
    let Err(Error::Refused(reason)) = refusal else { panic!("{refusal:?}") };
    assert!(
        reason.text.ends_with("slots=9 is more than root.ann's maximum of slots=8"),
        "{reason}"
    );
}

#[test]
fn parts_of_a_parent_and_of_the_cluster_hold_too() {
    let half = Queue::new().max(Amount::percent_of_parent(50.0));
    let config = config()
        .queue("eng", Queue::new().max([("slots", 12)]).queue("etl", half))
        .queue("ops", Queue::new().max(Amount::percent(25.0)));
    let router = start(config, &THREE);
    let apps =
        ["eng.etl", "ops"].map(|queue| router.submit(App::new("ann").queue(queue)).done().unwrap());
    apps[0].ask(AskId(1), slots(30)).done().unwrap();
    settles_at(&router, 6, 24);
    apps[1].ask(AskId(1), slots(30)).done().unwrap();
    settles_at(&router, 6 + 15, 24 + 15);
}

#[test]
fn a_plain_maximum_covers_the_labels_and_borrowed_room_of_all_sub_clusters() {
    let router = start(capped(10).shared_labels(["spare"]), &[("a", 4), ("b", 4), ("c", 20)]);
    router.relabel_node("b", "gpu").done().unwrap();
    router.relabel_node("c", "spare").done().unwrap();
    catch_up(&router);
    let app = at(&router, "a", "ann");
    app.ask(AskId(1), slots(4).label("gpu")).done().unwrap();
    let labelled = grants(&app, 4);
    app.ask(AskId(2), slots(20)).done().unwrap();
    settles_at(&router, 10, 14);
    let waiting = || router.app_status(app.id()).done().unwrap().waiting;
    let sliced = "on all nodes here, and its quota of its maximum of slots=10";
    until(|| waiting().into_iter().find(|ask| ask.reason.text.contains(sliced)));
    router.release(labelled.iter().map(Container::id)).done().unwrap();
    settles_at(&router, 10, 10);
}
