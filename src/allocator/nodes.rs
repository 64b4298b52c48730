//! The allocator's view of each node: its room, and its place in a partition and a rack.

use std::collections::BTreeMap;

use super::Allocator;
use super::best_fit::Scarcity;
use super::containers::Roster;
use super::index::{Entry, Largest, Position, Sketch, Slot};
use super::parking::Waitlist;
use super::partitions::PartitionId;
use super::reservations::Claim;
use crate::config::Packing;
use crate::model::limits::{self, RESOURCE_KINDS};
use crate::model::record::{Fact, SavedNode};
use crate::model::{EndCause, Error, Name, Node, NodeId, NodeState, Vector};
use crate::protocol::{NodeReport, Outbox, ToNode};

/// The lowest bits of a key in the index, which put the node that came first ahead of an equal one.
const ID_BITS: u32 = 20;

/// The fields that every grant touches come first.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct NodeEntry {
    /// `room` less what its containers hold.
    pub(super) free: Vector,
    /// One over its size in each resource that it has and that is enforced; otherwise zero.
    unit: [f32; RESOURCE_KINDS],
    pub(super) roster: Roster,
    /// The rank that it is sorted by, if it is. Its tag also says whether the slab's entry is taken, so every
    /// look-up reads it.
    sorted_as: Option<u64>,
    pub(super) name: Name,
    pub(super) claims: Vec<Claim>,
    position: Position,
    pub(super) registration: u32,
    pub(super) partition: PartitionId,
    pub(super) state: NodeState,
    pub(super) has_worker: bool,
    /// Whether it is in its partition's `freed`.
    pub(super) freed: bool,
    /// Whether it is in its partition's `unsorted`.
    unsorted: bool,
    rarity: u8,

    /// Routes that name it and are parked until it has room.
    pub(super) waitlist: Waitlist,
    /// Its size, with no limit in the resources that are not enforced.
    pub(super) room: Vector,
    /// What masters hold of it. They stay until their tasks have run, so no ask may wait for them.
    pub(super) masters: Vector,
    pub(super) spec: Box<Node>,
}

impl NodeEntry {
    pub(super) fn is_running(&self) -> bool {
        self.state == NodeState::Running
    }

    pub(super) fn used(&self) -> Vector {
        self.room - self.free
    }

    /// How full it is in its fullest resource, from 0 to 1.
    #[inline]
    pub(super) fn fullness(&self) -> f32 {
        // Adding one for a resource that does not count keeps the loop free of branches.
        let part =
            |at: usize| self.free[at] as f32 * self.unit[at] + f32::from(self.unit[at] == 0.0);
        let parts: [f32; RESOURCE_KINDS] = std::array::from_fn(part);
        let least =
            parts.into_iter().fold(1.0, |least, part| if part < least { part } else { least });
        (1.0 - least).min(1.0)
    }

    /// Lower for a node that should take a container sooner.
    #[inline]
    pub(super) fn rank(&self, packing: Packing, scarcity: &Scarcity) -> u64 {
        match packing {
            Packing::Pack => scarcity.rank(self.rarity, &self.free),
            Packing::Spread => (1.0 + self.fullness()).to_bits().into(),
        }
    }
}

/// The running nodes of one rack.
#[derive(Clone, Default)]
pub(super) struct Rack {
    /// Sorted.
    pub(super) nodes: Vec<NodeId>,
    /// How many of them are in each partition.
    pub(super) partitions: BTreeMap<PartitionId, usize>,
    /// Routes that name it and are parked until it has room.
    pub(super) waitlist: Waitlist,
}

impl Slot for NodeId {
    fn new(number: u32) -> Self {
        Self(number)
    }

    fn number(self) -> u32 {
        self.0
    }
}

impl Allocator {
    pub(super) fn node_reported(&mut self, report: NodeReport, out: &mut Outbox) {
        let (id, registration, call) = (report.id, report.registration, report.call);
        let outcome = Box::new(self.update_node(report, out));
        self.review_claims_on(id, out);
        out.nodes.push((id, ToNode::Settled { registration, call, outcome }));
    }

    /// Returns the node's room.
    pub(super) fn update_node(
        &mut self,
        report: NodeReport,
        out: &mut Outbox,
    ) -> Result<Vector, Error> {
        let NodeReport {
            id, name, registration, node: spec, state, draining, also_unhealthy, ..
        } = report;
        // The node has already let go of its containers, whether or not the rest is accepted.
        if self
            .nodes
            .get(id)
            .is_some_and(|node| node.registration != registration || state == NodeState::Lost)
        {
            self.clear_node(id, out);
            self.nodes[id].registration = registration;
        }
        let partition = self.check_node(id, &spec)?;
        // Only its record holds a lost node's drain and a draining node's health.
        let shows_all = matches!(state, NodeState::Running | NodeState::Unhealthy);
        let unchanged = |node: &NodeEntry| *node.spec == spec && node.state == state && shows_all;
        if let Some(node) = self.nodes.get(id).filter(|node| unchanged(node)) {
            return Ok(node.room);
        }
        self.record(out, || {
            let saved = SavedNode { node: spec.clone(), state, draining, also_unhealthy };
            Fact::Node(name.clone(), Box::new(saved))
        });
        if self.nodes.get(id).is_some() {
            self.withdraw_node(id);
            self.repartition(id, partition);
            let node = &mut self.nodes[id];
            (node.state, node.has_worker, *node.spec) = (state, spec.worker.is_some(), spec);
        } else {
            self.node_ids.insert(name.clone(), id);
            let node = NodeEntry {
                free: Vector::ZERO,
                unit: [0.0; RESOURCE_KINDS],
                roster: Roster::default(),
                name,
                claims: Vec::new(),
                waitlist: Waitlist::default(),
                position: Position::default(),
                registration,
                partition,
                state,
                has_worker: spec.worker.is_some(),
                freed: false,
                unsorted: false,
                rarity: 0,
                sorted_as: None,
                room: Vector::ZERO,
                masters: Vector::ZERO,
                spec: Box::new(spec),
            };
            self.nodes.put(id, node);
        }
        self.enter_node(id);
        Ok(self.nodes[id].room)
    }

    /// Refuses a node past the limits. Otherwise learns its resources and label.
    fn check_node(&mut self, id: NodeId, spec: &Node) -> Result<PartitionId, Error> {
        let old = self.nodes.get(id);
        Error::within("nodes", self.node_ids.len() + usize::from(old.is_none()), limits::NODES)?;
        let mut names = self.names.clone();
        names.learn(spec.size.iter().map(|(name, _)| name))?;
        let others =
            self.partitions.iter().fold(Vector::ZERO, |sum, partition| sum + partition.total);
        let counted =
            old.filter(|node| node.is_running()).map(|node| names.vector(&node.spec.size));
        let total = others - counted.unwrap_or_default() + names.vector(&spec.size);
        if let Some((name, found)) =
            names.iter().zip(total.0).find(|&(_, sum)| sum as u64 > limits::CLUSTER_TOTAL)
        {
            let what = format!("the cluster's total of {name}");
            return Err(Error::Limit { what, found: found as u64, limit: limits::CLUSTER_TOTAL });
        }
        let partition = self.partition_for(&spec.label)?;
        if names.len() > self.names.len() {
            self.adopt_names(names);
            self.minimum = self.names.vector(&self.config.resources.minimum);
            self.stale.routes = true;
        }
        Ok(partition)
    }

    pub(super) fn remove_node(&mut self, id: NodeId, out: &mut Outbox) {
        if self.nodes.get(id).is_none() {
            return;
        }
        self.clear_node(id, out);
        self.withdraw_node(id);
        let node = self.nodes.take(id).expect("it was just there");
        self.node_ids.remove(&node.name);
        self.record(out, || Fact::NodeRemoved(node.name));
    }

    /// Ends the containers of a node that no longer has them, and drops the claims on it.
    fn clear_node(&mut self, id: NodeId, out: &mut Outbox) {
        self.drop_claims_on(id, out);
        let lost = self.containers.listed(&self.nodes[id].roster);
        self.end_together(&lost, EndCause::NodeLost, out);
    }

    /// Takes a node out of its partition and rack. Its claims are checked before the next grant.
    fn withdraw_node(&mut self, id: NodeId) {
        self.federation.roll_reported = false;
        self.stale.bounds = true;
        self.stale.nodes = true;
        self.sort_nodes(self.nodes[id].partition);
        let node = &mut self.nodes[id];
        let partition = &mut self.partitions[node.partition.index()];
        partition.open.set(&mut node.position, None);
        node.sorted_as.take().map(|rank| partition.best_fit.sorted.remove(&(rank, id)));
        partition.claimed.remove(&id);
        node.freed = false;
        if !partition.nodes.remove(&id) {
            return;
        }
        partition.reopened = true;
        partition.total -= self.names.vector(&node.spec.size);
        let kind = (node.room, node.spec.attributes.clone());
        count_out(&mut partition.kinds, &kind);
        self.shrinking.note_withdrawn(node.partition, kind);
        let rack = self.racks.get_mut(&node.spec.rack).expect("a running node is in its rack");
        rack.nodes.remove(rack.nodes.partition_point(|&other| other < id));
        count_out(&mut rack.partitions, &node.partition);
        if rack.nodes.is_empty() {
            self.racks.remove(&node.spec.rack);
        }
    }

    /// Works out a node's room and, if it is running, puts it in its partition and rack.
    fn enter_node(&mut self, id: NodeId) {
        self.federation.roll_reported = false;
        self.stale.bounds = true;
        self.stale.nodes = true;
        let node = &mut self.nodes[id];
        let size = self.names.vector(&node.spec.size);
        let room = size.greatest(&self.unenforced);
        (node.free, node.room) = (room - node.used(), room);
        node.unit = room.0.map(|figure| {
            if (1..Vector::NO_LIMIT).contains(&figure) { 1.0 / figure as f32 } else { 0.0 }
        });
        if !node.claims.is_empty() {
            self.stale.claims.push(id);
        }
        if !node.is_running() {
            return;
        }
        let partition = &mut self.partitions[node.partition.index()];
        node.rarity = partition.best_fit.scarcity.rarity(&room);
        partition.total += size;
        partition.nodes.insert(id);
        *partition.kinds.entry((room, node.spec.attributes.clone())).or_default() += 1;
        if !node.claims.is_empty() {
            partition.claimed.insert(id);
        }
        let rack = self.racks.entry(node.spec.rack.clone()).or_default();
        rack.nodes.insert(rack.nodes.partition_point(|&other| other < id), id);
        *rack.partitions.entry(node.partition).or_default() += 1;
        self.note_freed(id);
    }

    /// Applies a new config's choice of enforced resources, shared labels and packing.
    pub(super) fn apply_resource_rules(&mut self, packing_before: Packing, out: &mut Outbox) {
        let before = (self.unenforced, packing_before);
        let rules = &self.config.resources;
        // A config that lists its enforced resources has had them named already.
        let enforced = |at| {
            self.names.iter().nth(at).map_or(rules.enforced.is_none(), |name| rules.enforces(name))
        };
        self.unenforced = Vector::from_fn(|at| if enforced(at) { 0 } else { Vector::NO_LIMIT });
        self.minimum = self.names.vector(&rules.minimum);
        self.stale.bounds = true;
        for partition in &mut self.partitions {
            partition.shared =
                !partition.label.is_empty() && self.config.shared_labels.contains(&partition.label);
        }
        if before == (self.unenforced, self.config.packing) {
            return;
        }
        for id in self.nodes.slots() {
            let before = self.nodes[id].room;
            self.withdraw_node(id);
            self.enter_node(id);
            let NodeEntry { room, registration, .. } = self.nodes[id];
            if room != before {
                out.nodes.push((
                    id,
                    ToNode::Settled { registration, call: None, outcome: Box::new(Ok(room)) },
                ));
            }
        }
    }

    /// Notes that a node has more to offer. The index learns of it at the start of the next pass.
    #[inline]
    pub(super) fn note_freed(&mut self, id: NodeId) {
        let node = &mut self.nodes[id];
        if !node.freed && node.is_running() {
            node.freed = true;
            self.partitions[node.partition.index()].freed.push(id);
        }
    }

    /// Tells the index what a node has free, and returns the sketch of it.
    #[inline]
    pub(super) fn index_node(&mut self, id: NodeId) -> Sketch {
        let node = &mut self.nodes[id];
        let partition = &mut self.partitions[node.partition.index()];
        let sketch = Sketch::of(&node.free);
        // Leaving out full nodes keeps the busy part of the index small enough to stay in cache.
        let entry = (node.is_running() && node.claims.is_empty() && !node.free.fits(&Vector::ZERO))
            .then(|| {
                let rank = node.rank(self.config.packing, &partition.best_fit.scarcity);
                let key = rank << ID_BITS | u64::from(id.0 % (1 << ID_BITS));
                Entry { key, summary: Largest(sketch), item: id.0 }
            });
        partition.open.set(&mut node.position, entry);
        if self.config.packing == Packing::Pack && !std::mem::replace(&mut node.unsorted, true) {
            partition.best_fit.unsorted.push(id);
        }
        sketch
    }

    /// Brings a partition's sorted nodes in line with its index.
    pub(super) fn sort_nodes(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id.index()];
        for id in partition.best_fit.unsorted.drain(..) {
            let node = &mut self.nodes[id];
            let rank = partition.open.get(node.position).map(|entry| entry.key >> ID_BITS);
            node.unsorted = false;
            if node.sorted_as != rank {
                node.sorted_as.map(|old| partition.best_fit.sorted.remove(&(old, id)));
                partition.best_fit.sorted.extend(rank.map(|rank| (rank, id)));
                node.sorted_as = rank;
            }
        }
    }

    /// Ranks a partition's nodes afresh if other resources have become scarce.
    pub(super) fn review_scarcity(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id.index()];
        let scarcity = Scarcity::of(partition.kinds.iter(), &partition.total);
        if scarcity != partition.best_fit.scarcity {
            partition.best_fit.set_scarcity(scarcity);
            for node in partition.nodes.clone() {
                self.nodes[node].rarity = scarcity.rarity(&self.nodes[node].room);
                self.index_node(node);
            }
        }
    }
}

fn count_out<K: Ord, N: std::ops::SubAssign + PartialEq + From<u8>>(
    counts: &mut BTreeMap<K, N>,
    key: &K,
) {
    let count = counts.get_mut(key).expect("it was counted in");
    *count -= 1.into();
    if *count == 0.into() {
        counts.remove(key);
    }
}
