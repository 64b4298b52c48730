//! Finds apps that run nothing but their masters and can only wait for each other's, and evicts the
//! fewest and newest of those masters that let one ask run.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::allocator::Allocator;
use crate::allocator::apps::AppSlot;
use crate::allocator::asks::AskSlot;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::partitions::PartitionId;
use crate::model::{EndCause, HashMap, NodeId, QueueId, Time, Vector};
use crate::protocol::Outbox;

/// The time from the first sign of a deadlock to the search for one, in which apps can act themselves.
const DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(in crate::allocator) struct State {
    pub(super) check_at: Option<Time>,
    /// Whether some ask did not fit beside the masters at the last check.
    jammed: bool,
    /// The masters that were evicted. Each waits until the ask that it made way for has had a grant.
    yields: BTreeMap<AskSlot, Yield>,
}

#[derive(Clone, Copy)]
struct Yield {
    to: AskSlot,
    /// How many containers that ask had been granted.
    granted: u64,
}

impl State {
    pub(in crate::allocator) fn suspect(&mut self, now: Time) {
        self.check_at.get_or_insert(now + DELAY);
    }

    #[inline]
    pub(in crate::allocator) fn note_change(&mut self, now: Time) {
        if self.jammed {
            self.suspect(now);
        }
    }

    /// The ask that an evicted master waits for.
    pub(in crate::allocator) fn yields_to(&self, master: AskSlot) -> Option<AskSlot> {
        self.yields.get(&master).map(|own| own.to)
    }

    /// Forgets an ask that is gone, and gives the masters that waited for it.
    pub(in crate::allocator) fn forget(&mut self, ask: AskSlot) -> Vec<AskSlot> {
        self.yields.remove(&ask);
        self.yields.extract_if(.., |_, own| own.to == ask).map(|(master, _)| master).collect()
    }
}

/// What some of the masters hold.
#[derive(Default)]
struct Load {
    nodes: HashMap<NodeId, Vector>,
    queues: HashMap<(QueueId, PartitionId), Vector>,
}

/// An app that runs only its master, and none of whose asks fits beside the masters.
struct Stalled {
    app: AppSlot,
    master: ContainerSlot,
    asks: Vec<AskSlot>,
}

impl Load {
    fn count(&mut self, allocator: &Allocator, stalled: &Stalled, sign: i64) {
        let container = &allocator.containers[stalled.master];
        let change = Vector::from_fn(|at| sign * allocator.asks[container.ask].size[at]);
        *self.nodes.entry(container.node).or_default() += change;
        for queue in allocator.lineage(allocator.apps[stalled.app].queue) {
            *self.queues.entry((queue, allocator.nodes[container.node].partition)).or_default() +=
                change;
        }
    }

    fn admits(&self, allocator: &Allocator, ask: AskSlot) -> bool {
        // A master is no use on a node that its own tasks need.
        let guard = allocator.asks[ask].is_master().then(|| allocator.own_need(ask)).flatten();
        let guard: Vec<_> = guard.into_iter().collect();
        let on_node = |node| match allocator.objection(&guard, ask, node) {
            Some(_) => allocator.nodes[node].room,
            None => self.nodes.get(&node).copied().unwrap_or_default(),
        };
        let in_queue =
            |queue, partition| self.queues.get(&(queue, partition)).copied().unwrap_or_default();
        allocator.viable_ways(ask).any(|way| allocator.fits_beside(ask, way, on_node, in_queue))
    }
}

impl Allocator {
    pub(super) fn break_deadlock(&mut self, out: &mut Outbox) {
        if self.progress.deadlock.check_at.is_none_or(|at| at > self.now) {
            return;
        }
        let mut stalled = self.find_stalled();
        self.progress.deadlock.check_at = None;
        let mut load = Load::default();
        stalled.iter().for_each(|own| load.count(self, own, 1));
        // An app that waits only for masters whose apps can still finish will finish too.
        let mut before = usize::MAX;
        while stalled.len() < std::mem::replace(&mut before, stalled.len()) {
            stalled.retain(|own| {
                let stays = !own.asks.iter().any(|&ask| load.admits(self, ask));
                if !stays {
                    load.count(self, own, -1);
                }
                stays
            });
        }
        if stalled.is_empty() {
            return;
        }
        stalled.sort_by_key(|own| (self.containers[own.master].started, self.apps[own.app].id));
        let plan = |claimant| Some((claimant, self.choose_victims(claimant, &stalled, &mut load)?));
        match self.claimants(&stalled).into_iter().find_map(plan) {
            Some((claimant, victims)) => self.evict_masters(claimant, &victims, out),
            // These apps will never run again what they ran before.
            None => {
                for ask in stalled.iter().flat_map(|own| self.asks_of(own.app)).collect::<Vec<_>>()
                {
                    if self.asks[ask].pending() == 0 {
                        self.remove_need(ask);
                    }
                }
            }
        }
    }

    /// Also counts every need afresh, as nodes or limits may have changed.
    fn find_stalled(&mut self) -> Vec<Stalled> {
        let (mut stalled, mut jammed) = (Vec::new(), false);
        for app in if self.config.hadoop_rules { Vec::new() } else { self.apps.slots() } {
            let Some(master) = self.master_ask(app).filter(|&ask| self.asks[ask].running > 0)
            else {
                continue;
            };
            // A reload may have changed where it would start again.
            self.resolve(master);
            let mut asks = self.asks_of(app);
            for &ask in &asks {
                self.remove_need(ask);
                self.add_need(ask);
            }
            let state = &self.apps[app];
            // In a federation, another sub-cluster may yet serve it.
            let elsewhere =
                |&ask: &AskSlot| self.asks[ask].abroad || self.is_member() && self.asks[ask].stuck;
            let busy =
                state.roster.live > 1 || state.ending.is_some() || asks.iter().any(elsewhere);
            asks.retain(|&ask| ask != master && self.asks[ask].pending() > 0);
            let fits = |&&ask: &&AskSlot| {
                self.viable_ways(ask).any(|way| self.fits_beside_masters(ask, way))
            };
            let fitting = asks.iter().filter(fits).count();
            jammed |= fitting < asks.len();
            let master = self.containers.iter(&state.roster).next();
            if let Some(master) =
                master.filter(|&own| !busy && self.containers[own].stopping.is_none())
                && fitting == 0
                && !asks.is_empty()
            {
                stalled.push(Stalled { app, master, asks });
            }
        }
        self.progress.deadlock.jammed = jammed;
        stalled
    }

    /// The asks that could run alone: first those of the stalled apps, then any other, the oldest first.
    fn claimants(&self, stalled: &[Stalled]) -> Vec<AskSlot> {
        let served = |&ask: &AskSlot| !self.asks[ask].routes.is_empty();
        let mut others = self.asks.slots();
        others.retain(|slot| {
            let ask = &self.asks[*slot];
            let runs = |master| self.asks[master].running > 0;
            served(slot)
                && !self.master_ask(ask.app).is_some_and(runs)
                && !(ask.is_master() && self.has_only_hopeless_tasks(ask.app))
        });
        others.sort_unstable_by_key(|&ask| self.asks[ask].order);
        let own = stalled.iter().flat_map(|own| own.asks.iter().copied());
        own.filter(served).filter(|&ask| self.has_way_alone(ask)).chain(others).collect()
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
        let exempt = |own: &Stalled| {
            // Its own master would only come back to where it is, unless it is in the way by itself.
            let harmless = || {
                let mut alone = Load::default();
                alone.count(self, own, 1);
                alone.admits(self, claimant)
            };
            self.queues[self.apps[own.app].queue].settings.preemption.preemptable == Some(false)
                || own.app == self.asks[claimant].app && harmless()
                // Only an exempt master keeps such an app stalled. It and the claimant would swap for ever.
                || self.asks[claimant].is_master() && own.asks.iter().any(|&ask| self.has_way_alone(ask))
        };
        let mut victims: Vec<_> = stalled.iter().filter(|own| !exempt(own)).collect();
        victims.iter().for_each(|own| load.count(self, own, -1));
        let helps = load.admits(self, claimant);
        // Let off all that can be: the claimant's own master, and then the oldest.
        victims.sort_by_key(|own| Reverse(own.app == self.asks[claimant].app));
        victims.retain(|own| {
            load.count(self, own, 1);
            let needed = helps && !load.admits(self, claimant);
            if needed {
                load.count(self, own, -1);
            }
            needed
        });
        victims.iter().for_each(|own| load.count(self, own, 1));
        helps.then(|| victims.iter().map(|own| own.master).collect())
    }

    fn evict_masters(&mut self, claimant: AskSlot, victims: &[ContainerSlot], out: &mut Outbox) {
        let (app, granted) = (self.asks[claimant].app, self.asks[claimant].granted);
        for &victim in victims {
            let master = self.containers[victim].ask;
            // Its own master only has to start again on another node.
            if self.asks[master].app != app {
                self.progress.deadlock.yields.insert(master, Yield { to: claimant, granted });
            }
            let (evicted, for_app) = (self.apps[self.asks[master].app].id, self.apps[app].id);
            tracing::warn!(%evicted, %for_app, "a master is evicted to end a deadlock");
            self.stop(victim, EndCause::Deadlock, out);
        }
        self.progress.deadlock.suspect(self.now);
    }

    /// Lets evicted masters wait for room again once their claimants are served, or cannot be.
    pub(in crate::allocator) fn end_yields(&mut self, out: &mut Outbox) {
        let mut yields = std::mem::take(&mut self.progress.deadlock.yields);
        let over = |_: &AskSlot, own: &mut Yield| {
            let ask = &self.asks[own.to];
            let awaits_own_master = self.master_ask(ask.app).is_some_and(|master| {
                !self.asks[master].routes.is_empty() && ask.pending() > 0 && !ask.stuck
            });
            ask.granted > own.granted || ask.routes.is_empty() && !awaits_own_master
        };
        let masters: Vec<_> = yields.extract_if(.., over).map(|(master, _)| master).collect();
        self.progress.deadlock.yields = yields;
        masters.into_iter().for_each(|master| self.reroute(master, out));
    }
}
