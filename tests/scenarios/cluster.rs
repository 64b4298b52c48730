//! A scheduler with apps that go by name, and a clock that moves when told to.

use std::collections::BTreeMap;
use std::time::Duration;

use fairweave::config::ConfigBuilder;
use fairweave::status::PartitionStatus;
use fairweave::{
    App, AppId, AppStage, Ask, AskId, Container, EndCause, EventKind, Node, Reason, ReasonCode,
    Scheduler, Setup, Time,
};

pub struct Cluster {
    pub scheduler: Scheduler,
    apps: BTreeMap<String, AppId>,
    asks: u64,
    running: Vec<(AppId, Container)>,
    /// Every event but grants.
    pub events: Vec<(AppId, EventKind)>,
}

pub fn slots(count: u64) -> [(&'static str, u64); 1] {
    [("slots", count)]
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Cluster {
    pub fn new(config: ConfigBuilder) -> Self {
        Self::with(Setup::new(config.build().unwrap()))
    }

    pub fn with(setup: Setup) -> Self {
        let scheduler = Scheduler::new(setup.check_promises()).unwrap();
        Self { scheduler, apps: BTreeMap::new(), asks: 0, running: Vec::new(), events: Vec::new() }
    }

    /// Adds `{prefix}1` to `{prefix}{count}`.
    pub fn nodes(mut self, prefix: &str, count: usize, node: impl Into<Node>) -> Self {
        let node = node.into();
        (1..=count)
            .for_each(|n| self.scheduler.add_node(&format!("{prefix}{n}"), node.clone()).unwrap());
        self
    }

    pub fn submit(&mut self, name: &str, app: App) -> AppId {
        let id = self.scheduler.submit(app.name(name)).unwrap();
        self.apps.insert(name.into(), id);
        id
    }

    pub fn submit_at(&mut self, name: &str, app: App, stage: AppStage) -> AppId {
        let id = self.scheduler.submit_at(app.name(name), stage).unwrap();
        self.apps.insert(name.into(), id);
        id
    }

    pub fn id(&self, app: &str) -> AppId {
        self.apps[app]
    }

    /// Asks without scheduling. An app that is new is submitted to the queue of its name.
    pub fn ask(&mut self, app: &str, ask: Ask) -> AskId {
        let id = self
            .apps
            .get(app)
            .copied()
            .unwrap_or_else(|| self.submit(app, App::new(app).queue(app)));
        self.asks += 1;
        self.scheduler.ask(id, AskId(self.asks), ask).unwrap();
        AskId(self.asks)
    }

    /// Asks and schedules.
    pub fn run(&mut self, app: &str, ask: Ask) -> AskId {
        let id = self.ask(app, ask);
        self.schedule();
        id
    }

    pub fn schedule(&mut self) {
        self.wait(0);
    }

    /// Lets time pass, stopping at each deadline.
    pub fn wait(&mut self, secs: u64) {
        let end = self.scheduler.now() + seconds(secs);
        self.schedule_at(self.scheduler.now());
        while let Some(at) = self.scheduler.deadline().filter(|&at| at <= end) {
            self.schedule_at(at);
        }
        self.schedule_at(end);
    }

    fn schedule_at(&mut self, now: Time) {
        self.scheduler.schedule(now);
        for event in self.scheduler.events() {
            match event.kind {
                EventKind::Granted(container) => self.running.push((event.app, container)),
                kind => {
                    if let EventKind::Ended { container, .. } = kind {
                        self.running.retain(|(_, held)| held.id() != container);
                    }
                    self.events.push((event.app, kind));
                }
            }
        }
    }

    /// Releases an app's oldest containers, and schedules.
    pub fn release(&mut self, app: &str, count: usize) {
        for _ in 0..count {
            let at = self.running.iter().position(|(owner, _)| *owner == self.apps[app]).unwrap();
            self.scheduler.release(self.running.remove(at).1.id());
        }
        self.schedule();
    }

    /// Releases an app's newest container, which is not its master, and schedules.
    pub fn release_task(&mut self, app: &str) {
        let at = self.running.iter().rposition(|(owner, _)| *owner == self.apps[app]).unwrap();
        self.scheduler.release(self.running.remove(at).1.id());
        self.schedule();
    }

    /// Ends the oldest container of all and schedules, this many times.
    pub fn churn(&mut self, times: usize) {
        for _ in 0..times {
            self.scheduler.release(self.running.remove(0).1.id());
            self.schedule();
        }
    }

    /// Lets a second pass and then releases all that these apps hold, this many times. Counts each
    /// app's containers.
    pub fn rounds<const N: usize>(&mut self, times: usize, apps: [&str; N]) -> [usize; N] {
        let mut counts = [0; N];
        for _ in 0..times {
            self.wait(1);
            for (count, app) in counts.iter_mut().zip(apps.map(|app| self.apps[app])) {
                for (_, container) in self.running.extract_if(.., |(owner, _)| *owner == app) {
                    self.scheduler.release(container.id());
                    *count += 1;
                }
            }
            self.schedule();
        }
        counts
    }

    pub fn finish(&mut self, app: &str) {
        let app = self.apps[app];
        self.scheduler.finish(app).unwrap();
        self.running.retain(|(owner, _)| *owner != app);
        self.schedule();
    }

    /// The nodes of an app's containers, sorted.
    pub fn places(&self, app: &str) -> Vec<&str> {
        let held = self.running.iter().filter(|(owner, _)| *owner == self.apps[app]);
        let mut nodes: Vec<_> = held.map(|(_, container)| container.node()).collect();
        nodes.sort_unstable();
        nodes
    }

    /// How many containers each app holds, masters included.
    pub fn held<const N: usize>(&self, apps: [&str; N]) -> [usize; N] {
        apps.map(|app| self.places(app).len())
    }

    pub fn reason(&mut self, app: &str) -> Reason {
        self.scheduler.explain(self.apps[app]).unwrap()
    }

    pub fn why(&mut self, app: &str) -> ReasonCode {
        self.reason(app).code
    }

    pub fn reserved(&mut self) -> Vec<String> {
        let nodes = self.scheduler.status().nodes.into_iter();
        nodes.filter(|node| !node.reserved_for.is_empty()).map(|node| node.name).collect()
    }

    pub fn account(&mut self, path: &str, label: &str) -> PartitionStatus {
        let queue = self.scheduler.queues().into_iter().find(|queue| queue.path == path).unwrap();
        queue.partitions.into_iter().find(|partition| partition.label == label).unwrap()
    }

    pub fn count(&self, wanted: impl Fn(&EventKind) -> bool) -> usize {
        self.events.iter().filter(|(_, kind)| wanted(kind)).count()
    }

    pub fn ended_by(&self, wanted: EndCause) -> usize {
        self.count(|kind| matches!(kind, EventKind::Ended { cause, .. } if *cause == wanted))
    }
}
