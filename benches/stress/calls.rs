//! Hosts that make many small calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fairweave::{AppHandle, Ask, AskId, Engine, Error, EventKind, Events, Heartbeat, Node};
use tokio::task::JoinSet;

use crate::cluster::{Cluster, finish};
use crate::common::{BATCH, Outcome, Size, container};
use crate::process::{megabytes, processor_time};

/// Runs a task for each app until the time is up, and returns their rounds per second.
async fn rounds_per_second<F>(size: &Size, task: impl Fn(usize, Instant) -> F) -> Outcome<f64>
where
    F: Future<Output = Result<u64, Error>> + Send + 'static,
{
    let start = Instant::now();
    let tasks: JoinSet<_> = (0..size.apps).map(|number| task(number, start + size.time)).collect();
    let rounds: u64 = tasks.join_all().await.into_iter().sum::<Result<_, _>>()?;
    Ok(rounds as f64 / start.elapsed().as_secs_f64())
}

/// Each app is submitted, gets ten containers and finishes.
pub async fn short_apps(size: &Size) -> Outcome<String> {
    let engine = Cluster::start(size.config()?, size.nodes()).await?.engine;
    let apps: Vec<_> = size.apps().collect();
    let rate = rounds_per_second(size, |number, end| {
        let (engine, spec, mut rounds) = (engine.clone(), apps[number].clone(), 0);
        async move {
            while Instant::now() < end {
                let app = engine.submit(spec.clone()).await?;
                let _grants = app.acquire_many(Ask::many(10, container())).await?;
                app.finish().await?;
                rounds += 1;
            }
            Ok(rounds)
        }
    });
    let rate = rate.await?;
    finish(&engine, 0).await?;
    Ok(format!("{rate:.0} apps a second"))
}

/// Tasks take and drop one container at a time, with room for half of them.
pub async fn acquire(size: &Size) -> Outcome<String> {
    let nodes = size.nodes().take(size.apps.div_ceil(64));
    let (engine, mut apps) = (Cluster::start(size.config()?, nodes).await?.engine, Vec::new());
    for app in size.apps().take(size.queues) {
        apps.push(engine.submit(app).await?);
    }
    let rate = rounds_per_second(size, |number, end| {
        let (app, mut rounds) = (apps[number % apps.len()].clone(), 0);
        async move {
            while Instant::now() < end {
                drop(app.acquire(Ask::one(container())).await?);
                rounds += 1;
            }
            Ok(rounds)
        }
    });
    let rate = rate.await?;
    finish(&engine, 0).await?;
    Ok(format!("{rate:.0} grants a second to {} tasks", size.apps))
}

/// Apps on an empty cluster, which ask for one container at a time and give it straight back.
struct Askers {
    engine: Engine,
    events: Events,
    apps: Arc<Vec<AppHandle>>,
    asked: u64,
}

impl Askers {
    async fn start(size: &Size) -> Outcome<Self> {
        let engine = Cluster::start(size.config()?, size.nodes()).await?.engine;
        let (events, mut apps) = (engine.new_stream(), Vec::new());
        for app in size.apps() {
            apps.push(engine.submit_to(app, &events).await?);
        }
        Ok(Self { engine, events, apps: Arc::new(apps), asked: 0 })
    }

    async fn ask(&mut self, tag: u64) -> Result<(), Error> {
        self.asked += 1;
        let app = &self.apps[self.asked as usize % self.apps.len()];
        app.ask_once(AskId(self.asked), Ask::one(container()).tag(tag)).await
    }

    /// Releases the next grants to come, and returns their tags.
    async fn take_grants(&self) -> Outcome<Vec<u64>> {
        let mut batch = Vec::new();
        self.events.next_batch(&mut batch).await?;
        let grants = || {
            batch.iter().filter_map(|event| {
                if let EventKind::Granted(grant) = &event.kind { Some(grant) } else { None }
            })
        };
        self.engine.release(grants().map(|grant| grant.id())).await?;
        Ok(grants().map(|grant| grant.tag()).collect())
    }

    /// The most single asks that are served in a second.
    async fn top_rate(&mut self, time: Duration) -> Outcome<f64> {
        let (start, first, mut open) = (Instant::now(), self.asked, 0);
        while start.elapsed() < time || open > 0 {
            while start.elapsed() < time && open < 4 * BATCH {
                self.ask(0).await?;
                open += 1;
            }
            if open > 0 {
                open -= self.take_grants().await?.len();
            }
        }
        Ok((self.asked - first) as f64 / start.elapsed().as_secs_f64())
    }
}

/// Asks fall due evenly at a quarter of the top rate. The host's own lateness counts.
pub async fn latency(size: &Size) -> Outcome<String> {
    let mut askers = Askers::start(size).await?;
    let rate = askers.top_rate(size.time / 5).await? / 4.0;
    let (start, count) = (Instant::now(), (rate * size.time.as_secs_f64()) as u64);
    let due = |number: u64| start + Duration::from_secs_f64(number as f64 / rate);
    let (mut sent, mut waits) = (0, Vec::new());
    while (waits.len() as u64) < count {
        while sent < count && due(sent) <= Instant::now() {
            askers.ask(sent).await?;
            sent += 1;
        }
        if sent == waits.len() as u64 {
            std::thread::sleep(due(sent).saturating_duration_since(Instant::now()));
        } else {
            let tags = askers.take_grants().await?;
            let now = Instant::now();
            waits.extend(tags.into_iter().map(|tag| now - due(tag)));
        }
    }
    finish(&askers.engine, 0).await?;
    waits.sort_unstable();
    let at = |percent: usize| waits.get(waits.len() * percent / 100).copied().unwrap_or_default();
    Ok(format!("p50 {:.2?}, p99 {:.2?} at {rate:.0} asks a second", at(50), at(99)))
}

/// Twenty times the usual nodes, each with a worker that has nothing to report once a second.
pub async fn heartbeats(size: &Size) -> Outcome<String> {
    let (engine, mut workers) = (Engine::start(size.config()?)?, Vec::new());
    for number in 0..size.nodes * 20 {
        let name = format!("n{number}");
        engine.add_node(&name, Node::new(container()).worker(Duration::from_secs(60))).await?;
        workers.push(engine.worker(&name).await?);
        workers[number].heartbeat(Heartbeat::new()).await?;
    }
    let (start, before) = (Instant::now(), processor_time()?);
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    for quota in workers
        .chunks(workers.len().div_ceil(100))
        .cycle()
        .take_while(|_| start.elapsed() < size.time)
    {
        ticks.tick().await;
        for worker in quota {
            worker.heartbeat(Heartbeat::new()).await?;
        }
    }
    let busy = (processor_time()? - before).as_secs_f64() / start.elapsed().as_secs_f64();
    finish(&engine, 0).await?;
    Ok(format!(
        "{:.1}% of a core for {} nodes, the host's side included",
        100.0 * busy,
        workers.len()
    ))
}

/// For six times the usual time, asks are offered as fast as they are taken, and a container is
/// released for every tenth, so that nine in ten can never be served.
pub async fn overload(size: &Size) -> Outcome<String> {
    let mut askers = Askers::start(size).await?;
    let (start, mut held, mut batch) =
        (Instant::now(), std::collections::VecDeque::new(), Vec::new());
    let (mut refused, mut slowest, mut memory) = (0_u64, Duration::ZERO, Vec::new());
    while start.elapsed() < 6 * size.time {
        for _ in 0..BATCH {
            match askers.ask(0).await {
                Err(Error::Limit { .. }) => refused += 1,
                outcome => outcome?,
            }
        }
        batch.extend(std::iter::from_fn(|| askers.events.try_next()));
        for event in batch.drain(..) {
            match event.kind {
                EventKind::Granted(grant) => held.push_back(grant.id()),
                EventKind::Refused { .. } => refused += 1,
                _ => {}
            }
        }
        let before = Instant::now();
        askers.engine.release(held.drain(..held.len().min(BATCH / 10))).await?;
        slowest = slowest.max(before.elapsed());
        if start.elapsed() >= size.time * (memory.len() as u32 + 1) {
            memory.push(megabytes("VmRSS")?);
        }
    }
    let grants = askers.engine.work().await?.grants;
    for app in askers.apps.iter() {
        app.finish().await?;
    }
    finish(&askers.engine, 0).await?;
    Ok(format!(
        "{} asks offered, {grants} granted, {refused} refused; MB over time {memory:?}; the slowest release took {slowest:.1?}",
        askers.asked
    ))
}
