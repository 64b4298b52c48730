//! Adds the notes up to a workload, as docs/workloads.md describes it.

use std::collections::{BTreeMap, BTreeSet};

use fairweave::{AppId, Time};
use foldhash::HashMap;
use serde_json::{Value, json};

use super::Note;
use super::app::{App, Task};
use crate::wire::Node;

pub struct Workload {
    start: Time,
    shared_labels: BTreeSet<String>,
    /// The nodes that there were at the first submission. Later changes are events.
    first_nodes: Option<Vec<Value>>,
    nodes: BTreeMap<String, Node>,
    events: Vec<Value>,
    live: BTreeMap<AppId, App>,
    /// Each running container's app, and its place among that app's tasks.
    running: HashMap<usize, (AppId, usize)>,
    /// As JSON.
    finished: Vec<String>,
}

fn entry(node: &Node) -> Value {
    json!({"name": node.name, "rack": node.rack, "label": node.label, "resources": node.size})
}

impl Workload {
    pub fn new(start: Time) -> Self {
        let (shared_labels, first_nodes, nodes, events, live, running, finished) =
            Default::default();
        Self { start, shared_labels, first_nodes, nodes, events, live, running, finished }
    }

    pub fn take(&mut self, now: Time, note: Note) {
        let now = (now - self.start).as_secs_f64();
        match note {
            Note::Node(node) => self.change_node(now, node),
            Note::NodeRemoved(name) => {
                self.nodes.remove(&name);
                self.add_event(json!({"at": now, "remove_node": name}));
            }
            Note::Submitted(id, app, admitted) => {
                self.first_nodes.get_or_insert_with(|| self.nodes.values().map(entry).collect());
                self.live.insert(id, App::new(now, app, admitted));
            }
            Note::Requested { app, request, count, master, task } => {
                if let Some(app) = self.live.get_mut(&app).filter(|_| !master) {
                    app.request(request, task);
                    app.recount(now, request, count);
                }
            }
            Note::Counted { app, request, count } => {
                self.live.entry(app).and_modify(|app| app.recount(now, request, count));
            }
            Note::Granted { app: id, request, container, node, rack } => {
                let task =
                    self.live.get_mut(&id).and_then(|app| app.grant(now, request, node, rack));
                self.running.extend(task.map(|task| (container, (id, task))));
            }
            Note::Adopted { app: id, container, size, master } => {
                let task = self
                    .live
                    .get_mut(&id)
                    .and_then(|app| app.adopt(now, (!master).then(|| Task::of(size))));
                self.running.extend(task.map(|task| (container, (id, task))));
            }
            Note::Ended(container) => {
                if let Some((app, task)) = self.running.remove(&container) {
                    self.live.entry(app).and_modify(|app| app.end(now, task));
                }
            }
            Note::Finished(id) => {
                let Some(app) = self.live.remove(&id) else { return };
                self.finished.push(app.to_json(Some(now)).to_string());
                if !app.has_started() {
                    self.add_event(json!({"at": now, "kill": app.name()}));
                }
            }
        }
    }

    fn add_event(&mut self, event: Value) {
        self.events.extend(self.first_nodes.is_some().then_some(event));
    }

    fn change_node(&mut self, now: f64, node: Node) {
        self.shared_labels.extend((!node.exclusive).then(|| node.label.clone()));
        match self.nodes.insert(node.name.clone(), node.clone()) {
            None => self.add_event(json!({"at": now, "add_nodes": entry(&node)})),
            Some(before) => {
                if before.label != node.label {
                    self.add_event(
                        json!({"at": now, "relabel": {"node": node.name, "label": node.label}}),
                    );
                }
                if before.size != node.size {
                    self.add_event(
                        json!({"at": now, "resize": {"node": node.name, "resources": node.size}}),
                    );
                }
            }
        }
    }

    /// Takes the finished apps as a workload of their own, if they are at least this long.
    pub fn take_finished(&mut self, bytes: usize) -> Option<String> {
        if self.finished.iter().map(String::len).sum::<usize>() < bytes {
            return None;
        }
        // A kill can only name an app of its own file.
        let kills: Vec<_> =
            self.events.extract_if(.., |event| event.get("kill").is_some()).collect();
        let apps = std::mem::take(&mut self.finished).join(",\n");
        Some(format!("{{\"events\": {},\n\"apps\": [\n{apps}\n]}}\n", json!(kills)))
    }

    pub fn to_json(&self) -> String {
        let labels = self.shared_labels.iter().map(|label| (label, json!({"exclusive": false})));
        let labels = json!(labels.collect::<BTreeMap<_, _>>());
        let nodes = json!(
            self.first_nodes.clone().unwrap_or_else(|| self.nodes.values().map(entry).collect())
        );
        let live: Vec<_> = self.live.values().map(|app| app.to_json(None).to_string()).collect();
        let apps: Vec<_> = self.finished.iter().chain(&live).map(String::as_str).collect();
        let (events, apps) = (json!(self.events), apps.join(",\n"));
        format!(
            "{{\"labels\": {labels},\n\"nodes\": {nodes},\n\"events\": {events},\n\"apps\": [\n{apps}\n]}}\n"
        )
    }
}
