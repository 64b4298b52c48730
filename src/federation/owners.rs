//! Which sub-cluster a node belongs to. Each node has a row, which a sub-cluster writes before it
//! adds the node and removes after it has removed the node.
//!
//! A lost sub-cluster may only be cut off from the state store, and still grant. So its node can be taken
//! only by a worker, which has then left it, or once an operator has forgotten the sub-cluster.
//!
//! The owner can return during a takeover. So the taker marks the row,
//! then sees that the owner is still lost, and only then writes its own name. The owner publishes
//! its info, and then rewrites each marked row. One of those two writes fails.

use std::io;

use serde::{Deserialize, Serialize};

use super::StateStore;
use super::watch::MEMBERS;
use crate::model::federation::SubClusterInfo;
use crate::model::{Error, HashMap, Name};

/// An [`Owner`] for each node, by its name.
const OWNERS: &str = "owners";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    name: Name,
    number: u32,
    /// Whether another sub-cluster has begun to take the node.
    contested: bool,
    /// Whether the node was added with no worker.
    #[serde(default)]
    workerless: bool,
}

impl Owner {
    pub(crate) fn of(info: &SubClusterInfo) -> Self {
        Self { name: info.name.clone(), number: info.number, contested: false, workerless: false }
    }

    /// `None` once it is forgotten, or replaced by a new store.
    fn info(&self, state: &dyn StateStore) -> io::Result<Option<SubClusterInfo>> {
        let info =
            state.get(MEMBERS, &self.name)?.map(|row| row.read::<SubClusterInfo>()).transpose()?;
        Ok(info.filter(|info| info.number == self.number))
    }

    pub(crate) fn is_present(&self, state: &dyn StateStore) -> io::Result<bool> {
        Ok(self.info(state)?.is_some_and(|info| !info.lost))
    }

    /// Makes a node its own, unless another sub-cluster may still use it. It always
    /// writes, so that a deposed leader's late [`release`](Self::release) fails.
    pub(crate) fn claim(
        &self,
        state: &(dyn StateStore + 'static),
        node: &str,
        has_worker: bool,
    ) -> io::Result<Result<(), Error>> {
        Self { workerless: !has_worker, ..self.clone() }.write(state, node, has_worker)
    }

    /// `moved` is whether a worker has brought the node here.
    fn write(
        &self,
        state: &(dyn StateStore + 'static),
        node: &str,
        moved: bool,
    ) -> io::Result<Result<(), Error>> {
        loop {
            let row = state.get(OWNERS, node)?;
            let mut version = row.as_ref().map(|row| row.version);
            let owner = row.map(|row| row.read::<Self>()).transpose()?;
            if let Some(owner) = owner.filter(|owner| owner.number != self.number) {
                if let Some(info) =
                    owner.info(state)?.filter(|info| !(info.lost && moved && !owner.workerless))
                {
                    let remedy = match info.lost {
                        true => "it is lost but may still grant, so stop it and `forget` it first",
                        false => "remove it there first",
                    };
                    return Ok(Err(Error::Invalid(format!(
                        "node {node:?} belongs to sub-cluster {:?}; {remedy}",
                        owner.name
                    ))));
                }
                let marked = Self { contested: true, ..owner };
                version = state.put((OWNERS, node), version, &marked)?;
                if version.is_none() || marked.is_present(state)? {
                    continue;
                }
            }
            if state.put((OWNERS, node), version, self)?.is_some() {
                return Ok(Ok(()));
            }
        }
    }

    /// Gives up a node, if it is its own and `is_gone` then says that its removal is stored.
    pub(crate) fn release(
        &self,
        state: &dyn StateStore,
        node: &str,
        is_gone: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        if let Some(row) = state.get(OWNERS, node)?
            && row.read::<Self>()?.number == self.number
            && is_gone()
        {
            state.swap(OWNERS, node, Some(row.version), None)?;
        }
        Ok(())
    }

    /// Claims the nodes that it has, and gives those that now belong to another. The answer holds
    /// until its next fence, if its info was published before.
    pub(crate) fn settle(
        &self,
        state: &(dyn StateStore + 'static),
        nodes: Vec<Name>,
    ) -> io::Result<Vec<Name>> {
        let rows = if nodes.is_empty() { Vec::new() } else { state.list(OWNERS)? };
        let rows: HashMap<_, _> = rows.iter().map(|row| (row.key.as_str(), row)).collect();
        let mut taken = Vec::new();
        for node in nodes {
            let owner = rows.get(node.as_str()).map(|row| row.read::<Self>()).transpose()?;
            let row = Self {
                workerless: owner.as_ref().is_some_and(|row| row.workerless),
                ..self.clone()
            };
            if owner.as_ref() != Some(&row) && row.write(state, &node, false)?.is_err() {
                taken.push(node);
            }
        }
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use parking_lot::Mutex;

    use super::*;
    use crate::federation::{MemoryState, Row};

    fn info(number: u32, lost: bool) -> SubClusterInfo {
        SubClusterInfo {
            name: number.to_string().into(),
            number,
            lost,
            ..SubClusterInfo::default()
        }
    }

    fn publish(state: &(dyn StateStore + 'static), info: &SubClusterInfo) {
        state.update((MEMBERS, &info.name), |_| Ok(info)).unwrap();
    }

    /// Sub-cluster 1 returns just before the call at which `calls` reaches 0.
    struct Returning {
        rows: MemoryState,
        calls: AtomicU32,
        kept: Mutex<Option<bool>>,
    }

    impl Returning {
        fn step(&self) -> &MemoryState {
            if self.calls.fetch_sub(1, SeqCst) == 0 {
                publish(&self.rows, &info(1, false));
                let taken = Owner::of(&info(1, false)).settle(&self.rows, vec!["n".into()]);
                *self.kept.lock() = Some(taken.unwrap().is_empty());
            }
            &self.rows
        }
    }

    impl StateStore for Returning {
        fn get(&self, table: &str, key: &str) -> io::Result<Option<Row>> {
            self.step().get(table, key)
        }

        fn list(&self, table: &str) -> io::Result<Vec<Row>> {
            self.step().list(table)
        }

        fn swap(
            &self,
            table: &str,
            key: &str,
            expected: Option<u64>,
            value: Option<&[u8]>,
        ) -> io::Result<Option<u64>> {
            self.step().swap(table, key, expected, value)
        }
    }

    #[test]
    fn a_node_leaves_a_lost_owner_only_with_its_worker() {
        for (before, after) in [(true, true), (true, false), (false, true), (false, false)] {
            let rows = MemoryState::default();
            Owner::of(&info(1, false)).claim(&rows, "n", before).unwrap().unwrap();
            publish(&rows, &info(1, true));
            let taken = Owner::of(&info(2, false)).claim(&rows, "n", after).unwrap();
            assert_eq!(taken.is_ok(), before && after);
        }
    }

    #[test]
    fn one_has_the_node_at_whatever_step_of_a_takeover_its_owner_returns() {
        let taken_at = |step: u32| {
            let rows = MemoryState::default();
            Owner::of(&info(1, false)).claim(&rows, "n", true).unwrap().unwrap();
            [info(1, true), info(2, false)].iter().for_each(|info| publish(&rows, info));
            let state = Returning { rows, calls: step.into(), kept: None.into() };
            let taken = Owner::of(&info(2, false)).claim(&state, "n", true).unwrap().is_ok();
            while state.kept.lock().is_none() {
                state.step();
            }
            assert_eq!(*state.kept.lock(), Some(!taken), "at step {step}");
            taken
        };
        let outcomes: Vec<_> = (0..8).map(taken_at).collect();
        assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
    }
}
