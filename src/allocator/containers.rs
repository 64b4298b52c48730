//! Where containers are kept, and how an id leads to one without a search.

use super::ids::AskSlot;
use super::index::{Slab, Slot};
use crate::model::{ContainerId, EndCause, HashMap, NodeId, Time, limits};

/// A container's place in the table, and in its high bits how often that place was used before.
/// It is also the serial of the container's id, so a stale id or reference is told at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ContainerSlot(u64);

const PLACES: u64 = limits::CONTAINERS as u64;

impl ContainerSlot {
    #[inline]
    pub(crate) fn place(self) -> usize {
        (self.0 % PLACES) as usize
    }

    /// A byte that tells it from most other users of its place, and is never zero.
    #[inline]
    fn mark(self) -> u8 {
        (self.0 / PLACES) as u8 | 0x80
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GangSlot(std::num::NonZeroU32);

impl Slot for GangSlot {
    fn new(number: u32) -> Self {
        Self(std::num::NonZeroU32::MIN.saturating_add(number))
    }

    fn number(self) -> u32 {
        self.0.get() - 1
    }
}

#[derive(Clone, Copy)]
#[repr(align(32))]
pub(crate) struct ContainerState {
    slot: ContainerSlot,
    pub(crate) started: Time,
    pub(crate) ask: AskSlot,
    pub(crate) node: NodeId,
    pub(crate) gang: Option<GangSlot>,
    /// Why its worker was told to stop it.
    pub(crate) stopping: Option<EndCause>,
    /// Whether it has notice of preemption.
    pub(crate) has_notice: bool,
    /// Whether its id is from an earlier epoch.
    restored: bool,
    live: bool,
}

/// The containers of one app, node or gang, oldest first. An end only lowers the count, which saves
/// it two cache misses; ended ones are swept out when they are most of the list, or to save growing it.
#[derive(Clone, Default)]
pub(crate) struct ContainerList {
    slots: Vec<ContainerSlot>,
    pub(crate) live: u32,
}

impl ContainerList {
    #[inline]
    pub(crate) fn add(&mut self, slot: ContainerSlot, containers: &Containers) {
        let (listed, live) = (self.slots.len(), self.live as usize);
        if listed >= 4 * live + 16 || listed == self.slots.capacity() && listed >= live * 3 / 2 + 4
        {
            self.sweep(containers);
        }
        self.slots.push(slot);
        self.live += 1;
    }

    fn sweep(&mut self, containers: &Containers) {
        let mut kept = 0;
        for at in 0..self.slots.len() {
            let slot = self.slots[at];
            self.slots[kept] = slot;
            kept += usize::from(containers.marks[slot.place()] == slot.mark());
        }
        self.slots.truncate(kept);
        // A mark comes round again, so an ended container can pass for a live one.
        if kept > self.live as usize * 5 / 4 + 2 {
            self.slots.retain(|&slot| containers.get(slot).is_some());
        }
    }

    /// Reads the memory that the next container will be written to.
    #[inline]
    pub(crate) fn warm(&self) -> u64 {
        self.slots.last().map_or(0, |slot| slot.0)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Containers {
    pub(crate) sub_cluster: u32,
    pub(crate) epoch: u32,
    table: Vec<ContainerState>,
    /// The mark of the container in each place, or zero. Unlike the table, it stays in cache.
    marks: Vec<u8>,
    /// The next slot of each free place.
    free: Vec<ContainerSlot>,
    gangs: Slab<GangSlot, ContainerList>,
    restored_slots: HashMap<ContainerId, ContainerSlot>,
    restored_ids: HashMap<ContainerSlot, ContainerId>,
}

impl Containers {
    #[inline]
    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        self.len() + count <= limits::CONTAINERS
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.table.len() - self.free.len()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ContainerState> {
        self.table.iter().filter(|container| container.live)
    }

    #[inline]
    pub(crate) fn insert(
        &mut self,
        ask: AskSlot,
        node: NodeId,
        started: Time,
        gang: Option<GangSlot>,
    ) -> ContainerSlot {
        let slot = self.free.pop().unwrap_or(ContainerSlot(self.table.len() as u64));
        let container = ContainerState {
            slot,
            started,
            ask,
            node,
            gang,
            stopping: None,
            has_notice: false,
            restored: false,
            live: true,
        };
        match self.table.get_mut(slot.place()) {
            Some(place) => (*place, self.marks[slot.place()]) = (container, slot.mark()),
            None => {
                self.table.push(container);
                self.marks.push(slot.mark());
            }
        }
        if let Some(gang) = gang {
            self.gangs[gang].slots.push(slot);
            self.gangs[gang].live += 1;
        }
        slot
    }

    /// Gives a container the id that it had before a restart.
    pub(crate) fn rename(&mut self, slot: ContainerSlot, id: ContainerId) {
        self[slot].restored = true;
        self.restored_slots.insert(id, slot);
        self.restored_ids.insert(slot, id);
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: ContainerSlot) {
        let container = &mut self.table[slot.place()];
        container.live = false;
        self.marks[slot.place()] = 0;
        // A place whose count is used up is retired, so that no id comes twice.
        self.free.extend(slot.0.checked_add(PLACES).map(ContainerSlot));
        if container.restored {
            self.restored_ids.remove(&slot).map(|id| self.restored_slots.remove(&id));
        }
        if let Some(gang) = container.gang {
            self.gangs[gang].live -= 1;
            if self.gangs[gang].live == 0 {
                self.gangs.remove(gang);
            }
        }
    }

    /// The container, unless it has ended.
    #[inline]
    pub(crate) fn get(&self, slot: ContainerSlot) -> Option<&ContainerState> {
        self.table.get(slot.place()).filter(|container| container.live && container.slot == slot)
    }

    #[inline]
    pub(crate) fn find(&self, id: ContainerId) -> Option<ContainerSlot> {
        if (id.sub_cluster, id.epoch) != (self.sub_cluster, self.epoch) {
            return self.restored_slots.get(&id).copied();
        }
        self.get(ContainerSlot(id.serial))
            .filter(|container| !container.restored)
            .map(|container| container.slot)
    }

    /// Whatever is in the place that an id points to, which need not be its container.
    #[inline]
    pub(crate) fn peek(&self, id: ContainerId) -> Option<&ContainerState> {
        self.table.get(ContainerSlot(id.serial).place())
    }

    #[inline]
    pub(crate) fn id(&self, slot: ContainerSlot) -> ContainerId {
        if self[slot].restored {
            return self.restored_ids[&slot];
        }
        ContainerId { sub_cluster: self.sub_cluster, epoch: self.epoch, serial: slot.0 }
    }

    pub(crate) fn iter<'a>(
        &'a self,
        container_list: &'a ContainerList,
    ) -> impl DoubleEndedIterator<Item = ContainerSlot> + 'a {
        container_list.slots.iter().copied().filter(|&slot| self.get(slot).is_some())
    }

    /// The live containers of a container list, for a loop that changes them.
    pub(crate) fn listed(&self, container_list: &ContainerList) -> Vec<ContainerSlot> {
        self.iter(container_list).collect()
    }

    /// A gang that must be given a member at once.
    pub(crate) fn new_gang(&mut self) -> GangSlot {
        self.gangs.insert(ContainerList::default())
    }

    pub(crate) fn gang(&self, gang: GangSlot) -> &ContainerList {
        &self.gangs[gang]
    }
}

impl std::ops::Index<ContainerSlot> for Containers {
    type Output = ContainerState;

    #[inline]
    fn index(&self, slot: ContainerSlot) -> &ContainerState {
        &self.table[slot.place()]
    }
}

impl std::ops::IndexMut<ContainerSlot> for Containers {
    #[inline]
    fn index_mut(&mut self, slot: ContainerSlot) -> &mut ContainerState {
        &mut self.table[slot.place()]
    }
}
