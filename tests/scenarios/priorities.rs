//! Priority among one user's apps under the default policy.

use fairweave::config::{ConfigBuilder, Preemption};
use fairweave::{App, Ask, Config, EndCause, Queue};

use crate::cluster::{Cluster, seconds, slots};

/// Ann's two apps and Bob's one in a leaf of twelve slots.
fn leaf(config: ConfigBuilder, high: i32) -> Cluster {
    let mut cluster = Cluster::new(config.queue("q", Queue::new())).nodes("n", 1, slots(12));
    for (name, user, priority) in [("low", "ann", 0), ("high", "ann", high), ("bob", "bob", 0)] {
        cluster.submit(name, App::new(user).queue("q").priority(priority));
    }
    cluster
}

const APPS: [&str; 3] = ["low", "high", "bob"];

#[test]
fn a_higher_priority_takes_its_users_turns_and_nobody_elses() {
    for (priority, wanted, held) in [(0, 99, [4, 4, 4]), (9, 99, [0, 8, 4]), (9, 6, [2, 6, 4])] {
        let mut cluster = leaf(Config::builder(), priority);
        for (app, count) in APPS.into_iter().zip([99, wanted, 99]) {
            cluster.ask(app, Ask::many(count, slots(1)));
        }
        cluster.schedule();
        assert_eq!(cluster.held(APPS), held);
    }
}

#[test]
fn a_lower_priority_uses_room_that_the_higher_cannot() {
    let mut cluster = leaf(Config::builder(), 9);
    cluster.ask("high", Ask::one(slots(13)));
    cluster.run("low", Ask::many(99, slots(1)));
    assert_eq!(cluster.held(APPS), [12, 0, 0]);
}

#[test]
fn with_preemption_a_higher_priority_evicts_its_users_lower_one_and_that_is_the_end() {
    let config = Config::builder().preemption(Preemption::for_shares(0.0));
    let mut cluster = leaf(config.root(|root| root.share_timeout(seconds(5))), 9);
    cluster.ask("low", Ask::many(99, slots(1)));
    cluster.run("bob", Ask::many(99, slots(1)));
    assert_eq!(cluster.held(APPS), [6, 0, 6]);
    cluster.run("high", Ask::many(99, slots(1)));
    cluster.wait(1000);
    let [low, high, bob] = cluster.held(APPS);
    assert!(low == 0 && high >= 6 && bob >= 4, "{low}, {high} and {bob}");
    assert_eq!(cluster.ended_by(EndCause::Preempted), high);
}

#[test]
fn at_a_limit_on_running_apps_a_higher_priority_takes_its_users_turn_and_nobody_elses() {
    let config = Config::builder().queue("q", Queue::new().max_running_apps(1));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(4));
    let apps = [("first", "ann", 0), ("low", "ann", 0), ("bob", "bob", 0), ("high", "ann", 9)];
    for (name, user, priority) in apps {
        cluster.submit(name, App::new(user).queue("q").priority(priority));
        cluster.run(name, Ask::one(slots(1)));
    }
    for name in ["first", "high", "bob", "low"] {
        assert_eq!(cluster.held([name]), [1], "{name}");
        cluster.finish(name);
    }
}

#[test]
fn a_higher_priority_gets_a_master_beside_its_users_others() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    let app = || App::new("ann").master(slots(1));
    for name in ["a", "b"] {
        cluster.submit(name, app());
    }
    cluster.schedule();
    cluster.run("a", Ask::many(99, slots(1)));
    cluster.submit("plain", app());
    cluster.submit("high", app().priority(9));
    cluster.release_task("a");
    assert_eq!(cluster.held(["plain", "high"]), [0, 1]);
}
