//! The scheduler's calls about nodes and their workers.

use super::Scheduler;
use super::requests::{AddNode, ChangeNode, NodeChange};
use crate::model::status::NodeStatus;
use crate::model::{Command, ContainerId, Error, Name, Node, Resources};
use crate::node::Heartbeat;
use crate::protocol::{Envelope, ToNode};

/// Where a host's list of running containers differed from the scheduler's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reconciled {
    /// Containers that the host left out. They have ended.
    pub ended: Vec<ContainerId>,
    /// Containers that the scheduler does not have on the node. Stop them, or adopt them.
    pub unknown: Vec<ContainerId>,
}

impl Scheduler {
    /// Adds a node, brings back a lost one, or restates a live one, which keeps its containers.
    pub fn add_node(&mut self, name: &str, node: impl Into<Node>) -> Result<(), Error> {
        self.request(AddNode { name: Name::new(name), node: node.into() })
    }

    /// Changes a node's size. Containers that no longer fit run on.
    pub fn resize_node(&mut self, name: &str, size: impl Into<Resources>) -> Result<(), Error> {
        self.request(ChangeNode::new(name, NodeChange::Resize(size.into())))
    }

    /// Resizes a node to what its containers hold plus `free`, in the resources that `free` names.
    pub fn set_free(&mut self, name: &str, free: impl Into<Resources>) -> Result<(), Error> {
        let node = self.node(name).ok_or_else(|| Error::UnknownNode(name.into()))?;
        let mut size: Resources = node.size.iter().filter(|&(_, amount)| amount > 0).collect();
        for (resource, amount) in free.into().iter() {
            size.set(resource, node.used.get(resource).saturating_add(amount));
        }
        self.resize_node(name, size)
    }

    /// Moves a node and its containers to a label's partition; `""` is the unlabelled one.
    pub fn relabel_node(&mut self, name: &str, label: &str) -> Result<(), Error> {
        self.request(ChangeNode::new(name, NodeChange::Relabel(label.into())))
    }

    /// Stops grants on a node, or lets them go on. Its containers run on.
    pub fn drain_node(&mut self, name: &str, draining: bool) -> Result<(), Error> {
        self.request(ChangeNode::new(name, NodeChange::Drain(draining)))
    }

    /// Removes a node and ends its containers.
    pub fn remove_node(&mut self, name: &str) -> Result<(), Error> {
        self.request(ChangeNode::new(name, NodeChange::Remove))
    }

    /// Takes a worker's report. It brings back a node that was lost.
    pub fn heartbeat(&mut self, name: &str, heartbeat: Heartbeat) -> Result<(), Error> {
        let id = self.machines.directory.find(name)?;
        self.send(Envelope::Node(id, ToNode::Host(Box::new(heartbeat.into()))));
        Ok(())
    }

    /// The numbered commands that a node's worker has yet to acknowledge, oldest first.
    pub fn commands(&mut self, name: &str) -> Result<Vec<(u64, Command)>, Error> {
        self.settle();
        let node = &self.machines.nodes[self.machines.directory.find(name)?.index()];
        Ok(node.commands().map(|(number, command)| (number, command.clone())).collect())
    }

    /// Takes the names of the nodes whose workers have been told to stop a container since the last call. A host
    /// that launches containers as it hears of their grants need read the commands of no others.
    pub fn stopping_nodes(&mut self) -> Vec<String> {
        self.settle();
        let nodes = std::mem::take(&mut self.stopping).into_iter();
        nodes.filter_map(|id| self.machines.nodes[id.index()].name()).map(String::from).collect()
    }

    /// States all that runs on a node. It counts as a healthy heartbeat.
    pub fn reconcile(
        &mut self,
        name: &str,
        running: impl IntoIterator<Item = ContainerId>,
    ) -> Result<Reconciled, Error> {
        self.settle();
        let node = self.machines.directory.find(name)?;
        let mut ended = self.machines.allocator.containers_on(node);
        let mut unknown: Vec<_> = running.into_iter().collect();
        self.heartbeat(name, Heartbeat::new().running(unknown.iter().copied()))?;
        let left = self.machines.allocator.containers_on(node);
        ended.retain(|container| left.binary_search(container).is_err());
        unknown.retain(|container| left.binary_search(container).is_err());
        Ok(Reconciled { ended, unknown })
    }

    /// One node.
    pub fn node(&self, name: &str) -> Option<NodeStatus> {
        self.machines.allocator.node_status(self.machines.directory.find(name).ok()?)
    }
}
