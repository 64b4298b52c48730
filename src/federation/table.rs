//! The table of nodes and racks, as plain data. `loom-tests` includes this file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use crate::sync::Arc;

/// Which sub-cluster holds each node, and which hold each rack. Names of nodes and racks match in
/// any letter case.
///
/// ```
/// let mut builder = fairweave::federation::Table::builder();
/// builder.insert("Host-1", "east", "rack-1");
/// let table = builder.build();
/// assert_eq!(table.sub_cluster_of_node("HOST-1"), Ok("east"));
/// assert!(table.sub_clusters_of_rack("host-1").is_err());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Table {
    nodes: HashMap<String, String>,
    racks: HashMap<String, BTreeSet<String>>,
    /// More nodes. Of two that have the same one, the earlier wins.
    layers: Vec<Arc<Table>>,
}

/// Collects the nodes of a [`Table`].
#[derive(Clone, Debug, Default)]
pub struct TableBuilder {
    /// Each node's sub-cluster and rack. Racks are derived last, so a replaced entry leaves no trace.
    nodes: HashMap<String, (String, String)>,
}

/// A name that the table does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnknownName {
    /// No node has this name.
    Node(String),
    /// No rack has this name.
    Rack(String),
}

/// The same in every locale.
fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

impl Table {
    /// Starts an empty table.
    pub fn builder() -> TableBuilder {
        TableBuilder::default()
    }

    /// The sub-cluster that holds a node.
    pub fn sub_cluster_of_node(&self, node: &str) -> Result<&str, UnknownName> {
        self.find(&fold(node)).ok_or_else(|| UnknownName::Node(node.into()))
    }

    fn find(&self, folded: &str) -> Option<&str> {
        let direct = self.nodes.get(folded).map(String::as_str);
        direct.or_else(|| self.layers.iter().find_map(|layer| layer.find(folded)))
    }

    /// All of these as one, without copying their nodes.
    pub(crate) fn stack(layers: Vec<Arc<Self>>) -> Self {
        let mut racks = HashMap::<_, BTreeSet<_>>::new();
        for (rack, holders) in layers.iter().flat_map(|layer| &layer.racks) {
            racks.entry(rack.clone()).or_default().extend(holders.iter().cloned());
        }
        Self { nodes: HashMap::new(), racks, layers }
    }

    /// The sub-clusters that hold a node of a rack: at least one.
    pub fn sub_clusters_of_rack(&self, rack: &str) -> Result<&BTreeSet<String>, UnknownName> {
        self.racks.get(&fold(rack)).ok_or_else(|| UnknownName::Rack(rack.into()))
    }

    /// The sub-clusters that hold any node.
    pub fn sub_clusters(&self) -> BTreeSet<&str> {
        self.racks.values().flatten().map(String::as_str).collect()
    }

    /// How many nodes it holds.
    pub fn node_count(&self) -> usize {
        let stacked = self.layers.iter().flat_map(|layer| layer.nodes.keys());
        self.nodes.len() + stacked.collect::<HashSet<_>>().len()
    }
}

/// By hand, since loom's `Arc` has no equality.
impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        let (layers, others) = (self.layers.iter(), other.layers.iter());
        (&self.nodes, &self.racks) == (&other.nodes, &other.racks)
            && layers.map(|layer| &**layer).eq(others.map(|layer| &**layer))
    }
}

impl Eq for Table {}

impl TableBuilder {
    /// Places a node. If it was placed elsewhere before, gives the sub-cluster and rack replaced.
    pub fn insert(
        &mut self,
        node: &str,
        sub_cluster: &str,
        rack: &str,
    ) -> Option<(String, String)> {
        let place = (sub_cluster.trim().to_owned(), fold(rack));
        self.nodes.insert(fold(node), place.clone()).filter(|earlier| *earlier != place)
    }

    /// The table of the nodes as they were last placed.
    pub fn build(self) -> Table {
        let mut table = Table::default();
        for (node, (sub_cluster, rack)) in self.nodes {
            table.racks.entry(rack).or_default().insert(sub_cluster.clone());
            table.nodes.insert(node, sub_cluster);
        }
        table
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "no sub-cluster holds a node named {name:?}"),
            Self::Rack(name) => write!(f, "no sub-cluster holds a rack named {name:?}"),
        }
    }
}

impl std::error::Error for UnknownName {}
