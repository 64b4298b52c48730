//! Reads the members' rows, and times their silences. Only the reader's own clock is used.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{StateStore, Table};
use crate::model::federation::{MemberList, Peer, SubClusterInfo};
use crate::model::{HashMap, Name, SubClusterState, Time};

/// A [`SubClusterInfo`] for each sub-cluster, by name.
pub(super) const MEMBERS: &str = "members";
/// The nodes of each sub-cluster with their racks, by its name.
pub(super) const NODE_LISTS: &str = "nodes";

/// A member is silent after this many missed heartbeats, and no sooner than a busy host may stall.
const SILENCE: (u32, Duration) = (4, Duration::from_secs(2));

#[derive(Default)]
pub(crate) struct Watch {
    seen: HashMap<String, Seen>,
    last_read: Time,
    round: u64,
}

struct Seen {
    info: Arc<SubClusterInfo>,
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
    ) -> io::Result<MemberList> {
        let rows = state.list(MEMBERS)?;
        let (now, mut seen) = (clock(), HashMap::default());
        for row in rows {
            let sighting = match self.seen.remove(&row.key).filter(|old| old.version == row.version)
            {
                // What kept this reader from the store may have kept the member from it too.
                Some(old) if now - self.last_read > old.info.lost_after / 4 => {
                    Seen { since: now, ..old }
                }
                Some(old) => old,
                None => Seen {
                    info: Arc::new(row.read()?),
                    version: row.version,
                    since: now,
                    fresh: true,
                },
            };
            seen.insert(row.key, sighting);
        }
        (self.seen, self.last_read) = (seen, now);
        if self.seen.values().all(|seen| seen.fresh || seen.info.lost) {
            self.round += 1;
            self.seen.values_mut().for_each(|seen| seen.fresh = false);
        }
        let mut members: Vec<_> = self.seen.values().map(|seen| seen.member(now)).collect();
        members.sort_by_key(|member| member.info.number);
        Ok(MemberList { members, round: self.round })
    }

    /// Marks as lost each member that was silent for its whole time. A heartbeat that is written
    /// first prevents that.
    pub(super) fn fence(&self, state: &(dyn StateStore + 'static)) -> io::Result<()> {
        let overdue = |seen: &&Seen| self.last_read - seen.since >= seen.info.lost_after;
        let mut overdue: Vec<_> = self.seen.values().filter(overdue).collect();
        overdue.sort_by_key(|seen| seen.info.number);
        for Seen { info, version, .. } in overdue.into_iter().filter(|seen| !seen.info.lost) {
            let fenced = SubClusterInfo {
                lost: true,
                incarnation: info.incarnation + 1,
                ..(**info).clone()
            };
            if state.put((MEMBERS, &info.name), Some(*version), &fenced)?.is_some() {
                tracing::warn!(sub_cluster = ?info.name, "fenced after {:?}", info.lost_after);
            }
        }
        Ok(())
    }
}

impl Seen {
    fn member(&self, now: Time) -> Peer {
        let state = if self.info.lost {
            SubClusterState::Lost
        } else if now - self.since > SILENCE.1.max(self.info.beat.saturating_mul(SILENCE.0)) {
            SubClusterState::Silent
        } else {
            SubClusterState::Running
        };
        Peer { info: self.info.clone(), state }
    }
}

/// The nodes that have registered with each member.
#[derive(Default)]
pub(crate) struct NodeLists {
    tables: HashMap<Name, (u64, Arc<Table>)>,
    /// The members and versions that were last given.
    given: Vec<(u32, u64)>,
}

impl NodeLists {
    /// A table for each member, if any has changed. Those of lost members come last, so that a node
    /// that has moved on from one is found where it is now.
    pub(crate) fn follow(
        &mut self,
        state: &dyn StateStore,
        member_list: &MemberList,
    ) -> io::Result<Option<Vec<Arc<Table>>>> {
        let mut members: Vec<_> = member_list.members.iter().map(|member| &member.info).collect();
        members.sort_by_key(|info| info.lost);
        let versions: Vec<_> =
            members.iter().map(|info| (info.number, info.node_list_version)).collect();
        if versions == self.given {
            return Ok(None);
        }
        for info in &members {
            if self
                .tables
                .get(&info.name)
                .is_none_or(|&(version, _)| version != info.node_list_version)
            {
                let nodes = state.get(NODE_LISTS, &info.name)?.map(|row| row.read()).transpose()?;
                let (nodes, mut table): (Vec<(Name, Name)>, _) =
                    (nodes.unwrap_or_default(), Table::builder());
                nodes.iter().for_each(|(node, rack)| drop(table.insert(node, &info.name, rack)));
                self.tables
                    .insert(info.name.clone(), (info.node_list_version, Arc::new(table.build())));
            }
        }
        self.given = versions;
        Ok(Some(members.iter().map(|info| self.tables[&info.name].1.clone()).collect()))
    }
}
