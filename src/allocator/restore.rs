//! Rebuilds an allocator from its records. Claims, notices, locality waits and lags are not
//! recorded, and start afresh.

use super::Allocator;
use crate::model::record::{Fact, Saved};
use crate::model::{AppId, Error, HashMap, NodeId, QueueId, Time};
use crate::promises::{Checker, StepKind};
use crate::protocol::{AskMode, NewApp, NodeReport, Outbox, RestoredNode, ToNode};

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the saved state is damaged: {what}"))
}

impl Allocator {
    /// Fills a new allocator from records, in the next epoch. Nodes get the ids 0, 1, ... in the
    /// order of `saved.nodes`; `queue_of` gives each app's queue, which becomes its home.
    pub(crate) fn restore(
        &mut self,
        now: Time,
        saved: &Saved,
        queue_of: impl Fn(AppId) -> QueueId,
        out: &mut Outbox,
    ) -> Result<Vec<RestoredNode>, Error> {
        self.advance(now);
        let first = out.records.len();
        self.containers.epoch =
            saved.epoch.checked_add(1).ok_or_else(|| damaged("its epoch is the last"))?;
        self.record(out, || Fact::Epoch(self.containers.epoch));
        self.record_overrides(&saved.overrides, out);
        // What is put back is already on record.
        let unheard = &mut Outbox::default();
        if let Some((name, _)) = saved.federation.joined.as_ref().filter(|_| !self.is_member()) {
            let why =
                format!("the store is that of sub-cluster {name:?}; start it in its federation");
            return Err(Error::Invalid(why));
        }
        self.federation.books = saved.federation.clone();
        let mut nodes = Vec::new();
        for (id, (name, node)) in (0..).map(NodeId).zip(&saved.nodes) {
            let report = NodeReport {
                id,
                name: name.clone(),
                registration: 1,
                node: node.node.clone(),
                state: node.state,
                draining: node.draining,
                also_unhealthy: node.also_unhealthy,
                call: None,
            };
            nodes.push(RestoredNode {
                room: self.update_node(report, unheard)?,
                containers: Vec::new(),
            });
        }
        let mut apps = Vec::new();
        for (&id, app) in &saved.apps {
            let slot = self.insert_app(NewApp {
                id,
                queue: queue_of(id),
                app: app.app.clone(),
                submitted: app.submitted,
            });
            let state = &mut self.apps[slot];
            (state.started, state.ending) = (app.started, app.ending);
            state.last_event = saved.last_events.get(&id).copied().unwrap_or(0);
            apps.push(slot);
        }
        for (&(app, id), ask) in &saved.asks {
            let app = *self
                .app_slots
                .get(&app)
                .ok_or_else(|| damaged(format_args!("{app} has an ask but is missing")))?;
            let slot = self.open_ask(app, id, Box::new(ask.ask.clone()), AskMode::Total, unheard);
            let state = &mut self.asks[slot];
            (state.granted, state.order, state.cancelled, state.transient) =
                (ask.granted, ask.order, ask.cancelled, ask.transient);
            self.sequence = self.sequence.max(ask.order);
        }

        self.renumber_asks();

        // Limits can only admit the apps that wait once they count all that runs.
        apps.iter().for_each(|&app| self.enter_queue(app));
        self.restore_containers(saved, &mut nodes, out)?;
        self.restore_history(saved);
        apps.sort_by_key(|&app| self.apps[app].started.is_none());
        apps.iter().for_each(|&app| self.admit(app, out));
        for ask in self.asks.slots() {
            self.tether(ask, out);
            self.forget_if_done(ask, out);
        }
        self.follow_subjects();
        self.checker = self.options.check.then(|| Box::new(Checker::resume(saved)));
        self.audit(StepKind::Message, first, out);
        Ok(nodes)
    }

    fn restore_containers(
        &mut self,
        saved: &Saved,
        nodes: &mut [RestoredNode],
        out: &mut Outbox,
    ) -> Result<(), Error> {
        let mut containers: Vec<_> = saved.containers.iter().collect();
        containers.sort_by_key(|(_, container)| container.started);
        let mut gangs = HashMap::default();
        for (&id, container) in containers {
            let ask = self
                .app_slots
                .get(&container.app)
                .and_then(|&app| self.apps[app].asks.get(&container.ask));
            let (Some(&ask), Some(&node)) = (ask, self.node_ids.get(&container.node)) else {
                return Err(damaged(format_args!("the ask or node of {id} is missing")));
            };
            let gang = container
                .gang
                .map(|first| *gangs.entry(first).or_insert_with(|| self.containers.new_gang()));
            self.nodes[node].free -= self.asks[ask].size;
            let slot = self.enrol(ask, node, container.started, gang);
            self.containers.rename(slot, id);
            self.containers[slot].stopping = container.stopping;
            nodes[node.index()].containers.push((id, self.asks[ask].size));
            out.nodes.extend(
                container.stopping.map(|cause| (node, ToNode::Stop { container: id, cause })),
            );
        }
        Ok(())
    }
}
