//! Fair and steady shares. They are computed when something reads them, and only below the queues
//! whose active children or bounds have changed.

use super::Allocator;
use super::federation::Whole;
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
                let shares = self.divide_share((id, partition), counts_idle).unwrap_or_else(|| {
                    self.divide_among(&self.queues[id], partition, &whole, counts_idle, None)
                });
                for (child, share) in shares {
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
                for (child, share) in
                    self.divide_among(&self.queues[id], partition, &whole, true, None)
                {
                    self.account_mut(child, partition).steady_share = share;
                }
            }
        }
    }

    /// With `federation`, `whole` and the shares are those of all sub-clusters together.
    pub(super) fn divide_among(
        &self,
        parent: &QueueState,
        partition: PartitionId,
        whole: &Vector,
        counts_idle: bool,
        federation: Option<&Whole>,
    ) -> Vec<(QueueId, Vector)> {
        let mut shares: Vec<_> = parent.children().map(|child| (child, Vector::ZERO)).collect();
        let scale = &self.partitions[partition.index()].scale;
        let label = &self.partitions[partition.index()].label;
        let busy =
            |own: &QueueState| own.runnable > 0 || federation.is_some_and(|all| all.is_busy(own));
        let mut sharing: Vec<_> = shares
            .iter_mut()
            .map(|(child, share)| (&self.queues[*child], share))
            .filter(|(child, _)| busy(child) || counts_idle && !child.draining)
            .filter(|(child, _)| child.settings.may_use(label))
            .collect();
        let only = scale.memory().filter(|_| matches!(parent.ordering, Ordering::Memory));
        let by_guarantee = matches!(parent.ordering, Ordering::Capacity { .. });
        for at in (0..self.names.len()).filter(|&at| only.is_none_or(|only| only == at)) {
            let claimant = |child: &QueueState| {
                let bounds = &child.accounts[partition.index()].bounds;
                let bounds = federation.and_then(|all| all.bounds(child)).unwrap_or(bounds);
                let weight = if by_guarantee { bounds.fraction } else { child.settings.weight };
                Claimant { weight, min: bounds.guarantee[at], max: bounds.max[at] }
            };
            let mut claimants: Vec<_> = sharing.iter().map(|(child, _)| claimant(child)).collect();
            claimants.extend(
                federation.iter().flat_map(|all| self.claimants_elsewhere(all, parent, at)),
            );
            for ((_, share), figure) in sharing.iter_mut().zip(divide(whole[at], &claimants)) {
                share[at] = figure;
            }
        }
        shares
    }
}
