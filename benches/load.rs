//! Runs a load that `benches/peers/race` has written. The last line of output has the percentages
//! of memory and vcores in use, and the grants per second.
//!
//!     cargo bench --bench load -- FOLDER SECONDS [--sync] [--pack]
//!
//! The folder has Hadoop's config and `load.txt`, whose lines `benches/peers/loads.py` describes.

#[expect(dead_code, reason = "the standard cluster is for the other benchmarks")]
mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use common::{BATCH, Outcome, Random};
use fairweave::status::Work;
use fairweave::{
    App, AppHandle, AppId, Ask, AskId, Config, ContainerId, Engine, Event, EventKind, Events, Node,
    Scheduler, Time,
};

/// Memory in MiB, and vcores.
type Amount = [u64; 2];
const MASTER: Amount = [2048, 1];

struct Request {
    tick: u64,
    app: usize,
    count: u64,
    size: Amount,
    /// Zero if its containers end at random.
    run: u64,
}

#[derive(Default)]
struct Load {
    nodes: Vec<Amount>,
    apps: Vec<App>,
    requests: Vec<Request>,
}

fn resources([memory, vcores]: Amount) -> [(&'static str, u64); 2] {
    [("memory", memory), ("vcores", vcores)]
}

impl Load {
    fn read(file: &Path) -> Outcome<Self> {
        let mut load = Self::default();
        for line in std::fs::read_to_string(file)?.lines() {
            let (kind, rest) = line.split_once(' ').unwrap_or_default();
            let figures: Vec<u64> = rest.split(' ').map_while(|word| word.parse().ok()).collect();
            match (kind, &figures[..]) {
                ("node", &[memory, vcores]) => load.nodes.push([memory, vcores]),
                ("app", []) => {
                    let user = format!("u{}", load.apps.len());
                    load.apps.push(App::new(user).queue(rest).master(resources(MASTER)));
                }
                ("ask", &[tick, app, count, memory, vcores, run]) => {
                    let (app, size) = (app as usize, [memory, vcores]);
                    load.requests.push(Request { tick, app, count, size, run });
                }
                _ => return Err(format!("{}: cannot read {line:?}", file.display()).into()),
            }
        }
        Ok(load)
    }

    fn nodes(&self) -> impl Iterator<Item = (String, Node)> {
        let node = |at: usize, size| Node::new(resources(size)).rack(format!("r{}", at / 40));
        self.nodes.iter().enumerate().map(move |(at, &size)| (format!("n{at}"), node(at, size)))
    }
}

/// One of the two ways to call the scheduler.
trait Host {
    async fn ask(&mut self, app: usize, id: AskId, ask: Ask) -> Outcome;
    async fn release(&mut self, containers: Vec<ContainerId>) -> Outcome;
    /// Hands over events until nothing more can be granted.
    async fn settle(&mut self, hear: impl FnMut(Event)) -> Outcome;
    async fn work(&self) -> Outcome<Work>;
}

struct Synchronous(Scheduler, Vec<AppId>);

impl Synchronous {
    fn start(config: Config, load: &Load) -> Outcome<Self> {
        let mut scheduler = Scheduler::new(config)?;
        load.nodes().try_for_each(|(name, node)| scheduler.add_node(&name, node))?;
        let apps = load.apps.iter().map(|app| scheduler.submit(app.clone()));
        let apps = apps.collect::<Result<_, _>>()?;
        Ok(Self(scheduler, apps))
    }
}

impl Host for Synchronous {
    async fn ask(&mut self, app: usize, id: AskId, ask: Ask) -> Outcome {
        Ok(self.0.ask_once(self.1[app], id, ask)?)
    }

    async fn release(&mut self, containers: Vec<ContainerId>) -> Outcome {
        self.0.release_all(&containers);
        Ok(())
    }

    async fn settle(&mut self, hear: impl FnMut(Event)) -> Outcome {
        self.0.schedule(Time::from_millis(self.0.now().as_millis() + 1));
        self.0.events().for_each(hear);
        Ok(())
    }

    async fn work(&self) -> Outcome<Work> {
        Ok(self.0.work())
    }
}

struct Actors {
    engine: Engine,
    apps: Vec<AppHandle>,
    events: Events,
    batch: Vec<Event>,
    /// The grants that were handed over.
    heard: u64,
}

impl Actors {
    async fn start(config: Config, load: &Load) -> Outcome<Self> {
        let engine = Engine::start(config)?;
        let (events, mut apps) = (engine.new_stream(), Vec::new());
        for (name, node) in load.nodes() {
            engine.add_node(&name, node).await?;
        }
        for app in &load.apps {
            apps.push(engine.submit_to(app.clone(), &events).await?);
        }
        Ok(Self { engine, apps, events, batch: Vec::new(), heard: 0 })
    }
}

impl Host for Actors {
    async fn ask(&mut self, app: usize, id: AskId, ask: Ask) -> Outcome {
        Ok(self.apps[app].ask_once(id, ask).await?)
    }

    async fn release(&mut self, containers: Vec<ContainerId>) -> Outcome {
        Ok(self.engine.release(containers).await?)
    }

    async fn settle(&mut self, mut hear: impl FnMut(Event)) -> Outcome {
        let mut last = None;
        loop {
            let grants = self.engine.work().await?.grants;
            while self.heard < grants {
                self.events.next_batch(&mut self.batch).await?;
                for event in self.batch.drain(..) {
                    self.heard += u64::from(matches!(event.kind, EventKind::Granted(_)));
                    hear(event);
                }
            }
            if last.replace(grants) == Some(grants) {
                return Ok(());
            }
        }
    }

    async fn work(&self) -> Outcome<Work> {
        Ok(self.engine.work().await?)
    }
}

/// The sums over the ticks that count.
struct Meter {
    since: Instant,
    elapsed: Duration,
    ticks: u64,
    grants: u64,
    used: Amount,
}

impl Meter {
    fn start() -> Self {
        Self { since: Instant::now(), elapsed: Duration::ZERO, ticks: 0, grants: 0, used: [0; 2] }
    }
}

/// A load with an end is measured over its second half. One without has a fifth of `time` to warm up.
async fn run(mut host: impl Host, load: &Load, time: Duration) -> Outcome<Meter> {
    host.settle(drop).await?;
    let last = load.requests.last().map_or(0, |request| request.tick);
    let mut requests = load.requests.iter().zip(0..).peekable();
    let (mut endless, mut ends) = (Vec::new(), BTreeMap::<u64, Vec<(ContainerId, u64)>>::new());
    let mut used = MASTER.map(|figure| figure * load.apps.len() as u64);
    let (mut random, mut meter, mut warm) = (Random::default(), Meter::start(), false);
    for tick in 0.. {
        let mut ended = ends.remove(&tick).unwrap_or_default();
        ended.extend((0..BATCH.min(endless.len())).map(|_| random.take(&mut endless)));
        for &(_, at) in &ended {
            let size = load.requests[at as usize].size;
            used = [used[0] - size[0], used[1] - size[1]];
        }
        host.release(ended.iter().map(|&(container, _)| container).collect()).await?;
        while let Some((request, at)) = requests.next_if(|(request, _)| request.tick == tick) {
            let ask = Ask::many(request.count, resources(request.size));
            host.ask(request.app, AskId(at), ask).await?;
        }
        let hear = |event: Event| {
            let EventKind::Granted(container) = event.kind else { return };
            let at = container.ask().0;
            let Request { size, run, .. } = load.requests[at as usize];
            used = [used[0] + size[0], used[1] + size[1]];
            meter.grants += 1;
            let list = if run == 0 { &mut endless } else { ends.entry(tick + run).or_default() };
            list.push((container.id(), at));
        };
        host.settle(hear).await?;
        meter.ticks += 1;
        meter.used = [meter.used[0] + used[0], meter.used[1] + used[1]];
        meter.elapsed = meter.since.elapsed();
        let over = match last {
            0 => meter.elapsed >= if warm { time } else { time / 5 },
            _ => tick == if warm { last } else { last / 2 },
        };
        if over {
            if std::mem::replace(&mut warm, true) {
                break;
            }
            meter = Meter::start();
        }
    }
    println!("{:?}", host.work().await?);
    Ok(meter)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let (flags, words): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let [folder, seconds] = &words[..] else {
        println!("skipped; it needs FOLDER SECONDS, which benches/peers/race gives it");
        return Ok(());
    };
    let (folder, time) = (Path::new(folder), Duration::from_secs(seconds.parse()?));
    let (config, load) = (Config::load(folder)?.config, Load::read(&folder.join("load.txt"))?);
    let has = |flag| flags.iter().any(|given| given == flag);
    let config = if has("--pack") { config.to_builder().pack(true).build()? } else { config };
    let meter = match has("--sync") {
        true => run(Synchronous::start(config, &load)?, &load, time).await?,
        false => run(Actors::start(config, &load).await?, &load, time).await?,
    };
    let rate = meter.grants as f64 / meter.elapsed.as_secs_f64();
    let [memory, vcores] = [0, 1].map(|at| {
        let total: u64 = load.nodes.iter().map(|node| node[at]).sum();
        100.0 * meter.used[at] as f64 / (total * meter.ticks) as f64
    });
    println!("{memory:.1} {vcores:.1} {rate:.0}");
    Ok(())
}
