//! Races between the machines, which the public faces cannot stage at will.

use std::time::Duration;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::{Scheduler, Setup};
use crate::config::{Config, Queue};
use crate::model::record::{Saved, UseOf};
use crate::model::{App, AppId, Ask, AskId, CallId, EndCause, Node, NodeId, Time, Vector};
use crate::node::Heartbeat;
use crate::protocol::{Envelope, Outbox, ToAllocator, ToHost, ToNode, ToRoot};

fn config(queues: &[&str]) -> Config {
    let start = Config::builder();
    queues.iter().fold(start, |config, name| config.queue(name, Queue::new())).build().unwrap()
}

/// Delivers all that is in `out` and all that follows, taking from the mailboxes in a seeded order.
fn race(scheduler: &mut Scheduler, out: &mut Outbox, seed: u64) {
    fn first_for_one<K: PartialEq + Copy, M>(mail: &mut Vec<(K, M)>, pick: usize) -> (K, M) {
        let to = mail[pick % mail.len()].0;
        mail.remove(mail.iter().position(|(other, _)| *other == to).unwrap())
    }
    let mut random = SplitMix64::seed_from_u64(seed);
    while out.has_messages() {
        let draw = random.next_u64();
        let pick = (draw >> 40) as usize;
        let envelope = match draw >> 62 {
            0 if !out.allocator.is_empty() => Envelope::Allocator(out.allocator.remove(0)),
            1 if !out.root.is_empty() => Envelope::Root(out.root.remove(0)),
            2 if !out.queues.is_empty() => {
                let (id, message) = first_for_one(&mut out.queues, pick);
                Envelope::Queue(id, message)
            }
            3 if !out.nodes.is_empty() => {
                let (id, message) = first_for_one(&mut out.nodes, pick);
                Envelope::Node(id, message)
            }
            _ => continue,
        };
        scheduler.machines.deliver(Time::ZERO, envelope, out);
    }
}

#[test]
fn submissions_kills_and_moves_race_with_reloads() {
    for seed in 0..200_u64 {
        let mut scheduler =
            Scheduler::new(Setup::new(config(&["a", "b"])).check_promises()).unwrap();
        scheduler.add_node("n1", [("slots", 2)]).unwrap();
        let app = scheduler.submit("a").unwrap();
        scheduler.ask(app, AskId(1), Ask::one([("slots", 1)])).unwrap();
        scheduler.schedule(Time::ZERO);
        let submit = |call, queue| ToRoot::Submit { call, app: Box::new(App::tenant(queue)) };
        let root = vec![
            submit(CallId(0), "a"),
            ToRoot::Kill { call: CallId(1), app },
            ToRoot::Move { call: CallId(2), app, to: "b".into() },
            ToRoot::Reload { call: CallId(3), config: config(&["c"]).into() },
            submit(CallId(4), "c"),
            ToRoot::Move { call: CallId(5), app: AppId(2), to: "c".into() },
            ToRoot::Reload { call: CallId(6), config: config(&["d"]).into() },
        ];
        let mut out = Outbox { root, ..Outbox::default() };
        race(&mut scheduler, &mut out, seed);

        let answered = out.host.iter().filter_map(|message| match message {
            ToHost::Reply { call, .. } => Some(call.0),
            _ => None,
        });
        let mut answered: Vec<_> = answered.collect();
        answered.sort_unstable();
        assert_eq!(answered, [0, 1, 2, 3, 4, 5, 6], "seed {seed}");
        for app in scheduler.status().apps {
            assert_eq!(scheduler.queue_of(app.id), Some(app.queue.as_str()), "seed {seed}");
            scheduler.kill(app.id).unwrap();
        }
        scheduler.schedule(Time::ZERO);
        let left: Vec<_> = scheduler.queues().into_iter().map(|queue| queue.path).collect();
        assert_eq!(left, ["root", "root.d"], "seed {seed}");
    }
}

#[test]
fn a_node_refuses_to_be_overcommitted_and_drops_what_is_stale() {
    let mut scheduler = Scheduler::new(Config::default()).unwrap();
    scheduler.add_node("n1", Node::new([("slots", 1)]).worker(Duration::from_secs(60))).unwrap();
    let id = |serial| crate::model::ContainerId { sub_cluster: 0, epoch: 0, serial };
    let size = Vector::from_fn(|at| i64::from(at == 0));
    let mut out = Outbox::default();
    for (registration, serial) in [(0, 1), (1, 2), (1, 2), (1, 3)] {
        let (container, app) = (id(serial), crate::model::AppId(1));
        let command = crate::Command::Launch { container, app, size: Default::default(), tag: 0 };
        let launch = ToNode::Launch { registration, container, size, command: Box::new(command) };
        scheduler.machines.deliver(Time::ZERO, Envelope::Node(NodeId(0), launch), &mut out);
    }
    assert_eq!(scheduler.machines.nodes[0].containers(), [id(2)]);
    let [ToAllocator::Ended { container, cause }] = out.allocator[..] else { panic!("{out:?}") };
    assert_eq!((container, cause), (id(3), EndCause::LaunchRefused));
}

#[test]
fn a_node_keeps_no_commands_for_a_host_that_reads_the_records() {
    let setup = Setup { commands: false, ..Setup::new(Config::default()).check_promises() };
    let mut scheduler = Scheduler::new(setup).unwrap();
    scheduler.add_node("n1", Node::new([("slots", 1)]).worker(Duration::from_secs(60))).unwrap();
    let app = scheduler.submit("ann").unwrap();
    scheduler.ask(app, AskId(1), Ask::one([("slots", 1)])).unwrap();
    scheduler.schedule(Time::ZERO);
    let running = scheduler.machines.nodes[0].containers();
    scheduler.release_all(&running);
    assert_eq!(scheduler.commands("n1").unwrap(), []);
    assert_eq!(scheduler.node("n1").unwrap().containers, 1);
    scheduler.heartbeat("n1", Heartbeat::new().exited(running)).unwrap();
    assert_eq!(scheduler.node("n1").unwrap().containers, 0);
}

#[test]
fn the_older_ask_still_wins_once_ages_have_run_out() {
    let mut scheduler = Scheduler::new(Config::default()).unwrap();
    let apps = ["ann", "bob", "cy", "di"].map(|user| scheduler.submit(user).unwrap());
    scheduler.add_node("n", [("slots", 1)]).unwrap();
    scheduler.machines.allocator.use_up_ages(2);
    for app in apps.into_iter().rev() {
        scheduler.ask(app, AskId(0), Ask::one([("slots", 1)])).unwrap();
    }
    for app in apps.into_iter().rev() {
        scheduler.schedule(Time::ZERO);
        assert_eq!(scheduler.app(app).unwrap().running, 1);
        scheduler.finish(app).unwrap();
    }
}

#[test]
fn turns_that_were_put_off_are_recorded_in_time_and_leave_with_their_apps() {
    let mut scheduler = Scheduler::new(Setup::new(Config::default()).records()).unwrap();
    let mut saved = Saved::default();
    let mut apps_with_turns = |scheduler: &mut Scheduler| {
        scheduler.take_records().into_iter().for_each(|record| saved.apply(record));
        saved.turns.keys().filter(|(of, _)| matches!(of, UseOf::App(_))).count()
    };
    scheduler.add_node("n", [("slots", 4)]).unwrap();
    scheduler.schedule(Time::from_secs(5));
    let apps: Vec<_> = (0..30).map(|_| scheduler.submit("ann").unwrap()).collect();
    for &app in &apps {
        scheduler.ask(app, AskId(1), Ask::many(9, [("slots", 1)])).unwrap();
    }
    scheduler.schedule(Time::from_secs(5));
    if let Some(due) = scheduler.deadline().filter(|&due| due <= Time::from_secs(6)) {
        scheduler.schedule(due);
    }
    assert_eq!(apps_with_turns(&mut scheduler), 30);
    apps.into_iter().for_each(|app| scheduler.finish(app).unwrap());
    scheduler.schedule(Time::from_secs(9));
    assert_eq!(apps_with_turns(&mut scheduler), 0);
}
