//! A table whose slots are reused.

use std::ops::{Index, IndexMut};

/// A typed position in a [`Slab`].
pub(crate) trait Slot: Copy {
    fn new(number: u32) -> Self;
    fn number(self) -> u32;
}

macro_rules! slot_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);

        impl $crate::allocator::index::Slot for $name {
            fn new(number: u32) -> Self {
                Self(number)
            }

            fn number(self) -> u32 {
                self.0
            }
        }
    };
}
pub(crate) use slot_type;

/// Values under small, reused keys. Indexing by a free slot is a bug, and panics.
#[derive(Clone)]
pub(crate) struct Slab<K, T> {
    values: Vec<Option<T>>,
    free: Vec<K>,
}

impl<K, T> Default for Slab<K, T> {
    fn default() -> Self {
        Self { values: Vec::new(), free: Vec::new() }
    }
}

impl<K: Slot, T> Slab<K, T> {
    pub(crate) fn insert(&mut self, value: T) -> K {
        let slot = self.free.pop().unwrap_or(K::new(self.values.len() as u32));
        self.put(slot, value);
        slot
    }

    /// Fills a slot that somebody else hands out. Not to be mixed with [`Self::insert`].
    pub(crate) fn put(&mut self, slot: K, value: T) {
        let at = slot.number() as usize;
        if at >= self.values.len() {
            self.values.resize_with(at + 1, || None);
        }
        self.values[at] = Some(value);
    }

    /// How many values were inserted and not removed.
    pub(crate) fn len(&self) -> usize {
        self.values.len() - self.free.len()
    }

    /// Empties a slot that was filled by [`Self::put`].
    pub(crate) fn take(&mut self, slot: K) -> Option<T> {
        self.values.get_mut(slot.number() as usize)?.take()
    }

    pub(crate) fn remove(&mut self, slot: K) -> T {
        self.free.push(slot);
        self.take(slot).expect("a slot is freed once")
    }

    #[inline]
    pub(crate) fn get(&self, slot: K) -> Option<&T> {
        self.values.get(slot.number() as usize)?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, slot: K) -> Option<&mut T> {
        self.values.get_mut(slot.number() as usize)?.as_mut()
    }

    /// Two different filled slots.
    #[inline]
    pub(crate) fn pair_mut(&mut self, a: K, b: K) -> [&mut T; 2] {
        let pair = self.values.get_disjoint_mut([a, b].map(|slot| slot.number() as usize));
        pair.expect("the slots differ").map(|value| value.as_mut().expect("the slot is filled"))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        (0..).zip(&self.values).filter_map(|(at, value)| Some((K::new(at), value.as_ref()?)))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values.iter_mut().flatten()
    }

    /// The filled slots, for a loop that changes their values.
    pub(crate) fn slots(&self) -> Vec<K> {
        self.iter().map(|(slot, _)| slot).collect()
    }
}

impl<K: Slot, T> Index<K> for Slab<K, T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: K) -> &T {
        self.get(slot).expect("the slot is filled")
    }
}

impl<K: Slot, T> IndexMut<K> for Slab<K, T> {
    #[inline]
    fn index_mut(&mut self, slot: K) -> &mut T {
        self.get_mut(slot).expect("the slot is filled")
    }
}

/// The entry of a table that grows as it is written to.
#[inline]
pub(crate) fn grown<T: Default>(table: &mut Vec<T>, at: usize) -> &mut T {
    if at >= table.len() {
        table.resize_with(at + 1, T::default);
    }
    &mut table[at]
}
