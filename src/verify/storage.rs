//! The records of seeded runs go through the real journal, onto a store that fails.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::dice::Dice;
use super::faults::play;
use super::seeds::{chosen, try_all};
use super::world::Watch;
use crate::model::record::{Fact, Saved};
use crate::store::entry::Entry;
use crate::store::journal::Journal;
use crate::store::{Change, Memory, Store, StoreError, Visit};

/// Fails after some writes. As with a real disk, the write that fails may be there or not.
struct Failing {
    rows: Memory,
    good_writes: u64,
    keeps_the_last: bool,
}

impl Store for Failing {
    fn read(&mut self, visit: &mut Visit<'_>) -> Result<(), StoreError> {
        self.rows.read(visit)
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let fails = self.good_writes == 0;
        self.good_writes = self.good_writes.wrapping_sub(1);
        if !fails || self.keeps_the_last {
            self.rows.write(changes)?;
        }
        if fails { Err(StoreError::Unavailable("a seeded fault".into())) } else { Ok(()) }
    }
}

fn open(rows: &Memory, dice: &mut Dice) -> Arc<Journal> {
    loop {
        let (good_writes, keeps_the_last) = (dice.roll(0, 12), dice.one_in(2));
        let store = Box::new(Failing { rows: rows.clone(), good_writes, keeps_the_last });
        match Journal::with_slack(store, true, dice.pick(&[0, 2000, 1 << 20])) {
            Ok(journal) => return journal,
            Err(error) => assert_eq!(error.to_string(), "a seeded fault"),
        }
    }
}

fn contents(journal: &Journal) -> Vec<Entry> {
    let mut entries = Vec::new();
    journal.ledger().snapshot(|entry| entries.push(entry));
    entries
}

#[test]
fn a_failing_store_keeps_whole_commits() {
    try_all("a_failing_store", chosen(60), |seed| {
        let log = play(seed, &BTreeSet::new(), Watch::default()).log;
        let (rows, mut dice) = (Memory::default(), Dice::new(seed, 0));
        let (mut journal, mut stored, mut rest) =
            (open(&rows, &mut dice), Saved::default(), &log[..]);
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(rest.len().min(dice.roll(1, 12) as usize));
            let mut next = stored.clone();
            next.extend(batch.iter().cloned());
            let entries = || batch.iter().map(|record| Entry::Fact(record.0.clone()));
            let before = contents(&journal);
            if journal.commit(entries()).is_err() {
                assert_eq!(contents(&journal), before, "clients can read what is not stored");
                assert!(journal.commit(entries()).is_err(), "it writes on after a failure");
                journal = open(&rows, &mut dice);
                if contents(&journal) == before {
                    continue;
                }
            }
            assert_eq!(journal.ledger().saved, next);
            (stored, rest) = (next, later);
        }
        let restarted = open(&rows, &mut dice);
        assert_eq!(contents(&restarted), contents(&journal));
        let ledger = restarted.ledger();
        let kept: usize = ledger.apps.values().map(|page| page.account.unread.len()).sum();
        assert_eq!(kept, log.iter().filter(|record| matches!(record.0, Fact::Event(_))).count());
        let held: usize = ledger.apps.values().map(|page| page.containers.len()).sum();
        assert_eq!(held, stored.containers.len());
    });
}
