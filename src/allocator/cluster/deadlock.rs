//! Finds apps that run nothing but their masters and can only wait for each other's, and the fewest and
//! newest of those masters without which one ask could run.

use std::cmp::Reverse;

use super::Cluster;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::ids::{AppSlot, AskSlot, PartitionId};
use crate::allocator::progress::Yield;
use crate::model::{HashMap, NodeId, QueueId, Vector};

/// What some of the masters hold.
#[derive(Default)]
struct Load {
    nodes: HashMap<NodeId, Vector>,
    queues: HashMap<(QueueId, PartitionId), Vector>,
}

/// An app that runs only its master, and none of whose asks fits beside the masters.
pub(crate) struct Stalled {
    app: AppSlot,
    master: ContainerSlot,
    asks: Vec<AskSlot>,
}

impl Load {
    pub(crate) fn count(&mut self, cluster: &Cluster, stalled: &Stalled, sign: i64) {
        let container = &cluster.containers()[stalled.master];
        let change = Vector::from_fn(|at| sign * cluster.asks()[container.ask].size[at]);
        *self.nodes.entry(container.node).or_default() += change;
        for queue in cluster.lineage(cluster.apps[stalled.app].queue) {
            *self.queues.entry((queue, cluster.nodes[container.node].partition)).or_default() +=
                change;
        }
    }

    fn admits(&self, cluster: &Cluster, ask: AskSlot) -> bool {
        // A master is no use on a node that its own tasks need.
        let guard = cluster.asks()[ask].is_master().then(|| cluster.own_need(ask)).flatten();
        let guard: Vec<_> = guard.into_iter().collect();
        let on_node = |node| match cluster.objection(&guard, ask, node) {
            Some(_) => cluster.nodes[node].room,
            None => self.nodes.get(&node).copied().unwrap_or_default(),
        };
        let in_queue =
            |queue, partition| self.queues.get(&(queue, partition)).copied().unwrap_or_default();
        cluster.viable_scopes(ask).any(|scope| cluster.fits_beside(ask, scope, on_node, in_queue))
    }
}

/// What to do about apps that wait for each other.
pub(crate) enum Remedy {
    /// Evict these masters for this ask.
    Evict(AskSlot, Vec<ContainerSlot>),
    /// No eviction helps these apps, so they will never run again what they ran before.
    GiveUp(Vec<AppSlot>),
}

impl Cluster {
    /// An app whose master runs, if it is stalled; and whether some ask of it does not fit beside the masters.
    pub(crate) fn as_stalled(&self, app: AppSlot) -> (Option<Stalled>, bool) {
        let (state, mut asks) = (&self.apps[app], self.apps.asks_of(app));
        // In a federation, another sub-cluster may yet serve it.
        let elsewhere = |&ask: &AskSlot| {
            self.asks()[ask].has_remote_part
                || self.cx.is_member() && self.asks()[ask].unschedulable
        };
        let busy =
            state.container_list.live > 1 || state.ending.is_some() || asks.iter().any(elsewhere);
        asks.retain(|&ask| !self.asks()[ask].is_master() && self.asks()[ask].pending() > 0);
        let fits = |&&ask: &&AskSlot| {
            self.viable_scopes(ask).any(|scope| self.fits_beside_masters(ask, scope))
        };
        let fitting = asks.iter().filter(fits).count();
        let jammed = fitting < asks.len();
        let master = self.containers().iter(&state.container_list).next();
        let master = master.filter(|&master| {
            !busy && jammed && fitting == 0 && self.containers()[master].stopping.is_none()
        });
        (master.map(|master| Stalled { app, master, asks }), jammed)
    }

    /// `None` if the stalled apps will all get their turn.
    pub(crate) fn find_deadlock(&self, mut stalled: Vec<Stalled>) -> Option<Remedy> {
        let mut load = Load::default();
        stalled.iter().for_each(|app| load.count(self, app, 1));
        // An app that waits only for masters whose apps can still finish will finish too.
        let mut before = usize::MAX;
        while stalled.len() < std::mem::replace(&mut before, stalled.len()) {
            stalled.retain(|app| {
                let stays = !app.asks.iter().any(|&ask| load.admits(self, ask));
                if !stays {
                    load.count(self, app, -1);
                }
                stays
            });
        }
        stalled.first()?;
        stalled.sort_by_key(|app| (self.containers()[app.master].started, self.apps[app.app].id));
        let plan = |claimant| {
            Some(Remedy::Evict(claimant, self.choose_victims(claimant, &stalled, &mut load)?))
        };
        let eviction = self.claimants(&stalled).into_iter().find_map(plan);
        eviction.or_else(|| Some(Remedy::GiveUp(stalled.iter().map(|app| app.app).collect())))
    }

    /// The asks that could run alone: first those of the stalled apps, then any other, the oldest first.
    fn claimants(&self, stalled: &[Stalled]) -> Vec<AskSlot> {
        let served = |&ask: &AskSlot| !self.asks()[ask].scopes.is_empty();
        let mut others = self.asks().slots();
        others.retain(|slot| {
            let ask = &self.asks()[*slot];
            let runs = |master| self.asks()[master].running > 0;
            served(slot)
                && !self.apps.master_ask(ask.app).is_some_and(runs)
                && !(ask.is_master() && self.has_only_hopeless_tasks(ask.app))
        });
        others.sort_unstable_by_key(|&ask| self.asks()[ask].order);
        let first = stalled.iter().flat_map(|app| app.asks.iter().copied());
        first.filter(served).filter(|&ask| self.has_scope_alone(ask)).chain(others).collect()
    }

    /// `None` if the claimant needs no eviction, or none would do. `load` ends as it began.
    fn choose_victims(
        &self,
        claimant: AskSlot,
        stalled: &[Stalled],
        load: &mut Load,
    ) -> Option<Vec<ContainerSlot>> {
        if load.admits(self, claimant) {
            return None;
        }
        let exempt = |victim: &Stalled| {
            // Its own master would only come back to where it is, unless it is in the way by itself.
            let harmless = || {
                let mut alone = Load::default();
                alone.count(self, victim, 1);
                alone.admits(self, claimant)
            };
            self.queues[self.apps[victim.app].queue].settings.preemption.preemptable == Some(false)
                || victim.app == self.asks()[claimant].app && harmless()
                // Only an exempt master keeps such an app stalled. It and the claimant would swap for ever.
                || self.asks()[claimant].is_master() && victim.asks.iter().any(|&ask| self.has_scope_alone(ask))
        };
        let mut victims: Vec<_> = stalled.iter().filter(|victim| !exempt(victim)).collect();
        victims.iter().for_each(|victim| load.count(self, victim, -1));
        let helps = load.admits(self, claimant);
        // Let off all that can be: the claimant's own master, and then the oldest.
        victims.sort_by_key(|victim| Reverse(victim.app == self.asks()[claimant].app));
        victims.retain(|victim| {
            load.count(self, victim, 1);
            let needed = helps && !load.admits(self, claimant);
            if needed {
                load.count(self, victim, -1);
            }
            needed
        });
        victims.iter().for_each(|victim| load.count(self, victim, 1));
        helps.then(|| victims.iter().map(|victim| victim.master).collect())
    }

    /// Whether an evicted master may wait for room again, as the ask that it made way for is served or cannot be.
    pub(crate) fn is_yield_over(&self, waits: &Yield) -> bool {
        let ask = &self.asks()[waits.to];
        let awaits_own_master = self.apps.master_ask(ask.app).is_some_and(|master| {
            !self.asks()[master].scopes.is_empty() && ask.pending() > 0 && !ask.unschedulable
        });
        ask.granted > waits.granted || ask.scopes.is_empty() && !awaits_own_master
    }
}
