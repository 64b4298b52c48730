//! Passes on the grants, notices, kills and ends of containers.

use std::collections::BTreeSet;

use fairweave::{
    AppId, Ask, AskId, Command, Container, ContainerId, Error, Event, EventKind, Heartbeat,
    Resources,
};
use foldhash::HashMap;

use super::{Bridge, KNOWN};
use crate::recorder::Note;
use crate::wire::{Locality, Reply};

pub(super) struct Held {
    id: ContainerId,
    node: u32,
    app: AppId,
    is_master: bool,
    has_notice: bool,
}

impl Bridge {
    pub(super) fn adopt(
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

    pub(super) fn end(&mut self, number: usize) {
        let held = self.containers.remove(number);
        // The containers of a node that has left ended with it.
        if let Some(node) = self.nodes.get(held.node) {
            self.scheduler.heartbeat(&node.name, Heartbeat::new().exited([held.id])).expect(KNOWN);
        }
        // The next attempt may be waiting for this end. If not, the scheduler must not ask again by itself.
        self.stale_masters.extend(held.is_master.then_some(held.app));
        self.record(|| Note::Ended(number));
    }

    pub(super) fn hear_events(&mut self, reply: &mut Reply) {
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
    pub(super) fn take_stops(&mut self) -> BTreeSet<ContainerId> {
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

    pub(super) fn hear_stops(&self, stops: &BTreeSet<ContainerId>, reply: &mut Reply) {
        for number in self.numbers_of(stops.len(), |id| stops.contains(id)) {
            let Held { node, has_notice, .. } = self.containers[number];
            reply.kills.push((node, number, has_notice));
            self.record(|| Note::Ended(number));
        }
    }
}
