//! Submissions, asks and the end of apps, on the synchronous scheduler.

use std::time::Duration;

use fairweave::{
    App, AppEnd, AppId, Ask, AskId, Config, Error, EventKind, Queue, ReasonCode, Scheduler, Time,
};

use crate::common::*;

#[test]
fn the_scheduler_can_move_between_threads() {
    let mut scheduler: Scheduler = scheduler(Config::default(), node(2));
    let held = std::thread::spawn(move || run(&mut scheduler, "ann", 3).1).join().unwrap();
    assert_eq!(held.len(), 2);
}

#[test]
fn only_schedule_grants() {
    let mut scheduler = scheduler(Config::default(), node(2));
    let app = scheduler.submit("ann").unwrap();
    scheduler.ask(app, AskId(1), slots(1)).unwrap();
    assert_eq!(granted(scheduler.events().map(|event| event.kind)), []);
    assert_eq!(granted(step(&mut scheduler)).len(), 1);
}

#[test]
fn a_tenants_queue_comes_and_goes_and_its_dots_do_not_nest() {
    let mut scheduler = scheduler(Config::default(), node(2));
    let (app, _) = run(&mut scheduler, "ann@example.com", 1);
    assert_eq!(paths(&mut scheduler), ["root", "root.ann@example%2Ecom"]);
    scheduler.finish(app).unwrap();
    assert_eq!(step(&mut scheduler), [EventKind::Finished(AppEnd::Done)]);
    assert_eq!(paths(&mut scheduler), ["root"]);
    assert_eq!(scheduler.finish(app), Err(Error::UnknownApp(app)));
}

#[test]
fn an_idle_queue_lasts_as_long_as_its_template_says() {
    let template = Queue::new().idle_expiry(Some(Duration::from_secs(5)));
    let mut scheduler =
        scheduler(Config::builder().other_queues(template).build().unwrap(), node(1));
    let app = scheduler.submit("ann").unwrap();
    scheduler.kill(app).unwrap();
    assert_eq!(step(&mut scheduler), [EventKind::Finished(AppEnd::Killed)]);
    assert_eq!(scheduler.deadline(), Some(Time::from_secs(5)));
    scheduler.schedule(Time::from_secs(4));
    assert_eq!(paths(&mut scheduler), ["root", "root.ann"]);
    scheduler.schedule(Time::from_secs(5));
    assert_eq!(paths(&mut scheduler), ["root"]);
}

#[test]
fn each_queue_on_the_way_has_its_say() {
    let team =
        Queue::new().submit_acl(&[], &["eng"]).queue("etl", Queue::new().submit_acl(&["bob"], &[]));
    let closed = Queue::new().stopped(true).queue("old", Queue::new());
    let mut scheduler = scheduler(queues([("team", team), ("closed", closed)]), node(1));
    let etl = |user| App::new(user).queue("team.etl");
    scheduler.submit(etl("ann").groups(["eng"])).unwrap();
    scheduler.submit(etl("bob")).unwrap();
    assert_eq!(code(scheduler.submit(etl("eve"))), ReasonCode::AccessDenied);
    let stopped = reason(scheduler.submit(App::new("ann").queue("closed.old")));
    assert_eq!(
        (stopped.code, stopped.queue.unwrap()),
        (ReasonCode::QueueStopped, "root.closed".into())
    );
    assert_eq!(code(scheduler.submit(App::new("ann").queue("team"))), ReasonCode::NoQueue);
    assert_eq!(scheduler.status().apps.len(), 2);
}

#[test]
fn a_refused_app_leaves_no_queue_behind() {
    let config = Config::builder().max_apps(1).build().unwrap();
    let mut scheduler = scheduler(config, node(1));
    scheduler.submit("ann").unwrap();
    assert_eq!(code(scheduler.submit("bob")), ReasonCode::AppCap);
    assert_eq!(paths(&mut scheduler), ["root", "root.ann"]);
}

#[test]
fn sizes_are_rounded_up_but_not_past_the_maximum() {
    let config =
        Config::builder().min_allocation([("slots", 3)]).allocation_increment([("slots", 2)]);
    let mut scheduler = scheduler(config.max_allocation([("slots", 9)]).build().unwrap(), node(99));
    for (asked, rounded) in [(0, 4), (1, 4), (5, 6), (6, 6), (9, 9)] {
        let app = scheduler.submit("ann").unwrap();
        scheduler.ask(app, AskId(1), Ask::one([("slots", asked)])).unwrap();
        step(&mut scheduler);
        assert_eq!(scheduler.app(app).unwrap().used.get("slots"), rounded, "{asked}");
    }
}

#[test]
fn what_is_too_large_is_refused_with_the_key() {
    let config = queues([("small", Queue::new().max_allocation([("slots", 2)]))]);
    let mut scheduler = scheduler(config, node(8));
    let master = reason(scheduler.submit(App::tenant("small").master([("slots", 3)])));
    assert_eq!(master.code, ReasonCode::AboveMaxAllocation);
    assert!(master.key.as_ref().unwrap().contains("small"), "{master}");

    let app = scheduler.submit("small").unwrap();
    scheduler.ask(app, AskId(7), Ask::one([("slots", 3)])).unwrap();
    assert_eq!(step(&mut scheduler), [EventKind::Refused { ask: AskId(7), reason: master.into() }]);
}

#[test]
fn malformed_asks_are_refused() {
    let mut scheduler = scheduler(Config::default(), node(8));
    let app = scheduler.submit("ann").unwrap();
    assert!(matches!(scheduler.ask(app, AskId::MASTER, slots(1)), Err(Error::Invalid(_))));
    assert!(matches!(scheduler.ask(app, AskId(1), slots(1).strict()), Err(Error::Invalid(_))));
    assert_eq!(scheduler.ask(AppId(9), AskId(1), slots(1)), Err(Error::UnknownApp(AppId(9))));
    scheduler.ask(app, AskId(1), Ask::many(u64::MAX, [("slots", 0)])).unwrap();
    assert!(matches!(step(&mut scheduler)[..], [EventKind::Refused { .. }]));
}

#[test]
fn repeats_never_grant_twice() {
    let mut scheduler = scheduler(Config::default(), node(8));
    let (app, held) = run(&mut scheduler, "ann", 2);
    scheduler.release(held[0]);
    scheduler.release(held[0]);
    scheduler.ask(app, AskId(1), slots(2)).unwrap();
    assert_eq!(step(&mut scheduler), []);
    scheduler.ask(app, AskId(1), slots(3)).unwrap();
    assert_eq!(granted(step(&mut scheduler)).len(), 1);
    scheduler.cancel(app, AskId(1)).unwrap();
    scheduler.ask(app, AskId(1), slots(5)).unwrap();
    assert_eq!(step(&mut scheduler), []);
    assert_eq!(used(&mut scheduler, "root"), 2);
}

#[test]
fn an_outstanding_count_can_be_restated_and_lowered() {
    let mut scheduler = scheduler(Config::default(), node(8));
    let app = scheduler.submit("ann").unwrap();
    for count in [5, 5, 2, 2] {
        scheduler.set_outstanding(app, AskId(1), slots(count)).unwrap();
    }
    assert_eq!(granted(step(&mut scheduler)).len(), 2);
    scheduler.set_outstanding(app, AskId(1), slots(2)).unwrap();
    assert_eq!(granted(step(&mut scheduler)).len(), 2);
}

#[test]
fn the_shorter_lifetime_ends_an_app() {
    let config = queues([("batch", Queue::new().max_lifetime(Duration::from_secs(10)))]);
    let mut scheduler = scheduler(config, node(1));
    for seconds in [3, 60] {
        scheduler.submit(App::tenant("batch").lifetime(Duration::from_secs(seconds))).unwrap();
    }
    for at in [3, 10].map(Time::from_secs) {
        assert_eq!(scheduler.deadline(), Some(at));
        assert_eq!(step_at(&mut scheduler, at), [EventKind::Finished(AppEnd::Expired)]);
    }
    assert_eq!(scheduler.deadline(), None);
}

#[test]
fn adopted_work_counts_even_past_a_limit() {
    let mut scheduler = scheduler(queues([("a", Queue::new().max([("slots", 1)]))]), node(4));
    let app = scheduler.submit("a").unwrap();
    let container = scheduler.adopt(app, AskId(1), "n1", Ask::one([("slots", 3)])).unwrap();
    let unknown = scheduler.adopt(app, AskId(2), "n9", slots(1));
    assert_eq!(unknown, Err(Error::UnknownNode("n9".into())));
    scheduler.ask(app, AskId(3), slots(1)).unwrap();
    assert_eq!(step(&mut scheduler), []);
    assert_eq!(scheduler.explain(app).unwrap().code, ReasonCode::QueueMax);
    scheduler.release(container);
    assert_eq!(granted(step(&mut scheduler)).len(), 1);
}

/// YUNIKORN-1993.
#[test]
fn a_release_and_an_expiry_leave_nothing_charged_in_either_order() {
    for (release_first, node) in
        [(true, node(1)), (false, node(1)), (true, worker(1)), (false, worker(1))]
    {
        let config = queues([("a", Queue::new().max_lifetime(Duration::from_secs(1)))]);
        let mut scheduler = scheduler(config, node);
        let (_, held) = run(&mut scheduler, "a", 1);
        if release_first {
            scheduler.release(held[0]);
        }
        let mut events = step_at(&mut scheduler, Time::from_secs(1));
        scheduler.release(held[0]);
        scheduler.heartbeat("n1", fairweave::Heartbeat::new().exited(held)).unwrap();
        events.extend(step(&mut scheduler));
        assert_eq!(events, [EventKind::Finished(AppEnd::Expired)]);
        assert_eq!((used(&mut scheduler, "root.a"), used(&mut scheduler, "root")), (0, 0));
    }
}
