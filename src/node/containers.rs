//! The containers on one node, and the room that they take.

use smallvec::SmallVec;

use super::table::Table;
use crate::model::{ContainerId, EndCause, Vector};

/// How many of a node's sizes a new container is compared with before it gets an entry of its own.
const SHARED_SIZES: usize = 8;

/// A node's containers. Equal ones share one copy of their size, which keeps the table in cache.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub(super) struct Containers {
    table: Table<Running>,
    /// The room less what they take. It is negative on a node that shrank.
    free: Vector,
    /// Each size, with the number of containers that refer to it.
    sizes: SmallVec<[(Vector, u32); 1]>,
    unused_sizes: Vec<u32>,
    room: Vector,
}

/// One container.
#[derive(Clone, Copy, Debug)]
pub(super) struct Running {
    /// The number of the command that launches it; 0 if it needed none.
    pub(super) launch: u64,
    /// Why its worker was told to stop it.
    pub(super) stopping: Option<EndCause>,
    size: u32,
}

impl Containers {
    pub(super) fn set_room(&mut self, room: Vector) {
        self.free += room - self.room;
        self.room = room;
    }

    pub(super) fn clear(&mut self) {
        *self = Self { room: self.room, free: self.room, ..Self::default() };
    }

    /// Whether one more fits. A resource that it does not need may already be overdrawn.
    pub(super) fn has_room(&self, size: &Vector) -> bool {
        size.fits(&self.free) || size.fits(&self.free.greatest(&Vector::ZERO))
    }

    pub(super) fn contains(&self, id: ContainerId) -> bool {
        self.table.contains(id)
    }

    pub(super) fn get_mut(&mut self, id: ContainerId) -> Option<&mut Running> {
        self.table.get_mut(id)
    }

    /// Adds a container that is not there yet.
    pub(super) fn insert(&mut self, id: ContainerId, size: Vector, launch: u64) {
        let shared = |(known, users): &(Vector, u32)| *users > 0 && *known == size;
        let at = self.sizes.iter().take(SHARED_SIZES).position(shared).unwrap_or_else(|| {
            let at = self.unused_sizes.pop().map_or(self.sizes.len(), |at| at as usize);
            match self.sizes.get_mut(at) {
                Some(entry) => entry.0 = size,
                None => self.sizes.push((size, 0)),
            }
            at
        });
        self.sizes[at].1 += 1;
        self.free -= size;
        self.table.insert(id, Running { launch, stopping: None, size: at as u32 });
    }

    pub(super) fn remove(&mut self, id: ContainerId) -> Option<Running> {
        let running = self.table.remove(id)?;
        let (size, users) = &mut self.sizes[running.size as usize];
        self.free += *size;
        *users -= 1;
        if *users == 0 {
            self.unused_sizes.push(running.size);
        }
        Some(running)
    }

    /// The ids of those that pass the test, in order.
    pub(super) fn ids(&self, test: impl Fn(&Running) -> bool) -> Vec<ContainerId> {
        let chosen = self.table.iter().filter(|(_, running)| test(running));
        let mut ids: Vec<_> = chosen.map(|(&id, _)| id).collect();
        ids.sort_unstable();
        ids
    }
}
