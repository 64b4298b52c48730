//! The asks that wait: the order in which they are served, and what each of the others waits for.
//!
//! An ask that is being served has one *candidate* for each partition mode that could serve it. A candidate is either
//! ready, and then has a place in the scheduling order, or is parked until its obstacle changes.
//! `wake.rs` has every rule for that.

mod credit;
mod due;
mod feasible;
mod hdrf;
mod keys;
mod order;
mod parking;
mod priorities;
mod records;
mod virtual_time;
mod wake;

use std::collections::BTreeSet;
use std::ops::Index;

use smallvec::SmallVec;

use credit::Credit;
use due::{Due, Timers};
use feasible::Feasible;
use hdrf::{Outlook, Weighing};
use keys::Stale;
use order::ReadyQueue;
use parking::{Classes, Parked, Waitlist};
use priorities::Group;
use records::Unrecorded;
use virtual_time::{Clock, Standing};

use super::apps::AppState;
use super::cluster::Cluster;
use super::ids::{AppSlot, AskSlot, NodeScope, PartitionId, PartitionMode, UserSlot};
use super::index::{Position, Slab, Slot, Smallest, Tournament, grown, slot_type};
use super::queues::QueueState;
use crate::model::{HashMap, NodeId, QueueId};

slot_type!(CandidateSlot);

#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) ask: AskSlot,
    pub(crate) scope: NodeScope,
    /// The bit of its class in the partition mode.
    class: u64,
    /// Its place among its app's candidates, while it is ready.
    ready: Position,
    /// Its place in the partition's `awaiting_room`, while it is parked there.
    awaiting_room: Position,
    /// Matches its entries in waitlists while it is parked; otherwise zero.
    ticket: u64,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct AppOrder {
    /// Whether its leaf has yet to learn of a change.
    stale: bool,
    /// One for each of the app's partitions, in their order. Those past the end have never waited.
    entries: SmallVec<[AppEntry; 1]>,
}

/// One app in one partition.
#[derive(Clone, Default)]
struct AppEntry {
    partition: PartitionId,
    /// For each partition mode, the part of the partition that its next grant is; zero if that must be worked out.
    steps: [f32; 2],
    /// With its leaf or, if it is grouped, with its user.
    standing: Standing,
    /// Its candidates that are ready, for each partition mode.
    candidates: [Tournament<u128, u64>; 2],
}

#[derive(Clone)]
struct QueueOrder {
    parent: Option<QueueId>,
    leaf: bool,
    /// Whether it is fair to its children over time.
    timed: bool,
    /// Whether anything is hidden or parked at it, in any partition.
    blocks: bool,
    /// By partition.
    entries: Vec<QueueEntry>,
}

/// One queue in one partition. The fields that every grant touches come first.
#[derive(Clone, Default)]
#[repr(C, align(64))]
struct QueueEntry {
    /// Whether its parent has yet to learn of a change.
    stale: bool,
    /// Whether anything is hidden or parked at one of its limits.
    blocks: bool,
    /// Whether its turns are on record.
    is_recorded: bool,
    /// For its own asks, and for those that borrow.
    ready: [ReadyQueue; 2],
    /// For its children.
    clock: Clock,
    /// With its parent.
    standing: Standing,
    /// Users who are parked at their limit.
    limited_users: Vec<UserSlot>,
    /// Candidates that are parked alone at one of its limits.
    waitlist: Waitlist,
    /// The ask that its headroom is kept for.
    headroom_reserved_for: Option<AskSlot>,
    credit: Credit,
    /// Only if some queue has the policy `hdrf`.
    weighing: Option<Box<Weighing>>,
}

#[derive(Clone, Default)]
struct PartitionOrder {
    /// For each partition mode.
    classes: [Classes; 2],
    /// Candidates that are parked until any node has room for their size.
    awaiting_room: Tournament<u64, Smallest>,
    /// Nodes that have gained room since the last pass.
    freed: Vec<NodeId>,
    /// Whether a master was kept from a node that had room for it.
    guarded: bool,
    /// Whether every candidate that waits for room must try again.
    reopened: bool,
    outlook: Outlook,
}

/// The queues' part of the order from before a reload.
pub(crate) struct FormerQueues(Slab<QueueId, QueueOrder>);

#[derive(Clone, Default)]
pub(crate) struct Waiting {
    candidates: Slab<CandidateSlot, Candidate>,
    /// By ask; those past the end have none.
    asks: Vec<SmallVec<[CandidateSlot; 2]>>,
    /// By app.
    apps: Vec<AppOrder>,
    queues: Slab<QueueId, QueueOrder>,
    /// Those that are not leaves.
    parents: BTreeSet<QueueId>,
    groups: HashMap<(UserSlot, PartitionId), Group>,
    partitions: Vec<PartitionOrder>,
    stale: Stale,
    unrecorded: Unrecorded,
    parked: Parked,
    due: Due,
    timers: Timers,
    feasible: Feasible,
    /// Counts of the work done.
    descents: u64,
    visited: u64,
}

impl Index<CandidateSlot> for Waiting {
    type Output = Candidate;

    #[inline]
    fn index(&self, slot: CandidateSlot) -> &Candidate {
        &self.candidates[slot]
    }
}

impl AppOrder {
    #[inline]
    pub(crate) fn entry(&self, partition: PartitionId) -> Option<&AppEntry> {
        self.entries.iter().find(|entry| entry.partition == partition)
    }

    /// Gives it an entry for each partition that the app has.
    #[inline]
    fn follow(&mut self, app: &AppState) {
        for app_partition in &app.app_partitions[self.entries.len()..] {
            self.entries
                .push(AppEntry { partition: app_partition.partition, ..AppEntry::default() });
        }
    }
}

impl Waiting {
    /// How many times the order was walked from root, and how many queues' keys were worked out.
    pub(crate) fn work(&self) -> (u64, u64) {
        (self.descents, self.visited)
    }

    #[inline]
    fn app(&self, slot: AppSlot) -> &AppOrder {
        &self.apps[slot.number() as usize]
    }

    #[inline]
    fn app_mut(&mut self, slot: AppSlot) -> &mut AppOrder {
        &mut self.apps[slot.number() as usize]
    }

    #[inline]
    fn entry(&self, queue: QueueId, partition: PartitionId) -> &QueueEntry {
        &self.queues[queue].entries[partition.index()]
    }

    #[inline]
    fn entry_mut(&mut self, queue: QueueId, partition: PartitionId) -> &mut QueueEntry {
        &mut self.queues[queue].entries[partition.index()]
    }

    pub(crate) fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        PartitionId::first(self.partitions.len())
    }

    fn candidates_of(&self, ask: AskSlot) -> &[CandidateSlot] {
        self.asks.get(ask.number() as usize).map_or(&[], |candidates| candidates)
    }

    /// Reads the memory that a grant to an ask will touch.
    #[inline]
    pub(crate) fn warm(&self, ask: AskSlot, app: AppSlot) -> u64 {
        let order = self.app(app);
        let entry = order.entries.first().map_or(0, |entry| {
            entry.standing.level.to_bits()
                ^ entry.candidates[0].top().summary
                ^ entry.candidates[1].top().summary
        });
        entry
            ^ u64::from(order.stale)
            ^ self
                .candidates_of(ask)
                .first()
                .map_or(0, |&candidate| self.candidates[candidate].class)
    }

    pub(crate) fn add_partition(&mut self) {
        self.partitions.push(PartitionOrder::default());
        self.queues.values_mut().for_each(|queue| queue.entries.push(QueueEntry::default()));
    }

    /// With `former`, the queue takes over the lag that it had before a reload.
    pub(crate) fn add_queue(
        &mut self,
        id: QueueId,
        queue: &QueueState,
        former: Option<&FormerQueues>,
    ) {
        let mut entries = vec![QueueEntry::default(); self.partitions.len()];
        for (entry, old) in
            entries.iter_mut().zip(former.iter().flat_map(|former| &former.0[id].entries))
        {
            (entry.clock, entry.is_recorded) = (old.clock, old.is_recorded);
            entry.standing.resume(&old.standing);
        }
        self.parents.extend((!queue.leaf).then_some(id));
        self.queues.put(
            id,
            QueueOrder {
                parent: queue.parent,
                leaf: queue.leaf,
                timed: queue.timed,
                blocks: false,
                entries,
            },
        );
    }

    /// The order must be published.
    pub(crate) fn remove_queue(&mut self, id: QueueId) {
        for partition in self.partition_ids() {
            self.parked.fixed_limits.remove(&(id, partition));
            if self.entry(id, partition).weighing.is_some() {
                self.set_term(id, partition, None);
            }
        }
        self.queues.take(id);
        self.parents.remove(&id);
        self.parked.limited_leaves.remove(&id);
        self.parked.guarded_queues.remove(&id);
    }

    /// Removes every queue. The order must be published.
    pub(crate) fn clear_queues(&mut self) -> FormerQueues {
        self.parked.limited_leaves.clear();
        self.parked.fixed_limits.clear();
        self.parked.guarded_queues.clear();
        self.parked.keeps_headroom = false;
        self.parents.clear();
        FormerQueues(std::mem::take(&mut self.queues))
    }

    /// Starts an app's slot afresh, as the app is new or gone.
    pub(crate) fn reset_app(&mut self, slot: AppSlot) {
        *grown(&mut self.apps, slot.number() as usize) = AppOrder::default();
    }

    /// Gives an ask a ready candidate for each scope in which it is now served.
    pub(crate) fn add_ask(&mut self, cluster: &Cluster, slot: AskSlot) {
        let ask = &cluster.asks()[slot];
        let app = &cluster.apps[ask.app];
        self.app_mut(ask.app).follow(app);
        for &scope in &ask.scopes {
            let class = self.join_class(cluster, slot, scope.mode);
            let (ready, awaiting_room) = Default::default();
            let candidate = self.candidates.insert(Candidate {
                ask: slot,
                scope,
                class,
                ready,
                awaiting_room,
                ticket: 0,
            });
            grown(&mut self.asks, slot.number() as usize).push(candidate);
            self.set_ready(cluster, candidate, true);
            self.reopen_headroom(cluster, app.queue, scope.mode.partition);
        }
        if cluster.relaxes_at(slot).is_some() {
            self.timers.unarmed.push(slot);
        }
    }

    /// Takes an ask out of the order and off every list.
    pub(crate) fn remove_ask(&mut self, cluster: &Cluster, slot: AskSlot) {
        let candidates = self.asks.get_mut(slot.number() as usize).map(std::mem::take);
        for candidate in candidates.unwrap_or_default() {
            self.unpark(candidate);
            self.set_ready(cluster, candidate, false);
            let Candidate { class, scope, .. } = self.candidates.remove(candidate);
            self.leave_class(class, scope.mode);
            let ask = &cluster.asks()[slot];
            let leaf = cluster.apps[ask.app].queue;
            self.reopen_headroom(cluster, leaf, scope.mode.partition);
            // It may have hidden masters of its size that count against another partition's limit.
            if ask.is_master()
                && self.parked.fixed_limits.remove(&(leaf, scope.mode.partition)).is_some()
            {
                self.watch_master_limit(leaf);
            }
        }
        self.parked.watching_nodes.remove(&slot);
        self.timers.set(slot, None);
    }

    /// Enters an ask's candidates again under its new age.
    pub(crate) fn rekey_ask(&mut self, cluster: &Cluster, slot: AskSlot) {
        for candidate in self.candidates_of(slot).to_vec() {
            self.set_ready(cluster, candidate, self.candidates[candidate].ready.is_in());
        }
    }

    /// An ask's candidate in a partition mode, if that is ready.
    pub(crate) fn ready_candidate(
        &self,
        ask: AskSlot,
        mode: PartitionMode,
    ) -> Option<CandidateSlot> {
        self.candidates_of(ask).iter().copied().find(|&candidate| {
            self.candidates[candidate].scope.mode == mode
                && self.candidates[candidate].ready.is_in()
        })
    }
}
