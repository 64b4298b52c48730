//! Applies Java's batches to the scheduler.
//!
//! Each node has a worker, so that room is free only once its NodeManager has stopped what ran there. Hadoop
//! decides when a node is lost, so the worker never times out.

use std::collections::BTreeSet;
use std::time::Duration;

use fairweave::{
    AppId, AppStage, Ask, AskId, Command, Config, Container, ContainerId, Error, Event, EventKind,
    Heartbeat, QueueName, Resources, Scheduler, Time,
};
use foldhash::HashMap;
use serde_json::{Value, json};
use slab::Slab;

use crate::nodes::Nodes;
use crate::queues;
use crate::recorder::{Note, Recorder};
use crate::wire::{Admitted, Batch, Call, Locality, Node, Reply, Request, Start, Submission};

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

struct Held {
    id: ContainerId,
    node: u32,
    app: AppId,
    is_master: bool,
    has_notice: bool,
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

    fn adopt(
        &mut self,
        id: AppId,
        node: u32,
        size: Resources,
        master: bool,
    ) -> Result<usize, Error> {
        let app = self.apps.get_mut(&id).ok_or(Error::UnknownApp(id))?;
        // Another scheduler may have rounded the master to another size. It then counts as a task.
        let is_master = master && app.master.as_ref() == Some(&size);
        let ask = if is_master {
            AskId::MASTER
        } else {
            let known = app.adopted.iter().position(|known| *known == size);
            app.adopted.extend(known.is_none().then(|| size.clone()));
            AskId(AskId::MASTER.0 - 1 - known.unwrap_or(app.adopted.len() - 1) as u64)
        };
        let container =
            self.scheduler.adopt(id, ask, &self.nodes[node].name, Ask::one(size.clone()))?;
        let number = self.containers.insert(Held {
            id: container,
            node,
            app: id,
            is_master,
            has_notice: false,
        });
        self.record(|| Note::Adopted { app: id, container: number, size, master });
        Ok(number)
    }

    fn end(&mut self, number: usize) {
        let held = self.containers.remove(number);
        // The containers of a node that has left ended with it.
        if let Some(node) = self.nodes.get(held.node) {
            self.scheduler.heartbeat(&node.name, Heartbeat::new().exited([held.id])).expect(KNOWN);
        }
        // The next attempt may be waiting for this end. If not, the scheduler must not ask again by itself.
        self.stale_masters.extend(held.is_master.then_some(held.app));
        self.record(|| Note::Ended(number));
    }

    fn recount(&mut self, id: u64, count: u64) {
        // Java withdraws a request once it hears that it was refused.
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.count = count;
        let app = request.app;
        self.stale.push(id);
        self.record(|| Note::Counted { app, request: id, count });
    }

    fn take_request(&mut self, request: Request) {
        if request.master {
            self.apps.get_mut(&request.app).expect(KNOWN).master_request = Some(request.id);
        }
        self.record(|| Note::requested(&request));
        self.stale.push(request.id);
        self.requests.insert(request.id, request);
    }

    /// Brings the scheduler's asks in line with the requests.
    fn restate(&mut self) {
        if std::mem::take(&mut self.has_new_nodes) {
            let naming = self.requests.values().filter(|request| request.names_places());
            self.stale.extend(naming.map(|request| request.id));
            self.stale.sort_unstable();
        }
        for id in std::mem::take(&mut self.stale_masters) {
            let Some(App { master: Some(size), master_request, .. }) = self.apps.get(&id) else {
                continue;
            };
            match master_request.filter(|request| self.requests.contains_key(request)) {
                Some(request) => self.stale.push(request),
                None => self
                    .scheduler
                    .update_ask(id, AskId::MASTER, Ask::many(0, size.clone()))
                    .expect(KNOWN),
            }
        }
        self.stale.dedup();
        for id in std::mem::take(&mut self.stale) {
            let Some(request) = self.requests.get_mut(&id) else { continue };
            let ask = request.restate(&self.nodes, self.apps[&request.app].gang);
            let (app, ask_id, is_over) = (request.app, request.ask_id(), request.count == 0);
            if let Err(error) = self.scheduler.update_ask(app, ask_id, ask) {
                self.refuse(id, describe(error));
            } else if is_over {
                self.requests.remove(&id);
            }
        }
    }

    /// Withdraws a request at once, since what was stated before must not be granted meanwhile.
    fn refuse(&mut self, id: u64, why: String) {
        if let Some(request) = self.requests.get(&id) {
            let none = Ask::many(0, request.size.clone());
            _ = self.scheduler.update_ask(request.app, request.ask_id(), none);
            self.refused.push((id, why));
            self.recount(id, 0);
            self.requests.remove(&id);
        }
    }

    fn request_of(&self, app: AppId, ask: AskId) -> Option<u64> {
        if ask == AskId::MASTER { self.apps.get(&app)?.master_request } else { Some(ask.0) }
    }

    fn hear_events(&mut self, reply: &mut Reply) {
        let (mut events, mut notices) = (std::mem::take(&mut self.events), HashMap::default());
        events.extend(self.scheduler.events());
        for Event { app, kind, .. } in events.drain(..) {
            match kind {
                EventKind::Granted(container) => self.hear_grant(app, &container, reply),
                EventKind::Notice { container, .. } => _ = notices.insert(container, true),
                EventKind::Spared { container } => _ = notices.insert(container, false),
                EventKind::Refused { ask, reason } => {
                    if let Some(id) = self.request_of(app, ask) {
                        self.refuse(id, reason.to_string());
                    }
                }
                _ => {}
            }
        }
        self.events = events;
        for number in self.numbers_of(notices.len(), |id| notices.contains_key(id)) {
            let held = &mut self.containers[number];
            held.has_notice = notices[&held.id];
            reply.notices.push((held.node, number, held.has_notice));
        }
        reply.refused.append(&mut self.refused);
    }

    fn hear_grant(&mut self, app: AppId, container: &Container, reply: &mut Reply) {
        let id = self.request_of(app, container.ask());
        // Its request may have been refused since.
        let Some(request) = id.and_then(|id| self.requests.get_mut(&id)) else {
            return self.give_back(container);
        };
        let id = request.id;
        let node = self.nodes.id_of(container.node());
        let named = (!request.places.is_empty()).then(|| &self.nodes[node]);
        // A gang must stay whole.
        if named.is_some_and(|node| request.is_used_up(node)) && self.apps[&app].gang.is_none() {
            self.stale.push(id);
            return self.give_back(container);
        }
        request.count -= 1;
        let locality = named.map_or(Locality::Any, |node| request.count_grant(node));
        let is_master = request.master;
        if request.count == 0 {
            self.requests.remove(&id);
        } else if request.has_only_used_up() {
            self.stale.push(id);
        }
        let number = self.containers.insert(Held {
            id: container.id(),
            node,
            app,
            is_master,
            has_notice: false,
        });
        reply.grants.extend([id, node.into(), number as u64, locality as u64]);
        self.record(|| Note::granted(app, id, number, &self.nodes[node], locality));
    }

    fn give_back(&mut self, container: &Container) {
        let exited = Heartbeat::new().exited([container.id()]);
        self.scheduler.heartbeat(container.node(), exited).expect(KNOWN);
    }

    /// Few batches preempt or kill, so one search in those costs less than an index of every container.
    fn numbers_of(&self, count: usize, is_wanted: impl Fn(&ContainerId) -> bool) -> Vec<usize> {
        let found = self.containers.iter().filter(|(_, held)| is_wanted(&held.id));
        found.take(count).map(|(number, _)| number).collect()
    }

    /// Acknowledges the commands to stop containers, and gives those containers.
    fn take_stops(&mut self) -> BTreeSet<ContainerId> {
        let mut stops = BTreeSet::new();
        for node in self.scheduler.stopping_nodes() {
            let commands = self.scheduler.commands(&node).expect(KNOWN);
            for (_, command) in &commands {
                if let Command::Stop { container } = command {
                    stops.insert(*container);
                }
            }
            let heard =
                Heartbeat::new().acknowledge(commands.last().map_or(0, |&(number, _)| number));
            self.scheduler.heartbeat(&node, heard).expect(KNOWN);
        }
        stops
    }

    fn hear_stops(&self, stops: &BTreeSet<ContainerId>, reply: &mut Reply) {
        for number in self.numbers_of(stops.len(), |id| stops.contains(id)) {
            let Held { node, has_notice, .. } = self.containers[number];
            reply.kills.push((node, number, has_notice));
            self.record(|| Note::Ended(number));
        }
    }
}
