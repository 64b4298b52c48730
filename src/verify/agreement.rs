//! What must hold between the machines, the store and the host once nothing is in flight.

use super::world::{Watch, World, setup};
use crate::model::status::{QueueStatus, Status};
use crate::model::{AppId, Name, NodeState, Resources};
use crate::protocol::{AskMode, Outbox};
use crate::scheduler::Machines;

impl World {
    /// Call it on a settled world.
    pub(super) fn check_agreement(&self) {
        assert!(self.host.calls.is_empty(), "calls are never answered: {:?}", self.host.calls);
        self.check_nodes();
        self.check_apps();
    }

    fn check_nodes(&self) {
        let mut running = 0;
        for (name, saved) in &self.saved.nodes {
            let id = self.machines.directory.find(name).expect("a recorded node has a machine");
            let machine = &self.machines.nodes[id.index()];
            let own = self.saved.containers.iter().filter(|(_, one)| one.node == *name);
            let own: Vec<_> = own.map(|(&id, _)| id).collect();
            assert_eq!(self.machines.allocator.containers_on(id), own, "{name} is not on record");
            let own = if saved.node.worker.is_some() { own } else { Vec::new() };
            assert_eq!(machine.containers(), own, "{name} and the allocator disagree");
            running += own.len();
            let watched = saved.node.worker.is_some() && saved.state != NodeState::Lost;
            assert_eq!(machine.deadline().is_some(), watched, "{name} is {:?}", saved.state);
        }
        let all: usize = self.machines.nodes.iter().map(|node| node.containers().len()).sum();
        assert_eq!(all, running, "a node that is not on record runs containers");
        for name in super::generate::NODES {
            let known = self.machines.directory.find(name).is_ok();
            assert_eq!(known, self.saved.nodes.contains_key(name), "the directory errs on {name}");
        }
    }

    fn check_apps(&self) {
        assert!(
            self.host.live_apps().eq(self.saved.apps.keys().copied()),
            "the host has other apps"
        );
        for id in (1..=self.saved.last_app + 8).map(AppId) {
            let recorded = self.saved.apps.get(&id).map(|app| &app.queue);
            assert_eq!(self.machines.root.path_of(id), recorded, "root has lost track of {id}");
        }
        for (id, saved) in &self.saved.apps {
            let app = &self.host.apps[id];
            let last = self.saved.last_events.get(id).copied().unwrap_or(0);
            assert_eq!(app.last_event, last, "{id} misses events");
            if saved.ending.is_some() {
                continue;
            }
            assert!(!app.ended, "{id} was ended, and runs on");
            let expiry = saved.app.lifetime.map(|lifetime| saved.submitted + lifetime);
            assert!(expiry.is_none_or(|at| at > self.now), "{id} outlives its lifetime");
            for (container, one) in self.saved.containers.iter().filter(|(_, one)| one.app == *id) {
                let held = app.containers.contains_key(container);
                assert!(held || one.stopping.is_some(), "{container} runs, and nobody holds it");
            }
            for container in app.containers.keys() {
                assert!(self.saved.containers.contains_key(container), "{container} ended untold");
            }
            for (ask, (sent, mode)) in app.asks.iter().filter(|(ask, _)| !app.refused.contains(ask))
            {
                let heard = self.saved.asks.get(&(*id, *ask)).is_some_and(|saved| {
                    saved.cancelled || *mode != AskMode::Total || saved.ask.count >= sent.count
                });
                assert!(heard, "{id}'s {ask:?} is neither on record nor refused");
            }
        }
    }

    /// Promise 6, for whatever reloads have been: a fresh start with the same config and apps has
    /// the same queues, limits and shares.
    pub(super) fn check_against_fresh_start(&self, status: &Status) {
        let mut tree: Vec<_> =
            self.machines.root.definitions().into_iter().map(|queue| queue.path).collect();
        let mut known: Vec<_> = status.queues.iter().map(|queue| Name::new(&queue.path)).collect();
        tree.sort_unstable();
        known.sort_unstable();
        assert_eq!(tree, known, "root and the allocator have different queues");

        let setup = setup(&self.config, Watch::default());
        let fresh = Machines::new(self.now, setup, Some(&self.saved), &mut Outbox::default());
        let fresh = fresh.expect("the records restore").allocator.queue_statuses();
        // Records keep neither the age of a queue made on demand nor one that is idle, and of two
        // apps that have not started, either may be the one that is held back.
        let undeclared =
            status.queues.iter().filter(|queue| self.config.declared(&queue.path).is_none());
        let census = |queue: &QueueStatus| (queue.path.clone(), queue.runnable_apps);
        if undeclared.count() > 1 || !status.queues.iter().map(census).eq(fresh.iter().map(census))
        {
            return;
        }
        let figures = |queue: &QueueStatus, label: &str| {
            let partition = queue.partitions.iter().find(|partition| partition.label == label)?;
            let all = [
                &partition.guarantee,
                &partition.max,
                &partition.fair_share,
                &partition.steady_share,
            ];
            // A resource that has left the cluster is unknown to a fresh start.
            let present = |name: &str| {
                let nodes = status.nodes.iter();
                nodes.into_iter().any(|node| node.size.get(name) > 0)
            };
            Some(all.map(|amount| {
                amount.iter().filter(|&(name, _)| present(name)).collect::<Resources>()
            }))
        };
        for (old, new) in status.queues.iter().zip(&fresh) {
            assert_eq!(old.policy, new.policy, "promise 6 is broken in {}", old.path);
            for label in new.partitions.iter().map(|partition| &partition.label) {
                let (old, new, path) = (figures(old, label), figures(new, label), &old.path);
                assert_eq!(old, new, "promise 6 is broken in {path} on {label:?}");
            }
        }
    }
}
