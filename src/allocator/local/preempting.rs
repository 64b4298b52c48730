//! Acts on the plans of preemption: reserves nodes, gives and withdraws notice, and evicts.

use std::collections::BTreeSet;

use super::Local;
use crate::allocator::change::Change;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::ids::{AppSlot, AskSlot};
use crate::allocator::preemption::{
    ByPriority, Draft, Ideals, OwedGuarantee, OwedShare, Party, Plan, Starvation, Terms,
    apps_by_leaf, fill_of_leaf, is_contested, plan_grant, with_gang,
};
use crate::allocator::reservations::NodeReservation;
use crate::config::{PreemptionGoal, WithinQueue};
use crate::model::{EndCause, EventKind, HashMap, NodeId, QueueId, Time, Vector};
use crate::protocol::Outbox;

impl Local {
    /// Makes a plan if one is due, and sets the time of the next.
    pub(super) fn plan_preemption(&mut self, out: &mut Outbox) {
        let Some(round) = self.preemption.begin_round(&self.cluster) else { return };
        self.refresh_shares();
        for &partition in &round.partitions {
            let plan = &mut Plan::new(&self.cluster, &self.preemption, partition, &round.rules);
            match &round.rules.goal {
                PreemptionGoal::Shares { min_utilization } => {
                    if let Some(starvation) = self.preemption.find_starved(
                        &self.cluster,
                        &round,
                        partition,
                        *min_utilization,
                    ) {
                        self.restore_shares(plan, starvation, out);
                    }
                }
                PreemptionGoal::Guarantees { dead_zone, per_round, damping, within_queue } => {
                    self.restore_guarantees(plan, (*dead_zone, *per_round, *damping), out);
                    within_queue.iter().for_each(|rule| self.rebalance_leaves(plan, rule, out));
                }
            }
        }
        self.preemption.plan_next_round(&round.rules);
    }

    fn restore_shares(&mut self, plan: &mut Plan, starvation: Starvation, out: &mut Outbox) {
        plan.take_from(self, starvation.above_share(self, plan).into_iter());
        let Starvation { apps, shares, mut owed, outranking } = starvation;
        self.claim_in_turn(owed.clone(), Some(&shares), plan, out);

        owed.retain(|&(_, party, target)| {
            matches!(party, Party::Queue(_)) && !target.fits(&plan.will_hold(self, party))
        });
        if !self.cx.config.hadoop_rules && !owed.is_empty() {
            plan.take_from(self, apps.into_iter());
            self.claim_in_turn(owed, None, plan, out);
        }
        for app in outranking {
            plan.take_from(self, self.users()[self.apps[app].user].apps.iter().copied());
            while self.claim_for(app, plan, &ByPriority, out) {}
        }
    }

    /// One grant each in turn, so that the first claimant does not take all that can be spared.
    fn claim_in_turn(
        &mut self,
        mut owed: Vec<(AppSlot, Party, Vector)>,
        shares: Option<&HashMap<AppSlot, Vector>>,
        plan: &mut Plan,
        out: &mut Outbox,
    ) {
        while !owed.is_empty() {
            owed.retain(|&(app, holder, target)| {
                self.claim_for(app, plan, &OwedShare { shares, holder, target }, out)
            });
        }
    }

    fn restore_guarantees(&mut self, plan: &mut Plan, rules: (f64, f64, f64), out: &mut Outbox) {
        let leaves = apps_by_leaf(self, plan.partition);
        let ideals = Ideals::new(self, plan, &leaves, rules);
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
            while let Some(at) = (0..open.len()).min_by(|&a, &b| {
                fill_of_leaf(self, plan, open[a].1).total_cmp(&fill_of_leaf(self, plan, open[b].1))
            }) {
                let (queue, apps) = &mut open[at];
                if !self.claim_for(
                    apps[0],
                    plan,
                    &OwedGuarantee { ideals: &ideals, queue: *queue },
                    out,
                ) {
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

    fn rebalance_leaves(&mut self, plan: &mut Plan, rule: &WithinQueue, out: &mut Outbox) {
        for (leaf, apps) in apps_by_leaf(self, plan.partition) {
            if apps.len() < 2 || !is_contested(self, leaf, plan.partition, rule) {
                continue;
            }
            plan.take_from(self, apps.iter().rev().copied());
            for &app in &apps {
                plan.change_terms();
                while self.claim_for(app, plan, rule, out) {}
            }
        }
    }

    /// Plans one more grant for an app, and acts on it. False if there is none to be had.
    fn claim_for(
        &mut self,
        app: AppSlot,
        plan: &mut Plan,
        terms: &impl Terms,
        out: &mut Outbox,
    ) -> bool {
        let Some((ask, Draft { holds, victims, .. })) = plan_grant(self, app, plan, terms) else {
            return false;
        };
        for &victim in &victims {
            let mut members = with_gang(self, victim);
            if !members.iter().any(|&member| holds.contains(&self.containers()[member].node)) {
                members.retain(|&member| self.containers()[member].stopping.is_none());
                members.into_iter().for_each(|member| self.preemption.add_distant(member, ask));
            }
        }
        for node in holds {
            // What is owed outranks any other reservation.
            self.drop_reservations_on(node, |_| true, out);
            self.add_reservation(node, NodeReservation { ask, preempts: true });
            self.wake(Change::NodeAffected(node));
        }
        victims
            .into_iter()
            .for_each(|victim| self.give_notice(victim, self.cx.now + plan.notice, out));
        if self.reservations.nodes_of(ask).len() as u64 > self.asks()[ask].pending() {
            self.review_reservations(ask, out);
        }
        true
    }

    /// Gives notice to a container and the rest of its gang.
    fn give_notice(&mut self, victim: ContainerSlot, deadline: Time, out: &mut Outbox) {
        for slot in with_gang(self, victim) {
            if self.cluster.apps.set_notice(slot, true) {
                self.preemption.add_victim(slot, deadline);
                let notice = EventKind::Notice { container: self.containers().id(slot), deadline };
                self.tell(self.asks()[self.containers()[slot].ask].app, notice, out);
            }
        }
    }

    pub(super) fn evict_overdue(&mut self, out: &mut Outbox) {
        while let Some(victim) = self.preemption.take_due(self.cluster.cx.now) {
            self.stop(victim, EndCause::Preempted, out);
        }
    }

    /// Withdraws the notices that the remaining reservations on a node can do without.
    pub(super) fn spare_needless(&mut self, node: NodeId, out: &mut Outbox) {
        self.preemption
            .needless_victims(self, node)
            .into_iter()
            .for_each(|victim| self.spare(victim, out));
    }

    fn spare(&mut self, slot: ContainerSlot, out: &mut Outbox) {
        if self.cluster.apps.set_notice(slot, false) {
            self.preemption.forget(slot);
            let spared = EventKind::Spared { container: self.containers().id(slot) };
            self.tell(self.asks()[self.containers()[slot].ask].app, spared, out);
        }
    }

    /// Spares the distant victims of an ask that has no node reserved any more.
    pub(super) fn spare_distant(&mut self, ask: AskSlot, out: &mut Outbox) {
        for victim in self.preemption.take_distant(ask) {
            self.spare(victim, out);
            // A reservation there may have counted on its room.
            self.wake(Change::NodeAffected(self.containers()[victim].node));
        }
    }

    /// Gives up the plans in which an app is claimant or distant victim, as it leaves their maximum.
    pub(super) fn spare_distant_around(&mut self, app: AppSlot, out: &mut Outbox) {
        let owns = |ask: AskSlot| self.asks()[ask].app == app;
        let plans = self
            .preemption
            .distant()
            .iter()
            .filter(|&(&victim, &ask)| owns(ask) || owns(self.containers()[victim].ask));
        for ask in plans.map(|(_, &ask)| ask).collect::<BTreeSet<_>>() {
            self.spare_distant(ask, out);
            self.revisit_nodes_of(ask);
        }
    }

    /// Forgets a victim that has ended. If it was a distant one, its claimant's nodes are offered again.
    pub(super) fn forget_victim(&mut self, victim: ContainerSlot) {
        if let Some(claimant) = self.preemption.forget_ended(victim) {
            self.revisit_nodes_of(claimant);
        }
    }

    fn revisit_nodes_of(&mut self, ask: AskSlot) {
        for &node in self.cluster.reservations.nodes_of(ask) {
            self.waiting.on(&self.cluster, Change::NodeAffected(node));
        }
    }

    /// Drops the preempting reservations on a node that could not be met and that no eviction will help any more.
    pub(super) fn drop_hopeless_reservations(&mut self, node: NodeId, out: &mut Outbox) {
        for reservation in self
            .reservations
            .on(node)
            .to_vec()
            .into_iter()
            .filter(|reservation| reservation.preempts)
        {
            // A gang waits for the last of its nodes.
            let nodes = if self.asks()[reservation.ask].gang_size > 1 {
                self.reservations.nodes_of(reservation.ask).to_vec()
            } else {
                vec![node]
            };
            if !self.preemption.awaits_victim(self, reservation.ask, &nodes) {
                for node in nodes {
                    if self.reservations.on(node).contains(&reservation) {
                        self.drop_reservation(node, reservation, out);
                    }
                }
            }
        }
    }
}
