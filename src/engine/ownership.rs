//! Keeps a sub-cluster's nodes in line with the state store, which says whose each node is.
//!
//! The beating thread makes every claim and release, one at a time, so none overtakes another.

use std::io;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::Wait;
use super::shared::Shared;
use crate::federation::{Owner, StateStore, unreachable};
use crate::model::record::Saved;
use crate::model::{Error, Name, Node};
use crate::protocol::{Answer, NodeCall};

/// A node to add, or with `None` to give up, and who waits for that.
pub(super) struct Request(Name, Option<Node>, oneshot::Sender<Result<(), Error>>);

pub(super) type Requests = mpsc::UnboundedSender<Request>;

pub(super) struct Ownership {
    owner: Owner,
    state: Arc<dyn StateStore>,
    pub(super) requests: Requests,
    pub(super) inbox: mpsc::UnboundedReceiver<Request>,
    /// The incarnation in which it last made sure of all its nodes.
    settled: Option<u64>,
}

impl Shared {
    /// Has the beating thread claim and add a node or, with `None`, give up one that is gone.
    pub(super) async fn change_owner(&self, name: Name, node: Option<Node>) -> Result<(), Error> {
        let Some(requests) = &self.ownership else { return Ok(()) };
        let (reply, answer) = oneshot::channel();
        drop(requests.send(Request(name, node, reply)));
        self.unless_halted(answer).await?.unwrap_or_else(|_| Err(self.error()))
    }
}

impl Ownership {
    pub(super) fn new(owner: Owner, state: Arc<dyn StateStore>) -> Self {
        let (requests, inbox) = mpsc::unbounded_channel();
        Self { owner, state, requests, inbox, settled: None }
    }

    /// The stored nodes that others have taken while it was lost.
    pub(super) fn taken(&self, saved: &Saved) -> Result<Vec<Name>, Error> {
        if self.owner.is_present(&*self.state).map_err(unreachable)? {
            return Ok(Vec::new());
        }
        self.owner.settle(&*self.state, saved.nodes.keys().cloned().collect()).map_err(unreachable)
    }

    pub(super) fn serve(&self, Request(name, node, reply): Request, shared: &Shared) {
        let outcome = match node {
            Some(node) => self.add(name, node, shared),
            None => self.release(&name, shared),
        };
        drop(reply.send(outcome));
    }

    fn add(&self, name: Name, node: Node, shared: &Shared) -> Result<(), Error> {
        // With no info, it would not keep the node from others.
        self.settled
            .ok_or_else(|| unreachable(io::Error::other("this sub-cluster has yet to join")))?;
        self.owner.claim(&*self.state, &name, node.worker.is_some()).map_err(unreachable)??;
        let added = shared.register(name.clone(), node, true).wait();
        added.inspect_err(|_| drop(self.release(&name, shared)))
    }

    fn release(&self, name: &Name, shared: &Shared) -> Result<(), Error> {
        let own = name.clone();
        let gone = shared.call(move |post, caller| {
            let back = post.directory.find(&own).map(|_| Error::Invalid("it is back".into()));
            post.confirm(caller, back.map_or(Ok(Answer::Done), Err));
        });
        self.owner.release(&*self.state, name, || gone.wait().is_ok()).map_err(unreachable)
    }

    /// After a start or a fence, removes the nodes that now belong to another sub-cluster.
    pub(super) fn settle(&mut self, incarnation: Option<u64>, shared: &Shared) -> io::Result<()> {
        if self.settled == incarnation {
            return Ok(());
        }
        let nodes = shared.call(|post, caller| {
            caller.answer(&post.shared, Ok(post.directory.names().cloned().collect()));
        });
        for name in self.owner.settle(&*self.state, nodes.wait().map_err(io::Error::other)?)? {
            tracing::warn!(node = ?name, "removing a node that another sub-cluster has taken");
            match shared.command_node(&name, |call| NodeCall::Remove { call }).wait() {
                Ok(()) | Err(Error::UnknownNode(_)) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        self.settled = incarnation;
        Ok(())
    }
}
