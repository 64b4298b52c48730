//! The ask that has waited longest, and the nodes that it waits for.

use std::collections::BTreeMap;

use super::Reservations;
use crate::allocator::ids::{AskSlot, NodeScope};
use crate::model::{NodeId, Time, Vector};

#[derive(Clone, Default)]
pub(super) struct Overdue {
    /// How many containers have ever ended.
    pub(super) ends: u64,
    /// How many had at the last review.
    reviewed: u64,
    plan: Option<OverduePlan>,
    /// An older ask that does not fit beside the masters. Until they have ended it only keeps further
    /// masters out, as their own tasks may need to be overdue.
    behind_masters: Option<OverduePlan>,
}

#[derive(Clone)]
pub(crate) struct OverduePlan {
    pub(crate) ask: AskSlot,
    pub(crate) scope: NodeScope,
    /// The nodes that it waits for, and what each will have free.
    pub(crate) nodes: BTreeMap<NodeId, Vector>,
    /// When it is reviewed even if nothing ends.
    pub(crate) until: Time,
}

impl Reservations {
    /// How many containers have ever ended.
    #[inline]
    pub(crate) fn ends(&self) -> u64 {
        self.overdue.ends
    }

    #[inline]
    fn plans(&self) -> impl Iterator<Item = &OverduePlan> {
        self.overdue.plan.iter().chain(&self.overdue.behind_masters)
    }

    /// When the next review is due even if nothing ends.
    pub(crate) fn review_deadline(&self) -> Option<Time> {
        self.plans().map(|plan| plan.until).min()
    }

    /// Starts a review if `turnover` containers have ended since the last one, or a plan has had its time.
    pub(crate) fn begin_review(&mut self, turnover: u64, now: Time) -> bool {
        let due = self.ends() - self.overdue.reviewed >= turnover
            || self.review_deadline().is_some_and(|at| at <= now);
        if due {
            self.overdue.reviewed = self.ends();
        }
        due
    }

    #[inline]
    pub(crate) fn overdue_ask(&self) -> Option<(AskSlot, NodeScope)> {
        self.overdue.plan.as_ref().map(|plan| (plan.ask, plan.scope))
    }

    /// The asks that masters must leave room for.
    pub(crate) fn overdue_asks(&self) -> impl Iterator<Item = (AskSlot, NodeScope)> {
        self.plans().map(|plan| (plan.ask, plan.scope))
    }

    /// If an ask is overdue: the nodes that it waits for, and what each will have free.
    pub(crate) fn overdue_nodes(&self, slot: AskSlot) -> Option<&BTreeMap<NodeId, Vector>> {
        self.overdue.plan.as_ref().filter(|plan| plan.ask == slot).map(|plan| &plan.nodes)
    }

    pub(crate) fn awaits_node(&self, slot: AskSlot, node: NodeId) -> bool {
        self.plans().any(|plan| plan.ask == slot && plan.nodes.contains_key(&node))
    }

    pub(crate) fn has_plan_behind_masters(&self) -> bool {
        self.overdue.behind_masters.is_some()
    }

    pub(crate) fn set_overdue(&mut self, plan: OverduePlan) {
        self.overdue.plan = Some(plan);
    }

    /// Keeps further masters out for an ask's sake, unless they are kept out for an older one.
    pub(crate) fn wait_behind_masters(&mut self, plan: OverduePlan) {
        self.overdue.behind_masters.get_or_insert(plan);
    }

    /// Ends the plans of the asks and scopes that `which` picks, and gives those asks.
    #[inline]
    pub(crate) fn end_overdue(
        &mut self,
        which: impl Fn(AskSlot, NodeScope) -> bool,
    ) -> [Option<AskSlot>; 2] {
        let Overdue { plan, behind_masters, .. } = &mut self.overdue;
        [plan, behind_masters]
            .map(|plan| Some(plan.take_if(|plan| which(plan.ask, plan.scope))?.ask))
    }
}
