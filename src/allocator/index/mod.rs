//! The allocator's data structures. They know nothing of scheduling.

mod sketch;
mod slab;
mod tournament;

pub(super) use sketch::{Largest, Sketch, Smallest};
pub(super) use slab::{Slab, Slot, grown, slot_type};
pub(super) use tournament::{Entry, Position, Summary, Tournament};
