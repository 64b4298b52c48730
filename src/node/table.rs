//! A map from container ids, shaped for a node's few dozen containers.
//!
//! Nodes are met at random, so a look-up costs what it waits for memory. The first containers have
//! a short mark each, kept in the node itself: a launch then reads no entry, and takes the place
//! that an end has just left.

use crate::model::{ContainerId, HashMap};

const MARKED: usize = 32;

#[derive(Clone, Debug)]
#[repr(C)]
pub(super) struct Table<T> {
    /// Zero for an empty place.
    marks: [u16; MARKED],
    entries: Vec<Entry<T>>,
    /// Those that came while every place was taken.
    others: HashMap<ContainerId, T>,
}

/// It is aligned so that it lies in one cache line.
#[derive(Clone, Debug)]
#[repr(align(32))]
struct Entry<T>(ContainerId, T);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { marks: [0; MARKED], entries: Vec::new(), others: HashMap::default() }
    }
}

#[inline]
fn mark(id: ContainerId) -> u16 {
    (id.serial.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 48) as u16 | 1
}

impl<T: Copy> Table<T> {
    /// One bit for each place with this mark.
    #[inline]
    fn places(&self, mark: u16) -> u32 {
        (0..MARKED).fold(0, |places, at| places | u32::from(self.marks[at] == mark) << at)
    }

    #[inline]
    fn place(&self, id: ContainerId) -> Option<usize> {
        let mut places = self.places(mark(id));
        while places != 0 && self.entries[places.trailing_zeros() as usize].0 != id {
            places &= places - 1;
        }
        (places != 0).then(|| places.trailing_zeros() as usize)
    }

    #[inline]
    pub(super) fn contains(&self, id: ContainerId) -> bool {
        self.place(id).is_some() || self.others.contains_key(&id)
    }

    pub(super) fn get_mut(&mut self, id: ContainerId) -> Option<&mut T> {
        match self.place(id) {
            Some(at) => Some(&mut self.entries[at].1),
            None => self.others.get_mut(&id),
        }
    }

    /// Adds a container that is not there yet.
    #[inline]
    pub(super) fn insert(&mut self, id: ContainerId, value: T) {
        let at = self.places(0).trailing_zeros() as usize;
        if at == MARKED {
            self.others.insert(id, value);
            return;
        }
        self.marks[at] = mark(id);
        match self.entries.get_mut(at) {
            Some(entry) => *entry = Entry(id, value),
            None => self.entries.push(Entry(id, value)),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, id: ContainerId) -> Option<T> {
        let Some(at) = self.place(id) else { return self.others.remove(&id) };
        self.marks[at] = 0;
        Some(self.entries[at].1)
    }

    /// In no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&ContainerId, &T)> {
        let marked = self.entries.iter().zip(self.marks).filter(|&(_, mark)| mark != 0);
        marked.map(|(Entry(id, value), _)| (id, value)).chain(&self.others)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_holds_what_a_map_would(changes in prop::collection::vec((0..3_u32, 0..40_u64), 0..400)) {
            let (mut table, mut map) = (Table::default(), BTreeMap::new());
            // Ids that differ only in their epoch share a mark.
            for (value, (epoch, serial)) in changes.into_iter().enumerate() {
                let id = ContainerId { sub_cluster: 0, epoch, serial };
                prop_assert_eq!(table.contains(id), map.contains_key(&id));
                if let Some(old) = map.remove(&id) {
                    prop_assert_eq!(table.remove(id), Some(old));
                } else {
                    table.insert(id, value);
                    map.insert(id, value);
                }
            }
            prop_assert_eq!(table.iter().map(|(&id, &value)| (id, value)).collect::<BTreeMap<_, _>>(), map);
        }
    }
}
