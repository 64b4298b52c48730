//! Promise 8 in a federation: on fixed nodes, every app that could run alone finishes.

use std::collections::BTreeMap;

use super::fleet::{Fleet, LOST_AFTER};
use super::site::BEAT;
use crate::config::{Config, Queue};
use crate::model::{App, AppId, Ask, AskId, Node};
use crate::protocol::AskMode;
use crate::verify::dice::Dice;
use crate::verify::seeds::{chosen, try_all};
use crate::verify::world::brief;

/// Beats with no grant of a task after which a run counts as hung. One round of evictions takes about 25.
const HUNG: u32 = 400;

/// An app that asks once its master runs, and ends when all its tasks have run.
#[derive(Clone, Debug, serde::Serialize)]
struct Job {
    home: usize,
    app: App,
    ask: Ask,
}

#[derive(Debug, serde::Serialize)]
struct Layout {
    #[serde(skip)]
    root: Queue,
    /// By member.
    nodes: Vec<Vec<Node>>,
}

/// Gives the fleet, and the jobs that never finish.
fn run(layout: &Layout, jobs: &[Job], seed: u64) -> (Fleet, BTreeMap<AppId, Job>) {
    run_until(layout, jobs, seed, 0)
}

/// The same, but it stops once only `spare` jobs are left.
fn run_until(
    layout: &Layout,
    jobs: &[Job],
    seed: u64,
    spare: usize,
) -> (Fleet, BTreeMap<AppId, Job>) {
    let mut config = Config { root: layout.root.clone(), ..Config::default() };
    config.routing.lost_after = LOST_AFTER;
    let mut fleet =
        Fleet::new(config, layout.nodes.len(), seed.is_multiple_of(8), Dice::new(seed, 1));
    for (at, nodes) in layout.nodes.iter().enumerate() {
        for (index, node) in nodes.iter().enumerate() {
            fleet.reach(at).unwrap().add_node(&format!("n{at}-{index}"), node.clone()).unwrap();
        }
    }
    fleet.trace = jobs.len() > 1 && chosen(2).count() == 1;
    fleet.pass(BEAT * 4);
    let submit = |job: &Job| (fleet.submit(job.home, job.app.clone()).unwrap(), job.clone());
    let mut live: BTreeMap<_, _> = jobs.iter().map(submit).collect();
    // Every master that fits starts before any app has said what it needs.
    fleet.pass(BEAT * 8);
    let mut idle = 0;
    while idle < HUNG && live.len() > spare {
        let tasks = fleet.tasks();
        idle = if tasks.is_empty() { idle + 1 } else { 0 };
        tasks.into_iter().for_each(|(app, id)| fleet.release(app, id));
        live.retain(|&app, job| {
            let tenant = &fleet.tenants.apps[&app];
            let started = job.app.master.is_none() || !tenant.held.is_empty();
            let granted = tenant.asks.get(&AskId(1)).map(|want| want.granted);
            match granted {
                None if started => fleet.ask(app, AskId(1), job.ask.clone(), AskMode::Total),
                Some(count) if count == job.ask.count => fleet.end(app, false),
                _ => {}
            }
            granted != Some(job.ask.count)
        });
        fleet.pass(BEAT);
    }
    (fleet, live)
}

fn assert_all_finish(layout: &Layout, jobs: &[Job], seed: u64) -> u64 {
    let (mut fleet, left) = run(layout, jobs, seed);
    let waits: Vec<_> = left.keys().map(|&app| (app, fleet.status(app).waiting)).collect();
    for (app, job) in &left {
        assert!(
            !run(layout, std::slice::from_ref(job), seed).1.is_empty(),
            "promise 8 is broken: {app} never finishes\n{}\n{}{}\n{}",
            brief(&left),
            fleet.config.to_toml(),
            brief(layout),
            brief(&waits)
        );
    }
    fleet.tenants.deadlocks
}

fn job(home: usize, master: u64, ask: Ask) -> Job {
    Job { home, app: App::new("ann").queue("root.a").master([("slots", master)]), ask }
}

fn layout(queue: Queue, sizes: &[u64]) -> Layout {
    let nodes = sizes.iter().map(|&size| vec![Node::new([("slots", size)])]).collect();
    Layout { root: Queue::new().queue("a", queue), nodes }
}

#[test]
fn one_master_is_evicted_when_two_apps_each_need_the_other_home() {
    let jobs = [0, 1].map(|home| job(home, 2, Ask::one([("slots", 3)])));
    let (fleet, left) = run(&layout(Queue::new(), &[4, 4]), &jobs, 0);
    assert_eq!((left.len(), fleet.tenants.deadlocks), (0, 1));
}

#[test]
fn masters_in_two_other_homes_make_way_under_a_maximum() {
    let jobs = [0, 1, 2].map(|home| job(home, 2, Ask::one([("slots", 4)])));
    let (fleet, left) = run(&layout(Queue::new().max([("slots", 6)]), &[9, 9, 9]), &jobs, 0);
    assert!(left.is_empty() && fleet.tenants.deadlocks >= 2, "{left:?}");
}

#[test]
fn quotas_leave_room_for_a_task_beside_the_masters_with_no_eviction() {
    let jobs = [job(0, 2, Ask::one([("slots", 3)])), job(1, 1, Ask::one([("slots", 3)]))];
    let (fleet, left) = run(&layout(Queue::new().max([("slots", 6)]), &[9, 9]), &jobs, 0);
    assert_eq!((left.len(), fleet.tenants.deadlocks), (0, 0));
}

#[test]
fn no_master_is_evicted_whose_app_waits_elsewhere_for_a_task_that_runs() {
    let mut layout = layout(Queue::new().max([("slots", 10)]), &[9, 9]);
    layout.root = layout.root.queue("b", Queue::new());
    layout.nodes[1].push(Node::new([("slots", 1)]).label("x"));
    let (mut fleet, _) = run(&layout, &[], 1);
    let labelled = Ask::one([("slots", 1)]).label("x");
    let other = Job { home: 1, app: App::new("bo").queue("root.b"), ask: labelled.clone() };
    let jobs = [other, job(0, 3, labelled), job(1, 3, Ask::one([("slots", 5)]))];
    let apps = jobs.each_ref().map(|job| fleet.submit(job.home, job.app.clone()).unwrap());
    for (app, job) in apps.into_iter().zip(jobs) {
        fleet.pass(BEAT * 8);
        fleet.ask(app, AskId(1), job.ask, AskMode::Total);
    }
    fleet.pass(BEAT * 100);
    assert_eq!(apps.map(|app| fleet.tenants.apps[&app].held.len()), [1, 1, 1]);
    assert_eq!(fleet.tenants.deadlocks, 0);
}

#[test]
fn a_backlog_of_masters_elsewhere_does_not_starve_a_large_ask() {
    let small = |index: u64| job(1, 2, Ask::many(2 + index % 3, [("slots", 1)]));
    let large = Job { home: 0, app: App::new("bo").queue("root.a"), ask: Ask::one([("slots", 5)]) };
    let jobs: Vec<_> = (0..60).map(small).chain([large]).collect();
    let (_, left) = run_until(&layout(Queue::new().max([("slots", 6)]), &[5, 9]), &jobs, 1, 40);
    assert!(
        left.len() <= 40 && left.values().all(|job| job.app.master.is_some()),
        "{}",
        left.len()
    );
}

#[test]
fn in_a_federation_every_app_that_could_run_alone_ends() {
    let (seeds, mut deadlocks) = (chosen(12), 0);
    try_all("could_run_alone_ends", seeds.clone(), |seed| {
        let dice = &mut Dice::new(seed, 0);
        let labels: &[&str] = if dice.one_in(3) { &["", "", "x", "y"] } else { &[""] };
        let queue = |dice: &mut Dice| {
            let max = dice.maybe(2, |dice| [("slots", dice.roll(3, 12))].into());
            Queue { max: max.unwrap_or_default(), ..Queue::new() }
        };
        let parent = queue(dice).queue("a", queue(dice)).queue("b", queue(dice));
        let nodes = |dice: &mut Dice| {
            let node = |at| {
                let label = if at == 0 { "" } else { dice.pick(labels) };
                Node::new([("slots", dice.pick(&[2, 4, 4, 6]))]).label(label)
            };
            (0..2).map(node).collect::<Vec<_>>()[..dice.roll(1, 2) as usize].to_vec()
        };
        let nodes: Vec<_> = (0..dice.roll(2, 4)).map(|_| nodes(dice)).collect();
        let job = |dice: &mut Dice| {
            let mut app = App::new("ann").queue(dice.pick(&["root.p.a", "root.p.b"]));
            app.master = (!dice.one_in(6)).then(|| [("slots", dice.roll(1, 3))].into());
            let mut ask = Ask::many(dice.roll(1, 4), [("slots", dice.roll(1, 5))]);
            (ask.label, ask.gang) = (Some(dice.pick(labels).into()), dice.maybe(5, |_| 2));
            Job { home: dice.roll(1, nodes.len() as u64) as usize - 1, app, ask }
        };
        let jobs: Vec<_> = (0..dice.roll(2, 8)).map(|_| job(dice)).collect();
        let layout = Layout { root: Queue::new().queue("p", parent), nodes };
        deadlocks += assert_all_finish(&layout, &jobs, seed);
    });
    assert!(seeds.count() < 12 || deadlocks > 0, "no seed has a deadlock to break");
}
