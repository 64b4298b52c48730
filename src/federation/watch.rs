//! Reads the members' rows, and times their silences. Only the reader's own clock is used.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{StateStore, Table};
use crate::model::federation::{Board, Card, Member};
use crate::model::{HashMap, Name, SubClusterState, Time};

/// A [`Card`] for each sub-cluster, by name.
pub(super) const MEMBERS: &str = "members";
/// The nodes of each sub-cluster with their racks, by its name.
pub(super) const ROLLS: &str = "nodes";

/// A member is silent after this many missed beats, and no sooner than a busy host may stall.
const SILENCE: (u32, Duration) = (4, Duration::from_secs(2));

#[derive(Default)]
pub(crate) struct Watch {
    seen: HashMap<String, Seen>,
    last_read: Time,
    round: u64,
}

struct Seen {
    card: Arc<Card>,
    version: u64,
    /// When this version was first read, which is after it was written.
    since: Time,
    /// Whether it has beaten in this round.
    fresh: bool,
}

impl Watch {
    pub(crate) fn read(
        &mut self,
        state: &dyn StateStore,
        clock: &dyn Fn() -> Time,
    ) -> io::Result<Board> {
        let rows = state.list(MEMBERS)?;
        let (now, mut seen) = (clock(), HashMap::default());
        for row in rows {
            let own = match self.seen.remove(&row.key).filter(|old| old.version == row.version) {
                // What kept this reader from the store may have kept the member from it too.
                Some(old) if now - self.last_read > old.card.lost_after / 4 => {
                    Seen { since: now, ..old }
                }
                Some(old) => old,
                None => Seen {
                    card: Arc::new(row.read()?),
                    version: row.version,
                    since: now,
                    fresh: true,
                },
            };
            seen.insert(row.key, own);
        }
        (self.seen, self.last_read) = (seen, now);
        if self.seen.values().all(|own| own.fresh || own.card.lost) {
            self.round += 1;
            self.seen.values_mut().for_each(|own| own.fresh = false);
        }
        let mut members: Vec<_> = self.seen.values().map(|own| own.member(now)).collect();
        members.sort_by_key(|member| member.card.number);
        Ok(Board { members, round: self.round })
    }

    /// Marks as lost each member that was silent for its whole time. One that beats first wins.
    pub(super) fn fence(&self, state: &(dyn StateStore + 'static)) -> io::Result<()> {
        let overdue = |own: &&Seen| self.last_read - own.since >= own.card.lost_after;
        let mut overdue: Vec<_> = self.seen.values().filter(overdue).collect();
        overdue.sort_by_key(|own| own.card.number);
        for Seen { card, version, .. } in overdue.into_iter().filter(|own| !own.card.lost) {
            let fenced = Card { lost: true, incarnation: card.incarnation + 1, ..(**card).clone() };
            if state.put((MEMBERS, &card.name), Some(*version), &fenced)?.is_some() {
                tracing::warn!(sub_cluster = ?card.name, "fenced after {:?}", card.lost_after);
            }
        }
        Ok(())
    }
}

impl Seen {
    fn member(&self, now: Time) -> Member {
        let state = if self.card.lost {
            SubClusterState::Lost
        } else if now - self.since > SILENCE.1.max(self.card.beat.saturating_mul(SILENCE.0)) {
            SubClusterState::Silent
        } else {
            SubClusterState::Running
        };
        Member { card: self.card.clone(), state }
    }
}

/// The nodes that have registered with each member.
#[derive(Default)]
pub(crate) struct Rolls {
    tables: HashMap<Name, (u64, Arc<Table>)>,
    /// The members and versions that were last given.
    given: Vec<(u32, u64)>,
}

impl Rolls {
    /// A table for each member, if any has changed. Those of lost members come last, so that a node
    /// that has moved on from one is found where it is now.
    pub(crate) fn follow(
        &mut self,
        state: &dyn StateStore,
        board: &Board,
    ) -> io::Result<Option<Vec<Arc<Table>>>> {
        let mut cards: Vec<_> = board.members.iter().map(|member| &member.card).collect();
        cards.sort_by_key(|card| card.lost);
        let versions: Vec<_> = cards.iter().map(|card| (card.number, card.roll)).collect();
        if versions == self.given {
            return Ok(None);
        }
        for card in &cards {
            if self.tables.get(&card.name).is_none_or(|&(version, _)| version != card.roll) {
                let roll = state.get(ROLLS, &card.name)?.map(|row| row.read()).transpose()?;
                let (roll, mut table): (Vec<(Name, Name)>, _) =
                    (roll.unwrap_or_default(), Table::builder());
                roll.iter().for_each(|(node, rack)| drop(table.insert(node, &card.name, rack)));
                self.tables.insert(card.name.clone(), (card.roll, Arc::new(table.build())));
            }
        }
        self.given = versions;
        Ok(Some(cards.iter().map(|card| self.tables[&card.name].1.clone()).collect()))
    }
}
