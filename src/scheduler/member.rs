//! The scheduler as a member of a federation, for the simulation that drives several.

use super::requests::SubClusterHeartbeat;
use super::{Scheduler, Setup};
use crate::model::federation::{MessageBatch, Report};
use crate::model::{Name, Resources, Time};
use crate::protocol::{Envelope, Signal, ToAllocator};

impl Setup {
    pub(crate) fn member(mut self, name: &str, number: u32) -> Self {
        self.options.member = Some(name.into());
        self.sub_cluster(number)
    }
}

impl Scheduler {
    /// The report to publish. The next view must be read after that.
    pub(crate) fn sub_cluster_heartbeat(&mut self) -> Report {
        self.request(SubClusterHeartbeat).expect("a member always has a report")
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.send(Envelope::Allocator(ToAllocator::Federation(Box::new(signal))));
    }

    /// What the passes since the last call have for other sub-clusters.
    pub(crate) fn take_batches(&mut self) -> Vec<MessageBatch> {
        std::mem::take(&mut self.batches)
    }

    /// What it may grant by at `now`, by queue and label.
    pub(crate) fn quotas(&self, now: Time) -> impl Iterator<Item = (&(Name, Name), &Resources)> {
        self.machines.allocator.quotas(now)
    }

    /// How much it remembers of apps, asks and messages, beyond its records.
    pub(crate) fn leftovers(&self) -> usize {
        self.machines.allocator.leftovers()
    }
}
