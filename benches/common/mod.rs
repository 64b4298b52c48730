//! The cluster, the apps and the command line that the stress benchmarks share.

use std::time::{Duration, Instant};

use fairweave::status::Status;
use fairweave::{App, Ask, Config, ContainerId, Node, Queue};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const CONTAINERS_PER_NODE: u64 = 32;
const CONTAINER_MEMORY: u64 = 2048;
/// How many containers end in one round.
pub const BATCH: usize = 1000;
const PARENTS: usize = 10;

/// `NODES QUEUES APPS SECONDS`, and flags.
#[derive(Clone)]
pub struct Size {
    pub nodes: usize,
    pub queues: usize,
    pub apps: usize,
    pub time: Duration,
    pub flags: Vec<String>,
}

impl Size {
    pub fn from_arguments() -> Outcome<Self> {
        let usage = "usage: NODES QUEUES APPS SECONDS, each above 0";
        let (flags, figures): (Vec<_>, Vec<_>) =
            std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
        let flag = |name| flags.iter().any(|flag| flag == name);
        let figures: Result<Vec<usize>, _> = figures.iter().map(|text| text.parse()).collect();
        let [nodes, queues, apps, seconds] = match figures.map_err(|_| usage)?[..] {
            [] if flag("--bench") => [5000, 100, 2000, 10],
            // `cargo test --benches` only checks that it runs.
            [] => [50, 10, 20, 0],
            [nodes, queues, apps, seconds] if nodes.min(queues).min(apps).min(seconds) > 0 => {
                [nodes, queues, apps, seconds]
            }
            _ => return Err(usage.into()),
        };
        let time = Duration::from_secs(seconds as u64);
        let flags = flags.into_iter().filter(|flag| flag != "--bench").collect();
        Ok(Self { nodes, queues, apps, time, flags })
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given == flag)
    }

    /// How many containers fill the cluster.
    pub fn containers(&self) -> usize {
        self.nodes * CONTAINERS_PER_NODE as usize
    }

    /// Equal leaves under equal parents, all sharing by dominant resource.
    pub fn config(&self) -> Outcome<Config> {
        self.config_with("drf-active")
    }

    pub fn config_with(&self, policy: &str) -> Outcome<Config> {
        let mut config = Config::builder().default_policy(policy);
        for parent in 0..PARENTS.min(self.queues) {
            let leaves = (parent..self.queues).step_by(PARENTS);
            let add = |queue: Queue, leaf| queue.queue(&format!("q{leaf}"), Queue::new());
            config = config.queue(&format!("p{parent}"), leaves.fold(Queue::new(), add));
        }
        Ok(config.build()?)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (String, Node)> {
        let memory = CONTAINERS_PER_NODE * CONTAINER_MEMORY;
        let node = Node::new([("memory", memory), ("vcores", CONTAINERS_PER_NODE)]);
        (0..self.nodes).map(move |n| (format!("n{n}"), node.clone().rack(format!("r{}", n / 40))))
    }

    /// The apps, spread evenly over the leaves.
    pub fn apps(&self) -> impl Iterator<Item = App> {
        (0..self.apps).map(|app| {
            let leaf = app % self.queues;
            App::new(format!("user{app}")).queue(format!("root.p{}.q{leaf}", leaf % PARENTS))
        })
    }

    /// Fails unless the scheduler agrees that the cluster is full and no node is overcommitted.
    pub fn check_full(&self, status: &Status) -> Outcome {
        let held: u64 = status.apps.iter().map(|app| app.running).sum();
        let odd = status.nodes.iter().find(|node| node.containers != CONTAINERS_PER_NODE);
        if held != self.containers() as u64 || odd.is_some() {
            return Err(format!("apps hold {held} of {}; {odd:?}", self.containers()).into());
        }
        Ok(())
    }
}

/// The size of one container.
pub fn container() -> [(&'static str, u64); 2] {
    [("memory", CONTAINER_MEMORY), ("vcores", 1)]
}

/// An ask that is never met.
pub fn endless_ask() -> Ask {
    Ask::many(1 << 40, container())
}

/// The containers that run, from which a benchmark picks at random.
#[derive(Default)]
pub struct Running {
    pub containers: Vec<ContainerId>,
    random: Random,
}

/// Picks the same on every run.
pub struct Random(SplitMix64);

impl Default for Random {
    fn default() -> Self {
        Self(SplitMix64::seed_from_u64(1))
    }
}

impl Random {
    /// Removes one of `items`, which must not be empty.
    pub fn take<T>(&mut self, items: &mut Vec<T>) -> T {
        let at = ((self.0.next_u64() >> 32) * items.len() as u64) >> 32;
        items.swap_remove(at as usize)
    }
}

impl Running {
    pub fn take_random(&mut self, count: usize) -> impl Iterator<Item = ContainerId> {
        (0..count.min(self.containers.len())).map(|_| self.random.take(&mut self.containers))
    }
}

/// Counts grants for a fifth of `time` to warm up, and then for `time`.
pub struct Meter {
    time: Duration,
    since: Instant,
    warm: bool,
    grants: usize,
}

impl Meter {
    pub fn start(time: Duration) -> Self {
        Self { time, since: Instant::now(), warm: false, grants: 0 }
    }

    /// Gives the grants per second once the time is up.
    pub fn add(&mut self, grants: usize) -> Option<f64> {
        self.grants += grants;
        let elapsed = self.since.elapsed();
        if !self.warm && elapsed >= self.time / 5 {
            *self = Self { warm: true, ..Self::start(self.time) };
            return None;
        }
        (self.warm && elapsed >= self.time).then(|| self.grants as f64 / elapsed.as_secs_f64())
    }
}
