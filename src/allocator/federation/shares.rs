//! A queue's guarantee and fair share are worked out for all the nodes of the federation, and then
//! divided among the sub-clusters. All divide the same reports alike, so each is owed once.

use std::collections::BTreeSet;

use super::usage::Whole;
use crate::allocator::Allocator;
use crate::allocator::partitions::PartitionId;
use crate::allocator::queues::QueueState;
use crate::federation::{Place, parts};
use crate::model::federation::Card;
use crate::model::limits::RESOURCE_KINDS;
use crate::model::{QueueId, Vector};
use crate::policy::Scale;
use crate::policy::bounds::{Partition, Sibling};
use crate::policy::shares::Claimant;

impl Allocator {
    /// A partition's size over all sub-clusters, with this one as it is now.
    pub(super) fn size_up(&self, partition: PartitionId) -> Whole {
        let own = &self.partitions[partition.index()];
        let mut whole = Whole::default();
        whole.names = self.names.clone();
        let rooms = self.cards().flat_map(|(card, _)| &card.report.rooms);
        // A resource past the limit of one scheduler does not count.
        let resources = rooms.flat_map(|room| room.total.iter());
        resources.for_each(|(name, _)| drop(whole.names.learn([name].into_iter())));
        let member = |(card, is_own): (&Card, bool)| {
            let room = card.report.rooms.iter().find(|room| room.label == own.label);
            let total = room.map_or(Vector::ZERO, |room| whole.vector(&room.total));
            (card.number, if is_own { own.total } else { total })
        };
        whole.members = self.cards().map(member).collect();
        let add = |sum: Vector, own: &(u32, Vector)| (sum + own.1).least(&Vector::UNLIMITED);
        whole.total = whole.members.iter().fold(Vector::ZERO, add);
        whole.scale = Scale::new(&whole.total, &whole.names, &self.config.resources);
        whole.is_shared = whole.members.iter().filter(|own| !own.1.is_zero()).count() > 1;
        whole.own = self.cards().position(|(_, is_own)| is_own).unwrap_or(0);
        whole.part = whole.scale.dominant(&own.total);
        whole
    }

    /// Comes after the bounds have been worked out for this sub-cluster alone. `order` has every
    /// queue, parents first.
    pub(in crate::allocator) fn bound_in_federation(&mut self, order: &[QueueId]) {
        if self.federation.view.is_none() {
            return;
        }
        self.federation.wholes = self.partition_ids().map(|id| self.bound(id, order)).collect();
        for partition in self.partition_ids() {
            order[1..].iter().for_each(|&queue| self.lower_lifted_max(queue, partition));
        }
        self.read_usage();
    }

    fn bound(&self, partition: PartitionId, order: &[QueueId]) -> Whole {
        let mut whole = self.size_up(partition);
        let label = &self.partitions[partition.index()].label;
        let rules =
            Partition { config: &self.config, names: &whole.names, label, total: whole.total };
        whole.bounds.insert(self.queues[QueueId::ROOT].arrival, rules.root());
        for parent in order.iter().map(|&id| &self.queues[id]).filter(|own| !own.leaf) {
            let (draining, live): (Vec<_>, Vec<_>) =
                parent.children().map(|id| &self.queues[id]).partition(|own| own.draining);
            for children in draining.chunks(1).chain([&live[..]]) {
                let siblings = children
                    .iter()
                    .map(|own| Sibling { queue: &own.settings, dynamic: own.dynamic });
                let above = (&*parent.settings, &whole.bounds[&parent.arrival]);
                let bounds = rules.children(above, &siblings.collect::<Vec<_>>());
                whole.bounds.extend(children.iter().map(|own| own.arrival).zip(bounds));
            }
        }
        whole
    }

    /// A guarantee that is a figure must not lift a maximum that is a percentage in each sub-cluster.
    fn lower_lifted_max(&mut self, id: QueueId, partition: PartitionId) {
        let (whole, queue) = (&self.federation.wholes[partition.index()], &self.queues[id]);
        let Some((all, parent)) = whole.bounds.get(&queue.arrival).zip(queue.parent) else {
            return;
        };
        let (total, mut bounds) =
            (self.partitions[partition.index()].total, self.account(id, partition).bounds);
        if !bounds.guarantee.is_zero() {
            let sliced = self.whole_max(id, partition);
            for at in (0..RESOURCE_KINDS).filter(|&at| sliced[at] == Vector::NO_LIMIT) {
                if bounds.max[at] == bounds.guarantee[at] && whole.total[at] > 0 {
                    let part = all.max[at] as f64 * total[at] as f64 / whole.total[at] as f64;
                    bounds.max[at] = bounds.max[at].min(part.ceil() as i64);
                }
            }
        }
        let above = self.account(parent, partition).bounds.ceiling;
        bounds.ceiling = bounds.ceiling.least(&bounds.max).least(&above);
        bounds.fraction = all.fraction;
        let most = bounds.max.greatest(&self.unenforced);
        let account = self.account_mut(id, partition);
        (account.bounds, account.max) = (bounds, account.max.least(&most));
    }

    /// This sub-cluster's parts of what some siblings are owed in all.
    fn own_parts(&self, whole: &Whole, mut owed: Vec<(QueueId, Vector)>) -> Vec<(QueueId, Vector)> {
        // Every sub-cluster must take them in the same order.
        owed.sort_by_key(|&(id, _)| &self.queues[id].path);
        let totals: Vec<_> = whole.members.iter().map(|own| own.1).collect();
        let idle = vec![Place::default(); totals.len()];
        let places = |id| whole.queues.get(&self.queues[id].path).map_or(&idle, |own| &own.places);
        let queues: Vec<_> = owed.iter().map(|&(id, owed)| (owed, &places(id)[..])).collect();
        owed.iter()
            .zip(parts(&totals, &queues))
            .map(|(&(id, _), all)| (id, all[whole.own]))
            .collect()
    }

    /// Sets each queue's guarantee here to this sub-cluster's part of it.
    pub(super) fn divide_guarantees(&mut self, partition: PartitionId) {
        let (whole, mut parts) = (&self.federation.wholes[partition.index()], Vec::new());
        for (_, parent) in self.queues.iter().filter(|(_, queue)| !queue.leaf) {
            let owed = parent.children().filter_map(|id| {
                let owed = whole.bounds.get(&self.queues[id].arrival)?.guarantee;
                (self.account(id, partition).guaranteed || !owed.is_zero()).then_some((id, owed))
            });
            parts.extend(self.own_parts(whole, owed.collect()));
        }
        for (id, part) in parts {
            let account = self.account_mut(id, partition);
            (account.bounds.guarantee, account.guaranteed) = (part, !part.is_zero());
        }
    }

    /// The fair shares here of a queue's children. `None` outside a federation.
    pub(in crate::allocator) fn divide_share(
        &mut self,
        (id, partition): (QueueId, PartitionId),
        counts_idle: bool,
    ) -> Option<Vec<(QueueId, Vector)>> {
        let (whole, parent) = (self.whole(partition)?, &self.queues[id]);
        let share = whole.shares.get(&parent.arrival).copied().unwrap_or_default();
        let share = if id == QueueId::ROOT { whole.total } else { share };
        let shares = self.divide_among(parent, partition, &share, counts_idle, Some(whole));
        let parts = self.own_parts(whole, shares.clone());
        let shares = shares.into_iter().map(|(id, share)| (self.queues[id].arrival, share));
        self.federation.wholes[partition.index()].shares.extend(shares);
        Some(parts)
    }

    /// The claims, in one resource, of a queue's busy children that only other sub-clusters have.
    pub(in crate::allocator) fn claimants_elsewhere(
        &self,
        whole: &Whole,
        parent: &QueueState,
        at: usize,
    ) -> Vec<Claimant> {
        let Some(busy) = whole.children.get(&parent.path) else { return Vec::new() };
        let here: BTreeSet<_> = parent.children().map(|id| &self.queues[id].path).collect();
        let others = busy.iter().filter(|path| !here.contains(path)).map(|own| &whole.queues[own]);
        others.map(|own| Claimant { weight: own.weight, min: 0, max: own.max[at] }).collect()
    }

    /// The fair share that a leaf's master limit is a part of. Masters run only at home, so the
    /// limit must not shrink there when the leaf's tasks run elsewhere.
    pub(in crate::allocator) fn share_for_masters(
        &self,
        leaf: QueueId,
        partition: PartitionId,
    ) -> Vector {
        let share = self.account(leaf, partition).share;
        let Some(whole) = self.whole(partition) else { return share };
        let all = whole.shares.get(&self.queues[leaf].arrival).copied().unwrap_or_default();
        let slices = self.lineage(leaf).map(|queue| self.account(queue, partition).max);
        let most = slices.fold(self.ceiling(leaf, partition), |most, own| most.least(&own));
        share.greatest(&all.scaled(whole.part).least(&most))
    }

    /// The guarantee that a leaf's master limit is a part of. It goes by size alone, since masters
    /// run only at home.
    pub(in crate::allocator) fn guarantee_for_masters(
        &self,
        leaf: QueueId,
        partition: PartitionId,
    ) -> Vector {
        let total = self.partitions[partition.index()].total;
        let by_size = self.whole(partition).and_then(|whole| {
            let all = whole.bounds.get(&self.queues[leaf].arrival)?.guarantee;
            let part = |at| i128::from(all[at]) * i128::from(total[at]);
            Some(Vector::from_fn(|at| (part(at) / i128::from(whole.total[at].max(1))) as i64))
        });
        by_size.unwrap_or(self.account(leaf, partition).bounds.guarantee)
    }
}
