//! The federation's state in any [`Store`]. A stored row is named by its version, so a key of any
//! length fits; the first row has the format and the last version.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

use super::codec::Codec;
use super::{Change, Store, StoreError};
use crate::federation::{Row, StateStore};

const FORMAT: u64 = 1;
const HEAD: &[u8] = b"state";

/// A [`StateStore`] for one process, which lasts as its [`Store`] does. That store can hold nothing
/// else. All rows are kept in memory too. After a failed write every call fails, until it is opened
/// again. Clones share it.
///
/// ```
/// use fairweave::federation::StateStore;
/// use fairweave::store::{Embedded, StoredState};
///
/// # let folder = tempfile::tempdir()?;
/// let state = StoredState::open(Embedded::open(&folder)?)?;
/// state.swap("notes", "greeting", None, Some(b"hello"))?;
/// drop(state);
///
/// let state = StoredState::open(Embedded::open(&folder)?)?;
/// assert_eq!(state.list("notes")?[0].value, b"hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct StoredState(Arc<Mutex<Result<Tables, StoreError>>>);

struct Tables {
    store: Box<dyn Store>,
    version: u64,
    rows: BTreeMap<String, BTreeMap<String, Row>>,
}

impl StoredState {
    /// Reads all that `store` holds.
    pub fn open(mut store: impl Store) -> Result<Self, StoreError> {
        let (mut version, mut rows) = (None, BTreeMap::<_, BTreeMap<_, _>>::new());
        store.read(&mut |key, value| {
            if version.is_none() {
                version = Some(read_head(key, value)?);
            } else {
                let unreadable = || StoreError::Damaged("a row cannot be read".into());
                let (table, row) = read_row(key, value).ok_or_else(unreadable)?;
                rows.entry(table).or_default().insert(row.key.clone(), row);
            }
            Ok(())
        })?;
        let tables = Tables { store: Box::new(store), version: version.unwrap_or(0), rows };
        Ok(Self(Arc::new(Mutex::new(Ok(tables)))))
    }

    /// Nobody knows whether a failed write is there, so nothing is read or written after it.
    fn with<T>(&self, call: impl FnOnce(&mut Tables) -> Result<T, StoreError>) -> io::Result<T> {
        let mut slot = self.0.lock();
        let tables = slot.as_mut().map_err(|error| error.clone())?;
        let outcome = call(tables).and_then(|answer| {
            tables.store.lease().map_or(Ok(()), |lease| lease.check()).map(|()| answer)
        });
        Ok(outcome.inspect_err(|error| *slot = Err(error.clone()))?)
    }
}

impl Tables {
    fn row(&self, table: &str, key: &str) -> Option<&Row> {
        self.rows.get(table)?.get(key)
    }

    fn write(&mut self, table: &str, key: &str, value: Option<&[u8]>) -> Result<u64, StoreError> {
        self.version += 1;
        let (version, mut head) = (self.version, Vec::new());
        (FORMAT, version).put(&mut head);
        let mut changes = vec![Change::Put { key: HEAD.into(), value: head }];
        if let Some(&Row { version, .. }) = self.row(table, key) {
            changes.push(Change::Remove { from: row_key(version), until: row_key(version + 1) });
        }
        if let Some(value) = value {
            let mut bytes = Vec::new();
            (table.to_owned(), key.to_owned()).put(&mut bytes);
            bytes.extend_from_slice(value);
            changes.push(Change::Put { key: row_key(version), value: bytes });
        }
        self.store.write(&changes)?;
        let rows = self.rows.entry(table.into()).or_default();
        match value.map(|value| Row { key: key.into(), version, value: value.into() }) {
            Some(row) => rows.insert(key.into(), row),
            None => rows.remove(key),
        };
        Ok(version)
    }
}

fn row_key(version: u64) -> Vec<u8> {
    [HEAD, &version.to_be_bytes()].concat()
}

fn read_head(key: &[u8], mut value: &[u8]) -> Result<u64, StoreError> {
    if key != HEAD {
        let why = "the store holds something other than a federation's state; name another";
        return Err(StoreError::Unavailable(why.into()));
    }
    match (u64::take(&mut value), u64::take(&mut value)) {
        (Some(FORMAT), Some(version)) => Ok(version),
        (Some(found), _) if found > FORMAT => Err(StoreError::TooNew { found, known: FORMAT }),
        _ => Err(StoreError::Damaged("its first row cannot be read".into())),
    }
}

fn read_row(key: &[u8], mut value: &[u8]) -> Option<(String, Row)> {
    let version = u64::from_be_bytes(key.strip_prefix(HEAD)?.try_into().ok()?);
    let (table, key) = Codec::take(&mut value)?;
    Some((table, Row { key, version, value: value.into() }))
}

impl StateStore for StoredState {
    fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
        self.with(|tables| Ok(tables.row(table, key).cloned()))
    }

    fn list(&self, table: &str) -> io::Result<Vec<Row>> {
        self.with(|tables| {
            Ok(tables.rows.get(table).into_iter().flat_map(BTreeMap::values).cloned().collect())
        })
    }

    fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Option<u64>,
        value: Option<&[u8]>,
    ) -> io::Result<Option<u64>> {
        self.with(|tables| {
            let matches = tables.row(table, key).map(|row| row.version) == expected;
            matches.then(|| tables.write(table, key, value)).transpose()
        })
    }
}

impl fmt::Debug for StoredState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredState").finish_non_exhaustive()
    }
}
