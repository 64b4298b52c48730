//! Faults that the seeds found, and those known from Hadoop, as scenarios.

use std::sync::Arc;

use super::fleet::{Fleet, LOST_AFTER};
use super::site::BEAT;
use crate::config::{Config, Queue};
use crate::model::{App, AppId, Ask, AskId};
use crate::protocol::AskMode;
use crate::verify::dice::Dice;

fn config(root: Queue) -> Config {
    let mut config = Config { root, ..Config::default() };
    config.routing.lost_after = LOST_AFTER;
    config
}

/// Each member has one node, `n0` to `n3`, and the queue `a` has these settings.
fn start(queue: Queue, sizes: &[u64], seed: u64) -> Fleet {
    let root = Queue::new().queue("a", queue);
    let mut fleet = Fleet::new(config(root), sizes.len(), true, Dice::new(seed, 0));
    for (at, &size) in sizes.iter().enumerate() {
        fleet.reach(at).unwrap().add_node(&format!("n{at}"), [("slots", size)]).unwrap();
    }
    fleet.pass(BEAT * 3);
    fleet
}

fn slots(count: u64, size: u64) -> Ask {
    Ask::many(count, [("slots", size)])
}

fn on(node: usize, ask: Ask) -> Ask {
    Ask { nodes: vec![format!("n{node}").into()], strict: true, ..ask }
}

impl Fleet {
    fn app(&mut self, home: usize, queue: &str, ask: Ask) -> AppId {
        let app = self.submit(home, App::new("ann").queue(queue)).unwrap();
        self.ask(app, AskId(1), ask, AskMode::Total);
        app
    }

    fn granted(&self, app: AppId) -> u64 {
        self.tenants.apps[&app].asks[&AskId(1)].granted
    }
}

/// YARN-7899.
#[test]
fn what_has_moved_is_granted_once_though_a_third_fails_over_and_the_app_asks_again() {
    let mut fleet = start(Queue::new(), &[4, 4, 4], 0);
    let fillers = [0, 1, 2].map(|at| fleet.app(at, "root.a", on(at, slots(4, 1))));
    fleet.pass(BEAT * 2);
    let app = fleet.app(0, "root.a", slots(3, 1));
    fleet.pass(BEAT * 2);
    fleet.end(fillers[1], false);
    fleet.pass(BEAT * 4);
    assert_eq!(fleet.granted(app), 3);

    fleet.crash(2, fleet.now + BEAT);
    fleet.ask(app, AskId(1), slots(3, 1), AskMode::Total);
    fleet.pass(BEAT * 2);
    [fillers[0], fillers[2]].into_iter().for_each(|filler| fleet.end(filler, false));
    fleet.pass(BEAT * 4);
    assert_eq!(fleet.granted(app), 3);
    fleet.drain();
}

#[test]
fn a_gang_that_is_short_of_members_goes_where_those_fit() {
    let mut fleet = start(Queue::new(), &[1, 4], 0);
    let app = fleet.app(0, "root.a", Ask { gang: Some(4), ..slots(2, 2) });
    fleet.pass(BEAT * 2);
    assert_eq!(fleet.granted(app), 2);
}

#[test]
fn a_maximum_of_one_container_goes_round_in_whatever_order_members_beat() {
    let capped = || Queue::new().max([("slots", 2)]);
    for seed in 0..6 {
        let mut fleet = start(capped().queue("b", capped()).queue("c", capped()), &[4; 4], seed);
        let queue = |at: usize| ["root.a.b", "root.a.c"][at % 2];
        let apps = [0, 1, 2, 3].map(|at| fleet.app(at, queue(at), on(at, slots(100, 2))));
        for _ in 0..30 {
            fleet.pass(BEAT);
            fleet.tasks().into_iter().for_each(|(app, id)| fleet.release(app, id));
        }
        let granted = apps.map(|app| fleet.granted(app));
        assert!(!granted.contains(&0), "{granted:?} with seed {seed}");
    }
}

#[test]
fn a_remote_app_that_cannot_follow_a_move_gets_no_more_in_its_old_queue() {
    let mut fleet = start(Queue::new(), &[1, 2], 0);
    let app = fleet.app(0, "root.a", on(1, slots(4, 1)));
    fleet.pass(BEAT * 2);
    // The holder misses the reload for a while.
    fleet.members[1].troubles.store = (fleet.now + BEAT * 3, 1);
    let closed = Queue::new().max([("slots", 2)]);
    fleet.config = Arc::new(config(Queue::new().queue("a", Queue::new()).queue("b", closed)));
    fleet.pass(BEAT);
    fleet.reach(0).unwrap().move_app(app, "b").unwrap();
    fleet.pass(BEAT * 4);
    fleet.reach(1).unwrap().resize_node("n1", [("slots", 4)]).unwrap();
    fleet.pass(BEAT * 4);
    assert_eq!(fleet.granted(app), 2);
    fleet.reloads += 1;
    fleet.drain();
}

#[test]
fn a_fenced_home_keeps_an_ask_that_waited_in_one_place_and_ran_in_another() {
    for (full, small) in [(1, 2), (2, 1)] {
        let mut sizes = [1; 3];
        sizes[full] = 1000;
        let mut fleet = start(Queue::new(), &sizes, 0);
        fleet.app(full, "root.a", on(full, slots(1, 1000)));
        fleet.pass(BEAT * 3);
        let app = fleet.submit(0, App::new("ann").queue("root.a")).unwrap();
        let mut ask = on(full, slots(3, 1));
        ask.nodes.push(format!("n{small}").into());
        fleet.ask(app, AskId(1), ask, AskMode::Once);
        fleet.pass(BEAT * 2);
        assert_eq!(fleet.granted(app), 1);
        fleet.members[0].troubles.asleep = fleet.now + LOST_AFTER * 2;
        fleet.pass(LOST_AFTER * 3);
        assert_eq!(fleet.granted(app) + fleet.status(app).pending, 3);
    }
}

#[test]
fn an_ask_that_its_node_cannot_hold_goes_to_its_rack_in_another_sub_cluster() {
    let mut fleet = start(Queue::new(), &[1, 2], 0);
    fleet.reach(1).unwrap().relabel_node("n1", "x").unwrap();
    fleet.pass(BEAT * 2);
    let ask = slots(1, 2).nodes(["n0"]).racks(["default-rack"]);
    let app = fleet.app(0, "root.a", ask);
    fleet.pass(BEAT * 4);
    assert_eq!(fleet.granted(app), 1);
}

#[test]
fn a_last_small_gang_moves_within_what_its_maximum_leaves() {
    let mut fleet = start(Queue::new().max([("slots", 4)]), &[1, 1], 0);
    let fillers = [0, 1].map(|at| fleet.app(at, "root.a", on(at, slots(1, 1))));
    fleet.pass(BEAT * 6);
    let app = fleet.app(0, "root.a", slots(1, 1).gang(4));
    fleet.pass(BEAT * 2);
    let waits_at_home = fleet.status(app).waiting[0].sub_cluster.as_deref() == Some("east");
    fleet.end(fillers[usize::from(waits_at_home)], false);
    fleet.pass(BEAT * 10);
    assert_eq!(fleet.granted(app), 1);
}

#[test]
fn an_ask_that_a_change_of_nodes_strands_goes_to_a_full_sub_cluster() {
    let mut fleet = start(Queue::new(), &[2, 1], 0);
    fleet.app(0, "root.a", on(0, slots(1, 2)));
    let app = fleet.app(0, "root.a", slots(1, 2));
    fleet.app(1, "root.a", on(1, slots(2, 1)));
    fleet.pass(BEAT * 2);
    fleet.reach(1).unwrap().resize_node("n1", [("slots", 2)]).unwrap();
    fleet.reach(0).unwrap().resize_node("n0", [("slots", 1)]).unwrap();
    fleet.pass(BEAT * 4);
    assert_eq!(fleet.status(app).waiting[0].sub_cluster.as_deref(), Some("west"));
}

#[test]
fn a_part_of_a_maximum_that_is_less_than_one_unit_does_not_close_its_queue() {
    let half = Queue::new().max(crate::config::Amount::percent_of_parent(50.0));
    let parent = Queue::new().policy("capacity").max([("slots", 1)]);
    let mut fleet = start(parent.queue("b", half), &[2, 2], 0);
    let app = fleet.app(0, "root.a.b", slots(4, 1));
    fleet.pass(BEAT * 10);
    assert_eq!(fleet.granted(app), 1);
}

#[test]
fn a_gang_that_is_given_back_is_not_sent_after_its_other_members() {
    let mut fleet = start(Queue::new(), &[1, 4], 0);
    let app = fleet.submit(0, App::new("ann").queue("root.a")).unwrap();
    fleet.config = Arc::new(config(Queue::new().queue("b", Queue::new())));
    fleet.pass(BEAT * 3);
    for total in 1..=2 {
        fleet.ask(app, AskId(1), slots(total, 2).gang(2), AskMode::Total);
        fleet.tick();
    }
    fleet.reloads += 1;
    fleet.lull();
    assert_eq!(fleet.status(app).pending, 2);
}

#[test]
fn apps_under_two_limits_start_one_at_a_time_and_oldest_first_in_whatever_order_homes_beat() {
    for seed in 0..6 {
        let mut fleet = start(Queue::new(), &[1; 3], seed);
        let root = Queue::new().queue("a", Queue::new().max_running_apps(1));
        fleet.config = Arc::new(Config { user_max_running_apps: Some(1), ..config(root) });
        fleet.pass(BEAT * 3);
        let mut submit = |home| {
            let app = fleet.submit(home, App::new("ann").queue("root.a")).unwrap();
            fleet.pass(BEAT * 2);
            app
        };
        let apps = [0, 1, 0, 2, 0, 0, 1].map(&mut submit);
        for (at, &app) in apps.iter().enumerate() {
            let started = apps[at..].iter().filter(|&&app| fleet.status(app).started.is_some());
            assert_eq!(started.collect::<Vec<_>>(), [&app], "with seed {seed}");
            fleet.end(app, false);
            fleet.pass(BEAT * 4);
        }
    }
}

#[test]
fn a_guarantee_is_owed_once_beside_a_queue_that_only_some_members_have() {
    let mut fleet = start(Queue::new(), &[10; 3], 0);
    let owed = || Queue::new().guarantee([("slots", 9)]);
    let root = Queue { other_queues: Some(Box::new(owed())), ..Queue::new().queue("a", owed()) };
    fleet.config = Arc::new(config(root));
    fleet.pass(BEAT * 2);
    for at in 0..3 {
        fleet.app(at, "root.a", on(at, slots(10, 1)));
    }
    fleet.pass(BEAT);
    fleet.app(0, "root.e", on(0, slots(10, 1)));
    fleet.pass(BEAT * 4);
    let part = |at| fleet.reach(at).unwrap().queues()[1].partitions[0].guarantee.get("slots");
    let parts = [0, 1, 2].map(part);
    assert!(parts[0] <= 1 && parts.iter().sum::<u64>() == 9, "{parts:?}");
}
