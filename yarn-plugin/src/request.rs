//! One of YARN's requests as an ask.
//!
//! A request has a count for each host and rack that it prefers, and an ask only has their names. So a grant
//! on a place whose count is used up is given back, and the ask is stated again without that place.

use fairweave::{Ask, AskId};

use crate::nodes::Nodes;
use crate::wire::{Locality, Node, Request};

/// Hadoop's name of a rack is a path.
fn is_rack(place: &str) -> bool {
    place.starts_with('/')
}

impl Request {
    pub fn ask_id(&self) -> AskId {
        if self.master { AskId::MASTER } else { AskId(self.id) }
    }

    /// Whether its ask depends on which nodes there are.
    pub fn names_places(&self) -> bool {
        !self.places.is_empty() || !self.avoid.is_empty()
    }

    /// Also forgets the places that are used up, which the ask then does not name.
    pub fn restate(&mut self, nodes: &Nodes, gang: Option<u32>) -> Ask {
        self.places.retain(|_, place| place.count > 0);
        if self.count == 0 {
            return Ask::many(0, self.size.clone());
        }
        // The complement turns YARN's order into ours, and cannot overflow.
        let ask = Ask::many(self.count, self.size.clone()).priority(!self.priority);
        let ask = self.label.iter().fold(ask, Ask::label);
        let ask = gang.into_iter().filter(|_| !self.master).fold(ask, Ask::gang);
        if self.relax && !self.names_places() {
            return ask;
        }
        let hosts: Vec<_> = self.places.keys().filter(|name| !is_rack(name)).collect();
        let racks = self.places.iter().filter(|(name, rack)| is_rack(name) && rack.relax);
        let racks: Vec<_> = racks.map(|(name, _)| name).collect();
        if !self.relax && hosts.is_empty() && racks.is_empty() {
            return Ask::many(0, self.size.clone());
        }
        // A host with no node stands for itself, so that a reason can name it.
        let named = |host| {
            nodes.in_place(host).chain(nodes.in_place(host).next().is_none().then_some(host))
        };
        let ask = ask.nodes(hosts.into_iter().flat_map(named)).racks(racks);
        let ask = ask.avoid(self.avoid.iter().flat_map(|place| nodes.in_place(place)));
        if self.relax { ask } else { ask.strict() }
    }

    /// Whether the ask names a node only by a place that has had its count.
    pub fn is_used_up(&self, node: &Node) -> bool {
        let place = self.places.get(&node.host).or_else(|| self.places.get(&node.rack));
        place.is_some_and(|place| place.count == 0)
    }

    /// Whether the ask holds out for places although all have had their counts.
    pub fn has_only_used_up(&self) -> bool {
        !self.places.is_empty() && self.places.values().all(|place| place.count == 0)
    }

    /// Counts a grant in its places as Hadoop's books will. Those take it as local to a host only if it is local to its rack too.
    pub fn count_grant(&mut self, node: &Node) -> Locality {
        let mut take = |name| {
            let place = self.places.get_mut(name).filter(|place| place.count > 0);
            place.map(|place| place.count -= 1).is_some()
        };
        match (take(&node.host), take(&node.rack)) {
            (true, true) => Locality::Node,
            (false, true) => Locality::Rack,
            (_, false) => Locality::Any,
        }
    }
}
