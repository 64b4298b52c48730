//! Applies Java's batches to the scheduler.
//!
//! Each node has a worker, so that room is free only once its NodeManager has stopped what ran there. Hadoop
//! decides when a node is lost, so the worker never times out.

mod containers;
mod requests;

use std::collections::BTreeSet;
use std::time::Duration;

use fairweave::{AppId, AppStage, Config, Error, Event, QueueName, Resources, Scheduler, Time};
use foldhash::HashMap;
use serde_json::{Value, json};
use slab::Slab;

use crate::nodes::Nodes;
use crate::queues;
use crate::recorder::{Note, Recorder};
use crate::wire::{Admitted, Batch, Call, Node, Reply, Request, Start, Submission};
use containers::Held;

const KNOWN: &str = "Java names only what it was told of";

pub struct Bridge {
    scheduler: Scheduler,
    /// As the files have it. Hadoop keeps apart from them which labels are shared.
    config: Config,
    shared_labels: BTreeSet<String>,
    nodes: Nodes,
    apps: HashMap<AppId, App>,
    requests: HashMap<u64, Request>,
    containers: Slab<Held>,
    /// The requests whose asks must be stated again, and the apps whose masters' must.
    stale: Vec<u64>,
    stale_masters: Vec<AppId>,
    has_new_nodes: bool,
    /// For the next reply.
    refused: Vec<(u64, String)>,
    recorder: Option<Recorder>,
    /// Kept for its memory.
    events: Vec<Event>,
}

struct App {
    /// Its size; `None` if it is unmanaged.
    master: Option<Resources>,
    /// The request of the attempt that waits for its master.
    master_request: Option<u64>,
    gang: Option<u32>,
    /// The sizes of its adopted containers. Each has one ask.
    adopted: Vec<Resources>,
}

fn describe(error: Error) -> String {
    error.to_string()
}

impl Bridge {
    pub fn open(start: Start) -> Result<(Self, Value), String> {
        let (config, answer) = start.conf.read()?;
        let mut scheduler = Scheduler::new(config.clone()).map_err(describe)?;
        scheduler.set_time(start.now);
        let recorder = start.record.map(|folder| Recorder::start(folder, start.now)).transpose()?;
        let (shared_labels, nodes, apps, requests, containers) = Default::default();
        let (stale, stale_masters, has_new_nodes, refused, events) = Default::default();
        let bridge = Self {
            scheduler,
            config,
            shared_labels,
            nodes,
            apps,
            requests,
            containers,
            stale,
            stale_masters,
            has_new_nodes,
            refused,
            recorder,
            events,
        };
        Ok((bridge, answer))
    }

    pub fn exchange(&mut self, batch: Batch) -> Reply {
        self.scheduler.set_time(batch.now);
        batch.ended.into_iter().for_each(|container| self.end(container));
        batch.counts.chunks(2).for_each(|pair| self.recount(pair[0], pair[1]));
        batch.requests.into_iter().for_each(|request| self.take_request(request));
        self.restate();
        let (mut reply, mut stops) = (Reply::default(), BTreeSet::new());
        if let Some(call) = batch.call {
            stops = self.take_stops();
            reply = reply.with(self.call(call));
        }
        loop {
            self.restate();
            if batch.schedule {
                self.scheduler.schedule(batch.now);
            }
            // A grant that is given back would acknowledge them unread.
            stops.append(&mut self.take_stops());
            self.hear_events(&mut reply);
            if self.stale.is_empty() && self.stale_masters.is_empty() {
                break;
            }
        }
        self.hear_stops(&stops, &mut reply);
        reply.deadline = self.scheduler.deadline().filter(|&at| at < Time::NEVER);
        reply.headroom = batch.headroom.and_then(|app| self.scheduler.headroom(app));
        reply.warnings.extend(self.recorder.as_ref().and_then(Recorder::take_error));
        reply
    }

    fn record(&self, note: impl FnOnce() -> Note) {
        if let Some(recorder) = &self.recorder {
            recorder.note(self.scheduler.now(), note());
        }
    }

    fn call(&mut self, call: Call) -> Result<Value, String> {
        let done = |()| Value::Null;
        let outcome = match call {
            Call::Reload(conf) => {
                let (config, answer) = conf.read()?;
                return self.reload(config, self.shared_labels.clone()).map(|()| answer);
            }
            Call::Node(node) => return self.state_node(node).map(done),
            Call::RemoveNode(id) => {
                let node = self.nodes.remove(id).expect(KNOWN);
                self.record(|| Note::NodeRemoved(node.name.clone()));
                self.scheduler.remove_node(&node.name).map(done)
            }
            Call::Drain(nodes) => {
                let drain = |(id, drains)| self.scheduler.drain_node(&self.nodes[id].name, drains);
                nodes.into_iter().try_for_each(drain).map(done)
            }
            Call::Place(app) => self.scheduler.place(&app.app()).map(|leaf| json!(leaf.path())),
            Call::Submit { app, stage, admitted } => {
                let id = self.submit(app, stage, admitted);
                id.map(|id| json!({"id": id, "queue": self.scheduler.queue_of(id)}))
            }
            Call::Adopt { app, node, size, master } => {
                self.adopt(app, node, size, master).map(|id| json!(id))
            }
            Call::Move { app, queue } => {
                self.scheduler.settings(QueueName::path(queue)).and_then(|leaf| {
                    self.scheduler
                        .move_app(app, QueueName::path(leaf.path()))
                        .map(|()| json!(leaf.path()))
                })
            }
            Call::SetPriority { app, priority } => {
                self.scheduler.set_priority(app, priority).map(done)
            }
            Call::Finish(app) => {
                self.apps.remove(&app);
                self.record(|| Note::Finished(app));
                // Hadoop has stopped its containers itself.
                self.scheduler.finish(app).map(|()| _ = self.take_stops()).map(done)
            }
            Call::Priority(app) => {
                let leaf = self.scheduler.settings(QueueName::path(&app.queue));
                leaf.and_then(|leaf| leaf.priority(&app.app())).map(|priority| json!(priority))
            }
            Call::Access { user, queues } => Ok(queues::access(&self.scheduler, &user, &queues)),
            Call::Settings(queue) => queues::settings(&self.scheduler, &queue),
            Call::Queues {} => Ok(json!(self.scheduler.queues())),
            Call::Reasons(apps) => {
                let reasons = apps.into_iter().map(|app| self.scheduler.explain(app));
                Ok(reasons
                    .map(|why| why.map(|why| format!("Waiting ({}): {why}", why.code)))
                    .collect())
            }
        };
        outcome.map_err(describe)
    }

    fn reload(&mut self, config: Config, shared_labels: BTreeSet<String>) -> Result<(), String> {
        let whole = config.to_builder().shared_labels(&shared_labels).build();
        self.scheduler.reload(whole.map_err(|problems| problems.to_string())?).map_err(describe)?;
        (self.config, self.shared_labels) = (config, shared_labels);
        Ok(())
    }

    fn state_node(&mut self, node: Node) -> Result<(), String> {
        if node.exclusive == self.shared_labels.contains(&node.label) {
            let changed = BTreeSet::from([node.label.clone()]);
            self.reload(self.config.clone(), &self.shared_labels ^ &changed)?;
        }
        let spec = fairweave::Node::new(node.size.clone()).rack(&node.rack).label(&node.label);
        self.scheduler.add_node(&node.name, spec.worker(Duration::MAX)).map_err(describe)?;
        self.record(|| Note::Node(node.clone()));
        self.has_new_nodes |= self.nodes.insert(node).is_none();
        Ok(())
    }

    fn submit(
        &mut self,
        app: Submission,
        stage: AppStage,
        admitted: Admitted,
    ) -> Result<AppId, Error> {
        let spec = admitted.master.clone().into_iter().fold(app.app(), fairweave::App::master);
        let spec = admitted.master_label.iter().fold(spec, fairweave::App::master_label);
        let id = self.scheduler.submit_at(spec, stage)?;
        let (master, gang) = (admitted.master.clone(), admitted.gang);
        self.apps.insert(id, App { master, master_request: None, gang, adopted: Vec::new() });
        // Its master must wait until an attempt asks for it.
        self.stale_masters.push(id);
        self.record(|| Note::Submitted(id, app, admitted));
        Ok(id)
    }
}
