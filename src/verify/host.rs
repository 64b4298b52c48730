//! A host that knows only what it was told, and its workers. It asserts that what it is told makes
//! sense: one reply to each call, events in order, and one end to each container.

use std::collections::{BTreeMap, BTreeSet};

use super::world::World;
use crate::model::record::Saved;
use crate::model::{
    App, AppId, Ask, AskId, CallId, Command, ContainerId, EndCause, Error, Event, EventKind, Name,
    Node, QueueId,
};
use crate::protocol::{
    Answer, AppCall, AskMode, Envelope, NodeCall, ToAllocator, ToNode, ToQueue, ToRoot,
};
use crate::scheduler::Machines;

#[derive(Clone, Default)]
pub(super) struct Host {
    last_call: u64,
    last_ask: u64,
    /// The calls that await a reply; for an adoption, with its app and ask.
    pub(super) calls: BTreeMap<CallId, Option<(AppId, AskId)>>,
    /// Finished ones stay, as targets for late calls.
    pub(super) apps: BTreeMap<AppId, Tenant>,
    pub(super) workers: BTreeMap<Name, Worker>,
    /// Every event and reply, in the order of arrival.
    pub(super) events: Vec<Event>,
    pub(super) replies: Vec<(CallId, Option<Error>)>,
}

/// An app as its host sees it.
#[derive(Clone)]
pub(super) struct Tenant {
    pub(super) home: QueueId,
    pub(super) last_event: u64,
    pub(super) finished: bool,
    /// Whether the host has told it to end.
    pub(super) ended: bool,
    pub(super) paused: bool,
    /// Granted, and neither released nor ended.
    pub(super) containers: BTreeMap<ContainerId, AskId>,
    /// As last sent, for those that may be sent again.
    pub(super) asks: BTreeMap<AskId, (Ask, AskMode)>,
    pub(super) refused: BTreeSet<AskId>,
}

#[derive(Clone, Default)]
pub(super) struct Worker {
    pub(super) running: BTreeSet<ContainerId>,
    launched: BTreeSet<ContainerId>,
    /// Ends that it has yet to report.
    pub(super) exited: Vec<ContainerId>,
    pub(super) unhealthy: bool,
    pub(super) silent: bool,
}

impl Tenant {
    fn new(home: QueueId, last_event: u64) -> Self {
        let (finished, ended, paused, containers, asks, refused) = Default::default();
        Self { home, last_event, finished, ended, paused, containers, asks, refused }
    }
}

impl Host {
    pub(super) fn call(&mut self) -> CallId {
        self.last_call += 1;
        self.calls.insert(CallId(self.last_call), None);
        CallId(self.last_call)
    }

    pub(super) fn new_ask(&mut self) -> AskId {
        self.last_ask += 1;
        AskId(self.last_ask)
    }

    pub(super) fn live_apps(&self) -> impl Iterator<Item = AppId> + Clone {
        self.apps.iter().filter(|(_, app)| !app.finished).map(|(&id, _)| id)
    }

    /// The containers that it holds, with their asks.
    pub(super) fn containers(&self) -> impl Iterator<Item = (ContainerId, AskId)> + Clone {
        self.apps.values().flat_map(|app| &app.containers).map(|(&id, &ask)| (id, ask))
    }

    pub(super) fn take_reply(&mut self, call: CallId, outcome: Result<Answer, Error>) {
        let adoption = self.calls.remove(&call).expect("a call is answered once");
        match (&outcome, adoption) {
            (&Ok(Answer::Submitted { app, home, .. }), _) => {
                let known = self.apps.insert(app, Tenant::new(home, 0));
                assert!(known.is_none(), "{app} is given out twice");
            }
            (&Ok(Answer::Adopted(container)), Some((app, ask))) => {
                // The reply comes from the allocator, so the container's end may be here first.
                let ended = |event: &Event| matches!(event.kind, EventKind::Ended { container: id, .. } if id == container);
                let app = self.apps.get_mut(&app).expect("the host knows the app");
                if !app.finished && !self.events.iter().any(ended) {
                    app.containers.insert(container, ask);
                }
            }
            _ => {}
        }
        self.replies.push((call, outcome.err()));
    }

    pub(super) fn take_event(&mut self, event: Event) {
        let app = self.apps.get_mut(&event.app).expect("an app's first event follows the reply");
        assert!(!app.finished, "{event:?} follows the app's last");
        assert_eq!(event.number, app.last_event + 1, "{event:?} is out of order");
        app.last_event = event.number;
        match &event.kind {
            EventKind::Granted(container) => {
                app.containers.insert(container.id, container.ask);
            }
            EventKind::Ended { container, .. } => {
                app.containers.remove(container);
            }
            EventKind::Refused { ask, .. } => app.refused.extend([*ask]),
            EventKind::Finished(_) => (app.finished, app.containers) = (true, BTreeMap::new()),
            _ => {}
        }
        self.events.push(event);
    }

    /// The containers that ended for a cause since event number `first`.
    pub(super) fn ends(&self, first: usize, why: EndCause) -> impl Iterator<Item = (AppId, AskId)> {
        self.events[first..].iter().filter_map(move |event| match event.kind {
            EventKind::Ended { ask, cause, .. } if cause == why => Some((event.app, ask)),
            _ => None,
        })
    }

    /// Starts again from what the store holds. Workers run on.
    pub(super) fn resume(&mut self, saved: &Saved, machines: &Machines) {
        self.calls.clear();
        let tenant = |&id| {
            let home = machines.root.home(id).expect("a saved app has a home");
            let mut app = Tenant::new(home, saved.last_events.get(&id).copied().unwrap_or(0));
            let own = saved.containers.iter().filter(|(_, one)| one.app == id);
            app.containers = own
                .filter(|(_, one)| one.stopping.is_none())
                .map(|(&id, one)| (id, one.ask))
                .collect();
            let asks = saved.asks.iter().filter(|((app, ask), saved)| {
                *app == id && *ask != AskId::MASTER && !saved.transient && !saved.cancelled
            });
            app.asks =
                asks.map(|(key, saved)| (key.1, (saved.ask.clone(), AskMode::Total))).collect();
            (id, app)
        };
        self.apps = saved.apps.keys().map(tenant).collect();
    }
}

/// The host's calls. Each reaches its machine at once: what is late is all that was sent before.
impl World {
    pub(super) fn call_root(&mut self, message: impl FnOnce(CallId) -> ToRoot) {
        let call = self.host.call();
        self.send(Envelope::Root(message(call)));
    }

    pub(super) fn call_node(&mut self, name: &str, message: impl FnOnce(CallId) -> NodeCall) {
        if let Ok(id) = self.machines.directory.find(name) {
            let call = self.host.call();
            self.send(Envelope::Node(id, ToNode::Host(Box::new(message(call)))));
        }
    }

    pub(super) fn add_node(&mut self, name: &str, node: Node) {
        let (call, name) = (self.host.call(), Name::new(name));
        let id = self.machines.directory.register(&name, call).expect("there are few nodes");
        self.send(Envelope::Node(
            id,
            ToNode::Host(Box::new(NodeCall::Register { call, name, node })),
        ));
    }

    pub(super) fn submit(&mut self, app: App) {
        self.call_root(|call| ToRoot::Submit { call, app: Box::new(app) });
    }

    pub(super) fn tenant(&mut self, app: AppId) -> &mut Tenant {
        self.host.apps.get_mut(&app).expect("the host knows the app")
    }

    pub(super) fn tell(&mut self, app: AppId, call: AppCall) {
        let tenant = self.tenant(app);
        tenant.ended |= matches!(call, AppCall::End { .. });
        let home = tenant.home;
        self.send(Envelope::Queue(home, ToQueue::App(app, call)));
    }

    pub(super) fn ask(&mut self, app: AppId, id: AskId, ask: Ask, mode: AskMode) {
        if matches!(mode, AskMode::Total | AskMode::Outstanding) {
            self.tenant(app).asks.insert(id, (ask.clone(), mode));
        }
        self.tell(app, AppCall::Ask { id, ask: Box::new(ask), mode });
    }

    pub(super) fn release(&mut self, containers: Vec<ContainerId>) {
        for app in self.host.apps.values_mut() {
            app.containers.retain(|id, _| !containers.contains(id));
        }
        self.send(Envelope::Allocator(ToAllocator::Release(containers)));
    }

    pub(super) fn pause(&mut self, app: AppId, paused: bool) {
        self.tenant(app).paused = paused;
        self.send(Envelope::Allocator(ToAllocator::Pause { app, paused }));
    }

    /// Has a node's worker carry out its commands and report; with `reconcile`, all that it runs.
    pub(super) fn beat(&mut self, name: &str, reconcile: bool) {
        let has_worker = self.saved.nodes.get(name).is_some_and(|node| node.node.worker.is_some());
        let (true, Ok(id)) = (has_worker, self.machines.directory.find(name)) else { return };
        let worker = self.host.workers.entry(name.into()).or_default();
        let mut acknowledged = 0;
        for (number, command) in self.machines.nodes[id.index()].commands() {
            acknowledged = number;
            match *command {
                Command::Launch { container, .. } if worker.launched.insert(container) => {
                    worker.running.insert(container);
                }
                Command::Launch { .. } => {}
                Command::Stop { container } => {
                    worker.running.remove(&container);
                    worker.exited.push(container);
                }
            }
        }
        let heartbeat = NodeCall::Heartbeat {
            healthy: !worker.unhealthy,
            acknowledged,
            exited: std::mem::take(&mut worker.exited),
            running: reconcile.then(|| worker.running.iter().copied().collect()),
        };
        self.send(Envelope::Node(id, ToNode::Host(Box::new(heartbeat))));
    }
}
