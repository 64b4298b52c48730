//! Limits on apps, masters and users, and asks too large to count.

use fairweave::{App, Ask, AskId, Config, Error, EventKind, Queue, ReasonCode};

use crate::cluster::{Cluster, slots};

fn with_master(user: &str, size: u64) -> App {
    App::new(user).queue("q").master(slots(size))
}

#[test]
fn a_queue_with_no_master_admits_one_past_the_limit_and_tells_the_next_why_not() {
    let queue = Queue::new().guarantee(slots(10)).master_share_of_capacity(0.1);
    let mut cluster = Cluster::new(Config::builder().queue("q", queue)).nodes("n", 1, slots(10));
    let first = cluster.submit("first", with_master("ann", 2));
    cluster.submit("second", with_master("bob", 2));
    cluster.schedule();
    assert_eq!(cluster.held(["first", "second"]), [1, 0]);
    let reason = cluster.reason("second");
    assert_eq!(
        (reason.code, reason.figures.unwrap().limit),
        (ReasonCode::MasterLimit, slots(1).into())
    );
    assert!(reason.key.unwrap().contains("master"));
    cluster.scheduler.finish(first).unwrap();
    cluster.schedule();
    assert_eq!(cluster.held(["second"]), [1]);
}

#[test]
fn a_limit_by_fair_share_makes_no_exception_and_says_when_waiting_cannot_help() {
    let config = Config::builder().queue("q", Queue::new().master_share(0.1));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(10));
    cluster.submit("a", with_master("ann", 2));
    cluster.schedule();
    let reason = cluster.reason("a");
    assert_eq!((reason.code, reason.waiting_helps), (ReasonCode::MasterLimit, false));
    cluster.scheduler.add_node("n2", slots(10)).unwrap();
    cluster.schedule();
    assert_eq!(cluster.held(["a"]), [1]);
}

#[test]
fn held_apps_start_in_order_and_take_no_share_meanwhile() {
    let parent = Queue::new().max_running_apps(1).queue("a", Queue::new()).queue("b", Queue::new());
    let mut cluster = Cluster::new(Config::builder().queue("p", parent)).nodes("n", 1, slots(10));
    let first = cluster.submit("first", App::new("ann").queue("p.a"));
    cluster.submit("second", App::new("bob").queue("p.b"));
    cluster.submit("third", App::new("cy").queue("p.a"));
    ["first", "second", "third"].iter().for_each(|app| _ = cluster.run(app, Ask::one(slots(1))));
    assert_eq!(cluster.reason("second").queue.as_deref(), Some("root.p"));
    assert_eq!(cluster.account("root.p.b", "").fair_share.get("slots"), 0);
    cluster.scheduler.finish(first).unwrap();
    cluster.schedule();
    assert_eq!(cluster.held(["second", "third"]), [1, 0]);
}

#[test]
fn users_split_a_leaf_whatever_their_number_of_apps() {
    let queue = Queue::new().policy("fifo").guarantee(slots(12)).user_limit(25.0, Some(1.0));
    let mut cluster = Cluster::new(Config::builder().queue("q", queue)).nodes("n", 1, slots(12));
    for (app, user) in [("a1", "ann"), ("a2", "ann"), ("b", "bob")] {
        cluster.submit(app, App::new(user).queue("q"));
        cluster.ask(app, Ask::many(99, slots(1)));
    }
    cluster.schedule();
    assert_eq!(cluster.held(["a1", "a2", "b"]), [7, 0, 5]);
    assert_eq!(cluster.why("a2"), ReasonCode::UserLimit);
}

#[test]
fn asks_whose_sum_would_overflow_get_round_no_limit() {
    let config = Config::builder().queue("q", Queue::new().guarantee(slots(1)).max(slots(10)));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(1 << 50));
    let app = cluster.submit("q", App::new("ann").queue("q"));
    let huge = cluster.scheduler.ask(app, AskId(99), Ask::many(2, slots(1 << 62)));
    cluster.run("q", Ask::many(1 << 19, slots(1 << 50)).gang(1 << 19));
    let refused = cluster.count(|kind| matches!(kind, EventKind::Refused { .. }));
    assert!(matches!(huge, Err(Error::Limit { .. })) || refused == 1, "{huge:?}");
    assert!(cluster.account("root.q", "").used.is_zero());
    cluster.run("q", Ask::many(u64::MAX, slots(5)));
    assert_eq!(cluster.held(["q"]), [2]);
}

#[test]
fn an_ask_for_what_its_queue_may_have_none_of_is_refused_if_the_config_says_so() {
    for reject in [false, true] {
        let queue = Queue::new().max([("slots", 4), ("gpus", 0)]);
        let config = Config::builder().reject_at_zero_max(reject).queue("q", queue);
        let mut cluster = Cluster::new(config).nodes("n", 1, [("slots", 4), ("gpus", 4)]);
        cluster.run("q", Ask::one(slots(1)));
        let asked = cluster.scheduler.ask(cluster.id("q"), AskId(99), Ask::one([("gpus", 1)]));
        cluster.schedule();
        let refusals = cluster.count(|kind| matches!(kind, EventKind::Refused { .. }));
        assert_eq!(asked.is_err() || refusals == 1, reject);
        assert_eq!(cluster.held(["q"]), [1]);
    }
}
