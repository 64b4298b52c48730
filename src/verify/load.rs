//! Seeded workloads on a fixed cluster with no faults, for the promises that only show over time:
//! progress, no starvation, fair use, priority and backfill.

use std::collections::BTreeMap;
use std::time::Duration;

use super::dice::Dice;
use super::generate::{LEAVES, Mix, NODES};
use super::seeds::{chosen, try_all};
use super::world::brief;
use crate::config::{Config, PolicyName, Queue};
use crate::model::{App, AppId, Ask, AskId, ContainerId, EndCause, EventKind, Node, Time};
use crate::scheduler::{Scheduler, Setup};

/// An app that asks for each stage some time after the last has ended.
#[derive(Clone, Debug, serde::Serialize)]
struct Job {
    app: App,
    submit: Time,
    stages: Vec<Stage>,
    /// Whether another like it is submitted when it finishes.
    recurs: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
struct Stage {
    ask: Ask,
    after: Duration,
    run: Duration,
}

enum Step {
    Submit(usize),
    Ask(AppId),
    End(AppId, ContainerId),
}

#[derive(Clone, Default)]
struct Outcome {
    finished: bool,
    granted: u64,
    first_grant: Option<Time>,
    /// The time for which its tasks ran, in all.
    served: Duration,
}

struct Run<'a> {
    scheduler: Scheduler,
    jobs: &'a [Job],
    agenda: BTreeMap<(Time, u64), Step>,
    planned: u64,
    /// Each live app's job, its stage, and how many tasks of that have ended.
    live: BTreeMap<AppId, (usize, usize, u64)>,
    outcomes: Vec<Outcome>,
    deadlocks: u64,
}

impl<'a> Run<'a> {
    fn new(setup: Setup, nodes: &[Node], jobs: &'a [Job]) -> Self {
        let mut scheduler = Scheduler::new(setup).expect("the config is valid");
        for (at, node) in nodes.iter().enumerate() {
            scheduler.add_node(&format!("n{at}"), node.clone()).expect("the node is valid");
        }
        let (agenda, live, outcomes) =
            (BTreeMap::new(), BTreeMap::new(), vec![Outcome::default(); jobs.len()]);
        let mut run = Self { scheduler, jobs, agenda, planned: 0, live, outcomes, deadlocks: 0 };
        jobs.iter().enumerate().for_each(|(at, job)| run.plan(job.submit, Step::Submit(at)));
        run
    }

    fn plan(&mut self, at: Time, step: Step) {
        self.planned += 1;
        self.agenda.insert((at, self.planned), step);
    }

    /// Runs until `done`, or until nothing more can happen.
    fn until(mut self, done: impl Fn(&Self) -> bool) -> Self {
        for _ in 0..100_000 {
            let planned = self.agenda.first_key_value().map(|(&(at, _), _)| at);
            let next = planned.into_iter().chain(self.scheduler.deadline()).min();
            let Some(now) = next.filter(|_| !done(&self)) else { return self };
            self.scheduler.set_time(now);
            while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= now) {
                let step = entry.remove();
                self.take(step, now);
            }
            self.scheduler.schedule(now);
            self.hear(now);
        }
        let status = self.scheduler.status();
        panic!("the run never ends: {}\n{}", brief(&status.apps), brief(&status.nodes));
    }

    fn take(&mut self, step: Step, now: Time) {
        match step {
            Step::Submit(job) => {
                let app = self.scheduler.submit(self.jobs[job].app.clone());
                self.live.extend(app.ok().map(|app| (app, (job, 0, 0))));
            }
            Step::Ask(app) => {
                let (job, stage, _) = self.live[&app];
                let ask = self.jobs[job].stages[stage].ask.clone();
                self.scheduler.ask(app, AskId(stage as u64), ask).expect("the ask is valid");
            }
            Step::End(app, container) => {
                self.scheduler.release(container);
                let (job, stage, ended) = self.live.get_mut(&app).expect("it has a task");
                let (at, job) = (*job, &self.jobs[*job]);
                self.outcomes[at].served += job.stages[*stage].run;
                *ended += 1;
                if *ended < job.stages[*stage].ask.count {
                    return;
                }
                (*stage, *ended) = (*stage + 1, 0);
                if let Some(next) = job.stages.get(*stage) {
                    return self.plan(now + next.after, Step::Ask(app));
                }
                self.scheduler.finish(app).expect("it is live");
                self.outcomes[at].finished = true;
                if job.recurs {
                    self.plan(now, Step::Submit(at));
                }
            }
        }
    }

    fn hear(&mut self, now: Time) {
        for event in self.scheduler.events().collect::<Vec<_>>() {
            super::seeds::digest(&(now, &event));
            let (job, stage, _) = self.live[&event.app];
            let stage = self.jobs[job].stages.get(stage);
            match (event.kind, stage) {
                (EventKind::Started, Some(stage)) => {
                    self.plan(now + stage.after, Step::Ask(event.app))
                }
                (EventKind::Granted(container), Some(stage)) if container.ask != AskId::MASTER => {
                    self.outcomes[job].granted += 1;
                    self.outcomes[job].first_grant.get_or_insert(now);
                    self.plan(now + stage.run, Step::End(event.app, container.id));
                }
                (EventKind::Ended { cause: EndCause::Deadlock, .. }, _) => self.deadlocks += 1,
                _ => {}
            }
        }
    }
}

/// A cluster and a config in which no setting but a maximum can hold an app back for ever.
fn cluster(dice: &mut Dice) -> (Mix, Config, Vec<Node>) {
    // The erasers of priorities and zero weights, guarantees, and limits on apps and masters.
    let erased = [1, 3, 5, 6, 9].iter().map(|bit| 1 << bit).sum();
    let plain =
        Mix { workers: false, preemption: false, oddities: false, grain: 1, ..Mix::new(dice) };
    let mix =
        Mix { masters: !dice.one_in(4), gangs: dice.one_in(2), contested: false, erased, ..plain };
    let mut config = Config {
        hadoop_rules: false,
        user_max_running_apps: None,
        max_apps: None,
        ..mix.config(dice)
    };
    // A guarantee lifts a maximum, by an amount that depends on which other queues exist.
    for_each_queue(&mut config.root, &|queue| {
        queue.partitions.values_mut().for_each(|label| label.guarantee = Default::default());
    });
    (mix, config, NODES[..mix.nodes].iter().map(|_| mix.node(dice)).collect())
}

fn stage(mix: &Mix, dice: &mut Dice) -> Stage {
    let after = Duration::from_secs(dice.pick(&[0, 0, 0, 3, 100]));
    Stage { ask: mix.ask(dice), after, run: dice.seconds(1, 9) }
}

fn alone(config: &Config, nodes: &[Node], job: &Job) -> Outcome {
    let jobs = [job.clone()];
    Run::new(Setup::new(config.clone()), nodes, &jobs).until(|_| false).outcomes.remove(0)
}

#[test]
fn under_load_every_app_that_could_run_alone_finishes() {
    let (seeds, mut deadlocks) = (chosen(100), 0);
    try_all("could_run_alone_finishes", seeds.clone(), |seed| {
        let dice = &mut Dice::new(seed, 0);
        let (mix, config, nodes) = cluster(dice);
        let job = |dice: &mut Dice| Job {
            app: mix.app(dice),
            submit: Time::from_secs(dice.pick(&[0, 0, 0, 2, 7, 30])),
            stages: (0..dice.roll(1, 2)).map(|_| stage(&mix, dice)).collect(),
            recurs: false,
        };
        let jobs: Vec<_> = (0..dice.roll(2, 12)).map(|_| job(dice)).collect();
        // The checker reads everything at every step, so it watches only some of the seeds.
        let setup = Setup::new(config.clone());
        let setup = if seed % 8 == 0 { setup.check_promises() } else { setup };
        let mut run = Run::new(setup, &nodes, &jobs).until(|_| false);
        deadlocks += run.deadlocks;
        for (job, outcome) in jobs.iter().zip(&run.outcomes) {
            assert!(
                outcome.finished || !alone(&config, &nodes, job).finished,
                "promise 8 is broken: {} never finishes\n{}{}\n{}",
                brief(job),
                config.to_toml(),
                brief(&nodes),
                brief(&run.scheduler.status())
            );
        }
    });
    assert!(seeds.count() < 100 || deadlocks > 0, "no seed has a deadlock to break");
}

fn for_each_queue(queue: &mut Queue, change: &impl Fn(&mut Queue)) {
    change(queue);
    let below = queue.children.values_mut().chain(queue.other_queues.as_deref_mut());
    below.for_each(|queue| for_each_queue(queue, change));
}

#[test]
fn under_endless_load_an_ask_that_could_run_alone_is_granted() {
    try_all("alone_is_granted", chosen(100), is_granted_under_endless_load);
}

#[test]
fn the_seeds_that_once_starved_pass() {
    for seed in [8083, 21429, 28441, 36115, 44662, 163_328, 453_192, 668_854, 684_415] {
        try_all("alone_is_granted", seed..seed + 1, is_granted_under_endless_load);
    }
}

fn is_granted_under_endless_load(seed: u64) {
    /// Far more than a few reviews take.
    const MOST_GRANTS: u64 = 3000;
    /// A tenant that is ahead waits for 32 runs of 9 s, and so may each master in its way.
    const LATEST: Time = Time::from_secs(1500);
    let dice = &mut Dice::new(seed, 0);
    let (mix, mut config, nodes) = cluster(dice);
    // These can hold an ask back for good.
    for_each_queue(&mut config.root, &|queue| {
        queue.policy.take_if(|policy| *policy == PolicyName::Fifo);
        queue.user_limit = None;
    });
    config.reservations.total = config.reservations.total.max(0.25);
    let app = |dice: &mut Dice| App::new(dice.pick(&["ann", "bob"])).queue(dice.pick(&LEAVES));
    let mut ask = Ask { priority: 0, ..mix.ask(dice) };
    ask.count = ask.gang.map_or(1, u64::from);
    let stages = vec![Stage { ask, after: Duration::ZERO, run: dice.seconds(1, 9) }];
    let mut jobs = vec![Job { app: app(dice), submit: Time::from_secs(20), stages, recurs: false }];
    for _ in 0..dice.roll(2, 8) {
        let size = [("memory", dice.roll(1, 2)), ("vcores", dice.roll(0, 1))];
        let mut ask = Ask::many(dice.pick(&[1, 3, 1 << 30]), size);
        ask.label = mix.ask(dice).label;
        let run = dice.seconds(1, 9);
        (ask.estimate, ask.gang) = (mix.estimates.then_some(run), dice.maybe(6, |_| 2));
        let (recurs, mut app) = (ask.count < 9, app(dice));
        app.master = dice.maybe(2, |_| [("memory", 1), ("vcores", 1)].into()).filter(|_| recurs);
        let stages = vec![Stage { ask, after: Duration::ZERO, run }];
        let job = Job { app, submit: Time::from_secs(dice.roll(0, 9)), stages, recurs };
        // A master whose tasks can never run would never end.
        let once = Job { recurs: false, ..job.clone() };
        jobs.extend((!recurs || alone(&config, &nodes, &once).finished).then_some(job));
    }
    if alone(&config, &nodes, &jobs[0]).finished {
        let grants =
            |run: &Run<'_>| run.outcomes.iter().map(|outcome| outcome.granted).sum::<u64>();
        let done = |run: &Run<'_>| {
            run.outcomes[0].granted > 0 || grants(run) > MOST_GRANTS && run.scheduler.now() > LATEST
        };
        let mut run = Run::new(Setup::new(config.clone()), &nodes, &jobs).until(done);
        assert!(
            run.outcomes[0].granted > 0,
            "promise 4 is broken: the first of {} starves\n{}{}\n{}",
            brief(&jobs),
            config.to_toml(),
            brief(&nodes),
            brief(&run.scheduler.status().apps)
        );
    }
}

#[test]
fn under_endless_load_tenants_get_time_in_proportion_to_their_weights() {
    const LONGEST: u64 = 20;
    try_all("in_proportion_to_their_weights", chosen(30), |seed| {
        let dice = &mut Dice::new(seed, 0);
        let slots = dice.roll(1, 12);
        let weights: Vec<_> =
            (0..dice.roll(2, 8)).map(|_| dice.pick(&[1.0, 1.0, 1.0, 2.0, 5.0])).collect();
        let (mut config, mut jobs) = (Config::builder(), Vec::new());
        for (tenant, &weight) in weights.iter().enumerate() {
            let name = format!("t{tenant}");
            config = config.queue(&name, Queue::new().weight(weight));
            let run = Duration::from_secs(dice.pick(&[1, 3, 7, LONGEST, LONGEST]));
            let stages =
                vec![Stage { ask: Ask::many(1 << 30, [("slots", 1)]), after: Duration::ZERO, run }];
            // Some come late, and must neither be owed for that nor find the others in debt.
            let submit = Time::from_secs(dice.pick(&[0, 0, 10 * LONGEST]));
            jobs.push(Job { app: App::tenant(&name), submit, stages, recurs: false });
        }
        let (setup, nodes) =
            (Setup::new(config.build().expect("it is valid")), [Node::new([("slots", slots)])]);
        let reaches = |secs| move |run: &Run<'_>| run.scheduler.now() >= Time::from_secs(secs);
        let run = Run::new(setup, &nodes, &jobs).until(reaches(11 * LONGEST));
        let before = run.outcomes.clone();
        let after = run.until(reaches(111 * LONGEST)).outcomes;
        let served: Vec<_> = before
            .iter()
            .zip(after)
            .map(|(old, new)| (new.served - old.served).as_secs_f64())
            .collect();
        for (&own, weight) in served.iter().zip(&weights) {
            let part = weight / weights.iter().sum::<f64>();
            let due = served.iter().sum::<f64>() * part;
            // In runs of the longest container: what ran on as the late ones came, and a few for turns.
            let slack = (slots as f64 * (1.0 + part) + 2.0 + weight) * LONGEST as f64;
            assert!(
                (own - due).abs() <= slack,
                "promise 9 is broken: {slots} slots, {weights:?} get {served:?}"
            );
        }
    });
}

fn one_stage(app: App, submit: u64, ask: Ask, run: Duration) -> Job {
    let stages = vec![Stage { ask, after: Duration::ZERO, run }];
    Job { app, submit: Time::from_secs(submit), stages, recurs: false }
}

#[test]
fn under_endless_load_a_priority_takes_only_from_its_own_user() {
    const LONGEST: u64 = 9;
    try_all("only_from_its_own_user", chosen(30), |seed| {
        let dice = &mut Dice::new(seed, 0);
        let slots = dice.roll(1, 40);
        let job = |dice: &mut Dice| {
            let app = App::new(dice.pick(&["ann", "bob", "cy"])).queue("q");
            let app = app.priority(dice.pick(&[0, 0, 1, 1000, -5]));
            one_stage(app, 0, Ask::many(1 << 30, [("slots", 1)]), dice.seconds(1, LONGEST))
        };
        let jobs: Vec<_> = (0..dice.roll(2, 8)).map(|_| job(dice)).collect();
        let (setup, nodes) = (Setup::new(Config::default()), [Node::new([("slots", slots)])]);
        let run = Run::new(setup, &nodes, &jobs)
            .until(|run| run.scheduler.now() >= Time::from_secs(100 * LONGEST));
        let all: f64 = run.outcomes.iter().map(|outcome| outcome.served.as_secs_f64()).sum();
        for (job, outcome) in jobs.iter().zip(&run.outcomes) {
            let own =
                jobs.iter().zip(&run.outcomes).filter(|(other, _)| other.app.user == job.app.user);
            let outranked = own.clone().any(|(other, _)| other.app.priority > job.app.priority);
            assert!(!outranked || outcome.granted == 0, "{} runs in {}", brief(job), brief(&jobs));
            let due = all * own.clone().count() as f64 / jobs.len() as f64;
            let served: f64 = own.map(|(_, outcome)| outcome.served.as_secs_f64()).sum();
            let slack = ((slots + 2 * jobs.len() as u64) * LONGEST) as f64;
            assert!((served - due).abs() <= slack, "{served} s for {due} in {}", brief(&jobs));
        }
    });
}

#[test]
fn backfill_delays_no_large_ask() {
    let mut backfilled = 0;
    try_all("backfill_delays_no_large_ask", chosen(100), |seed| {
        let dice = &mut Dice::new(seed, 0);
        let nodes = vec![Node::new([("slots", 8)]); dice.roll(1, 3) as usize];
        let mut queue = Queue::new().policy("fifo");
        if !dice.one_in(3) {
            queue = queue.max([("slots", dice.roll(8, 8 * nodes.len() as u64))]);
        }
        let config = Config::builder().queue("q", queue).build().expect("it is valid");
        let job = |dice: &mut Dice, submit, ask: Ask| {
            let run = dice.seconds(3, 30);
            one_stage(App::new("ann").queue("q"), submit, ask.estimate(run), run)
        };
        let small = |dice: &mut Dice, submit| {
            let ask = Ask::one([("slots", dice.roll(1, 3))]);
            job(dice, submit, ask)
        };
        let mut jobs: Vec<_> = (0..dice.roll(2, 10)).map(|_| small(dice, 0)).collect();
        let large = match dice.one_in(2) {
            true => Ask::one([("slots", dice.roll(4, 8))]),
            false => Ask::many(4, [("slots", 2)]).gang(4),
        };
        let at = jobs.len();
        jobs.push(job(dice, 1, large));
        jobs.extend((0..dice.roll(1, 12)).map(|later| small(dice, 2 + later)));
        let starts = |jobs| {
            let run = Run::new(Setup::new(config.clone()), &nodes, jobs).until(|_| false);
            run.outcomes.iter().map(|outcome| outcome.first_grant).collect::<Vec<_>>()
        };
        let (without, with) = (starts(&jobs[..=at]), starts(&jobs));
        // The promise is to the first ask that waits.
        if without[..at].iter().all(|&start| start == Some(Time::ZERO)) {
            assert_eq!(with[at], without[at], "{}\n{}", brief(&jobs), config.to_toml());
            backfilled += with[at + 1..].iter().filter(|&&start| start < with[at]).count();
        }
    });
    assert!(chosen(100).count() < 100 || backfilled > 0, "no seed backfills");
}
