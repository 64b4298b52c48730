//! Keeps masters from taking the room that tasks need.
//!
//! A master stays until its app's tasks have run. So each ask of an app whose master runs is a *need*,
//! and [`admission`] lets no further master take the last place for one. Apps can still come to wait
//! for each other's masters, since asks come later than masters do; [`deadlock`] ends that.

mod admission;
mod deadlock;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use admission::{Guard, Hindrance};

use super::Allocator;
use super::accounts::Pending;
use super::apps::AppSlot;
use super::asks::AskSlot;
use super::partitions::PartitionId;
use super::routes::Way;
use crate::model::{AskId, NodeId, QueueId, Time, Vector};
use crate::protocol::Outbox;

/// For this long, an app that has asked for nothing is taken to need one task as large as its master.
const SILENCE: Duration = Duration::from_secs(60);
/// For this long, a need that does not fit beside the masters holds back further ones. Those in its
/// way may never end, so after that it has to wait until it is [overdue](super::overdue).
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub(super) struct State {
    /// When silent apps, and needs that do not fit, stop holding back masters.
    expiries: BTreeSet<(Time, AskSlot)>,
    pub(super) deadlock: deadlock::State,
}

/// An ask as something that masters must leave room for.
#[derive(Clone)]
pub(super) struct Need {
    way: Way,
    shape: Shape,
    /// What it counts for in [`Needs::waiting`].
    counted: u64,
    /// Its entry in `expiries`.
    expiry: Option<Time>,
}

impl Need {
    pub(super) fn members(&self) -> u64 {
        self.shape.members
    }
}

/// Needs of one shape fit in the same places.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    size: Vector,
    members: u64,
    borrows: bool,
    /// The ask, if some nodes of the partition would not do for it.
    particular: Option<AskSlot>,
}

/// The needs in or below one queue, in one partition.
#[derive(Clone, Default)]
pub(super) struct Needs {
    by_shape: BTreeMap<Shape, BTreeSet<AskSlot>>,
    /// All the containers that they wait for.
    waiting: Pending,
}

/// The most containers of a size that one master can displace from a node.
fn most_places_lost(size: &Vector, master: &Vector) -> u64 {
    let counted = size.0.iter().zip(master.0).filter(|(own, _)| **own > 0);
    counted.map(|(&own, master)| (master as u64).div_ceil(own as u64)).max().unwrap_or(0)
}

impl Allocator {
    fn master_ask(&self, app: AppSlot) -> Option<AskSlot> {
        self.apps[app].spec.master.as_ref()?;
        self.apps[app].asks.get(&AskId::MASTER).copied()
    }

    /// Whether an app's tasks must wait for its master. Under Hadoop's rules they only wait for the first.
    pub(super) fn awaits_master(&self, app: AppSlot) -> bool {
        let lost = || self.master_ask(app).is_some_and(|master| self.asks[master].pending() > 0);
        self.apps[app].started.is_none() || !self.config.hadoop_rules && lost()
    }

    /// Counts an ask as a need, if it is one. It has just been withdrawn.
    pub(super) fn add_need(&mut self, slot: AskSlot) {
        let (ask, app) = (&self.asks[slot], &self.apps[self.asks[slot].app]);
        let runs = |master: &AskSlot| self.asks[*master].running > 0;
        if self.config.hadoop_rules || self.master_ask(ask.app).filter(runs).is_none() {
            return;
        }
        let silent_until =
            app.started.filter(|_| ask.is_master() && !app.has_asked).map(|at| at + SILENCE);
        let asked = !ask.is_master() && !ask.cancelled && !ask.immediate && ask.total > 0;
        if app.ending.is_some() || !asked && silent_until.is_none_or(|at| at <= self.now) {
            return;
        }
        let (waits, patient_until) = (ask.pending() > 0, ask.waiting_since + PATIENCE);
        self.refresh_bounds();
        if !waits {
            self.resolve(slot);
        }
        let ways = self.viable_ways(slot);
        let fitting = ways.clone().find(|&way| self.fits_beside_masters(slot, way));
        let alone =
            |&way: &Way| self.could_run_alone(slot, way) || self.fits_beside_own_master(slot, way);
        let way = fitting.or_else(|| ways.clone().find(alone));
        drop(ways);
        if waits && fitting.is_none() {
            self.progress.deadlock.suspect(self.now);
        }
        let Some(way) = way else {
            // Its app could not run it even alone, until nodes or limits change.
            self.watching_nodes.insert(slot);
            return;
        };
        let ask = &self.asks[slot];
        let unfit = waits && fitting.is_none();
        let expiry = silent_until.or(Some(patient_until).filter(|&at| unfit && at > self.now));
        let narrow = !way.any || ask.preferences.as_ref().is_some_and(|own| own.narrows());
        let shape = Shape {
            size: ask.size,
            // A gang that has run may be asked for again.
            members: if waits { ask.step() } else { u64::from(ask.batch).min(ask.total).max(1) },
            borrows: way.lane.borrows,
            particular: narrow.then_some(slot),
        };
        self.change_lineage(self.apps[ask.app].queue, |queue| {
            let needs = &mut queue.accounts[way.lane.partition.index()].needs;
            needs.by_shape.entry(shape).or_default().insert(slot);
        });
        self.progress.expiries.extend(expiry.map(|at| (at, slot)));
        self.asks[slot].need = Some(Box::new(Need { way, shape, counted: 0, expiry }));
        self.recount_need(
            slot,
            if silent_until.is_some() {
                u64::from(!self.queues[self.apps[self.asks[slot].app].queue].silence_is_usual)
            } else {
                self.asks[slot].counted
            },
        );
    }

    /// Notes how many containers a need now waits for.
    pub(super) fn recount_need(&mut self, slot: AskSlot, count: u64) {
        let ask = &mut self.asks[slot];
        let Some(Need { way, shape, counted, .. }) = ask.need.as_deref_mut() else {
            return;
        };
        let change = i128::from(count) - i128::from(std::mem::replace(counted, count));
        let (partition, size, leaf) = (way.lane.partition, shape.size, self.apps[ask.app].queue);
        self.change_lineage(leaf, |queue| {
            queue.accounts[partition.index()].needs.waiting.add(&size, change)
        });
    }

    #[inline]
    pub(super) fn remove_need(&mut self, slot: AskSlot) {
        self.recount_need(slot, 0);
        let Some(need) = self.asks[slot].need.take() else { return };
        self.change_lineage(self.apps[self.asks[slot].app].queue, |queue| {
            let needs = &mut queue.accounts[need.way.lane.partition.index()].needs;
            if needs
                .by_shape
                .get_mut(&need.shape)
                .is_some_and(|asks| asks.remove(&slot) && asks.is_empty())
            {
                needs.by_shape.remove(&need.shape);
            }
        });
        need.expiry.map(|at| self.progress.expiries.remove(&(at, slot)));
        self.stale.masters = true;
    }

    /// Notes that an app has said what its tasks need or, by ending, that it has none.
    pub(super) fn end_silence(&mut self, app: AppSlot) {
        if !std::mem::replace(&mut self.apps[app].has_asked, true)
            && let Some(master) = self.master_ask(app)
        {
            if self.asks[master].need.is_some() {
                self.queues[self.apps[app].queue].silence_is_usual =
                    self.apps[app].ending.is_some();
            }
            self.remove_need(master);
        }
    }

    /// Acts on what is due, before a pass makes any grant.
    pub(super) fn tend_progress(&mut self, out: &mut Outbox) {
        while let Some(&(_, slot)) =
            self.progress.expiries.first().filter(|&&(at, _)| at <= self.now)
        {
            self.queues[self.apps[self.asks[slot].app].queue].silence_is_usual |=
                self.asks[slot].is_master();
            self.remove_need(slot);
            self.add_need(slot);
        }
        self.break_deadlock(out);
        self.end_yields(out);
    }

    pub(super) fn progress_deadline(&self) -> Option<Time> {
        // An expiry matters only to a master that waits.
        let expiry =
            self.progress.expiries.first().filter(|_| self.guards_room()).map(|&(at, _)| at);
        expiry.into_iter().chain(self.progress.deadlock.check_at).min()
    }

    /// The ways by which an ask could run on an empty cluster, those that do not borrow first.
    fn viable_ways(&self, slot: AskSlot) -> impl Iterator<Item = Way> + Clone {
        let reach = self.full_reach(slot);
        let mut ways = self.ways(slot, reach);
        ways.sort_by_key(|way| (way.lane.borrows, !way.any));
        ways.into_iter().filter(move |&way| {
            self.dead_end(slot, way, reach).is_none() && !self.is_behind_own_masters(slot, way.lane)
        })
    }

    /// Whether an ask has no place in its own partitions for as long as the masters there run.
    pub(super) fn can_only_borrow(&self, slot: AskSlot) -> bool {
        self.viable_ways(slot).all(|way| way.lane.borrows || !self.fits_beside_masters(slot, way))
    }

    /// The nodes that an ask may ever use by one way, the last to be packed first.
    pub(super) fn nodes_of(&self, slot: AskSlot, way: Way) -> impl Iterator<Item = NodeId> {
        let reach = self.full_reach(slot);
        let named: BTreeSet<_> = self.named_nodes(slot, reach).take_while(|_| !way.any).collect();
        let all = self.partitions[way.lane.partition.index()].nodes.iter().rev().copied();
        let nodes = named.into_iter().chain(all.take_while(move |_| way.any));
        nodes.filter(move |&node| self.matches(slot, way, reach, node))
    }

    /// How many containers of an ask its nodes would hold beside `held`, counted no further than `enough`.
    fn places_beside(
        &self,
        slot: AskSlot,
        way: Way,
        enough: u64,
        held: impl Fn(NodeId) -> Vector,
    ) -> u64 {
        let (size, mut places) = (&self.asks[slot].size, 0);
        for node in self.nodes_of(slot, way) {
            places = size.count_in(&(self.nodes[node].room - held(node))).saturating_add(places);
            if places >= enough {
                break;
            }
        }
        places
    }

    /// How many places an ask has to spare on empty nodes, as far as a master of this size could matter.
    fn spare_places(&self, slot: AskSlot, way: Way, master: &Vector) -> u64 {
        let ask = &self.asks[slot];
        let enough = ask.step() + most_places_lost(&ask.size, master);
        self.places_beside(slot, way, enough, |_| Vector::ZERO).saturating_sub(ask.step())
    }

    /// Whether an ask's next grant would fit if nodes and queues held only this much.
    fn fits_beside(
        &self,
        slot: AskSlot,
        way: Way,
        on_node: impl Fn(NodeId) -> Vector,
        in_queue: impl Fn(QueueId, PartitionId) -> Vector,
    ) -> bool {
        let step = self.asks[slot].step();
        self.fits_under_maximums(slot, way, in_queue)
            && self.places_beside(slot, way, step, on_node) >= step
    }

    fn fits_under_maximums(
        &self,
        slot: AskSlot,
        way: Way,
        in_queue: impl Fn(QueueId, PartitionId) -> Vector,
    ) -> bool {
        let ask = &self.asks[slot];
        let whole = ask.size.times(ask.step());
        let under = |id| whole.fits(&self.headroom_beside(id, way.lane, |own| in_queue(id, own)));
        self.lineage(self.apps[ask.app].queue).all(under)
    }

    /// Whether an app waits only for tasks that could never run. Nobody is evicted for its master.
    pub(super) fn has_only_hopeless_tasks(&self, app: AppSlot) -> bool {
        let tasks = self.apps[app].asks.values().filter(|&&ask| !self.asks[ask].is_master());
        let mut waiting = tasks.filter(|&&ask| self.asks[ask].pending() > 0).peekable();
        waiting.peek().is_some() && !waiting.any(|&ask| self.has_way_alone(ask))
    }

    fn has_way_alone(&self, ask: AskSlot) -> bool {
        self.viable_ways(ask).any(|way| self.could_run_alone(ask, way))
    }

    /// Whether an ask's next grant would fit once all tasks had ended.
    pub(super) fn fits_beside_masters(&self, slot: AskSlot, way: Way) -> bool {
        let in_queue = |queue, partition| self.account(queue, partition).held_by_masters;
        self.fits_beside(slot, way, |node| self.nodes[node].masters, in_queue)
    }

    /// Whether an ask's next grant would fit beside nothing but its own master, on the best node for that.
    fn could_run_alone(&self, slot: AskSlot, way: Way) -> bool {
        let app = self.asks[slot].app;
        let Some(master) = self.master_ask(app).filter(|&master| master != slot) else {
            return true;
        };
        let size = self.asks[master].size;
        let spare = self.spare_places(slot, way, &size);
        let suits = |node| {
            size.fits(&self.nodes[node].room)
                && self.places_lost(slot, way, node, &Vector::ZERO, &size) <= spare
        };
        self.viable_ways(master).any(|own| {
            let held =
                |partition| if partition == own.lane.partition { size } else { Vector::ZERO };
            self.fits_beside(slot, way, |_| Vector::ZERO, |_, partition| held(partition))
                && self.nodes_of(master, own).any(suits)
        })
    }

    /// The same with its master where it runs now, which may be a node that would not take it again.
    fn fits_beside_own_master(&self, slot: AskSlot, way: Way) -> bool {
        let mut own = self
            .containers
            .iter(&self.apps[self.asks[slot].app].roster)
            .map(|one| &self.containers[one]);
        own.find(|one| self.asks[one.ask].is_master()).is_some_and(|master| {
            let held = |here: bool| if here { self.asks[master.ask].size } else { Vector::ZERO };
            let partition = self.nodes[master.node].partition;
            self.fits_beside(
                slot,
                way,
                |node| held(node == master.node),
                |_, own| held(own == partition),
            )
        })
    }

    /// How many fewer containers of an ask a node holds beside `held` once `more` is added to that.
    fn places_lost(
        &self,
        slot: AskSlot,
        way: Way,
        node: NodeId,
        held: &Vector,
        more: &Vector,
    ) -> u64 {
        if !self.matches(slot, way, self.full_reach(slot), node) {
            return 0;
        }
        let (size, room) = (&self.asks[slot].size, self.nodes[node].room - *held);
        size.count_in(&room) - size.count_in(&(room - *more))
    }
}
