//! A scheduler in the state that a saved `/apps` reply describes.
//!
//! It is rebuilt from records, so running apps keep their queues and masters whatever the config
//! would say to them now. The reply has totals, not containers: those of an app are taken to be
//! equal, and each goes on the emptiest node.

use std::collections::{BTreeMap, BinaryHeap};

use super::{Diagnosis, Subject};
use crate::Scheduler;
use crate::config::{Config, Diagnostic, Queue, ROOT};
use crate::model::record::{Saved, SavedApp, SavedAsk, SavedContainer, SavedNode};
use crate::model::{
    AppId, Ask, AskId, ContainerId, EventKind, MEMORY, Name, NodeState, ReasonCode, Resources,
    Time, limits,
};
use crate::sim::Workload;
use crate::sim::workload::file::{AppEntry, Recorded};

/// What the saved state says of one app.
pub(crate) struct Finding {
    pub(crate) queue: Name,
    pub(crate) started: bool,
    /// `None` if nothing holds it back.
    pub(crate) diagnosis: Option<Diagnosis>,
    /// For a running app whose requests the reply does not list: the one that is assumed.
    pub(crate) assumed: Option<Resources>,
    /// Queues that hold apps, and that the config neither has nor would make.
    pub(crate) unknown_queues: Vec<Name>,
}

/// The record of an app that was running or waiting when the reply was saved.
pub(crate) fn live(entry: &AppEntry) -> Option<&Recorded> {
    let unfinished = |was: &&Recorded| was.is_running() || was.is_waiting();
    entry.recorded.as_deref().filter(unfinished).filter(|was| was.turnaround.is_none())
}

struct Builder<'a> {
    config: &'a Config,
    saved: Saved,
    /// By label: each node's free memory, and its name.
    room: BTreeMap<Name, BinaryHeap<(i64, Name)>>,
}

/// Rebuilds the state, and diagnoses the [live] app at an index.
pub(crate) fn examine(
    config: Config,
    workload: &Workload,
    index: usize,
) -> Result<Finding, Diagnostic> {
    let refused = |error: crate::Error| Diagnostic::error(None, error.to_string());
    let mut builder = Builder::new(&config, workload)?;
    let mut apps: Vec<_> =
        (0..workload.app_count()).filter(|&app| live(workload.entry(app)).is_some()).collect();
    apps.sort_by_key(|&app| workload.entry(app).submit);
    let mut id = AppId(0);
    for (number, &app) in (1..).map(AppId).zip(&apps) {
        builder.add(number, workload.entry(app))?;
        id = if app == index { number } else { id };
    }
    let assumed = builder.assume_request(id, workload.entry(index));
    let saved = builder.saved;
    let known = |path: &Name| has_queue(&config, path);
    let mut unknown_queues: Vec<_> = saved.apps.values().map(|app| app.queue.clone()).collect();
    unknown_queues.sort();
    unknown_queues.dedup();
    unknown_queues.retain(|path| !known(path));
    let (queue, started) = (saved.apps[&id].queue.clone(), saved.apps[&id].started.is_some());
    if !known(&queue) {
        let error = Diagnostic::error(None, format!("the config has no queue {queue}"));
        return Err(error.with_fix("give the cluster's own config, or rename it with --queue-map"));
    }
    let now = saved.apps.values().map(|app| app.submitted).max().unwrap_or_default();
    let mut scheduler = Scheduler::restore(config, &saved, now).map_err(refused)?;
    scheduler.events().for_each(drop);
    let mut reason = scheduler.explain(id);
    // The reply may be from between two passes. If the next one serves the app, no limit is to blame.
    let mut next = scheduler.clone();
    next.schedule(now);
    if next.events().any(|event| event.app == id && matches!(event.kind, EventKind::Granted(_))) {
        reason = None;
    } else if reason.as_ref().is_some_and(|reason| reason.code == ReasonCode::InLine) {
        // There was room, but it was the turn of others.
        scheduler = next;
        reason = scheduler.explain(id);
    }
    let diagnosis = reason.map(|why| Diagnosis::new(&mut scheduler, &Subject::Waiting(id), why));
    Ok(Finding { queue, started, diagnosis, assumed, unknown_queues })
}

/// Whether the config declares the leaf at a full path, or would make it.
fn has_queue(config: &Config, path: &str) -> bool {
    let mut steps = path.split('.').skip(1).peekable();
    let (mut declared, mut settled) = (Some(&config.root), config.settle(&config.root, None));
    while let Some(name) = steps.next() {
        declared = declared.and_then(|queue| queue.children.get(name));
        let below = declared.map(|queue| config.settle(queue, Some(&settled)));
        match below.or_else(|| config.make(&settled, name, steps.peek().is_none())) {
            Some(below) => settled = below,
            None => return false,
        }
    }
    true
}

/// Capacity may give only the last step of a path.
fn full_path(config: &Config, name: &str) -> Name {
    fn find(queue: &Queue, path: &str, name: &str) -> Option<String> {
        queue.children.iter().find_map(|(step, child)| {
            let path = format!("{path}.{step}");
            if step == name && !child.is_parent() { Some(path) } else { find(child, &path, name) }
        })
    }
    if name.strip_prefix(ROOT).is_some_and(|rest| rest.starts_with('.')) {
        return name.into();
    }
    find(&config.root, ROOT, name).unwrap_or_else(|| format!("{ROOT}.{name}")).into()
}

impl<'a> Builder<'a> {
    fn new(config: &'a Config, workload: &Workload) -> Result<Self, Diagnostic> {
        let mut this = Self { config, saved: Saved::default(), room: BTreeMap::new() };
        for (name, node) in workload.nodes() {
            let free = (node.size.get(MEMORY) as i64, name.clone());
            this.room.entry(node.label.clone()).or_default().push(free);
            this.saved.nodes.insert(
                name,
                SavedNode {
                    node,
                    state: NodeState::Running,
                    draining: false,
                    also_unhealthy: false,
                },
            );
        }
        if this.room.is_empty() {
            let fix = "save /ws/v1/cluster/nodes, and give it with --nodes";
            return Err(Diagnostic::error(None, "there are no running nodes").with_fix(fix));
        }
        Ok(this)
    }

    fn add(&mut self, id: AppId, entry: &AppEntry) -> Result<(), Diagnostic> {
        let recorded = live(entry).expect("only live apps are added");
        let running = recorded.is_running();
        let queue = full_path(self.config, entry.queue());
        let default_label =
            self.config.declared(&queue).and_then(|queue| queue.default_label.clone());
        let mut app = entry.app(entry.name.clone());
        let mut held = recorded.allocated.clone().unwrap_or_default().0;
        let mut count = recorded.containers.unwrap_or(0).max(u64::from(!held.is_zero()));
        if count > (limits::CONTAINERS / 16).saturating_sub(self.saved.containers.len()) as u64 {
            let limit = limits::CONTAINERS / 16;
            let message =
                format!("with {}, running containers are past the limit of {limit}", app.name);
            return Err(Diagnostic::error(None, message));
        }
        // An accepted app may already hold its master, which has yet to register.
        let started = running || !held.is_zero();
        if let Some(master) = &mut app.master {
            self.round(master);
            if !held.is_zero() {
                // The assumed size must leave something for the other containers.
                let part = |(name, all): (_, u64)| match master.get(name) {
                    _ if count == 1 => (name, all),
                    assumed if assumed + count - 1 <= all => (name, assumed),
                    _ => (name, all / count),
                };
                *master = held.iter().map(part).collect();
                held = held.iter().map(|(name, all)| (name, all - master.get(name))).collect();
                count -= 1;
            }
        }
        if let Some(master) = app.master_ask() {
            let label = app.master_label.as_ref().or(default_label.as_ref());
            self.ask(id, AskId::MASTER, master, started.then_some(label));
        }
        if count > 0 && !held.is_zero() {
            let label =
                entry.pools.first().and_then(|pool| pool.label.as_ref()).or(default_label.as_ref());
            let each: Resources = held.iter().map(|(name, all)| (name, all / count)).collect();
            let rest: Resources =
                held.iter().map(|(name, all)| (name, all / count + all % count)).collect();
            self.ask(id, AskId(0), Ask::many(count - 1, each), Some(label));
            self.ask(id, AskId(1), Ask::one(rest), Some(label));
        }
        for (number, group) in (2..).zip(&recorded.pending).filter(|_| running) {
            let mut ask = group.ask(group.count);
            self.round(&mut ask.size);
            self.ask(id, AskId(number), ask, None);
        }
        let submitted = Time::from_millis(entry.submit.0);
        let started = started.then_some(submitted);
        self.saved.apps.insert(id, SavedApp { app, queue, submitted, started, ending: None });
        self.saved.last_app = id.0;
        Ok(())
    }

    /// Lets a running app with no listed request want one more container.
    fn assume_request(&mut self, id: AppId, entry: &AppEntry) -> Option<Resources> {
        let listed = live(entry).is_some_and(|recorded| !recorded.pending.is_empty());
        if listed || self.saved.apps[&id].started.is_none() {
            return None;
        }
        let like_master = || Some(Ask::one(entry.master.clone()?.0));
        let mut ask = entry.pools.first().map(|pool| pool.ask(1)).or_else(like_master)?;
        self.round(&mut ask.size);
        self.ask(id, AskId(2), ask.clone(), None);
        Some(ask.size)
    }

    fn round(&self, size: &mut Resources) {
        let rules = &self.config.resources;
        rules.round(size, |resource| rules.maximum.stated(resource));
    }

    /// Adds an ask that waits or, given the label that they run on, its containers too.
    fn ask(&mut self, app: AppId, id: AskId, ask: Ask, runs_on: Option<Option<&Name>>) {
        if ask.count == 0 || ask.size.is_zero() {
            return;
        }
        let granted = if runs_on.is_some() { ask.count } else { 0 };
        let label = runs_on.flatten().cloned().unwrap_or_default();
        let label = self.room.keys().find(|known| **known == label).or(self.room.keys().next());
        let room = self.room.get_mut(&label.cloned().unwrap_or_default());
        let room = room.expect("there is a node");
        for _ in 0..granted {
            let mut emptiest = room.peek_mut().expect("a label has a node");
            emptiest.0 = emptiest.0.saturating_sub_unsigned(ask.size.get(MEMORY));
            let serial = self.saved.containers.len() as u64 + 1;
            let (node, started) = (emptiest.1.clone(), Time::ZERO);
            let container =
                SavedContainer { app, ask: id, node, started, gang: None, stopping: None };
            let id = ContainerId { sub_cluster: 0, epoch: 0, serial };
            self.saved.containers.insert(id, container);
        }
        let order = self.saved.asks.len() as u64 + 1;
        let ask = SavedAsk { ask, granted, order, cancelled: false, transient: false };
        self.saved.asks.insert((app, id), ask);
    }
}
