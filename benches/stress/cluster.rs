//! An engine, and the host's own books of what runs on it.

use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use fairweave::status::Status;
use fairweave::{
    App, AppHandle, Ask, AskId, Config, ContainerId, Engine, Event, EventKind, Events, Node,
    ReasonCode, Resources,
};

use crate::common::{BATCH, Meter, Outcome, Running, Size};

pub struct Cluster {
    pub engine: Engine,
    pub apps: Vec<AppHandle>,
    pub running: Running,
    /// Grants read so far.
    pub granted: u64,
    /// Containers that ended unasked, and may still be in `running`.
    pub ended: HashSet<ContainerId>,
    events: Events,
    batch: Vec<Event>,
}

impl Cluster {
    pub async fn start(
        config: Config,
        nodes: impl Iterator<Item = (String, Node)>,
    ) -> Outcome<Self> {
        let engine = Engine::start(config)?;
        for (name, node) in nodes {
            engine.add_node(&name, node).await?;
        }
        let (apps, running, ended, batch) = Default::default();
        Ok(Self { events: engine.new_stream(), engine, apps, running, granted: 0, ended, batch })
    }

    pub async fn submit(&mut self, app: App, asks: impl IntoIterator<Item = Ask>) -> Outcome {
        let app = self.engine.submit_to(app, &self.events).await?;
        app.ask_batch((0..).map(AskId).zip(asks)).await?;
        self.apps.push(app);
        Ok(())
    }

    /// Waits for events and enters them in the books.
    pub async fn read(&mut self) -> Outcome {
        self.events.next_batch(&mut self.batch).await?;
        for event in self.batch.drain(..) {
            match event.kind {
                EventKind::Granted(container) => {
                    self.granted += 1;
                    self.running.containers.push(container.id());
                }
                EventKind::Ended { container, .. } => _ = self.ended.insert(container),
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads until the scheduler has nothing more to grant.
    pub async fn settle(&mut self) -> Outcome {
        let mut last = None;
        loop {
            let grants = self.engine.work().await?.grants;
            while self.granted < grants {
                self.read().await?;
            }
            if last.replace(grants) == Some(grants) {
                return Ok(());
            }
        }
    }

    /// Grants per second as containers end at random. With `even` sizes each end brings one grant,
    /// so it need not ask whether there are more to come.
    pub async fn churn(&mut self, size: &Size, even: bool) -> Outcome<f64> {
        let mut meter = Meter::start(size.time);
        loop {
            let (before, full) = (self.granted, self.running.containers.len());
            self.engine.release(self.running.take_random(BATCH)).await?;
            while even && self.running.containers.len() < full {
                self.read().await?;
            }
            if !even {
                self.settle().await?;
            }
            if let Some(rate) = meter.add((self.granted - before) as usize) {
                return Ok(rate);
            }
        }
    }

    /// Ends one container, and gives the time until the first grant that follows, if any does.
    pub async fn release_one(&mut self) -> Outcome<Option<Duration>> {
        let (engine, before, start) = (self.engine.clone(), self.granted, Instant::now());
        engine.release(self.running.take_random(1)).await?;
        // Room that is too small for any ask, or is reserved, brings no grant. The count of work tells.
        let mut counted = pin!(engine.work());
        tokio::select! {
            biased;
            read = self.read() => read?,
            work = &mut counted => if work?.grants > before { self.read().await? },
        }
        let wait = (self.granted > before).then(|| start.elapsed());
        self.settle().await?;
        Ok(wait)
    }

    /// Checks the promises, the host's books among them, and stops the engine.
    pub async fn finish(mut self) -> Outcome<Status> {
        self.settle().await?;
        let held = self.running.containers.iter().filter(|id| !self.ended.contains(id)).count();
        finish(&self.engine, held as u64).await
    }
}

/// Checks the promises that an idle engine with `held` containers can show, and stops it.
pub async fn finish(engine: &Engine, held: u64) -> Outcome<Status> {
    let status = Status::clone(&*engine.status().await?);
    engine.shutdown().await?;
    let within =
        |used: &Resources, most: &Resources| used.iter().all(|(name, used)| used <= most.get(name));
    let root = &status.queues[0].used;
    let adds_up = |parts: Vec<&Resources>| {
        root.iter()
            .all(|(name, whole)| parts.iter().map(|part| part.get(name)).sum::<u64>() == whole)
    };
    let waits = || status.apps.iter().flat_map(|app| &app.waiting);
    let waiting: HashSet<_> =
        status.apps.iter().flat_map(|app| app.waiting.iter().map(|ask| (app.id, ask.id))).collect();
    let promises = [
        (
            "no node is overcommitted",
            status.nodes.iter().all(|node| within(&node.used, &node.size)),
        ),
        (
            "no queue is past its maximum",
            status
                .queues
                .iter()
                .flat_map(|queue| &queue.partitions)
                .all(|partition| within(&partition.used, &partition.max)),
        ),
        ("nodes add up to root", adds_up(status.nodes.iter().map(|node| &node.used).collect())),
        ("apps add up to root", adds_up(status.apps.iter().map(|app| &app.used).collect())),
        (
            "the host holds what the nodes run",
            status.nodes.iter().map(|node| node.containers).sum::<u64>() == held,
        ),
        ("all that can run does", waits().all(|ask| ask.reason.code != ReasonCode::InLine)),
        (
            "each reservation has an ask",
            status
                .nodes
                .iter()
                .flat_map(|node| &node.reserved_for)
                .all(|ask| waiting.contains(ask)),
        ),
    ];
    match promises.iter().find(|(_, holds)| !holds) {
        Some((promise, _)) => Err(format!("broken: {promise}").into()),
        None => Ok(status),
    }
}
