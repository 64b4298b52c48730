//! Preemption for fair shares and guarantees, after a timeout.
//!
//! An app is owed a threshold times its part of its leaf's share, and a leaf its guarantee. A
//! victim keeps its whole part, and its leaf its guarantee.

use std::time::Duration;

use super::plan::{Holder, Plan, Terms};
use crate::allocator::Allocator;
use crate::allocator::admission::Admission;
use crate::allocator::apps::AppSlot;
use crate::allocator::partitions::PartitionId;
use crate::model::{AppId, HashMap, QueueId, Time, Vector};
use crate::policy::Ordering;
use crate::protocol::Outbox;

const DEFAULT_THRESHOLD: f64 = 0.5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Starved {
    App(AppId),
    /// By its arrival, as its id may be reused.
    Leaf(u64),
}

struct Owed<'a> {
    shares: &'a HashMap<AppSlot, Vector>,
    /// Whose claim it is, the app's or its leaf's, and how much that may come to hold.
    holder: Holder,
    target: Vector,
}

impl Terms for Owed<'_> {
    fn may_gain(
        &self,
        allocator: &Allocator,
        plan: &Plan,
        claimant: AppSlot,
        size: &Vector,
    ) -> bool {
        let measure = |amount: &Vector| {
            allocator.measure(allocator.apps[claimant].queue, plan.partition, amount)
        };
        let within = match self.holder {
            Holder::App(_) => {
                measure(&(plan.will_hold(allocator, self.holder) + *size)) <= measure(&self.target)
            }
            _ => short_of(&plan.will_hold(allocator, self.holder), &self.target, size),
        };
        within && allocator.user_may_gain(plan, claimant)
    }

    fn may_lose(
        &self,
        allocator: &Allocator,
        plan: &Plan,
        claimant: AppSlot,
        victim: AppSlot,
        size: &Vector,
    ) -> bool {
        let (leaf, own) = (allocator.apps[victim].queue, allocator.apps[claimant].queue);
        let rules = &allocator.queues[leaf].settings.preemption;
        let measure = |amount: &Vector| allocator.measure(leaf, plan.partition, amount);
        let keeps = |holder, floor: &Vector| {
            measure(&(plan.will_hold(allocator, holder) - *size)) >= measure(floor)
        };
        let allowed = if leaf == own {
            matches!(self.holder, Holder::App(_)) && rules.within_queue != Some(false)
        } else {
            let guarantee = &allocator.account(leaf, plan.partition).bounds.guarantee;
            let left = plan.will_hold(allocator, Holder::Queue(leaf)) - *size;
            // Its dominant resource may be one that it has no guarantee of. It would then claim the room back.
            keeps(Holder::Queue(leaf), guarantee) && !short_of(&left, guarantee, size)
        };
        allowed
            && rules.preemptable != Some(false)
            && keeps(Holder::App(victim), self.shares.get(&victim).unwrap_or(&Vector::ZERO))
    }
}

/// Whether `size` more would stay within `target` in each resource that `target` has.
fn short_of(held: &Vector, target: &Vector, size: &Vector) -> bool {
    let wanted = Vector::from_fn(|at| if target[at] > 0 { target[at] } else { Vector::NO_LIMIT });
    (*held + *size).fits(&wanted) && !size.least(target).is_zero()
}

impl Allocator {
    /// An amount as a leaf's policy weighs it.
    fn measure(&self, leaf: QueueId, partition: PartitionId, amount: &Vector) -> f64 {
        let scale = &self.partitions[partition.index()].scale;
        let by_memory = matches!(self.queues[leaf].ordering, Ordering::Memory | Ordering::Fifo);
        scale
            .memory()
            .filter(|_| by_memory)
            .map_or_else(|| scale.dominant(amount), |memory| scale.part(amount, memory))
    }

    /// The active apps of each leaf that hold or want anything in a partition, by priority and age.
    pub(super) fn apps_by_leaf(&self, partition: PartitionId) -> Vec<(QueueId, Vec<AppSlot>)> {
        let present = |app: &crate::allocator::apps::AppState| {
            app.seat(partition).is_some_and(|seat| !seat.pending.demand(&seat.used).is_zero())
        };
        let apps =
            self.apps.iter().filter(|(_, app)| app.admission == Admission::Active && present(app));
        let mut apps: Vec<_> = apps
            .map(|(slot, app)| {
                (self.queues[app.queue].arrival, std::cmp::Reverse(app.priority), app.id, slot)
            })
            .collect();
        apps.sort_unstable();
        let leaves = apps.chunk_by(|a, b| a.0 == b.0);
        leaves
            .map(|leaf| (self.apps[leaf[0].3].queue, leaf.iter().map(|app| app.3).collect()))
            .collect()
    }

    pub(super) fn restore_shares(
        &mut self,
        plan: &mut Plan,
        min_utilization: f64,
        before: &HashMap<(Starved, PartitionId), Time>,
        out: &mut Outbox,
    ) {
        let partition = plan.partition;
        let leaves = self.apps_by_leaf(partition);
        let mut shares = HashMap::default();
        let mut owed = Vec::new();
        for (leaf, apps) in &leaves {
            let (queue, account) = (&self.queues[*leaf], self.account(*leaf, partition));
            let (rules, arrival) = (queue.settings.preemption.clone(), queue.arrival);
            let (share, used) = (account.share, account.used);
            let guarantee = account.bounds.guarantee.least(&account.pending.demand(&used));
            let fifo = matches!(queue.ordering, Ordering::Fifo);
            for (rank, &app) in apps.iter().enumerate() {
                let even =
                    Vector::from_fn(|at| (share[at] as u64).div_ceil(apps.len() as u64) as i64);
                let share = if !fifo {
                    even
                } else if rank == 0 {
                    share
                } else {
                    Vector::ZERO
                };
                shares.insert(app, share);
                let (id, seat) = (self.apps[app].id, self.apps[app].seat_mut(partition));
                let (held, demand) = (seat.used, seat.pending.demand(&seat.used));
                let target = share.scaled(rules.share_threshold.unwrap_or(DEFAULT_THRESHOLD));
                let measure = |amount: &Vector| self.measure(*leaf, partition, amount);
                if held != demand
                    && measure(&held) < measure(&target)
                    && self.has_starved((Starved::App(id), partition), rules.share_timeout, before)
                {
                    owed.push((app, Holder::App(app), target));
                }
            }
            if !guarantee.fits(&used)
                && self.has_starved(
                    (Starved::Leaf(arrival), partition),
                    rules.guarantee_timeout,
                    before,
                )
            {
                let target = self.account(*leaf, partition).bounds.guarantee;
                owed.extend(apps.iter().map(|&app| (app, Holder::Queue(*leaf), target)));
            }
        }

        let scale = &self.partitions[partition.index()].scale;
        if owed.is_empty()
            || scale.dominant(&self.account(QueueId::ROOT, partition).used) <= min_utilization
        {
            return;
        }
        let apps = leaves.iter().flat_map(|(leaf, apps)| apps.iter().map(move |&app| (*leaf, app)));
        let above = |&(leaf, app): &(QueueId, AppSlot)| {
            self.measure(leaf, partition, &plan.will_hold(self, Holder::App(app)))
                > self.measure(leaf, partition, &shares[&app])
        };
        let victims: Vec<_> = apps.filter(above).map(|(_, app)| app).collect();
        plan.take_from(self, victims.into_iter());
        // One grant each in turn, so that the first claimant does not take all that can be spared.
        while !owed.is_empty() {
            owed.retain(|&(app, holder, target)| {
                self.claim_for(app, plan, &Owed { shares: &shares, holder, target }, out)
            });
        }
    }

    /// Notes that somebody is starved. True if that has lasted for `timeout`.
    fn has_starved(
        &mut self,
        who: (Starved, PartitionId),
        timeout: Option<Duration>,
        before: &HashMap<(Starved, PartitionId), Time>,
    ) -> bool {
        let Some(timeout) = timeout else { return false };
        let since = before.get(&who).copied().unwrap_or(self.now);
        self.preemption.starved_since.insert(who, since);
        let due = since + timeout;
        if due > self.now {
            self.preemption.next_timeout =
                Some(self.preemption.next_timeout.map_or(due, |next| next.min(due)));
        }
        due <= self.now
    }
}
