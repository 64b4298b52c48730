//! The allocator.

use std::sync::Arc;

use crate::config::Config;
use crate::model::record::Saved;
use crate::model::status::{AppStatus, NodeStatus, QueueStatus, Status, Work};
use crate::model::{
    AppId, ContainerId, Error, Name, NodeId, QueueId, ReasonCode, Resources, Time, Vector,
};
use crate::policy::Policies;
use crate::protocol::{Outbox, QueueDefinition, ToAllocator};

/// What an allocator is started with, apart from its config.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) policies: Policies,
    /// Whether it emits records.
    pub(crate) records: bool,
    /// The first part of its container ids.
    pub(crate) sub_cluster: u32,
}

/// A restored node, for its machine. Its registration is 1.
pub(crate) struct RestoredNode {
    /// Its size in the enforced resources; unlimited in the others.
    pub(crate) room: Vector,
    pub(crate) containers: Vec<(ContainerId, Vector)>,
}

#[derive(Clone)]
pub(crate) struct Allocator;

#[allow(unused_variables)]
impl Allocator {
    /// `tree` lists parents first. Fails on an unknown policy or too many resources.
    pub(crate) fn new(
        config: Arc<Config>,
        tree: Vec<QueueDefinition>,
        options: Options,
    ) -> Result<Self, Error> {
        todo!()
    }

    /// Fills a new allocator from records, in the next epoch. Nodes get the ids 0, 1, ... in the
    /// order of `saved.nodes`; `queue_of` gives each app's queue, which becomes its home.
    pub(crate) fn restore(
        &mut self,
        now: Time,
        saved: &Saved,
        queue_of: impl Fn(AppId) -> QueueId,
        out: &mut Outbox,
    ) -> Result<Vec<RestoredNode>, Error> {
        todo!()
    }

    /// Takes note of one message. Grants wait for [`Self::pass`].
    pub(crate) fn handle(&mut self, now: Time, message: ToAllocator, out: &mut Outbox) {
        todo!()
    }

    /// As [`ToAllocator::Release`], for one container and with no allocation.
    pub(crate) fn release(&mut self, now: Time, container: ContainerId, out: &mut Outbox) {
        todo!()
    }

    /// Runs what is due and makes a bounded number of grants. True if it left work for another.
    pub(crate) fn pass(&mut self, now: Time, out: &mut Outbox) -> bool {
        todo!()
    }

    /// Makes every grant that is possible on the offered nodes, and none elsewhere.
    pub(crate) fn pass_on(&mut self, now: Time, offered: &[NodeId], out: &mut Outbox) {
        todo!()
    }

    /// When a pass is next due if no message comes.
    pub(crate) fn deadline(&self) -> Option<Time> {
        todo!()
    }

    pub(crate) fn status(&mut self) -> Status {
        todo!()
    }

    pub(crate) fn queue_statuses(&mut self) -> Vec<QueueStatus> {
        todo!()
    }

    pub(crate) fn node_status(&self, node: NodeId) -> Option<NodeStatus> {
        todo!()
    }

    pub(crate) fn app_status(&mut self, app: AppId) -> Option<AppStatus> {
        todo!()
    }

    /// The code of [`AppStatus::reason`] and the queue whose limit it is, without making text.
    pub(crate) fn wait_code(&mut self, app: AppId) -> Option<(ReasonCode, Name)> {
        todo!()
    }

    pub(crate) fn work(&self) -> Work {
        todo!()
    }
}
