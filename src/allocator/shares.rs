//! Fair and steady shares. They are computed when something reads them, and only below the queues
//! whose active children or bounds have changed.

use super::Allocator;
use super::partitions::PartitionId;
use super::queues::QueueState;
use crate::config::PolicyName;
use crate::model::{QueueId, Vector};
use crate::policy::Ordering;
use crate::policy::shares::{Claimant, divide};

impl Allocator {
    pub(super) fn refresh_shares(&mut self) {
        self.refresh_bounds();
        if self.stale.shares.is_empty() {
            return;
        }
        // A parent arrives before its children, so this takes parents first.
        let stale = std::mem::take(&mut self.stale.shares).into_iter();
        let mut stale: std::collections::BTreeSet<_> =
            stale.map(|id| (self.queues[id].arrival, id)).collect();
        while let Some((_, id)) = stale.pop_first() {
            for partition in self.partition_ids() {
                if id == QueueId::ROOT {
                    self.account_mut(id, partition).share =
                        self.partitions[partition.index()].total;
                }
                let queue = &self.queues[id];
                let counts_idle = matches!(queue.policy(), PolicyName::Fair | PolicyName::Drf);
                let whole = queue.accounts[partition.index()].share;
                for (child, share) in self.divide_among(queue, partition, &whole, counts_idle) {
                    self.work.queues_visited += 1;
                    if std::mem::replace(&mut self.account_mut(child, partition).share, share)
                        != share
                    {
                        stale.insert((self.queues[child].arrival, child));
                        self.stale.masters = true;
                    }
                }
            }
        }
    }

    /// Nothing but a report reads steady shares, so they are computed afresh for each.
    pub(super) fn refresh_steady_shares(&mut self) {
        self.refresh_bounds();
        let order = self.top_down();
        for partition in self.partition_ids() {
            self.account_mut(QueueId::ROOT, partition).steady_share =
                self.partitions[partition.index()].total;
            for &id in &order {
                let whole = self.account(id, partition).steady_share;
                for (child, share) in self.divide_among(&self.queues[id], partition, &whole, true) {
                    self.account_mut(child, partition).steady_share = share;
                }
            }
        }
    }

    fn divide_among(
        &self,
        parent: &QueueState,
        partition: PartitionId,
        whole: &Vector,
        counts_idle: bool,
    ) -> Vec<(QueueId, Vector)> {
        let mut shares: Vec<_> = parent.children().map(|child| (child, Vector::ZERO)).collect();
        let scale = &self.partitions[partition.index()].scale;
        let label = &self.partitions[partition.index()].label;
        let mut sharing: Vec<_> = shares
            .iter_mut()
            .map(|(child, share)| (&self.queues[*child], share))
            .filter(|(child, _)| child.runnable > 0 || counts_idle && !child.draining)
            .filter(|(child, _)| child.settings.may_use(label))
            .collect();
        let only = scale.memory().filter(|_| matches!(parent.ordering, Ordering::Memory));
        let by_guarantee = matches!(parent.ordering, Ordering::Capacity { .. });
        for at in (0..self.names.len()).filter(|&at| only.is_none_or(|only| only == at)) {
            let claimant = |child: &QueueState| {
                let bounds = &child.accounts[partition.index()].bounds;
                let weight = if by_guarantee { bounds.fraction } else { child.settings.weight };
                Claimant { weight, min: bounds.guarantee[at], max: bounds.max[at] }
            };
            let claimants: Vec<_> = sharing.iter().map(|(child, _)| claimant(child)).collect();
            for ((_, share), figure) in sharing.iter_mut().zip(divide(whole[at], &claimants)) {
                share[at] = figure;
            }
        }
        shares
    }
}
