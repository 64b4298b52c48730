//! Preemption among the apps of one leaf: for priority, for the user limit and, in a fair leaf, for
//! an even split.

use super::plan::{Holder, Plan, Terms};
use crate::allocator::Allocator;
use crate::allocator::apps::AppSlot;
use crate::config::WithinQueue;
use crate::model::Vector;
use crate::policy::Ordering;
use crate::protocol::Outbox;

impl Terms for WithinQueue {
    fn may_gain(&self, allocator: &Allocator, plan: &Plan, claimant: AppSlot, _: &Vector) -> bool {
        let (leaf, scale) =
            (allocator.apps[claimant].queue, &allocator.partitions[plan.partition.index()].scale);
        let guarantee = scale.dominant(&allocator.account(leaf, plan.partition).bounds.guarantee);
        scale.dominant(&plan.will_lose(Holder::Queue(leaf))) < self.per_round * guarantee
            && allocator.user_may_gain(plan, claimant)
    }

    fn may_lose(
        &self,
        allocator: &Allocator,
        plan: &Plan,
        claimant: AppSlot,
        victim: AppSlot,
        size: &Vector,
    ) -> bool {
        let weigh =
            |amount: Vector| allocator.partitions[plan.partition.index()].scale.dominant(&amount);
        let (gainer, loser) = (&allocator.apps[claimant], &allocator.apps[victim]);
        // The loser must stay ahead, or the two would take turns for ever.
        let stays_ahead = |loser, gainer| {
            weigh(plan.will_hold(allocator, loser) - *size)
                > weigh(plan.will_hold(allocator, gainer))
        };
        let fifo = matches!(allocator.queues[gainer.queue].ordering, Ordering::Fifo);
        if gainer.queue != loser.queue {
            return false;
        } else if gainer.user == loser.user {
            return if fifo || gainer.grouped && gainer.priority != loser.priority {
                gainer.priority > loser.priority
            } else {
                stays_ahead(Holder::App(victim), Holder::App(claimant))
            };
        } else if fifo && self.priority_first && gainer.priority != loser.priority {
            return gainer.priority > loser.priority;
        }
        let over = |limit| {
            weigh(plan.will_hold(allocator, Holder::User(loser.user)) - *size) >= weigh(limit)
        };
        // The limit moves with what users hold, so it alone would let them take turns too.
        let held = |user| plan.will_hold(allocator, Holder::User(user));
        let weight = |user| allocator.users[user].weight;
        weigh(held(loser.user) - *size) * weight(gainer.user)
            > weigh(held(gainer.user)) * weight(loser.user)
            && allocator
                .user_ceiling(loser.user, plan.partition)
                .is_some_and(|ceiling| over(ceiling.limit))
    }
}

impl Allocator {
    pub(super) fn rebalance_leaves(
        &mut self,
        plan: &mut Plan,
        rule: &WithinQueue,
        out: &mut Outbox,
    ) {
        for (leaf, apps) in self.apps_by_leaf(plan.partition) {
            let (account, rules) =
                (self.account(leaf, plan.partition), &self.queues[leaf].settings.preemption);
            let scale = &self.partitions[plan.partition.index()].scale;
            let contested = apps.len() > 1
                && account.pending.demand(&account.used) != account.used
                && scale.dominant(&account.used)
                    >= rule.min_use * scale.dominant(&account.bounds.guarantee);
            if !contested || rules.preemptable == Some(false) || rules.within_queue == Some(false) {
                continue;
            }
            plan.take_from(self, apps.iter().rev().copied());
            for &app in &apps {
                plan.change_terms();
                while self.claim_for(app, plan, rule, out) {}
            }
        }
    }
}
