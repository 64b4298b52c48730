//! Nodes, racks and partitions, and the index of free room. It knows nothing of apps or queues.

mod best_fit;
mod partitions;
mod room;
mod sizes;

use std::collections::BTreeMap;
use std::ops::Index;

use best_fit::Scarcity;
pub(crate) use partitions::{NodeKind, Partition, Partitions};

use super::change::Change;
use super::containers::ContainerList;
use super::context::Context;
use super::ids::PartitionId;
use super::index::{Position, Sketch, Slab};
use crate::config::{Config, Packing};
use crate::model::limits::RESOURCE_KINDS;
use crate::model::{HashMap, Name, Node, NodeId, NodeState, Vector};
use crate::policy::Scale;
use crate::protocol::NodeReport;

/// The lowest bits of a key in the index, which put the node that came first ahead of an equal one.
const ID_BITS: u32 = 20;

/// The fields that every grant touches come first.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct NodeEntry {
    /// `room` less what its containers hold.
    pub(crate) free: Vector,
    /// One over its size in each resource that it has and that is enforced; otherwise zero.
    unit: [f32; RESOURCE_KINDS],
    pub(crate) container_list: ContainerList,
    /// The rank that it is sorted by, if it is. Its tag also says whether the slab's entry is taken, so every
    /// look-up reads it.
    sorted_as: Option<u64>,
    pub(crate) name: Name,
    position: Position,
    pub(crate) registration: u32,
    pub(crate) partition: PartitionId,
    pub(crate) state: NodeState,
    pub(crate) has_worker: bool,
    /// Whether any ask has reserved it. It is then out of the index.
    pub(crate) reserved: bool,
    /// Whether it is in its partition's `unsorted`.
    unsorted: bool,
    rarity: u8,

    /// Its size, with no limit in the resources that are not enforced.
    pub(crate) room: Vector,
    /// What masters hold of it. They stay until their tasks have run, so no ask may wait for them.
    pub(crate) masters: Vector,
    pub(crate) spec: Box<Node>,
}

impl NodeEntry {
    pub(crate) fn is_running(&self) -> bool {
        self.state == NodeState::Running
    }

    pub(crate) fn used(&self) -> Vector {
        self.room - self.free
    }

    /// How full it is in its fullest resource, from 0 to 1.
    #[inline]
    pub(crate) fn fullness(&self) -> f32 {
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
    pub(crate) fn rank(&self, packing: Packing, scarcity: &Scarcity) -> u64 {
        match packing {
            Packing::Pack => scarcity.rank(self.rarity, &self.free),
            Packing::Spread => (1.0 + self.fullness()).to_bits().into(),
        }
    }
}

/// The running nodes of one rack.
#[derive(Clone, Default)]
pub(crate) struct Rack {
    /// Sorted.
    pub(crate) nodes: Vec<NodeId>,
    /// How many of them are in each partition.
    pub(crate) partitions: BTreeMap<PartitionId, usize>,
}

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    table: Slab<NodeId, NodeEntry>,
    ids: HashMap<Name, NodeId>,
    racks: HashMap<Name, Rack>,
    partitions: Partitions,
    /// By node: what the index last saw it have free. Unlike the table, this stays in cache.
    sketches: Vec<Sketch>,
    packing: Packing,
    /// Rises whenever a node comes, goes or changes.
    version: u64,
}

impl Index<NodeId> for Nodes {
    type Output = NodeEntry;

    #[inline]
    fn index(&self, id: NodeId) -> &NodeEntry {
        &self.table[id]
    }
}

impl Nodes {
    #[inline]
    pub(crate) fn get(&self, id: NodeId) -> Option<&NodeEntry> {
        self.table.get(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, &NodeEntry)> {
        self.table.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn find(&self, name: &Name) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn rack(&self, name: &Name) -> Option<&Rack> {
        self.racks.get(name)
    }

    #[inline]
    pub(crate) fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    /// False if a node surely lacks this much, as far as its room has been offered.
    #[inline]
    pub(crate) fn may_have(&self, id: NodeId, free: &Sketch) -> bool {
        self.sketches.get(id.index()).is_some_and(|room| free.may_fit(room))
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn add_partition(&mut self, cx: &Context, label: &Name) -> Change {
        let shared = cx.config.shared_labels.contains(label);
        self.partitions.0.push(Partition { label: label.clone(), shared, ..Partition::default() });
        Change::PartitionAdded { shared }
    }

    /// Takes a new config's shared labels and packing. True if the packing is different.
    pub(crate) fn configure(&mut self, config: &Config) -> bool {
        for partition in &mut self.partitions.0 {
            partition.shared =
                !partition.label.is_empty() && config.shared_labels.contains(&partition.label);
        }
        std::mem::replace(&mut self.packing, config.packing) != config.packing
    }

    /// Adds a node that has yet to [enter](Self::enter).
    pub(crate) fn insert(&mut self, report: NodeReport, partition: PartitionId) {
        let NodeReport { id, name, registration, node: spec, state, .. } = report;
        self.ids.insert(name.clone(), id);
        let node = NodeEntry {
            free: Vector::ZERO,
            unit: [0.0; RESOURCE_KINDS],
            container_list: ContainerList::default(),
            sorted_as: None,
            name,
            position: Position::default(),
            registration,
            partition,
            state,
            has_worker: spec.worker.is_some(),
            reserved: false,
            unsorted: false,
            rarity: 0,
            room: Vector::ZERO,
            masters: Vector::ZERO,
            spec: Box::new(spec),
        };
        self.table.put(id, node);
        self.sketches.resize(self.sketches.len().max(id.index() + 1), Sketch::of(&Vector::ZERO));
    }

    /// Changes a node that is [withdrawn](Self::withdraw).
    pub(crate) fn update(&mut self, report: NodeReport, partition: PartitionId) {
        let node = &mut self.table[report.id];
        (node.partition, node.state, node.has_worker) =
            (partition, report.state, report.node.worker.is_some());
        *node.spec = report.node;
    }

    pub(crate) fn set_registration(&mut self, id: NodeId, registration: u32) {
        self.table[id].registration = registration;
    }

    /// Removes a node that is withdrawn, and gives its name.
    pub(crate) fn remove(&mut self, id: NodeId) -> Name {
        let node = self.table.take(id).expect("a node is removed once");
        self.ids.remove(&node.name);
        node.name
    }

    /// Takes a node out of its partition and rack.
    pub(crate) fn withdraw(&mut self, cx: &Context, id: NodeId) -> Change {
        self.version += 1;
        self.sort(self.table[id].partition);
        let node = &mut self.table[id];
        let partition = &mut self.partitions[node.partition];
        partition.open.remove(&mut node.position);
        node.sorted_as.take().map(|rank| partition.best_fit.sorted.remove(&(rank, id)));
        partition.reserved.remove(&id);
        let was_running = partition.nodes.remove(&id);
        if was_running {
            partition.total -= cx.names.vector(&node.spec.size);
            count_out(&mut partition.kinds, &(node.room, node.spec.attributes.clone()));
            let rack = self.racks.get_mut(&node.spec.rack).expect("a running node is in its rack");
            rack.nodes.remove(rack.nodes.partition_point(|&other| other < id));
            count_out(&mut rack.partitions, &node.partition);
            if rack.nodes.is_empty() {
                self.racks.remove(&node.spec.rack);
            }
        }
        Change::NodeWithdrawn { node: id, was_running }
    }

    /// Works out a node's room and, if it is running, puts it in its partition and rack.
    pub(crate) fn enter(&mut self, cx: &Context, id: NodeId) -> Change {
        self.version += 1;
        let node = &mut self.table[id];
        let size = cx.names.vector(&node.spec.size);
        let room = size.greatest(&cx.unenforced);
        (node.free, node.room) = (room - node.used(), room);
        node.unit = room.0.map(|figure| {
            if (1..Vector::NO_LIMIT).contains(&figure) { 1.0 / figure as f32 } else { 0.0 }
        });
        if node.is_running() {
            let partition = &mut self.partitions[node.partition];
            node.rarity = partition.best_fit.scarcity.rarity(&room);
            partition.total += size;
            partition.nodes.insert(id);
            *partition.kinds.entry((room, node.spec.attributes.clone())).or_default() += 1;
            partition.reserved.extend(node.reserved.then_some(id));
            let rack = self.racks.entry(node.spec.rack.clone()).or_default();
            rack.nodes.insert(rack.nodes.partition_point(|&other| other < id), id);
            *rack.partitions.entry(node.partition).or_default() += 1;
        }
        Change::NodeEntered(id)
    }

    /// Weighs each partition's resources by its present size, and ranks its nodes afresh if other
    /// resources have become scarce.
    pub(crate) fn rescale(&mut self, cx: &Context) {
        for id in self.partitions.ids() {
            let partition = &mut self.partitions[id];
            partition.scale = Scale::new(&partition.total, &cx.names, &cx.config.resources);
            let scarcity = Scarcity::of(partition.kinds.iter(), &partition.total);
            if scarcity != partition.best_fit.scarcity {
                partition.best_fit.set_scarcity(scarcity);
                for node in partition.nodes.clone() {
                    self.table[node].rarity = scarcity.rarity(&self.table[node].room);
                    self.reindex(node);
                }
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
