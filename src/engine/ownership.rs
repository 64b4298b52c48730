//! Makes a sub-cluster's nodes agree with the state store, which says whose each node is.
//!
//! The member's thread makes every change of owner, one at a time, so none overtakes another.

use std::io;
use std::sync::Arc;

use super::client::Client;
use super::wait::Wait;
use crate::federation::{Owner, StateStore, unreachable};
use crate::model::record::Saved;
use crate::model::{Error, Name};
use crate::scheduler::requests::{AddNode, ChangeNode, NodeChange};

pub(super) enum Change {
    /// Becomes a node's owner, and adds it.
    Add(AddNode),
    /// Stops being the owner of a node that was removed.
    GiveUp(Name),
}

pub(super) struct Ownership {
    owner: Owner,
    state: Arc<dyn StateStore>,
    /// The incarnation in which it last made sure of all its nodes.
    settled: Option<u64>,
}

impl Ownership {
    pub(super) fn new(owner: Owner, state: Arc<dyn StateStore>) -> Self {
        Self { owner, state, settled: None }
    }

    /// The stored nodes that others have taken while it was lost.
    pub(super) fn taken(&self, saved: &Saved) -> Result<Vec<Name>, Error> {
        if self.owner.is_present(&*self.state).map_err(unreachable)? {
            return Ok(Vec::new());
        }
        self.owner.settle(&*self.state, saved.nodes.keys().cloned().collect()).map_err(unreachable)
    }

    pub(super) fn change(&self, change: Change, client: &Client) -> Result<(), Error> {
        match change {
            Change::Add(request) => self.add(request, client),
            Change::GiveUp(name) => self.give_up(&name, client),
        }
    }

    fn add(&self, request: AddNode, client: &Client) -> Result<(), Error> {
        // With no info, it would not keep the node from others.
        self.settled
            .ok_or_else(|| unreachable(io::Error::other("this sub-cluster has yet to join")))?;
        let (name, has_worker) = (request.name.clone(), request.node.worker.is_some());
        self.owner.claim(&*self.state, &name, has_worker).map_err(unreachable)??;
        client.add_node(request, true).wait().inspect_err(|_| drop(self.give_up(&name, client)))
    }

    fn give_up(&self, name: &Name, client: &Client) -> Result<(), Error> {
        let node = name.clone();
        let gone = client.call(move |dispatcher, caller| {
            let back =
                dispatcher.directory().find(&node).map(|_| Error::Invalid("it is back".into()));
            dispatcher.confirm(caller, back.map_or(Ok(()), Err));
        });
        self.owner.release(&*self.state, name, || gone.wait().is_ok()).map_err(unreachable)
    }

    /// After a start or a fence, removes the nodes that now belong to another sub-cluster.
    pub(super) fn settle(&mut self, incarnation: Option<u64>, client: &Client) -> io::Result<()> {
        if self.settled == incarnation {
            return Ok(());
        }
        let nodes = client.call(|dispatcher, caller| {
            caller.answer(Ok(dispatcher.directory().names().cloned().collect()));
        });
        for name in self.owner.settle(&*self.state, nodes.wait().map_err(io::Error::other)?)? {
            tracing::warn!(node = ?name, "removing a node that another sub-cluster has taken");
            match client.command(ChangeNode::new(&name, NodeChange::Remove)).wait() {
                Ok(()) | Err(Error::UnknownNode(_)) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        self.settled = incarnation;
        Ok(())
    }
}
