//! One sub-cluster's use of the state store: it takes a number once, and then at each heartbeat
//! writes its sub-cluster info, reads that of the others and fences those that are overdue.

use std::io;

use super::watch::{MEMBERS, NODE_LISTS};
use super::{StateStore, Watch};
use crate::model::federation::{MemberList, Report, SubClusterInfo};
use crate::model::record::Saved;
use crate::model::{Error, Name, Time, limits};

/// The highest number that a sub-cluster has taken.
const LAST_NUMBER: (&str, &str) = ("numbers", "last");
const STATE_STORE: &str = "the federation's state store";

pub(crate) struct Membership {
    /// What the next heartbeat publishes, apart from its report.
    pub(crate) info: SubClusterInfo,
    /// A list of nodes that has yet to be written.
    node_list: Option<Vec<(Name, Name)>>,
    watch: Watch,
}

/// The number of the sub-cluster whose records are `saved`. An empty store takes a new one, so that
/// it reuses no id of a store that it replaces.
pub(crate) fn enrol(
    state: &(dyn StateStore + 'static),
    name: &str,
    saved: Option<&Saved>,
) -> Result<u32, Error> {
    Error::check_name("a sub-cluster's name", name)?;
    let known = match saved.map(|saved| (&saved.federation.joined, saved.last_app)) {
        Some((Some((joined, _)), _)) if joined != name => {
            return Err(Error::Invalid(format!(
                "the store is that of {joined:?}, not of {name:?}"
            )));
        }
        Some((None, 1..)) => {
            let why = "the store has apps from outside the federation; join with a new one";
            return Err(Error::Invalid(why.into()));
        }
        known => known.and_then(|(joined, _)| joined.as_ref()).map(|&(_, number)| number),
    };
    let members = state.list(MEMBERS).map_err(unreachable)?;
    let others = members.iter().filter(|row| row.key != name);
    Error::within("sub-clusters", others.clone().count() + 1, limits::SUB_CLUSTERS)?;
    for row in others {
        if Some(row.read::<SubClusterInfo>().map_err(unreachable)?.number) == known {
            let why = format!("the store is from another federation: {:?} has its number", row.key);
            return Err(Error::Invalid(why));
        }
    }
    let raise = |row: Option<&super::Row>| {
        let last: u32 = row.map_or(Ok(0), super::Row::read)?;
        Ok(known.map_or(last.saturating_add(1), |number| number.max(last)))
    };
    let number = known.unwrap_or(state.update(LAST_NUMBER, raise).map_err(unreachable)?.0);
    let most = limits::SUB_CLUSTER_NUMBERS as usize - 1;
    Error::within("stores that have joined the federation", number as usize, most)?;
    Ok(number)
}

/// Removes a lost sub-cluster from the member list. Its node list stays, in case it was only paused.
pub(crate) fn forget(state: &dyn StateStore, name: &str) -> io::Result<Result<(), Error>> {
    let Some(row) = state.list(MEMBERS)?.into_iter().find(|row| row.key == name) else {
        return Ok(Err(Error::UnknownSubCluster(name.into())));
    };
    if row.read::<SubClusterInfo>()?.lost
        && state.swap(MEMBERS, name, Some(row.version), None)?.is_some()
    {
        return Ok(Ok(()));
    }
    Ok(Err(Error::Invalid(format!(
        "sub-cluster {name:?} is not lost; stop it, and wait until it is"
    ))))
}

pub(crate) fn unreachable(error: io::Error) -> Error {
    Error::Failed(format!("{STATE_STORE}: {error}"))
}

/// Whether the cause of an [`Error::Failed`] is the state store, so that a later try may work.
#[cfg(feature = "server")]
pub(crate) fn is_unreachable(cause: &str) -> bool {
    cause.starts_with(STATE_STORE)
}

impl Membership {
    pub(crate) fn new(info: SubClusterInfo) -> Self {
        Self { info, node_list: None, watch: Watch::default() }
    }

    /// Gives the member list as it was after the report was published, and the time until which nobody
    /// can fence this member.
    pub(crate) fn beat(
        &mut self,
        state: &(dyn StateStore + 'static),
        mut report: Report,
        clock: &dyn Fn() -> Time,
    ) -> io::Result<(MemberList, Time)> {
        let start = clock();
        self.node_list = report.node_list.take().or(self.node_list.take());
        self.info.report = report;
        let published = self.publish(state, start);
        // A member that cannot publish may be waiting for the one that has its name to be fenced.
        let member_list = self.watch.read(state, clock)?;
        self.watch.fence(state)?;
        published.map(|()| (member_list, start + self.info.lost_after / 2))
    }

    fn publish(&mut self, state: &(dyn StateStore + 'static), now: Time) -> io::Result<()> {
        let published = &self.info;
        let next = |row: Option<&super::Row>| {
            let incarnation = match row.map(super::Row::read::<SubClusterInfo>).transpose()? {
                // No link can be left from an earlier row with this incarnation.
                None => now.as_millis(),
                Some(old) if old.lost => old.incarnation,
                Some(old) if old.number != published.number => {
                    let why = "another store is a member under this name, and has yet to be lost";
                    return Err(io::Error::other(why));
                }
                Some(old) if old.report.epoch > published.report.epoch => {
                    return Err(io::Error::other(
                        "a later start of this sub-cluster is the member",
                    ));
                }
                Some(old) => old.incarnation,
            };
            Ok(SubClusterInfo { incarnation, ..published.clone() })
        };
        state.update((MEMBERS, &published.name), next)?;
        if let Some(node_list) = &self.node_list {
            (_, self.info.node_list_version) =
                state.update((NODE_LISTS, &published.name), |_| Ok(node_list))?;
            self.node_list = None;
            return self.publish(state, now);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::federation::MemoryState;

    #[test]
    fn members_and_numbers_stop_at_their_limits() {
        let state: &dyn StateStore = &MemoryState::default();
        for name in (0..limits::SUB_CLUSTERS).map(|at| at.to_string()) {
            let info = SubClusterInfo {
                number: enrol(state, &name, None).unwrap(),
                ..SubClusterInfo::default()
            };
            state.put((MEMBERS, &name), None, &info).unwrap();
        }
        let refusal = |name| enrol(state, name, None).unwrap_err().to_string();
        assert!(refusal("one more").ends_with("limit of 256"));
        state.update(LAST_NUMBER, |_| Ok(9998)).unwrap();
        assert_eq!(enrol(state, "0", None).unwrap(), 9999);
        assert!(refusal("0").ends_with("limit of 9999"));
    }
}
