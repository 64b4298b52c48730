//! Many large sub-clusters under skewed demand, beside one big cluster with the same nodes and apps.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::site::{BEAT, Site};
use crate::config::{Config, Home, Packing, Queue, Route};
use crate::federation::{Choice, MemoryState, NodeLists, Table};
use crate::model::federation::{MemberList, MessageBatch, View};
use crate::model::record::Saved;
use crate::model::{App, AppId, Ask, AskId, ContainerId, EventKind, HashMap, Time};
use crate::protocol::Signal;
use crate::scheduler::{Scheduler, Setup};
use crate::verify::dice::Dice;

/// Ticks in a beat. A batch takes one, and so does an app to ask again.
pub(super) const TICKS: u64 = 5;
const QUEUES: usize = 20;
/// A node's memory, which is what runs out. Containers take 2 or 4.
const NODE: u64 = 16;
/// The least and most seconds that a container runs, and that an app lives.
const TASK_SECONDS: (u64, u64) = (10, 110);
const APP_SECONDS: (u64, u64) = (60, 300);

#[derive(Clone, Copy, Debug)]
struct Plan {
    sub_clusters: usize,
    nodes: u64,
    apps: u64,
    /// What the apps would hold, as a multiple of all the nodes.
    demand: f64,
    packing: Packing,
    /// The seconds before measuring starts, and in all.
    ramp: u64,
    seconds: u64,
}

/// A run of apps of one size in one queue. Each starts as the last one ends.
struct Job {
    queue: usize,
    memory: u64,
    /// It holds or waits for this many containers.
    width: u64,
    /// One for its apps' lives and one for its containers', so that the first is the same in each run.
    dice: [Dice; 2],
    /// With its home.
    app: Option<(usize, AppId)>,
    ends: u64,
    asked: u64,
    running: u64,
    /// Containers that it has yet to ask for.
    owed: u64,
}

pub(super) enum Cluster {
    One(Box<Scheduler>),
    Many(Box<Sites>),
}

#[derive(Default)]
pub(super) struct Sites {
    all: Vec<Site>,
    state: MemoryState,
    member_list: MemberList,
    node_lists: NodeLists,
    locator: Arc<Table>,
    batches: Vec<MessageBatch>,
    /// For each beat, the time in the allocator and the time over the state store.
    beats: Vec<[Duration; 2]>,
}

/// What each queue's apps know that they hold at one tick, as a part of all the nodes.
struct Sample {
    held: [f64; QUEUES],
    waits: bool,
}

impl Plan {
    fn memory(&self) -> u64 {
        self.sub_clusters as u64 * self.nodes * NODE
    }

    /// The nth sub-cluster is home to 1/n as many apps as the first. Two queues have a maximum.
    fn config(&self) -> Config {
        let mut config = Config { packing: self.packing, ..Config::default() };
        config.root = (0..QUEUES).fold(Queue::new(), |root, at| {
            let queue = Queue::new().weight([1.0, 2.0, 4.0][at % 3]);
            let most = self.memory() / 20;
            let queue = if at == 2 || at == 4 { queue.max([("memory", most)]) } else { queue };
            root.queue(&format!("q{at}"), queue)
        });
        config.routing.default =
            (0..self.sub_clusters).fold(Route::new(Home::Weighted), |route, at| {
                route
                    .weight(&format!("s{at}"), 1.0 / (at + 1) as f64)
                    .ask_weight(&format!("s{at}"), 1.0)
            });
        config
    }

    /// The nth queue has 1/n as many jobs as the first, and a job is 1 to 256 parts wide.
    fn jobs(&self) -> Vec<Job> {
        let dice = &mut Dice::new(0, 0);
        let queues: Vec<_> = (0..QUEUES).flat_map(|at| vec![at; 1000 / (at + 1)]).collect();
        let parts: Vec<u64> = (0..self.apps).map(|_| 1 << dice.roll(0, 8)).collect();
        let part = self.demand * self.memory() as f64 / parts.iter().sum::<u64>() as f64;
        let job = |(parts, at): (u64, u64)| {
            let memory = dice.pick(&[2, 4]);
            let mut streams = [Dice::new(at, 1), Dice::new(at, 2)];
            Job {
                queue: dice.pick(&queues),
                memory,
                width: (parts as f64 * part / memory as f64).ceil() as u64,
                ends: streams[0].roll(1, APP_SECONDS.1 * TICKS),
                dice: streams,
                app: None,
                asked: 0,
                running: 0,
                owed: 0,
            }
        };
        parts.into_iter().zip(0..).map(job).collect()
    }

    fn start(&self, federated: bool) -> Cluster {
        let mut cluster = Cluster::new(&self.config(), federated.then_some(self.sub_clusters));
        for at in 0..self.sub_clusters {
            for node in 0..self.nodes {
                let size = [("memory", NODE), ("vcores", NODE)];
                cluster.member(at).add_node(&format!("n{at}-{node}"), size).unwrap();
            }
        }
        (0..3 * TICKS).for_each(|tick| cluster.step(tick));
        cluster
    }

    fn run(&self, cluster: &mut Cluster) -> Vec<Sample> {
        let (config, mut jobs, mut samples) = (self.config(), self.jobs(), Vec::new());
        let (mut owners, mut turn) = (HashMap::<AppId, usize>::default(), 0);
        let mut ends = BTreeMap::<u64, Vec<(AppId, ContainerId)>>::new();
        for tick in 3 * TICKS..self.seconds * TICKS {
            let mut releases = vec![Vec::new(); self.sub_clusters];
            for (app, container) in ends.remove(&tick).unwrap_or_default() {
                let Some(job) = owners.get(&app).map(|&at| &mut jobs[at]) else { continue };
                (job.running, job.owed) = (job.running - 1, job.owed + 1);
                releases[job.app.unwrap().0].push(container);
            }
            releases.iter().enumerate().for_each(|(at, ids)| cluster.member(at).release_all(ids));
            for (at, job) in jobs.iter_mut().enumerate() {
                if let Some((home, app)) = job.app.take_if(|_| job.ends <= tick) {
                    cluster.member(home).finish(app).unwrap();
                    owners.remove(&app);
                    job.ends = tick + job.dice[0].roll(APP_SECONDS.0, APP_SECONDS.1) * TICKS;
                }
                let (home, app) = *job.app.get_or_insert_with(|| {
                    let app = App::new("ann").queue(format!("root.q{}", job.queue));
                    turn += 1;
                    let home = cluster.home(&config, &app, turn);
                    let app = cluster.member(home).submit(app).unwrap();
                    owners.insert(app, at);
                    (job.asked, job.running, job.owed) = (0, 0, job.width);
                    (home, app)
                });
                if job.owed > 0 {
                    job.asked += take(&mut job.owed);
                    let ask = Ask::many(job.asked, [("memory", job.memory), ("vcores", 1)]);
                    cluster.member(home).ask(app, AskId(1), ask).unwrap();
                }
            }
            cluster.step(tick);
            for at in 0..self.sub_clusters {
                for event in cluster.member(at).events() {
                    let job = owners.get(&event.app).map(|&job| &mut jobs[job]);
                    let job = job.filter(|job| job.app == Some((at, event.app)));
                    if let (EventKind::Granted(grant), Some(job)) = (event.kind, job) {
                        job.running += 1;
                        let end =
                            tick + job.dice[1].roll(TASK_SECONDS.0 * TICKS, TASK_SECONDS.1 * TICKS);
                        ends.entry(end).or_default().push((event.app, grant.id));
                    }
                }
            }
            samples.extend((tick >= self.ramp * TICKS).then(|| self.sample(&jobs)));
        }
        samples
    }

    fn sample(&self, jobs: &[Job]) -> Sample {
        let mut held = [0.0; QUEUES];
        for job in jobs {
            assert!(job.running <= job.width, "an app has more than it asked for");
            held[job.queue] += (job.running * job.memory) as f64 / self.memory() as f64;
        }
        Sample { held, waits: jobs.iter().any(|job| job.running < job.width) }
    }

    /// Prints the figures. Gives the lowest fullness of the federation and of one cluster, and the
    /// most that a queue's share ever strayed, all as parts of all the nodes.
    fn compare(&self) -> (f64, f64, f64) {
        println!("{self:?}");
        let [many, one] = [true, false].map(|federated| {
            let (start, mut cluster) = (Instant::now(), self.start(federated));
            let samples = self.run(&mut cluster);
            assert!(samples.iter().all(|sample| sample.waits), "the demand is too low");
            let (mean, lowest, _) = spread(samples.iter().map(|sample| sample.held.iter().sum()));
            let name = if federated { "federation" } else { "one cluster" };
            let took = start.elapsed();
            println!("{name}: {:.2}% full, {:.2}% at least; {took:.0?}", mean * 1e2, lowest * 1e2);
            if let Cluster::Many(sites) = cluster {
                sites.print_costs();
            }
            (samples, lowest)
        });
        println!("queue  one cluster  federation  mean stray  worst stray (% of all the nodes)");
        let stray = |queue: usize| {
            let share =
                |all: &[Sample]| spread(all.iter().map(|sample| sample.held[queue] * 1e2)).0;
            let pairs = many.0.iter().zip(&one.0);
            let (mean, _, worst) =
                spread(pairs.map(|(a, b)| (a.held[queue] - b.held[queue]).abs() * 1e2));
            let (one, many) = (share(&one.0), share(&many.0));
            println!("{queue:5} {one:12.2} {many:11.2} {mean:11.2} {worst:12.2}");
            worst / 1e2
        };
        (many.1, one.1, spread((0..QUEUES).map(stray)).2)
    }
}

impl Cluster {
    pub(super) fn new(config: &Config, sub_clusters: Option<usize>) -> Self {
        if let Some(count) = sub_clusters {
            let mut sites = Box::<Sites>::default();
            for at in 0..count {
                let (name, setup) = (format!("s{at}"), Setup::new(config.clone()));
                let site = Site::start(&sites.state, &name, setup, &Saved::default(), Time::ZERO);
                sites.all.push(site.unwrap());
            }
            Self::Many(sites)
        } else {
            Self::One(Box::new(Scheduler::new(config.clone()).unwrap()))
        }
    }

    pub(super) fn member(&mut self, at: usize) -> &mut Scheduler {
        match self {
            Self::One(scheduler) => scheduler,
            Self::Many(sites) => &mut sites.all[at].scheduler,
        }
    }

    fn home(&self, config: &Config, app: &App, turn: u64) -> usize {
        let Self::Many(sites) = self else { return 0 };
        let choice =
            Choice { config, member_list: &sites.member_list, locator: &Table::default(), turn };
        choice.home(app, &[]).unwrap().0.info.number as usize - 1
    }

    pub(super) fn step(&mut self, tick: u64) {
        let now = Time::ZERO + BEAT * tick as u32 / TICKS as u32;
        match self {
            Self::One(scheduler) => scheduler.schedule(now),
            Self::Many(sites) => sites.step(tick, now),
        }
    }
}

impl Sites {
    fn step(&mut self, tick: u64, now: Time) {
        for batch in take(&mut self.batches) {
            self.all[batch.to as usize - 1].scheduler.signal(Signal::MessageBatch(batch));
        }
        for (site, at) in self.all.iter_mut().zip(0_u64..) {
            site.scheduler.schedule(now);
            if (tick + at).is_multiple_of(TICKS) {
                let start = Instant::now();
                let report = site.scheduler.sub_cluster_heartbeat();
                let reported = start.elapsed();
                let view = site.publish(&self.state, report, now).unwrap();
                let stored = start.elapsed() - reported;
                self.member_list = view.member_list.clone();
                if let Some(tables) =
                    self.node_lists.follow(&self.state, &self.member_list).unwrap()
                {
                    self.locator = Arc::new(Table::stack(tables));
                }
                let viewed = Instant::now();
                site.scheduler.signal(Signal::View(View { locator: self.locator.clone(), ..view }));
                site.scheduler.schedule(now);
                self.beats.push([reported + viewed.elapsed(), stored]);
            }
            self.batches.extend(site.scheduler.take_batches());
        }
    }

    fn print_costs(&self) {
        for (at, name) in ["in the allocator", "writing and reading infos"].iter().enumerate() {
            let later = self.beats[self.beats.len() / 2..].iter();
            let (mean, _, worst) = spread(later.map(|times| times[at].as_secs_f64() * 1e3));
            println!("a beat, {name}: {mean:.2} ms, {worst:.2} ms at most");
        }
        let size = |site: &Site| serde_json::to_vec(&site.membership.info).unwrap().len();
        println!("an info: {} bytes at most", self.all.iter().map(size).max().unwrap());
    }
}

/// The mean, the least and the most.
fn spread(figures: impl Iterator<Item = f64>) -> (f64, f64, f64) {
    let mut all: Vec<_> = figures.collect();
    all.sort_by(f64::total_cmp);
    (all.iter().sum::<f64>() / all.len() as f64, all[0], all[all.len() - 1])
}

const FULL: Plan = Plan {
    sub_clusters: 50,
    nodes: 10_000,
    apps: 2000,
    demand: 2.0,
    packing: Packing::Spread,
    ramp: 20,
    seconds: 80,
};

#[test]
fn a_small_federation_stays_full_under_skewed_demand() {
    let plan =
        Plan { sub_clusters: 6, nodes: 100, apps: 200, demand: 1.5, ramp: 15, seconds: 60, ..FULL };
    let (lowest, _, stray) = plan.compare();
    assert!(lowest >= 0.95 && stray < 0.05, "{lowest} full, and a share strays by {stray}");
}

#[test]
#[ignore = "it takes minutes"]
fn at_scale_with_a_long_backlog() {
    assert!(FULL.compare().0 >= 0.95);
}

#[test]
#[ignore = "it takes minutes"]
fn at_scale_with_a_short_backlog() {
    // Here one cluster falls below 95% too.
    let (many, one, _) = Plan { demand: 1.15, ..FULL }.compare();
    assert!(many >= one - 0.01, "{many} full, against {one}");
}

#[test]
#[ignore = "it takes minutes"]
fn at_scale_with_packing_and_a_short_backlog() {
    assert!(Plan { demand: 1.15, packing: Packing::Pack, ..FULL }.compare().0 >= 0.95);
}
