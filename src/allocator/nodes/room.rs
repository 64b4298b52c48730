//! The only code that changes what a node has free.

use std::time::Duration;

use super::partitions::Partition;
use super::{ID_BITS, Nodes};
use crate::allocator::change::Change;
use crate::allocator::containers::{ContainerSlot, Containers};
use crate::allocator::ids::PartitionId;
use crate::allocator::index::{Entry, Sketch};
use crate::config::Packing;
use crate::model::{NodeId, Time, Vector};

impl Nodes {
    /// Takes room for a container that is about to be granted.
    #[inline]
    pub(crate) fn take_room(&mut self, id: NodeId, size: &Vector) {
        let node = &mut self.table[id];
        node.free -= *size;
        self.partitions[node.partition].best_fit.note_grant(size);
        self.reindex(id);
    }

    /// Undoes [`Self::take_room`], before anybody has missed the room.
    pub(crate) fn return_room(&mut self, id: NodeId, size: &Vector) {
        self.table[id].free += *size;
        self.reindex(id);
    }

    /// Charges a container that already runs, by `change`, which may be negative.
    pub(crate) fn recharge(&mut self, id: NodeId, change: &Vector) -> Change {
        self.table[id].free -= *change;
        Change::NodeAffected(id)
    }

    /// Adds `change` to what masters hold of a node.
    pub(crate) fn count_masters(&mut self, id: NodeId, change: &Vector) {
        self.table[id].masters += *change;
    }

    /// Lists a container whose room was taken.
    #[inline]
    pub(crate) fn add_container(
        &mut self,
        id: NodeId,
        slot: ContainerSlot,
        containers: &Containers,
    ) {
        self.table[id].container_list.add(slot, containers);
    }

    /// Gives back the room of a container that ran from `started` until `now`. The index learns of it at
    /// the start of the next pass.
    #[inline]
    pub(crate) fn release(
        &mut self,
        id: NodeId,
        size: &Vector,
        master: bool,
        (started, now): (Time, Time),
    ) -> Change {
        let node = &mut self.table[id];
        node.container_list.live -= 1;
        node.free += *size;
        if master {
            node.masters -= *size;
        }
        self.partitions[node.partition].runs.note_end(started, now, master);
        Change::RoomFreed(id)
    }

    /// Notes when a container should end, or with `false` forgets that.
    pub(crate) fn expect_end(
        &mut self,
        partition: PartitionId,
        end: (Time, ContainerSlot),
        expected: bool,
    ) {
        let endings = &mut self.partitions[partition].endings;
        if expected {
            endings.insert(end)
        } else {
            endings.remove(&end)
        };
    }

    /// Forgets the runs from before the last turnover.
    pub(crate) fn begin_turnover(&mut self) {
        for Partition { runs, .. } in &mut self.partitions.0 {
            runs.recent = [Duration::ZERO, runs.recent[0]];
        }
    }

    /// Takes a node out of the index, for the asks that have reserved it.
    pub(crate) fn reserve(&mut self, id: NodeId) {
        let node = &mut self.table[id];
        node.reserved = true;
        self.partitions[node.partition].reserved.insert(id);
        self.reindex(id);
    }

    /// Notes that a node's last reservation has ended. The index learns of it at the start of the next pass.
    pub(crate) fn unreserve(&mut self, id: NodeId) {
        let node = &mut self.table[id];
        node.reserved = false;
        self.partitions[node.partition].reserved.remove(&id);
    }

    /// Tells the index what a node has free, and returns the sketch of it.
    #[inline]
    pub(crate) fn reindex(&mut self, id: NodeId) -> Sketch {
        let node = &mut self.table[id];
        let partition = &mut self.partitions[node.partition];
        let sketch = Sketch::of(&node.free);
        self.sketches[id.index()] = sketch;
        // Leaving out full nodes keeps the busy part of the index small enough to stay in cache.
        if node.is_running() && !node.reserved && !node.free.fits(&Vector::ZERO) {
            let rank = node.rank(self.packing, &partition.best_fit.scarcity);
            let key = rank << ID_BITS | u64::from(id.0 % (1 << ID_BITS));
            let summary = partition.common_sizes.room(sketch);
            partition.open.put(&mut node.position, Entry { key, summary, item: id.0 });
        } else {
            partition.open.remove(&mut node.position);
        }
        if self.packing == Packing::Pack && !std::mem::replace(&mut node.unsorted, true) {
            partition.best_fit.unsorted.push(id);
        }
        sketch
    }

    /// Notes that a search of a partition for `size` has read `visits` entries.
    #[inline]
    pub(crate) fn note_search(&mut self, id: PartitionId, size: &Vector, visits: u64) {
        let Partition { open, common_sizes, .. } = &mut self.partitions[id];
        if common_sizes.note_search(Sketch::of(size), visits, open.capacity()) {
            open.summarise(|room| common_sizes.room(room.most));
        }
    }

    /// Brings a partition's sorted nodes in line with its index.
    pub(crate) fn sort(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        for id in partition.best_fit.unsorted.drain(..) {
            let node = &mut self.table[id];
            let rank = partition.open.get(node.position).map(|entry| entry.key >> ID_BITS);
            node.unsorted = false;
            if node.sorted_as != rank {
                node.sorted_as.map(|old| partition.best_fit.sorted.remove(&(old, id)));
                partition.best_fit.sorted.extend(rank.map(|rank| (rank, id)));
                node.sorted_as = rank;
            }
        }
    }
}
