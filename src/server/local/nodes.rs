//! Nodes over HTTP. A worker says all that it has and is told the difference from the ledger, so
//! no call depends on an earlier one, and a restart of the service needs no special step.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::Local;
use super::sessions::Ledger;
use crate::Worker;
use crate::model::{ContainerId, Error, Name, Node};
use crate::server::common::{check_batch, silence};
use crate::server::limits;
use crate::server::wire::{
    Amounts, ContainerName, Fault, Heartbeat, Identity, Launch, NodeChange, Orders, Problem,
    Registration, ask_number,
};
use crate::store::entry::Entry;

/// A node that has yet to hear of a launch, or is being changed, takes an end only a pass later.
const TRIES: usize = 8;

impl Local {
    pub(super) async fn register(
        self: Arc<Self>,
        who: Identity,
        name: String,
        registration: Registration,
    ) -> Result<(), Problem> {
        who.check_node(&name)?;
        let (name, instance) = (Name::from(name), registration.instance.map(Name::from));
        Error::check_name("a node's name", &name)?;
        Error::check_text("a worker's instance", instance.as_deref().unwrap_or_default())?;
        let here = self.joined().map(|(name, _)| name);
        if let Some(wanted) =
            registration.sub_cluster.filter(|wanted| here.as_deref() != Some(wanted))
        {
            Error::check_name("a sub-cluster's name", &wanted)?;
            return Err(
                Fault::Refused.because(format!("this service is not sub-cluster {wanted:?}"))
            );
        }
        let (label, known, held) = {
            let ledger = self.journal.ledger();
            let label = ledger.saved.nodes.get(&name).map(|known| known.node.label.clone());
            let held = ledger.workers.get(&name).into_iter().flatten();
            (label, ledger.instances.get(&name).cloned(), held.copied().collect::<Vec<_>>())
        };
        let is_new = label.is_none();
        if let Some((context, here)) = self.context.as_ref().zip(here).filter(|_| is_new) {
            context.check_free(&name, &here, &context.state_watcher.snapshot().member_list)?;
        }
        let mut node = Node::new(registration.resources.0);
        node.rack = registration.rack.map_or(node.rack, Name::from);
        node.label = registration.label.map(Name::from).or(label).unwrap_or_default();
        node.attributes
            .extend(registration.attributes.iter().map(|(key, value)| (key.into(), value.into())));
        node.worker =
            registration.worker.then(|| silence(registration.timeout_ms, limits::NODE_TIMEOUT));
        node.check()?;
        let Some(instance) =
            instance.filter(|new| registration.worker && Some(new) != known.as_ref())
        else {
            return Ok(self.engine.add_node(&name, node).await?);
        };
        if !held.is_empty() {
            tracing::info!(node = ?name, containers = held.len(), "its worker has restarted");
            self.report(&self.engine.worker(&name).await?, &name, true, held).await?;
        }
        // It is stored no later than the first grant on a new node.
        self.journal.defer(Entry::Instance(name.clone(), instance));
        let added = self.engine.add_node(&name, node).await;
        self.store(Vec::new()).await?;
        Ok(added?)
    }

    pub(super) async fn heartbeat(
        &self,
        who: Identity,
        name: String,
        mut heartbeat: Heartbeat,
    ) -> Result<Orders, Problem> {
        who.check_node(&name)?;
        check_batch(heartbeat.running.len() + heartbeat.stopping.len() + heartbeat.exited.len())?;
        let worker = self.engine.worker(&name).await?;
        let exited = heartbeat.exited.iter().map(|container| container.0).collect();
        self.report(&worker, &name, heartbeat.healthy, exited).await?;
        heartbeat.running.sort_unstable();
        heartbeat.stopping.sort_unstable();
        let (start, news) = (Instant::now(), Arc::new(Notify::new()));
        loop {
            let patience = {
                let mut ledger = self.journal.ledger();
                let orders = orders(&ledger, &name, &heartbeat)?;
                if heartbeat.wait_ms == 0 || !(orders.launch.is_empty() && orders.stop.is_empty()) {
                    return Ok(orders);
                }
                ledger.observer.watch_worker(&name, &news);
                let timeout = ledger.saved.nodes.get(&*name).and_then(|saved| saved.node.worker);
                Duration::from_millis(heartbeat.wait_ms).min(timeout.unwrap_or_default() / 2)
            };
            if !self.wait(&news, start + patience.min(limits::WAIT)).await {
                return Ok(Orders::default());
            }
        }
    }

    /// Gives the engine a heartbeat, and waits until the ends and the change in it are stored.
    async fn report(
        &self,
        worker: &Worker,
        name: &str,
        healthy: bool,
        mut exited: Vec<ContainerId>,
    ) -> Result<(), Problem> {
        use crate::model::NodeState::{Lost, Running, Unhealthy};
        for attempt in 0..TRIES {
            let stale = {
                let ledger = self.journal.ledger();
                let containers = ledger.workers.get(name);
                exited.retain(|id| containers.is_some_and(|containers| containers.contains(id)));
                let state = ledger.saved.nodes.get(name).map(|node| node.state);
                matches!((state, healthy), (Some(Lost), _) | (Some(Running), false))
                    || state == Some(Unhealthy) && healthy
            };
            let settled = exited.is_empty() && !stale;
            if !settled || attempt == 0 {
                let heartbeat = crate::Heartbeat::new().healthy(healthy);
                worker.heartbeat(heartbeat.exited(exited.iter().copied())).await?;
            }
            if settled {
                return Ok(());
            }
            self.settle().await?;
        }
        Err(Fault::Unavailable.because(format!("node {name:?} is being changed")))
    }

    pub(super) async fn change_node(
        &self,
        who: Identity,
        name: String,
        change: NodeChange,
    ) -> Result<(), Problem> {
        who.check_operator()?;
        if !self.journal.ledger().saved.nodes.contains_key(&*name) {
            return Err(Error::UnknownNode(name).into());
        }
        tracing::info!(node = ?name, ?change, token = ?who.name, "changing a node");
        // The label can be refused, and a refused call changes nothing.
        if let Some(label) = change.label {
            self.engine.relabel_node(&name, &label).await?;
        }
        if let Some(draining) = change.draining {
            self.engine.drain_node(&name, draining).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_node(&self, who: Identity, name: String) -> Result<(), Problem> {
        who.check_node(&name)?;
        tracing::info!(node = ?name, token = ?who.name, "removing a node");
        match self.engine.remove_node(&name).await {
            Err(Error::UnknownNode(_)) => Ok(self.settle().await?),
            outcome => Ok(outcome?),
        }
    }
}

/// `heartbeat` has its lists in order.
fn orders(ledger: &Ledger, name: &str, heartbeat: &Heartbeat) -> Result<Orders, Error> {
    let containers = ledger.workers.get(name).ok_or_else(|| Error::UnknownNode(name.into()))?;
    let strays = heartbeat.running.iter().filter(|name| !containers.contains(&name.0));
    let mut orders = Orders { stop: strays.copied().collect(), launch: Vec::new() };
    for &id in containers {
        let (container, saved) = (ContainerName(id), &ledger.saved.containers[&id]);
        if heartbeat.stopping.binary_search(&container).is_ok() {
            continue;
        } else if saved.stopping.is_some() {
            orders.stop.push(container);
        } else if heartbeat.running.binary_search(&container).is_err() {
            let ask = &ledger.saved.asks[&(saved.app, saved.ask)].ask;
            orders.launch.push(Launch {
                container,
                app: saved.app.0,
                user: ledger.saved.apps[&saved.app].app.user.to_string(),
                ask: ask_number(saved.ask),
                resources: Amounts(ask.size.clone()),
                tag: ask.tag,
            });
        }
    }
    Ok(orders)
}
