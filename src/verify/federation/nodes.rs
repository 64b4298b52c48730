//! Nodes that register with any member, and the check that none is in two.

use super::fleet::{Fleet, NAMES};
use crate::federation::Owner;
use crate::model::record::Saved;
use crate::model::{Name, Node};

impl Fleet {
    fn owner(&self, at: usize) -> Owner {
        Owner::of(&self.members[at].site.as_ref().expect("it is up").membership.info)
    }

    pub(super) fn add_node(&mut self, at: usize, name: &str, node: Node) {
        let Some(known) = self.reach(at).map(|scheduler| scheduler.node(name).is_some()) else {
            return;
        };
        let free = known || {
            let store = self.store(at);
            self.members[at].settled.is_some()
                && matches!(self.owner(at).claim(&store, name, node.worker.is_some()), Ok(Ok(())))
        };
        if free {
            self.reach(at).map(|scheduler| scheduler.add_node(name, node));
        }
    }

    pub(super) fn remove_node(&mut self, at: usize, name: &str) {
        if self.reach(at).map(|scheduler| scheduler.remove_node(name)).is_some() {
            self.commit(at);
        }
        if self.reach(at).is_some() {
            drop(self.owner(at).release(&self.store(at), name, || true));
        }
    }

    /// Comes after a member has published its info. False if it has yet to be sure of its nodes.
    pub(super) fn settle_nodes(&mut self, at: usize, incarnation: u64) -> bool {
        if self.members[at].settled == Some(incarnation) {
            return true;
        }
        let nodes = self.reach(at).expect("it is awake").status().nodes;
        let nodes = nodes.into_iter().map(|node| Name::from(node.name)).collect();
        let Ok(taken) = self.owner(at).settle(&self.store(at), nodes) else { return false };
        for name in taken {
            self.trace(|| format!("{} gives up {name}", NAMES[at]));
            self.reach(at).expect("it is awake").remove_node(&name).expect("it has the node");
            self.ceded += 1;
        }
        self.members[at].settled = Some(incarnation);
        self.commit(at);
        self.members[at].site.is_some()
    }

    /// Only a member that was fenced, and has had no view since, may have another's node.
    pub(super) fn check_nodes(&self) {
        let members = self.members.iter().filter(|member| !member.outdated);
        let stores: Vec<&Saved> = members.map(|member| &member.saved).collect();
        for name in stores.iter().flat_map(|saved| saved.nodes.keys()) {
            let holders = stores.iter().filter(|saved| saved.nodes.contains_key(name)).count();
            assert_eq!(holders, 1, "{name} belongs to more than one sub-cluster");
        }
    }
}
