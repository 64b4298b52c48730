//! Preemption for guarantees, a little at a time.
//!
//! The partition is divided down the tree by guarantee and demand, which gives each queue its ideal.
//! A queue below its ideal takes from the leaves outside it that are above theirs.

use super::plan::{Party, Plan, Terms, user_may_gain};
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{AppSlot, PartitionId};
use crate::model::{HashMap, QueueId, Vector};
use crate::policy::Ordering;
use crate::policy::shares::{Claimant, divide};

pub(crate) struct Ideals {
    ideal: HashMap<QueueId, Vector>,
    /// For a leaf that is not in FIFO order: the dominant share down to which its apps lose.
    levels: HashMap<QueueId, f64>,
    dead_zone: f64,
    per_round: f64,
    damping: f64,
}

/// A claim on behalf of one queue, which is below its ideal.
pub(crate) struct OwedGuarantee<'a> {
    pub(crate) ideals: &'a Ideals,
    pub(crate) queue: QueueId,
}

impl Ideals {
    /// Works out the ideals of a partition with these leaves, and has the plan take from those above theirs.
    pub(crate) fn new(
        cluster: &Cluster,
        plan: &mut Plan,
        leaves: &[(QueueId, Vec<AppSlot>)],
        (dead_zone, per_round, damping): (f64, f64, f64),
    ) -> Self {
        let ideal = ideal_use(cluster, plan.partition, leaves);
        let levels = leaves
            .iter()
            .filter_map(|(leaf, apps)| {
                Some((*leaf, level_of_apps(cluster, plan, apps, &ideal[leaf])?))
            })
            .collect();
        let ideals = Self { ideal, levels, dead_zone, per_round, damping };
        let spare =
            leaves.iter().filter(|(leaf, _)| ideals.can_spare(cluster, plan, *leaf, &Vector::ZERO));
        let victims: Vec<_> = spare.flat_map(|(_, apps)| apps.iter().rev().copied()).collect();
        plan.take_from(cluster, victims.into_iter());
        ideals
    }

    /// Whether a leaf can lose `size` more in this round.
    fn can_spare(&self, cluster: &Cluster, plan: &Plan, leaf: QueueId, size: &Vector) -> bool {
        let weigh = |amount: &Vector| cluster.partitions()[plan.partition].scale.dominant(amount);
        let account = cluster.account(leaf, plan.partition);
        let (held, guarantee) =
            (plan.will_hold(cluster, Party::Queue(leaf)), weigh(&account.bounds.guarantee));
        let floor = weigh(&self.ideal[&leaf]).max(guarantee);
        // A round may finish the grant that it has begun, or damping would never add up to a large one.
        let lost = match cluster.cx.config.hadoop_rules {
            true => plan.will_lose(Party::Queue(leaf)),
            false => plan.has_lost(leaf),
        };
        cluster.queues[leaf].settings.preemption.preemptable != Some(false)
            && weigh(&held) > guarantee * (1.0 + self.dead_zone)
            && weigh(&(held - *size)) >= floor
            && weigh(&lost) < self.damping * (weigh(&account.used) - floor)
    }

    pub(crate) fn is_owed(&self, cluster: &Cluster, plan: &Plan, queue: QueueId) -> bool {
        let weigh = |amount: &Vector| cluster.partitions()[plan.partition].scale.dominant(amount);
        weigh(&plan.will_hold(cluster, Party::Queue(queue))) < weigh(&self.ideal[&queue])
    }
}

impl Terms for OwedGuarantee<'_> {
    fn is_for_guarantee(&self) -> bool {
        true
    }

    fn may_gain(&self, cluster: &Cluster, plan: &Plan, claimant: AppSlot, _: &Vector) -> bool {
        let scale = &cluster.partitions()[plan.partition].scale;
        scale.dominant(&plan.will_lose(Party::Queue(QueueId::ROOT))) < self.ideals.per_round
            && self.ideals.is_owed(cluster, plan, self.queue)
            && user_may_gain(cluster, plan, claimant)
    }

    fn may_lose(
        &self,
        cluster: &Cluster,
        plan: &Plan,
        _: AppSlot,
        victim: AppSlot,
        size: &Vector,
    ) -> bool {
        let leaf = cluster.apps[victim].queue;
        let weigh = |amount: &Vector| cluster.partitions()[plan.partition].scale.dominant(amount);
        let shared = |queue: &QueueId| cluster.lineage(self.queue).any(|above| above == *queue);
        let keeps = |queue| {
            weigh(&(plan.will_hold(cluster, Party::Queue(queue)) - *size))
                >= weigh(&self.ideals.ideal[&queue])
        };
        cluster.lineage(leaf).all(|queue| queue != self.queue)
            && self.ideals.can_spare(cluster, plan, leaf, size)
            && (self.ideals.levels.get(&leaf))
                .is_none_or(|&level| weigh(&plan.will_hold(cluster, Party::App(victim))) > level)
            && cluster.lineage(leaf).take_while(|queue| !shared(queue)).all(keeps)
    }
}

/// The dominant share to which the largest apps of a fairly ordered leaf must be cut for the
/// leaf to hold `ideal`.
fn level_of_apps(cluster: &Cluster, plan: &Plan, apps: &[AppSlot], ideal: &Vector) -> Option<f64> {
    if matches!(cluster.queues[cluster.apps[apps[0]].queue].ordering, Ordering::Fifo) {
        return None;
    }
    let scale = &cluster.partitions()[plan.partition].scale;
    let weigh = |&app: &AppSlot| scale.dominant(&plan.will_hold(cluster, Party::App(app)));
    let mut held: Vec<_> = apps.iter().map(weigh).collect();
    held.sort_by(f64::total_cmp);
    let mut left = scale.dominant(ideal);
    held.iter().enumerate().find_map(|(smaller, &share)| {
        let even = left / (apps.len() - smaller) as f64;
        left -= share;
        (share > even).then_some(even)
    })
}

/// What the leaf of these apps will hold, over its guarantee.
pub(crate) fn fill_of_leaf(cluster: &Cluster, plan: &Plan, apps: &[AppSlot]) -> f64 {
    let (leaf, scale) = (cluster.apps[apps[0]].queue, &cluster.partitions()[plan.partition].scale);
    let guarantee = scale.dominant(&cluster.account(leaf, plan.partition).bounds.guarantee);
    scale.dominant(&plan.will_hold(cluster, Party::Queue(leaf))) / guarantee.max(f64::MIN_POSITIVE)
}

/// What a leaf's apps hold and could be granted on top, given the user limit.
fn reachable_demand(
    cluster: &Cluster,
    leaf: QueueId,
    partition: PartitionId,
    apps: &[AppSlot],
) -> Vector {
    let mut users = std::collections::BTreeMap::<_, Vector>::new();
    for app in apps.iter().map(|&app| &cluster.apps[app]) {
        let (sum, pending) = (
            users.entry(app.user).or_default(),
            app.app_partition(partition)
                .map(|app_partition| app_partition.pending.demand(&Vector::ZERO)),
        );
        *sum = (*sum + pending.unwrap_or_default()).least(&Vector::UNLIMITED);
    }
    users.into_iter().fold(cluster.account(leaf, partition).used, |sum, (user, pending)| {
        let used = cluster.users()[user].account(partition).used;
        let gain = pending.least(&cluster.partitions()[partition].total);
        let headroom = cluster
            .queues
            .user_ceiling_after(cluster.basis(), user, partition, &gain, &gain)
            .map_or(pending, |ceiling| (ceiling.limit - used).greatest(&Vector::ZERO));
        (sum + pending.least(&headroom)).least(&Vector::UNLIMITED)
    })
}

fn ideal_use(
    cluster: &Cluster,
    partition: PartitionId,
    leaves: &[(QueueId, Vec<AppSlot>)],
) -> HashMap<QueueId, Vector> {
    let order = cluster.queues.top_down();
    // For each queue: what it wants, and what it holds that cannot be taken from it.
    let mut needs: HashMap<_, _> =
        order.iter().map(|&queue| (queue, (Vector::ZERO, Vector::ZERO))).collect();
    for (leaf, apps) in leaves {
        let demand = reachable_demand(cluster, *leaf, partition, apps);
        let exempt = cluster.queues[*leaf].settings.preemption.preemptable == Some(false);
        let fixed = if exempt { cluster.account(*leaf, partition).used } else { Vector::ZERO };
        for queue in cluster.lineage(*leaf) {
            needs.entry(queue).and_modify(|need| {
                *need = ((need.0 + demand).least(&Vector::UNLIMITED), need.1 + fixed)
            });
        }
    }
    let mut ideal: HashMap<_, _> = order.iter().map(|&queue| (queue, Vector::ZERO)).collect();
    ideal.insert(QueueId::ROOT, cluster.partitions()[partition].total);
    for &parent in &order {
        let children: Vec<_> =
            cluster.queues[parent].children().filter(|child| !needs[child].0.is_zero()).collect();
        for at in 0..cluster.cx.names.len() {
            let claimant = |&child: &QueueId| {
                let (account, (demand, fixed)) = (cluster.account(child, partition), needs[&child]);
                let (used, guarantee) = (account.used[at], account.bounds.guarantee[at]);
                // A leaf claims no more than its guarantee. Its parent may, for it.
                let most =
                    if cluster.queues[child].leaf { used.max(guarantee) } else { Vector::NO_LIMIT };
                let min = used.min(guarantee).max(fixed[at]);
                // With no guarantee, it gets what nobody else wants.
                Claimant {
                    weight: (guarantee as f64).max(1e-9),
                    min,
                    max: demand[at].min(account.bounds.max[at]).min(most).max(min),
                }
            };
            let claimants: Vec<_> = children.iter().map(claimant).collect();
            for (child, figure) in children.iter().zip(divide(ideal[&parent][at], &claimants)) {
                ideal.entry(*child).and_modify(|ideal| ideal[at] = figure);
            }
        }
        if cluster.cx.config.hadoop_rules
            || !cluster.lineage(parent).any(|id| cluster.queues.has_maximum(id, partition))
        {
            continue;
        }
        // A maximum can cut an ideal in one resource alone. Containers give up the others with it.
        for child in children {
            let (account, due) = (cluster.account(child, partition), ideal[&child]);
            let cut = (0..cluster.cx.names.len()).filter(|&at| account.used[at] > due[at]);
            if let Some(kept) =
                cut.map(|at| due[at] as f64 / account.used[at] as f64).reduce(f64::min)
            {
                let least = account.used.scaled(kept + 1e-9).greatest(&account.bounds.guarantee);
                ideal.insert(child, due.least(&least));
            }
        }
    }
    ideal
}
