//! The home of each submission's key, so that a repeat through any router meets the first app.
//!
//! A router writes the row before each forward. The home removes it once it knows no app of that
//! key, and the row has gone unwritten for far longer than a forward can take.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::federation::StateStore;
use crate::model::Name;
use crate::model::federation::MemberList;

const TABLE: &str = "homes";
/// The time between a member's sweeps.
pub(crate) const SWEEP: Duration = Duration::from_secs(300);

/// A user, and the key of their submission.
pub(crate) type Key = (Name, Name);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Home {
    pub(crate) name: Name,
    pub(crate) number: u32,
}

impl Home {
    /// Whether a new store has taken the sub-cluster's name. The old one's apps are then gone.
    fn is_replaced(&self, member_list: &MemberList) -> bool {
        member_list.named(&self.name).is_some_and(|member| member.info.number > self.number)
    }
}

/// The key's home, which is `pick` if it had none. For such a new row, also its version.
pub(crate) fn claim(
    state: &(dyn StateStore + 'static),
    key: &Key,
    pick: Option<&Home>,
    member_list: &MemberList,
) -> io::Result<Option<(Home, Option<u64>)>> {
    let (key, mut old) = (serde_json::to_string(key)?, None);
    // Most keys are new, so the first try reads nothing.
    let mut row = if pick.is_some() { None } else { state.get(TABLE, &key)? };
    loop {
        if let Some(row) = &row {
            old = Some(row.read::<Home>()?).filter(|home| !home.is_replaced(member_list));
        }
        let Some(home) = old.as_ref().or(pick) else { return Ok(None) };
        if let Some(version) = state.put((TABLE, &key), row.map(|row| row.version), home)? {
            return Ok(Some((home.clone(), old.is_none().then_some(version))));
        }
        (row, old) = (state.get(TABLE, &key)?, None);
    }
}

/// Frees a key whose only submission was refused, unless another has come since.
pub(crate) fn release(state: &dyn StateStore, key: &Key, version: u64) -> io::Result<()> {
    state.swap(TABLE, &serde_json::to_string(key)?, Some(version), None).map(drop)
}

/// Removes the rows of this member, or of one that is gone, that have no app and are among the
/// `suspects` of its last sweep. Gives the suspects for the next.
pub(crate) fn sweep(
    state: &dyn StateStore,
    (number, member_list): (u32, &MemberList),
    has_app: impl Fn(&Key) -> bool,
    suspects: &BTreeSet<(String, u64)>,
) -> io::Result<BTreeSet<(String, u64)>> {
    let mut next = BTreeSet::new();
    for row in state.list(TABLE)? {
        let home: Home = row.read()?;
        if member_list.numbered(home.number).is_none()
            || home.number == number && !has_app(&serde_json::from_str(&row.key)?)
        {
            let suspect = (row.key, row.version);
            if suspects.contains(&suspect) {
                state.swap(TABLE, &suspect.0, Some(suspect.1), None)?;
            } else {
                next.insert(suspect);
            }
        }
    }
    Ok(next)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::federation::MemoryState;
    use crate::model::SubClusterState;
    use crate::model::federation::{Peer, SubClusterInfo};

    #[test]
    fn a_row_lasts_as_long_as_its_app_or_its_repeats() {
        let member = |name: &str, number| Peer {
            info: SubClusterInfo { name: name.into(), number, ..SubClusterInfo::default() }.into(),
            state: SubClusterState::Running,
        };
        let mut member_list =
            MemberList { members: vec![member("east", 1), member("west", 2)], round: 0 };
        let state = &MemoryState::default();
        let [east, west] =
            [("east", 1), ("west", 2)].map(|(name, number)| Home { name: name.into(), number });
        let home = |key: &str, pick, member_list: &MemberList| {
            claim(state, &("ann".into(), key.into()), pick, member_list)
                .unwrap()
                .map(|claimed| claimed.0.number)
        };
        let swept = |member_list: &MemberList, suspects| {
            sweep(state, (1, member_list), |key| key.1 == "live", &suspects).unwrap()
        };
        for key in ["live", "forgotten", "repeated"] {
            assert_eq!(home(key, Some(&east), &member_list), Some(1));
        }
        assert_eq!(home("elsewhere", Some(&west), &member_list), Some(2));
        let suspects = swept(&member_list, BTreeSet::new());
        assert_eq!(home("repeated", Some(&west), &member_list), Some(1));
        swept(&member_list, suspects);
        let left =
            ["live", "forgotten", "repeated", "elsewhere"].map(|key| home(key, None, &member_list));
        assert_eq!(left, [Some(1), None, Some(1), Some(2)]);

        member_list.members[1] = member("west", 3);
        assert_eq!(home("elsewhere", None, &member_list), None);
        swept(&member_list, swept(&member_list, BTreeSet::new()));
        assert_eq!(state.list(TABLE).unwrap().len(), 1);
    }
}
