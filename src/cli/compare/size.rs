//! A cluster of another size, with the same mix of nodes.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use smol_str::format_smolstr;

use crate::config::Diagnostic;
use crate::model::{Name, Node, limits};
use crate::sim::Workload;

#[derive(Clone, Copy)]
pub(super) enum ClusterSize {
    Nodes(usize),
    Percent(f64),
}

impl FromStr for ClusterSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.trim().starts_with(|c: char| c.is_ascii_digit());
        let size = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Nodes),
        };
        size.filter(|_| digits).ok_or("expected a number of nodes, or a part such as 80% or 120%")
    }
}

impl ClusterSize {
    /// Each kind of node, by label and size, keeps its part of the cluster. Nodes that events name
    /// are the last to go.
    pub(super) fn nodes(self, workload: &Workload) -> Result<Vec<(Name, Node)>, Diagnostic> {
        let nodes: Vec<_> = workload.nodes().collect();
        let wanted = match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => (nodes.len() as f64 * percent / 100.0).round() as usize,
        };
        if nodes.is_empty() {
            let error = Diagnostic::error(None, "--size has no nodes to scale");
            return Err(error.with_fix("give them with --nodes"));
        } else if !(1..=limits::NODES).contains(&wanted) {
            let most = limits::NODES;
            let message = format!("--size gives {wanted} nodes; a cluster has 1 to {most}");
            return Err(Diagnostic::error(None, message));
        }
        let events = workload.file.events.iter();
        let named: HashSet<_> = events
            .flat_map(|event| {
                event
                    .remove_node
                    .iter()
                    .chain(event.relabel.iter().map(|r| &r.node))
                    .chain(event.resize.iter().map(|r| &r.node))
            })
            .collect();
        let mut kinds = BTreeMap::<_, Vec<usize>>::new();
        for (at, (_, node)) in nodes.iter().enumerate() {
            kinds.entry((&node.label, node.size.to_string())).or_default().push(at);
        }
        // Each copy of each node gets the scale at which it is due, and the earliest are taken.
        let mut copies = Vec::new();
        for kind in kinds.values_mut() {
            kind.sort_by_key(|&at| !named.contains(&nodes[at].0));
            for turn in 0..kind.len() * (wanted / nodes.len() + 2) {
                let due = (turn as f64 + 0.5) / kind.len() as f64;
                copies.push((due, turn / kind.len(), kind[turn % kind.len()]));
            }
        }
        copies.sort_by(|a, b| a.0.total_cmp(&b.0));
        copies.truncate(wanted);
        copies.sort_by_key(|&(_, copy, at)| (copy, at));
        let node = |(_, copy, at): (f64, usize, usize)| match (copy, nodes[at].clone()) {
            (0, original) => original,
            (_, (name, node)) => (format_smolstr!("{name}+{copy}"), node),
        };
        Ok(copies.into_iter().map(node).collect())
    }
}
