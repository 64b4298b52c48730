//! Preemption among the apps of one leaf: for priority, for the user limit and, in a fair leaf, for
//! an even split.

use super::plan::{Party, Plan, Terms, user_may_gain};
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{AppSlot, PartitionId};
use crate::config::WithinQueue;
use crate::model::{QueueId, Vector};
use crate::policy::Ordering;

impl Terms for WithinQueue {
    fn may_gain(&self, cluster: &Cluster, plan: &Plan, claimant: AppSlot, _: &Vector) -> bool {
        let (leaf, scale) =
            (cluster.apps[claimant].queue, &cluster.partitions()[plan.partition].scale);
        let guarantee = scale.dominant(&cluster.account(leaf, plan.partition).bounds.guarantee);
        scale.dominant(&plan.will_lose(Party::Queue(leaf))) < self.per_round * guarantee
            && user_may_gain(cluster, plan, claimant)
    }

    fn may_lose(
        &self,
        cluster: &Cluster,
        plan: &Plan,
        claimant: AppSlot,
        victim: AppSlot,
        size: &Vector,
    ) -> bool {
        let weigh = |amount: Vector| cluster.partitions()[plan.partition].scale.dominant(&amount);
        let (gainer, loser) = (&cluster.apps[claimant], &cluster.apps[victim]);
        // The loser must stay ahead, or the two would take turns for ever.
        let stays_ahead = |loser, gainer| {
            weigh(plan.will_hold(cluster, loser) - *size) > weigh(plan.will_hold(cluster, gainer))
        };
        let fifo = matches!(cluster.queues[gainer.queue].ordering, Ordering::Fifo);
        if gainer.queue != loser.queue {
            return false;
        } else if gainer.user == loser.user {
            return if fifo || gainer.grouped && gainer.priority != loser.priority {
                gainer.priority > loser.priority
            } else {
                stays_ahead(Party::App(victim), Party::App(claimant))
            };
        } else if fifo && self.priority_first && gainer.priority != loser.priority {
            return gainer.priority > loser.priority;
        }
        let over =
            |limit| weigh(plan.will_hold(cluster, Party::User(loser.user)) - *size) >= weigh(limit);
        // The limit moves with what users hold, so it alone would let them take turns too.
        let held = |user| plan.will_hold(cluster, Party::User(user));
        let weight = |user| cluster.users()[user].weight;
        weigh(held(loser.user) - *size) * weight(gainer.user)
            > weigh(held(gainer.user)) * weight(loser.user)
            && cluster
                .queues
                .user_ceiling(cluster.basis(), loser.user, plan.partition)
                .is_some_and(|ceiling| over(ceiling.limit))
    }
}

/// Whether the apps of a leaf may claim from each other.
pub(crate) fn is_contested(
    cluster: &Cluster,
    leaf: QueueId,
    partition: PartitionId,
    rule: &WithinQueue,
) -> bool {
    let (account, rules) =
        (cluster.account(leaf, partition), &cluster.queues[leaf].settings.preemption);
    let scale = &cluster.partitions()[partition].scale;
    account.pending.demand(&account.used) != account.used
        && scale.dominant(&account.used) >= rule.min_use * scale.dominant(&account.bounds.guarantee)
        && rules.preemptable != Some(false)
        && rules.within_queue != Some(false)
}
