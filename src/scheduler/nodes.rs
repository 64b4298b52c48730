//! The scheduler's calls about nodes and their workers.

use super::Scheduler;
use crate::model::status::NodeStatus;
use crate::model::{CallId, Command, ContainerId, Error, Name, Node, NodeId, Resources};
use crate::node::Heartbeat;
use crate::protocol::{Envelope, NodeCall, ToNode};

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
        let (name, node) = (Name::new(name), node.into());
        Error::check_name("a node's name", &name)?;
        node.check()?;
        let call = self.next_call();
        let id = self.machines.directory.register(&name, call)?;
        let reply = self.send(letter(id, NodeCall::Register { call, name, node }));
        reply.expect("a call is answered once no message is in flight").map(drop)
    }

    /// Changes a node's size. Containers that no longer fit run on.
    pub fn resize_node(&mut self, name: &str, size: impl Into<Resources>) -> Result<(), Error> {
        let size = size.into();
        size.check()?;
        self.call_node(name, |call| NodeCall::Resize { call, size })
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
        Error::check_text("a node's label", label)?;
        self.call_node(name, |call| NodeCall::Relabel { call, label: Name::new(label) })
    }

    /// Stops grants on a node, or lets them go on. Its containers run on.
    pub fn drain_node(&mut self, name: &str, draining: bool) -> Result<(), Error> {
        self.call_node(name, |call| NodeCall::Drain { call, draining })
    }

    /// Removes a node and ends its containers.
    pub fn remove_node(&mut self, name: &str) -> Result<(), Error> {
        self.call_node(name, |call| NodeCall::Remove { call })
    }

    /// Takes a worker's report. It brings back a node that was lost.
    pub fn heartbeat(&mut self, name: &str, heartbeat: Heartbeat) -> Result<(), Error> {
        let id = self.machines.directory.find(name)?;
        self.send(letter(id, heartbeat.into()));
        Ok(())
    }

    /// The numbered commands that a node's worker has yet to acknowledge, oldest first.
    pub fn commands(&mut self, name: &str) -> Result<Vec<(u64, Command)>, Error> {
        self.settle();
        let node = &self.machines.nodes[self.machines.directory.find(name)?.index()];
        Ok(node.commands().map(|(number, command)| (number, command.clone())).collect())
    }

    /// States all that runs on a node. It counts as a healthy heartbeat.
    pub fn reconcile(
        &mut self,
        name: &str,
        running: impl IntoIterator<Item = ContainerId>,
    ) -> Result<Reconciled, Error> {
        self.settle();
        let at = self.machines.directory.find(name)?.index();
        let mut ended = self.machines.nodes[at].containers();
        let mut unknown: Vec<_> = running.into_iter().collect();
        self.heartbeat(name, Heartbeat::new().running(unknown.iter().copied()))?;
        let node = &self.machines.nodes[at];
        ended.retain(|&container| !node.runs(container));
        unknown.retain(|&container| !node.runs(container));
        Ok(Reconciled { ended, unknown })
    }

    /// One node.
    pub fn node(&self, name: &str) -> Option<NodeStatus> {
        self.machines.allocator.node_status(self.machines.directory.find(name).ok()?)
    }

    fn call_node(
        &mut self,
        name: &str,
        call: impl FnOnce(CallId) -> NodeCall,
    ) -> Result<(), Error> {
        let node = self.machines.directory.find(name)?;
        self.call(|id| letter(node, call(id))).map(drop)
    }
}

fn letter(node: NodeId, call: NodeCall) -> Envelope {
    Envelope::Node(node, ToNode::Host(Box::new(call)))
}
