//! Preemption for fair shares and guarantees, after a timeout.
//!
//! An app is owed a threshold times its part of its leaf's share, and a leaf its guarantee. A
//! victim keeps its whole part, and its leaf its guarantee. Outside Hadoop's rules, a guarantee that
//! cannot be restored in that way is restored at the cost of the victims' parts.

use std::time::Duration;

use super::plan::{Holder, Plan, Terms};
use crate::allocator::Allocator;
use crate::allocator::admission::Admission;
use crate::allocator::apps::AppSlot;
use crate::allocator::partitions::PartitionId;
use crate::allocator::users::UserSlot;
use crate::model::{AppId, HashMap, QueueId, Time, Vector};
use crate::policy::Ordering;
use crate::protocol::Outbox;

const DEFAULT_THRESHOLD: f64 = 0.5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Starved {
    App(AppId),
    /// An app that waits while its user's lower priorities run.
    Priority(AppId),
    /// By its arrival, as its id may be reused.
    Leaf(u64),
}

/// One user's apps in a leaf, if they differ in priority.
struct GroupSum {
    apps: u64,
    held: Vector,
    lowest_running: i32,
}

struct Owed<'a> {
    /// What each app keeps; `None` if only guarantees are kept.
    shares: Option<&'a HashMap<AppSlot, Vector>>,
    /// Whose claim it is, the app's or its leaf's, and how much that may come to hold.
    holder: Holder,
    target: Vector,
}

impl Terms for Owed<'_> {
    fn is_for_guarantee(&self) -> bool {
        matches!(self.holder, Holder::Queue(_))
    }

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
            let (gainer, loser) = (&allocator.apps[claimant], &allocator.apps[victim]);
            let outranks =
                loser.grouped && loser.user == gainer.user && loser.priority > gainer.priority;
            matches!(self.holder, Holder::App(_)) && rules.within_queue != Some(false) && !outranks
        } else {
            let guarantee = &allocator.account(leaf, plan.partition).bounds.guarantee;
            let left = plan.will_hold(allocator, Holder::Queue(leaf)) - *size;
            // Its dominant resource may be one that it has no guarantee of. It would then claim the room back.
            keeps(Holder::Queue(leaf), guarantee) && !short_of(&left, guarantee, size)
        };
        allowed
            && rules.preemptable != Some(false)
            && match self.shares {
                Some(shares) => {
                    keeps(Holder::App(victim), shares.get(&victim).unwrap_or(&Vector::ZERO))
                }
                None => allocator.lineage(leaf).all(|queue| {
                    let guarantee = &allocator.account(queue, plan.partition).bounds.guarantee;
                    let left = plan.will_hold(allocator, Holder::Queue(queue)) - *size;
                    allocator.lineage(own).any(|above| above == queue)
                        || !short_of(&left, guarantee, size)
                }),
            }
    }
}

/// A claim of an app on those of its own user that have a lower priority.
struct ByPriority;

impl Terms for ByPriority {
    fn may_gain(&self, _: &Allocator, _: &Plan, _: AppSlot, _: &Vector) -> bool {
        true
    }

    fn may_lose(
        &self,
        allocator: &Allocator,
        _: &Plan,
        claimant: AppSlot,
        victim: AppSlot,
        _: &Vector,
    ) -> bool {
        let (gainer, loser) = (&allocator.apps[claimant], &allocator.apps[victim]);
        let rules = &allocator.queues[loser.queue].settings.preemption;
        gainer.user == loser.user
            && gainer.priority > loser.priority
            && rules.preemptable != Some(false)
            && rules.within_queue != Some(false)
    }
}

/// Whether `size` more would stay within `target` in each resource that `target` has.
pub(super) fn short_of(held: &Vector, target: &Vector, size: &Vector) -> bool {
    let wanted = Vector::from_fn(|at| if target[at] > 0 { target[at] } else { Vector::NO_LIMIT });
    (*held + *size).fits(&wanted) && !size.least(target).is_zero()
}

impl Allocator {
    /// An amount as a leaf's policy weighs it.
    fn measure(&self, leaf: QueueId, partition: PartitionId, amount: &Vector) -> f64 {
        let scale = &self.partitions[partition.index()].scale;
        let share = &self.account(leaf, partition).share;
        // A maximum can cut a share in one resource alone. The rest of it is then out of reach.
        // In a `fifo` leaf the first app has the whole share, and may claim all that it can reach.
        if self.queues[leaf].timed && self.lineage(leaf).any(|id| self.has_maximum(id, partition)) {
            let counted = (0..self.names.len()).filter(|&at| scale.part(share, at) > 0.0);
            if let Some(most) =
                counted.map(|at| amount[at] as f64 / share[at] as f64).reduce(f64::max)
            {
                return most;
            }
        }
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
        let (mut owed, mut outranking) = (Vec::new(), Vec::new());
        for (leaf, apps) in &leaves {
            let (queue, account) = (&self.queues[*leaf], self.account(*leaf, partition));
            let (rules, arrival) = (queue.settings.preemption.clone(), queue.arrival);
            let (share, used) = (account.share, account.used);
            let guarantee = account.bounds.guarantee.least(&account.pending.demand(&used));
            let fifo = matches!(queue.ordering, Ordering::Fifo);
            let groups = self.sum_up_groups(apps, partition);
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
                // What a user's lower priorities are owed is not owed again once a higher one has taken it.
                let group = groups.get(&self.apps[app].user);
                let short = measure(&held) < measure(&target)
                    && group.is_none_or(|group| {
                        measure(&group.held) < measure(&target.times(group.apps))
                    });
                let outranks =
                    group.is_some_and(|group| group.lowest_running < self.apps[app].priority);
                if held != demand
                    && outranks
                    && self.has_starved(
                        (Starved::Priority(id), partition),
                        rules.share_timeout,
                        before,
                    )
                {
                    outranking.push(app);
                }
                if held != demand
                    && short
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
        if owed.is_empty() && outranking.is_empty()
            || min_utilization > 0.0
                && scale.dominant(&self.account(QueueId::ROOT, partition).used) <= min_utilization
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
        self.claim_in_turn(owed.clone(), Some(&shares), plan, out);

        owed.retain(|&(_, holder, target)| {
            matches!(holder, Holder::Queue(_)) && !target.fits(&plan.will_hold(self, holder))
        });
        if !self.config.hadoop_rules && !owed.is_empty() {
            plan.take_from(self, leaves.iter().flat_map(|(_, apps)| apps.iter().copied()));
            self.claim_in_turn(owed, None, plan, out);
        }
        for app in outranking {
            plan.take_from(self, self.users[self.apps[app].user].apps.iter().copied());
            while self.claim_for(app, plan, &ByPriority, out) {}
        }
    }

    fn sum_up_groups(
        &self,
        apps: &[AppSlot],
        partition: PartitionId,
    ) -> HashMap<UserSlot, GroupSum> {
        let mut groups = HashMap::default();
        for app in apps.iter().map(|&app| &self.apps[app]).filter(|app| app.grouped) {
            let new = GroupSum { apps: 0, held: Vector::ZERO, lowest_running: i32::MAX };
            let (group, held) = (
                groups.entry(app.user).or_insert(new),
                app.seat(partition).map_or(Vector::ZERO, |seat| seat.used),
            );
            (group.apps, group.held) = (group.apps + 1, group.held + held);
            if !held.is_zero() {
                group.lowest_running = group.lowest_running.min(app.priority);
            }
        }
        groups
    }

    /// One grant each in turn, so that the first claimant does not take all that can be spared.
    fn claim_in_turn(
        &mut self,
        mut owed: Vec<(AppSlot, Holder, Vector)>,
        shares: Option<&HashMap<AppSlot, Vector>>,
        plan: &mut Plan,
        out: &mut Outbox,
    ) {
        while !owed.is_empty() {
            owed.retain(|&(app, holder, target)| {
                self.claim_for(app, plan, &Owed { shares, holder, target }, out)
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
