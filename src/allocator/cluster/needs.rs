//! Whether an ask would fit beside masters, which stay until their tasks have run.

use std::time::Duration;

use super::Cluster;
use crate::allocator::apps::Preferences;
use crate::allocator::ids::{AppSlot, AskSlot, NodeScope, PartitionId};
use crate::allocator::progress::{Need, Shape};
use crate::model::{Name, NodeId, QueueId, Time, Vector};

/// For this long, an app that has asked for nothing is taken to need one task as large as its master.
const SILENCE: Duration = Duration::from_secs(60);

/// For this long, a need that does not fit beside the masters holds back further ones. Those in its
/// way may never end, so after that it has to wait until it is overdue.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

impl Cluster {
    /// Whether an app's tasks must wait for its master. Under Hadoop's rules they only wait for the first.
    pub(crate) fn awaits_master(&self, app: AppSlot) -> bool {
        let lost =
            || self.apps.master_ask(app).is_some_and(|master| self.asks()[master].pending() > 0);
        self.apps[app].started.is_none() || !self.cx.config.hadoop_rules && lost()
    }

    /// Whether masters must leave room for an ask. For a master, that is while its app is silent.
    pub(crate) fn is_need(&self, slot: AskSlot) -> bool {
        let (ask, app) = (&self.asks()[slot], &self.apps[self.asks()[slot].app]);
        let runs = |master| self.asks()[master].running > 0;
        if self.cx.config.hadoop_rules
            || !self.apps.master_ask(ask.app).is_some_and(runs)
            || app.ending.is_some()
        {
            return false;
        }
        let asked = !ask.is_master() && !ask.cancelled && !ask.immediate && ask.total > 0;
        asked || self.silent_until(slot).is_some_and(|at| at > self.cx.now)
    }

    fn silent_until(&self, slot: AskSlot) -> Option<Time> {
        let (ask, app) = (&self.asks()[slot], &self.apps[self.asks()[slot].app]);
        app.started.filter(|_| ask.is_master() && !app.has_asked).map(|at| at + SILENCE)
    }

    /// An ask as a need, unless its app could not run it even alone; and whether it waits and does not fit
    /// beside the masters. Bounds must be fresh.
    pub(crate) fn as_need(&self, slot: AskSlot) -> (Option<Need>, bool) {
        let (ask, scopes) = (&self.asks()[slot], self.viable_scopes(slot));
        let fitting = scopes.clone().find(|&scope| self.fits_beside_masters(slot, scope));
        let (waits, alone) = (ask.pending() > 0, |&scope: &NodeScope| {
            self.could_run_alone(slot, scope) || self.fits_beside_own_master(slot, scope)
        });
        let unfit = waits && fitting.is_none();
        let need = fitting.or_else(|| scopes.clone().find(alone)).map(|scope| {
            let patient_until =
                Some(ask.waiting_since + PATIENCE).filter(|&at| unfit && at > self.cx.now);
            let narrow = !scope.any || ask.preferences.as_deref().is_some_and(Preferences::narrows);
            let shape = Shape {
                size: ask.size,
                // A gang that has run may be asked for again.
                members: if waits {
                    ask.step()
                } else {
                    u64::from(ask.gang_size).min(ask.total).max(1)
                },
                borrows: scope.mode.borrows,
                particular: narrow.then_some(slot),
            };
            Need {
                leaf: self.apps[ask.app].queue,
                scope,
                shape,
                counted: 0,
                expiry: self.silent_until(slot).or(patient_until),
            }
        });
        (need, unfit)
    }

    /// Whether an ask has no place in its own partitions for as long as the masters there run.
    pub(crate) fn can_only_borrow(&self, slot: AskSlot) -> bool {
        self.viable_scopes(slot)
            .all(|scope| scope.mode.borrows || !self.fits_beside_masters(slot, scope))
    }

    /// How many containers of an ask its nodes would hold beside `held`, counted no further than `enough`.
    pub(super) fn places_beside(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        enough: u64,
        held: impl Fn(NodeId) -> Vector,
    ) -> u64 {
        let (size, mut places) = (&self.asks()[slot].size, 0);
        for node in self.nodes_of(slot, scope) {
            places = size.count_in(&(self.nodes[node].room - held(node))).saturating_add(places);
            if places >= enough {
                break;
            }
        }
        places
    }

    /// How many places an ask has to spare on empty nodes, as far as a master of this size could matter.
    pub(super) fn spare_places(&self, slot: AskSlot, scope: NodeScope, master: &Vector) -> u64 {
        let ask = &self.asks()[slot];
        let enough = ask.step() + most_places_lost(&ask.size, master);
        self.places_beside(slot, scope, enough, |_| Vector::ZERO).saturating_sub(ask.step())
    }

    /// Whether an ask's next grant would fit if nodes and queues held only this much, and other
    /// sub-clusters nothing.
    fn fits_beside(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        on_node: impl Fn(NodeId) -> Vector,
        in_queue: impl Fn(QueueId, PartitionId) -> Vector,
    ) -> bool {
        self.fits_under_maximums(slot, scope, in_queue, |_| Vector::ZERO)
            && self.fits_on_nodes(slot, scope, on_node)
    }

    pub(super) fn fits_on_nodes(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        held: impl Fn(NodeId) -> Vector,
    ) -> bool {
        let step = self.asks()[slot].step();
        self.places_beside(slot, scope, step, held) >= step
    }

    /// `elsewhere` is what other sub-clusters hold, by a queue's path and a label.
    pub(super) fn fits_under_maximums(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        in_queue: impl Fn(QueueId, PartitionId) -> Vector,
        elsewhere: impl Fn(&(Name, Name)) -> Vector,
    ) -> bool {
        let ask = &self.asks()[slot];
        let whole = ask.size.times(ask.step());
        self.lineage(self.apps[ask.app].queue).all(|id| {
            let (held, account) = (|partition| in_queue(id, partition), (id, scope.mode));
            whole.fits(&self.queues.lasting_headroom(self.basis(), account, held, &elsewhere))
        })
    }

    /// Whether an app waits only for tasks that are not `feasible`. Nobody is evicted for its master.
    pub(crate) fn has_only_hopeless_tasks(
        &self,
        app: AppSlot,
        feasible: impl Fn(AskSlot) -> bool,
    ) -> bool {
        let tasks = self.apps[app].asks.values().filter(|&&ask| !self.asks()[ask].is_master());
        let mut waiting = tasks.filter(|&&ask| self.asks()[ask].pending() > 0).peekable();
        waiting.peek().is_some() && !waiting.any(|&ask| feasible(ask))
    }

    pub(crate) fn has_scope_alone(&self, ask: AskSlot) -> bool {
        self.viable_scopes(ask).any(|scope| self.could_run_alone(ask, scope))
    }

    /// Whether an ask's next grant would fit once all tasks had ended.
    pub(crate) fn fits_beside_masters(&self, slot: AskSlot, scope: NodeScope) -> bool {
        let in_queue = |queue, partition| self.account(queue, partition).held_by_masters;
        let elsewhere = |key: &_| self.queues.masters_elsewhere(self.basis(), key);
        self.fits_under_maximums(slot, scope, in_queue, elsewhere)
            && self.fits_on_nodes(slot, scope, |node| self.nodes[node].masters)
    }

    /// Whether an ask's next grant would fit beside nothing but its own master, on the best node for that.
    pub(super) fn could_run_alone(&self, slot: AskSlot, scope: NodeScope) -> bool {
        let app = self.asks()[slot].app;
        let Some(master) = self.apps.master_ask(app).filter(|&master| master != slot) else {
            return true;
        };
        let size = self.asks()[master].size;
        let spare = self.spare_places(slot, scope, &size);
        let suits = |node| {
            size.fits(&self.nodes[node].room)
                && self.places_lost(slot, scope, node, &Vector::ZERO, &size) <= spare
        };
        self.viable_scopes(master).any(|of_master| {
            let held =
                |partition| if partition == of_master.mode.partition { size } else { Vector::ZERO };
            self.fits_beside(slot, scope, |_| Vector::ZERO, |_, partition| held(partition))
                && self.nodes_of(master, of_master).any(suits)
        })
    }

    /// The same with its master where it runs now, which may be a node that would not take it again.
    fn fits_beside_own_master(&self, slot: AskSlot, scope: NodeScope) -> bool {
        let mut containers = self
            .containers()
            .iter(&self.apps[self.asks()[slot].app].container_list)
            .map(|one| &self.containers()[one]);
        containers.find(|one| self.asks()[one.ask].is_master()).is_some_and(|master| {
            let held = |here: bool| if here { self.asks()[master.ask].size } else { Vector::ZERO };
            let partition = self.nodes[master.node].partition;
            self.fits_beside(
                slot,
                scope,
                |node| held(node == master.node),
                |_, other| held(other == partition),
            )
        })
    }

    /// How many fewer containers of an ask a node holds beside `held` once `more` is added to that.
    pub(super) fn places_lost(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        node: NodeId,
        held: &Vector,
        more: &Vector,
    ) -> u64 {
        if !self.matches(slot, scope, self.full_locality(slot), node) {
            return 0;
        }
        let (size, room) = (&self.asks()[slot].size, self.nodes[node].room - *held);
        size.count_in(&room) - size.count_in(&(room - *more))
    }
}

/// The most containers of a size that one master can displace from a node.
pub(super) fn most_places_lost(size: &Vector, master: &Vector) -> u64 {
    let counted = size.0.iter().zip(master.0).filter(|(figure, _)| **figure > 0);
    counted.map(|(&figure, master)| (master as u64).div_ceil(figure as u64)).max().unwrap_or(0)
}
