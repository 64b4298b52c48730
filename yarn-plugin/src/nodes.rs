//! The nodes, by Java's numbers and by the names that the scheduler and requests use.

use std::collections::BTreeSet;
use std::ops::Index;

use foldhash::HashMap;

use crate::wire::Node;

#[derive(Default)]
pub struct Nodes {
    by_id: HashMap<u32, Node>,
    ids: HashMap<String, u32>,
    /// The names of the nodes of each host and of each rack.
    members: HashMap<String, BTreeSet<String>>,
}

impl Index<u32> for Nodes {
    type Output = Node;

    fn index(&self, id: u32) -> &Node {
        &self.by_id[&id]
    }
}

impl Nodes {
    pub fn get(&self, id: u32) -> Option<&Node> {
        self.by_id.get(&id)
    }

    pub fn id_of(&self, name: &str) -> u32 {
        self.ids[name]
    }

    /// Gives what the node was before.
    pub fn insert(&mut self, node: Node) -> Option<Node> {
        let before = self.remove(node.id);
        for place in [&node.host, &node.rack] {
            self.members.entry(place.clone()).or_default().insert(node.name.clone());
        }
        self.ids.insert(node.name.clone(), node.id);
        self.by_id.insert(node.id, node);
        before
    }

    pub fn remove(&mut self, id: u32) -> Option<Node> {
        let node = self.by_id.remove(&id)?;
        self.ids.remove(&node.name);
        for place in [&node.host, &node.rack] {
            if self
                .members
                .get_mut(place)
                .is_some_and(|names| names.remove(&node.name) && names.is_empty())
            {
                self.members.remove(place);
            }
        }
        Some(node)
    }

    /// The names of the nodes of a host or rack.
    pub fn in_place(&self, place: &String) -> impl Iterator<Item = &String> + use<'_> {
        self.members.get(place).into_iter().flatten()
    }
}
