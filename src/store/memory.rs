//! A store in memory, for tests.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Change, Store, StoreError, Visit};

/// A [`Store`] that lasts as long as any of its clones, which share their rows.
#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<BTreeMap<Vec<u8>, Vec<u8>>>>);

impl Store for Memory {
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        self.0.lock().iter().try_for_each(|(key, value)| visit(key, value))
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let mut rows = self.0.lock();
        for change in changes.iter().cloned() {
            match change {
                Change::Put { key, value } => drop(rows.insert(key, value)),
                Change::Remove { from, until } => {
                    rows.extract_if(from..until, |_, _| true).for_each(drop);
                }
            }
        }
        Ok(())
    }
}
