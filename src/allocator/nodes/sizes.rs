//! Makes the search for room exact for the sizes that are searched for most.
//!
//! The most that any of some nodes has of each resource cannot rule them out when one lacks memory and
//! the next lacks vcores. A bit for each size can. It costs a test at each change of a node, so a size
//! gets one only once searches have read as much as it takes to work that bit out for every node.

use crate::allocator::index::{Largest, Sketch, Summary};

/// A search that reads no more entries than this has gone straight to its node.
const DIRECT: u64 = 48;

/// What the index knows of the free room of some nodes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Room {
    /// The most of each resource.
    pub(crate) most: Sketch,
    /// A bit for each of the [`CommonSizes`] that may fit on one of them.
    sizes: u32,
}

impl Room {
    /// `bit` is that of the size, or zero.
    #[inline]
    pub(crate) fn may_hold(&self, size: &Sketch, bit: u32) -> bool {
        if bit == 0 { size.may_fit(&self.most) } else { self.sizes & bit != 0 }
    }
}

impl Summary for Room {
    const EMPTY: Self = Self { most: Largest::EMPTY.0, sizes: 0 };

    #[inline]
    fn merge(self, other: Self) -> Self {
        Self {
            most: Largest(self.most).merge(Largest(other.most)).0,
            sizes: self.sizes | other.sizes,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct CommonSizes {
    /// By bit. Once all are taken, the oldest makes way.
    list: Vec<Sketch>,
    added: usize,
    /// The entries that searches for other sizes have read in vain, since the last was added.
    wasted: u64,
}

impl CommonSizes {
    /// Zero unless the size is one of them.
    #[inline]
    pub(crate) fn bit(&self, size: &Sketch) -> u32 {
        self.list.iter().position(|known| known == size).map_or(0, |at| 1 << at)
    }

    /// The summary of one node.
    #[inline]
    pub(super) fn room(&self, free: Sketch) -> Room {
        let fitting = self.list.iter().rev().map(|size| u32::from(size.may_fit(&free)));
        Room { most: free, sizes: fitting.fold(0, |bits, fits| bits << 1 | fits) }
    }

    /// Notes a search that read `visits` entries of an index that has `entries`. True if its size is added.
    #[inline]
    pub(super) fn note_search(&mut self, size: Sketch, visits: u64, entries: usize) -> bool {
        if visits <= DIRECT || self.bit(&size) != 0 {
            return false;
        }
        self.wasted += visits - DIRECT;
        if self.wasted < (entries * (1 + self.list.len())) as u64 {
            return false;
        }
        match self.list.get_mut(self.added % u32::BITS as usize) {
            Some(oldest) => *oldest = size,
            None => self.list.push(size),
        }
        (self.added, self.wasted) = (self.added + 1, 0);
        true
    }
}
