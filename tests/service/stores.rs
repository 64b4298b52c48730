//! Where the tests keep their state, and what every store must do.
//!
//! They use folders, unless `FAIRWEAVE_TEST_DATABASE` has the URL of a PostgreSQL database.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use fairweave::store::{
    Change, Database, Embedded, Lease, Memory, Postgres, Store, StoreError, Visit,
};
use tempfile::TempDir;

pub(crate) fn database_url() -> Option<String> {
    std::env::var("FAIRWEAVE_TEST_DATABASE").ok()
}

/// One that no other test or run has used.
pub(crate) fn new_name() -> String {
    static MADE: AtomicU64 = AtomicU64::new(0);
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    format!("test_{nanos}_{}", MADE.fetch_add(1, Ordering::Relaxed))
}

/// A new store, which can be opened again and again.
#[derive(Clone)]
pub(crate) enum Place {
    Folder(Arc<TempDir>),
    Database(Database, String),
}

/// It keeps its folder from being removed.
pub(crate) struct Opened {
    store: Box<dyn Store>,
    _place: Place,
}

impl Place {
    pub(crate) fn new() -> Self {
        match database_url() {
            Some(url) => Self::Database(Database::new(&url).unwrap(), new_name()),
            None => Self::Folder(tempfile::tempdir().unwrap().into()),
        }
    }

    async fn try_open(&self) -> Result<Opened, StoreError> {
        let store: Box<dyn Store> = match self {
            Self::Folder(folder) => Box::new(Embedded::open(folder.path())?),
            Self::Database(database, name) => Box::new(Postgres::try_open(database, name).await?),
        };
        Ok(Opened { store, _place: self.clone() })
    }

    pub(crate) async fn open(&self) -> Opened {
        self.try_open().await.unwrap()
    }
}

impl Store for Opened {
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        self.store.read(visit)
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.store.write(changes)
    }

    fn lease(&self) -> Option<Lease> {
        self.store.lease()
    }
}

pub(crate) fn put(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Change {
    Change::Put { key: key.into(), value: value.into() }
}

fn remove(from: impl Into<Vec<u8>>, until: impl Into<Vec<u8>>) -> Change {
    Change::Remove { from: from.into(), until: until.into() }
}

/// Each as the change that would make it.
pub(crate) fn rows(store: &mut impl Store) -> Vec<Change> {
    let mut rows = Vec::new();
    let mut keep = |key: &[u8], value: &[u8]| {
        rows.push(put(key, value));
        Ok(())
    };
    store.read(&mut keep).unwrap();
    rows
}

#[tokio::test]
async fn changes_apply_in_order_and_rows_come_by_their_bytes() {
    let (place, mut memory) = (Place::new(), Memory::default());
    let batches = [
        vec![put("b", "1"), put("a", "2"), put([255], [0, 255]), put("B", ""), put("", "first")],
        vec![],
        vec![put("a\0", "3"), put("c", "4"), put("d", "5"), put([b'k'; 1024], "long")],
        vec![put("b2", "6"), remove("b", "d"), put("c", "7"), put("c", "8"), remove("x", "x")],
    ];
    for batch in batches {
        place.open().await.write(&batch).unwrap();
        memory.write(&batch).unwrap();
    }
    let wanted = [
        put("", "first"),
        put("B", ""),
        put("a", "2"),
        put("a\0", "3"),
        put("c", "8"),
        put("d", "5"),
        put([b'k'; 1024], "long"),
        put([255], [0, 255]),
    ];
    assert_eq!(rows(&mut place.open().await), wanted);
    assert_eq!(rows(&mut memory), wanted);
}

#[tokio::test]
async fn many_rows_and_large_ones_come_back_whole() {
    let size = |number| if number % 4000 == 7 { 9_000_000 } else { 3 };
    let row = |number: u32| put(number.to_be_bytes(), vec![number as u8; size(number)]);
    let (written, mut store): (Vec<_>, _) =
        ((0..10_000).map(row).collect(), Place::new().open().await);
    store.write(&written).unwrap();
    assert!(rows(&mut store) == written);

    let (mut seen, stop) = (0, StoreError::Damaged("enough".into()));
    let outcome = store.read(&mut |_, _| {
        seen += 1;
        Err(stop.clone())
    });
    assert_eq!((outcome, seen), (Err(stop), 1));
}

#[tokio::test]
async fn a_store_has_one_holder_and_shares_nothing_with_the_next() {
    let (place, other) = (Place::new(), Place::new());
    let mut held = place.open().await;
    held.write(&[put("k", "own")]).unwrap();
    assert!(matches!(place.try_open().await, Err(StoreError::InUse(_))));
    let mut other = other.open().await;
    assert_eq!(rows(&mut other), []);
    other.write(&[put("k", "other"), remove("", "z")]).unwrap();
    drop(held);
    assert_eq!(rows(&mut place.open().await), [put("k", "own")]);
}
