//! The rows that the routers and sub-clusters of one federation share.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Holds a federation's membership, homes and policies. Calls may block, and come from any thread.
///
/// Each call takes effect at one instant between its start and its end, and the federation needs
/// no other agreement. After an error, a swap may or may not have happened.
pub trait StateStore: Send + Sync + 'static {
    /// One row.
    fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>>;

    /// A table's rows, in the order of the bytes of their keys.
    fn list(&self, table: &str) -> io::Result<Vec<Row>>;

    /// Writes a row, or with no `value` removes it, if its version is as `expected`: with `None`,
    /// if there is no such row. Gives the new version, or `None` if the row was not as expected.
    fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Option<u64>,
        value: Option<&[u8]>,
    ) -> io::Result<Option<u64>>;
}

/// One row of a [`StateStore`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Its key.
    pub key: String,
    /// Above 0, and higher after each write. A key's versions never repeat, even after a removal.
    pub version: u64,
    /// Its value.
    pub value: Vec<u8>,
}

/// A [`StateStore`] for one process. It lasts as long as any of its clones, which share their rows.
#[derive(Clone, Debug, Default)]
pub struct MemoryState(Arc<Mutex<Tables>>);

#[derive(Debug, Default)]
struct Tables {
    writes: u64,
    rows: BTreeMap<String, BTreeMap<String, Row>>,
}

impl StateStore for MemoryState {
    fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
        Ok(self.0.lock().rows.get(table).and_then(|rows| rows.get(key)).cloned())
    }

    fn list(&self, table: &str) -> io::Result<Vec<Row>> {
        Ok(self.0.lock().rows.get(table).into_iter().flat_map(BTreeMap::values).cloned().collect())
    }

    fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Option<u64>,
        value: Option<&[u8]>,
    ) -> io::Result<Option<u64>> {
        let Tables { writes, rows } = &mut *self.0.lock();
        let rows = rows.entry(table.into()).or_default();
        if rows.get(key).map(|row| row.version) != expected {
            return Ok(None);
        }
        *writes += 1;
        let row = value.map(|value| Row { key: key.into(), version: *writes, value: value.into() });
        drop(match row {
            Some(row) => rows.insert(key.into(), row),
            None => rows.remove(key),
        });
        Ok(Some(*writes))
    }
}

impl Row {
    /// The federation's own values are JSON.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> io::Result<T> {
        serde_json::from_slice(&self.value).map_err(|error| {
            io::Error::other(format!("the state store's row {:?} is damaged: {error}", self.key))
        })
    }
}

impl dyn StateStore {
    /// As [`swap`](StateStore::swap), with a value that [`Row::read`] gives back.
    pub(crate) fn put(
        &self,
        (table, key): (&str, &str),
        expected: Option<u64>,
        value: &impl Serialize,
    ) -> io::Result<Option<u64>> {
        self.swap(table, key, expected, Some(&serde_json::to_vec(value)?))
    }

    /// Writes what `change` makes of a row, again and again until nobody comes between. Gives the
    /// value and its version.
    pub(crate) fn update<T: Serialize>(
        &self,
        (table, key): (&str, &str),
        mut change: impl FnMut(Option<&Row>) -> io::Result<T>,
    ) -> io::Result<(T, u64)> {
        loop {
            let row = self.get(table, key)?;
            let value = change(row.as_ref())?;
            if let Some(version) = self.put((table, key), row.map(|row| row.version), &value)? {
                return Ok((value, version));
            }
        }
    }
}
