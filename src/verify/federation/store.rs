//! The state store as one member reaches it for one beat.

use std::io;

use parking_lot::Mutex;

use crate::federation::{MemoryState, Row, StateStore};
use crate::verify::dice::Dice;

pub(super) struct Flaky {
    rows: MemoryState,
    /// One call in this many fails, and as many swaps do after they have taken effect.
    odds: Option<u64>,
    dice: Mutex<Dice>,
    /// The members whose infos it has written.
    pub(super) written: Mutex<Vec<String>>,
}

impl Flaky {
    pub(super) fn new(rows: &MemoryState, odds: Option<u64>, dice: Dice) -> Self {
        Self { rows: rows.clone(), odds, dice: dice.into(), written: Mutex::default() }
    }

    fn reach(&self) -> io::Result<()> {
        let fails = self.odds.is_some_and(|odds| self.dice.lock().one_in(odds));
        if fails { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

impl StateStore for Flaky {
    fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
        self.reach().and_then(|()| self.rows.get(table, key))
    }

    fn list(&self, table: &str) -> io::Result<Vec<Row>> {
        self.reach().and_then(|()| self.rows.list(table))
    }

    fn swap(
        &self,
        table: &str,
        key: &str,
        expected: Option<u64>,
        value: Option<&[u8]>,
    ) -> io::Result<Option<u64>> {
        self.reach()?;
        let version = self.rows.swap(table, key, expected, value)?;
        self.written.lock().extend(version.filter(|_| table == "members").map(|_| key.into()));
        self.reach().map(|()| version)
    }
}
