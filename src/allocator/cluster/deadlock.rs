//! Finds apps that run nothing but their masters and can only wait for each other's, and the fewest and
//! newest of those masters without which one ask could run.

use std::cmp::Reverse;

use super::Cluster;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::ids::{AppSlot, AskSlot, PartitionId};
use crate::allocator::progress::Claimant;
use crate::config::lineage;
use crate::model::federation::StalledMaster;
use crate::model::{AppId, HashMap, Name, NodeId, QueueId, Vector};

/// An app that runs only its master, and none of whose asks fits beside the masters.
pub(crate) struct Stalled {
    pub(crate) master: StalledMaster,
    /// The app and its master, unless those are in another sub-cluster.
    pub(crate) here: Option<(AppSlot, ContainerSlot)>,
    /// Those that wait here.
    asks: Vec<AskSlot>,
}

impl From<StalledMaster> for Stalled {
    fn from(master: StalledMaster) -> Self {
        Self { master, here: None, asks: Vec::new() }
    }
}

/// What some of the masters hold.
#[derive(Default)]
struct Load {
    nodes: HashMap<NodeId, Vector>,
    queues: HashMap<(QueueId, PartitionId), Vector>,
    /// In other sub-clusters, by a queue's path and a label. No label stands for all.
    elsewhere: HashMap<(Name, Name), Vector>,
}

impl Load {
    fn count(&mut self, cluster: &Cluster, stalled: &Stalled, sign: i64) {
        let size = cluster.cx.names.vector(&stalled.master.size);
        let change = Vector::from_fn(|at| sign * size[at]);
        let Some((app, container)) = stalled.here else {
            let label = Some(&stalled.master.label).filter(|label| !label.is_empty());
            for path in lineage(&stalled.master.queue) {
                for label in label.cloned().into_iter().chain([Name::default()]) {
                    *self.elsewhere.entry((path.into(), label)).or_default() += change;
                }
            }
            return;
        };
        let node = cluster.containers()[container].node;
        *self.nodes.entry(node).or_default() += change;
        for queue in cluster.lineage(cluster.apps[app].queue) {
            *self.queues.entry((queue, cluster.nodes[node].partition)).or_default() += change;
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
        let elsewhere = |key: &_| self.elsewhere.get(key).copied().unwrap_or_default();
        cluster.viable_scopes(ask).any(|scope| {
            cluster.fits_under_maximums(ask, scope, in_queue, elsewhere)
                && cluster.fits_on_nodes(ask, scope, on_node)
        })
    }
}

/// The stalled apps that wait only for each other's masters, the oldest first.
pub(crate) struct Deadlock {
    pub(crate) apps: Vec<Stalled>,
    load: Load,
}

impl Deadlock {
    pub(crate) fn among(cluster: &Cluster, mut apps: Vec<Stalled>) -> Self {
        let mut load = Load::default();
        apps.iter().for_each(|app| load.count(cluster, app, 1));
        // An app that waits only for masters whose apps can still finish will finish too.
        let mut before = usize::MAX;
        while apps.len() < std::mem::replace(&mut before, apps.len()) {
            apps.retain(|app| {
                let stays = !app.asks.iter().any(|&ask| load.admits(cluster, ask));
                if !stays {
                    load.count(cluster, app, -1);
                }
                stays
            });
        }
        apps.sort_by_key(|app| (app.master.started, app.master.app));
        Self { apps, load }
    }

    /// Whether an ask does not fit beside these masters.
    pub(crate) fn blocks(&self, cluster: &Cluster, ask: AskSlot) -> bool {
        !self.load.admits(cluster, ask)
    }

    /// The asks that could run alone: first those of the stalled apps, then any other, the oldest first.
    /// `feasible` says the same of a task, counting other sub-clusters.
    pub(crate) fn claimants(
        &self,
        cluster: &Cluster,
        feasible: impl Fn(AskSlot) -> bool,
    ) -> Vec<AskSlot> {
        let asks = cluster.asks();
        let served = |&ask: &AskSlot| !asks[ask].scopes.is_empty() && !asks[ask].immediate;
        let mut others = if self.apps.is_empty() { Vec::new() } else { asks.slots() };
        others.retain(|slot| {
            let (ask, runs) = (&asks[*slot], |master| asks[master].running > 0);
            served(slot)
                && !cluster.apps.master_ask(ask.app).is_some_and(runs)
                && !(ask.is_master() && cluster.has_only_hopeless_tasks(ask.app, &feasible))
        });
        others.sort_unstable_by_key(|&ask| asks[ask].order);
        let first = self.apps.iter().flat_map(|app| app.asks.iter().copied());
        first.filter(served).filter(|&ask| cluster.has_scope_alone(ask)).chain(others).collect()
    }

    /// The masters to evict for an ask; `None` if it needs no eviction, or none would do.
    pub(crate) fn victims(&mut self, cluster: &Cluster, claimant: AskSlot) -> Option<Vec<AppId>> {
        let (load, ask) = (&mut self.load, &cluster.asks()[claimant]);
        if load.admits(cluster, claimant) {
            return None;
        }
        let is_own = |victim: &Stalled| victim.master.app == cluster.apps[ask.app].id;
        let exempt = |victim: &Stalled| {
            // Its own master would only come back to where it is, unless it is in the way by itself.
            let harmless = || {
                let mut alone = Load::default();
                alone.count(cluster, victim, 1);
                victim.here.is_none() || alone.admits(cluster, claimant)
            };
            !victim.master.preemptable
                || is_own(victim) && harmless()
                // Only an exempt master keeps such an app stalled. It and the claimant would swap for ever.
                || ask.is_master() && victim.master.feasible
        };
        let mut victims: Vec<_> = self.apps.iter().filter(|victim| !exempt(victim)).collect();
        victims.iter().for_each(|victim| load.count(cluster, victim, -1));
        let helps = load.admits(cluster, claimant);
        // Let off all that can be: the claimant's own master, and then the oldest.
        victims.sort_by_key(|victim| Reverse(is_own(victim)));
        victims.retain(|victim| {
            load.count(cluster, victim, 1);
            let needed = helps && !load.admits(cluster, claimant);
            if needed {
                load.count(cluster, victim, -1);
            }
            needed
        });
        victims.iter().for_each(|victim| load.count(cluster, victim, 1));
        helps.then(|| victims.iter().map(|victim| victim.master.app).collect())
    }
}

impl Cluster {
    /// An app whose master runs, if it is stalled; and whether some ask of it does not fit beside the masters.
    /// An app that waits in another sub-cluster is judged by what it has here.
    pub(crate) fn as_stalled(&self, app: AppSlot) -> (Option<Stalled>, bool) {
        let (state, mut asks) = (&self.apps[app], self.apps.asks_of(app));
        let has_remote_part = asks.iter().any(|&ask| self.asks()[ask].has_remote_part);
        asks.retain(|&ask| !self.asks()[ask].is_master() && self.asks()[ask].pending() > 0);
        // An immediate ask is about to be refused, so its app does not wait for it.
        asks.retain(|&ask| !self.asks()[ask].immediate);
        let fits = |&&ask: &&AskSlot| {
            self.viable_scopes(ask).any(|scope| self.fits_beside_masters(ask, scope))
        };
        let fitting = asks.iter().filter(fits).count();
        let jammed = fitting < asks.len() || has_remote_part;
        let busy = state.container_list.live > 1 || state.ending.is_some() || fitting > 0;
        let slot = self.containers().iter(&state.container_list).next();
        let slot =
            slot.filter(|&slot| !busy && jammed && self.containers()[slot].stopping.is_none());
        let stalled = slot.map(|slot| {
            let (container, queue) = (&self.containers()[slot], &self.queues[state.queue]);
            let master = StalledMaster {
                app: state.id,
                queue: queue.path.clone(),
                label: self.nodes[container.node].spec.label.clone(),
                size: self.asks()[container.ask].spec.size.clone(),
                started: container.started,
                preemptable: queue.settings.preemption.preemptable != Some(false),
                feasible: asks.iter().any(|&ask| self.has_scope_alone(ask)),
                confirmed: false,
            };
            Stalled { master, here: Some((app, slot)), asks }
        });
        (stalled, jammed)
    }

    /// Whether the ask that masters made way for is served, or cannot be.
    pub(crate) fn is_served_since(&self, slot: AskSlot, granted: u64) -> bool {
        let ask = &self.asks()[slot];
        let awaits_own_master = self.apps.master_ask(ask.app).is_some_and(|master| {
            !self.asks()[master].scopes.is_empty() && ask.pending() > 0 && !ask.unschedulable
        });
        ask.granted > granted || ask.scopes.is_empty() && !awaits_own_master
    }

    pub(crate) fn as_claimant(&self, ask: AskSlot) -> Claimant {
        Claimant::Here { ask, granted: self.asks()[ask].granted }
    }
}
