//! Fair and steady shares. They are computed when something reads them, and only below the queues
//! whose active children or bounds have changed.

use super::federated_usage::GlobalPartition;
use super::{Basis, QueueState, Queues};
use crate::allocator::change::Change;
use crate::allocator::ids::PartitionId;
use crate::config::PolicyName;
use crate::model::{QueueId, Vector};
use crate::policy::Ordering;
use crate::policy::shares::{Claimant, divide};

impl Queues {
    /// Bounds must be fresh.
    pub(crate) fn refresh_shares(&mut self, basis: Basis<'_>) -> Change {
        let mut changed = false;

        if self.stale_shares.is_empty() {
            return Change::Nothing;
        }
        // A parent arrives before its children, so this takes parents first.
        let stale = std::mem::take(&mut self.stale_shares).into_iter();
        let mut stale: std::collections::BTreeSet<_> =
            stale.map(|id| (self.table[id].arrival, id)).collect();
        while let Some((_, id)) = stale.pop_first() {
            for partition in basis.partitions.ids() {
                if id == QueueId::ROOT {
                    self.account_mut(id, partition).share = basis.partitions[partition].total;
                }
                let queue = &self.table[id];
                let counts_idle = matches!(queue.policy(), PolicyName::Fair | PolicyName::Drf);
                let whole = queue.accounts[partition.index()].share;
                let shares =
                    self.divide_share(basis, (id, partition), counts_idle).unwrap_or_else(|| {
                        self.divide_among(
                            basis,
                            &self.table[id],
                            partition,
                            &whole,
                            counts_idle,
                            None,
                        )
                    });
                for (child, share) in shares {
                    self.visited += 1;
                    if std::mem::replace(&mut self.account_mut(child, partition).share, share)
                        != share
                    {
                        stale.insert((self.table[child].arrival, child));
                        changed = true;
                    }
                }
            }
        }
        Change::Shares.only_if(changed)
    }

    /// Nothing but a report reads steady shares, so they are computed afresh for each.
    pub(crate) fn refresh_steady_shares(&mut self, basis: Basis<'_>) {
        let order = self.top_down();
        for partition in basis.partitions.ids() {
            self.account_mut(QueueId::ROOT, partition).steady_share =
                basis.partitions[partition].total;
            for &id in &order {
                let whole = self.account(id, partition).steady_share;
                for (child, share) in
                    self.divide_among(basis, &self.table[id], partition, &whole, true, None)
                {
                    self.account_mut(child, partition).steady_share = share;
                }
            }
        }
    }

    /// With `federation`, `whole` and the shares are those of all sub-clusters together.
    pub(super) fn divide_among(
        &self,
        basis: Basis<'_>,
        parent: &QueueState,
        partition: PartitionId,
        whole: &Vector,
        counts_idle: bool,
        federation: Option<&GlobalPartition>,
    ) -> Vec<(QueueId, Vector)> {
        let mut shares: Vec<_> = parent.children().map(|child| (child, Vector::ZERO)).collect();
        let scale = &basis.partitions[partition].scale;
        let label = &basis.partitions[partition].label;
        let busy = |queue: &QueueState| {
            queue.runnable > 0 || federation.is_some_and(|all| all.is_busy(queue))
        };
        let mut sharing: Vec<_> = shares
            .iter_mut()
            .map(|(child, share)| (&self.table[*child], share))
            .filter(|(child, _)| busy(child) || counts_idle && !child.draining)
            .filter(|(child, _)| child.settings.may_use(label))
            .collect();
        let only = scale.memory().filter(|_| matches!(parent.ordering, Ordering::Memory));
        let by_guarantee = matches!(parent.ordering, Ordering::Capacity { .. });
        for at in (0..basis.cx.names.len()).filter(|&at| only.is_none_or(|only| only == at)) {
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
