//! Preemption for guarantees, a little at a time.
//!
//! The partition is divided down the tree by guarantee and demand, which gives each queue its ideal.
//! A queue below its ideal takes from the leaves outside it that are above theirs.

use super::plan::{Holder, Plan, Terms};
use crate::allocator::Allocator;
use crate::allocator::apps::AppSlot;
use crate::allocator::partitions::PartitionId;
use crate::model::{HashMap, QueueId, Vector};
use crate::policy::Ordering;
use crate::policy::shares::{Claimant, divide};
use crate::protocol::Outbox;

struct Ideals {
    ideal: HashMap<QueueId, Vector>,
    /// For a leaf that is not in FIFO order: the dominant share down to which its apps lose.
    levels: HashMap<QueueId, f64>,
    dead_zone: f64,
    per_round: f64,
    damping: f64,
}

/// A claim on behalf of one queue, which is below its ideal.
struct Owed<'a> {
    ideals: &'a Ideals,
    queue: QueueId,
}

impl Ideals {
    /// Whether a leaf can lose `size` more in this round.
    fn can_spare(&self, allocator: &Allocator, plan: &Plan, leaf: QueueId, size: &Vector) -> bool {
        let weigh =
            |amount: &Vector| allocator.partitions[plan.partition.index()].scale.dominant(amount);
        let account = allocator.account(leaf, plan.partition);
        let (held, guarantee) =
            (plan.will_hold(allocator, Holder::Queue(leaf)), weigh(&account.bounds.guarantee));
        let floor = weigh(&self.ideal[&leaf]).max(guarantee);
        // A round may finish the grant that it has begun, or damping would never add up to a large one.
        let lost = match allocator.config.hadoop_rules {
            true => plan.will_lose(Holder::Queue(leaf)),
            false => plan.has_lost(leaf),
        };
        allocator.queues[leaf].settings.preemption.preemptable != Some(false)
            && weigh(&held) > guarantee * (1.0 + self.dead_zone)
            && weigh(&(held - *size)) >= floor
            && weigh(&lost) < self.damping * (weigh(&account.used) - floor)
    }

    fn is_owed(&self, allocator: &Allocator, plan: &Plan, queue: QueueId) -> bool {
        let weigh =
            |amount: &Vector| allocator.partitions[plan.partition.index()].scale.dominant(amount);
        weigh(&plan.will_hold(allocator, Holder::Queue(queue))) < weigh(&self.ideal[&queue])
    }
}

impl Terms for Owed<'_> {
    fn is_for_guarantee(&self) -> bool {
        true
    }

    fn may_gain(&self, allocator: &Allocator, plan: &Plan, claimant: AppSlot, _: &Vector) -> bool {
        let scale = &allocator.partitions[plan.partition.index()].scale;
        scale.dominant(&plan.will_lose(Holder::Queue(QueueId::ROOT))) < self.ideals.per_round
            && self.ideals.is_owed(allocator, plan, self.queue)
            && allocator.user_may_gain(plan, claimant)
    }

    fn may_lose(
        &self,
        allocator: &Allocator,
        plan: &Plan,
        _: AppSlot,
        victim: AppSlot,
        size: &Vector,
    ) -> bool {
        let leaf = allocator.apps[victim].queue;
        let weigh =
            |amount: &Vector| allocator.partitions[plan.partition.index()].scale.dominant(amount);
        let shared = |queue: &QueueId| allocator.lineage(self.queue).any(|above| above == *queue);
        let keeps = |queue| {
            weigh(&(plan.will_hold(allocator, Holder::Queue(queue)) - *size))
                >= weigh(&self.ideals.ideal[&queue])
        };
        allocator.lineage(leaf).all(|queue| queue != self.queue)
            && self.ideals.can_spare(allocator, plan, leaf, size)
            && (self.ideals.levels.get(&leaf))
                .is_none_or(|&level| weigh(&plan.will_hold(allocator, Holder::App(victim))) > level)
            && allocator.lineage(leaf).take_while(|queue| !shared(queue)).all(keeps)
    }
}

impl Allocator {
    pub(super) fn restore_guarantees(
        &mut self,
        plan: &mut Plan,
        (dead_zone, per_round, damping): (f64, f64, f64),
        out: &mut Outbox,
    ) {
        let leaves = self.apps_by_leaf(plan.partition);
        let ideal = self.ideals(plan.partition, &leaves);
        let levels = leaves
            .iter()
            .filter_map(|(leaf, apps)| Some((*leaf, self.level(plan, apps, &ideal[leaf])?)))
            .collect();
        let ideals = Ideals { ideal, levels, dead_zone, per_round, damping };
        let spare =
            leaves.iter().filter(|(leaf, _)| ideals.can_spare(self, plan, *leaf, &Vector::ZERO));
        let victims: Vec<_> = spare.flat_map(|(_, apps)| apps.iter().rev().copied()).collect();
        plan.take_from(self, victims.into_iter());

        // Leaves claim for themselves first, and then for each level of their ancestors.
        let mut claims: Vec<_> =
            leaves.iter().map(|(leaf, apps)| (*leaf, apps.as_slice())).collect();
        while !claims.is_empty() {
            plan.change_terms();
            let mut open: Vec<_> = claims
                .iter()
                .copied()
                .filter(|&(queue, _)| ideals.is_owed(self, plan, queue))
                .collect();
            while let Some(at) = (0..open.len())
                .min_by(|&a, &b| self.fill(plan, open[a].1).total_cmp(&self.fill(plan, open[b].1)))
            {
                let (queue, apps) = &mut open[at];
                if !self.claim_for(apps[0], plan, &Owed { ideals: &ideals, queue: *queue }, out) {
                    *apps = &apps[1..];
                    if apps.is_empty() {
                        open.remove(at);
                    }
                }
            }
            claims.retain_mut(|(queue, _)| {
                self.queues[*queue]
                    .parent
                    .inspect(|&parent| *queue = parent)
                    .is_some_and(|parent| parent != QueueId::ROOT)
            });
        }
    }

    /// The dominant share to which the largest apps of a fairly ordered leaf must be cut for the
    /// leaf to hold `ideal`.
    fn level(&self, plan: &Plan, apps: &[AppSlot], ideal: &Vector) -> Option<f64> {
        if matches!(self.queues[self.apps[apps[0]].queue].ordering, Ordering::Fifo) {
            return None;
        }
        let scale = &self.partitions[plan.partition.index()].scale;
        let weigh = |&app: &AppSlot| scale.dominant(&plan.will_hold(self, Holder::App(app)));
        let mut held: Vec<_> = apps.iter().map(weigh).collect();
        held.sort_by(f64::total_cmp);
        let mut left = scale.dominant(ideal);
        held.iter().enumerate().find_map(|(smaller, &own)| {
            let even = left / (apps.len() - smaller) as f64;
            left -= own;
            (own > even).then_some(even)
        })
    }

    /// What the leaf of these apps will hold, over its guarantee.
    fn fill(&self, plan: &Plan, apps: &[AppSlot]) -> f64 {
        let (leaf, scale) =
            (self.apps[apps[0]].queue, &self.partitions[plan.partition.index()].scale);
        let guarantee = scale.dominant(&self.account(leaf, plan.partition).bounds.guarantee);
        scale.dominant(&plan.will_hold(self, Holder::Queue(leaf)))
            / guarantee.max(f64::MIN_POSITIVE)
    }

    /// What a leaf's apps hold and could be granted on top, given the user limit.
    fn reachable_demand(&self, leaf: QueueId, partition: PartitionId, apps: &[AppSlot]) -> Vector {
        let mut users = std::collections::BTreeMap::<_, Vector>::new();
        for app in apps.iter().map(|&app| &self.apps[app]) {
            let (sum, pending) = (
                users.entry(app.user).or_default(),
                app.seat(partition).map(|seat| seat.pending.demand(&Vector::ZERO)),
            );
            *sum = (*sum + pending.unwrap_or_default()).least(&Vector::UNLIMITED);
        }
        users.into_iter().fold(self.account(leaf, partition).used, |sum, (user, pending)| {
            let used = self.users[user].account(partition).used;
            let gain = pending.least(&self.partitions[partition.index()].total);
            let headroom = self
                .user_ceiling_after(user, partition, &gain, &gain)
                .map_or(pending, |ceiling| (ceiling.limit - used).greatest(&Vector::ZERO));
            (sum + pending.least(&headroom)).least(&Vector::UNLIMITED)
        })
    }

    fn ideals(
        &self,
        partition: PartitionId,
        leaves: &[(QueueId, Vec<AppSlot>)],
    ) -> HashMap<QueueId, Vector> {
        let order = self.top_down();
        // For each queue: what it wants, and what it holds that cannot be taken from it.
        let mut needs: HashMap<_, _> =
            order.iter().map(|&queue| (queue, (Vector::ZERO, Vector::ZERO))).collect();
        for (leaf, apps) in leaves {
            let demand = self.reachable_demand(*leaf, partition, apps);
            let exempt = self.queues[*leaf].settings.preemption.preemptable == Some(false);
            let fixed = if exempt { self.account(*leaf, partition).used } else { Vector::ZERO };
            for queue in self.lineage(*leaf) {
                needs.entry(queue).and_modify(|need| {
                    *need = ((need.0 + demand).least(&Vector::UNLIMITED), need.1 + fixed)
                });
            }
        }
        let mut ideal: HashMap<_, _> = order.iter().map(|&queue| (queue, Vector::ZERO)).collect();
        ideal.insert(QueueId::ROOT, self.partitions[partition.index()].total);
        for &parent in &order {
            let children: Vec<_> =
                self.queues[parent].children().filter(|child| !needs[child].0.is_zero()).collect();
            for at in 0..self.names.len() {
                let claimant = |&child: &QueueId| {
                    let (account, (demand, fixed)) =
                        (self.account(child, partition), needs[&child]);
                    let (used, guarantee) = (account.used[at], account.bounds.guarantee[at]);
                    // A leaf claims no more than its guarantee. Its parent may, for it.
                    let most = if self.queues[child].leaf {
                        used.max(guarantee)
                    } else {
                        Vector::NO_LIMIT
                    };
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
            if self.config.hadoop_rules
                || !self.lineage(parent).any(|id| self.has_maximum(id, partition))
            {
                continue;
            }
            // A maximum can cut an ideal in one resource alone. Containers give up the others with it.
            for child in children {
                let (account, own) = (self.account(child, partition), ideal[&child]);
                let cut = (0..self.names.len()).filter(|&at| account.used[at] > own[at]);
                if let Some(kept) =
                    cut.map(|at| own[at] as f64 / account.used[at] as f64).reduce(f64::min)
                {
                    let least =
                        account.used.scaled(kept + 1e-9).greatest(&account.bounds.guarantee);
                    ideal.insert(child, own.least(&least));
                }
            }
        }
        ideal
    }
}
