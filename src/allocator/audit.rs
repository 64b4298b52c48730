//! Shows each step to the checker of the promises.

use super::local::Local;
use crate::promises::{Checker, Step, StepKind};
use crate::protocol::Outbox;

/// Checks a step whose records start at `first` in the outbox.
#[cold]
pub(crate) fn audit(
    checker: &mut Checker,
    local: &Local,
    kind: StepKind,
    first: usize,
    out: &mut Outbox,
) {
    // A member's maximums also follow the other sub-clusters, between its passes.
    if matches!(kind, StepKind::LastPass) && !local.cx.is_member() {
        local.assert_unschedulable_asks_are_known();
    }
    if matches!(kind, StepKind::LastPass) && local.queues.features().hdrf {
        local.clone().assert_weighed();
    }
    // Reading refreshes what is stale, which on the allocator itself could hide a fault.
    let status = local.clone().fresh_reasons().status();
    let queues = local
        .queues
        .iter()
        .map(|(_, queue)| (queue.path.clone(), queue.settings.clone()))
        .collect();
    let members = local.queues.view().into_iter().flat_map(|view| view.member_list.present());
    let others = members.filter(|member| member.info.number != local.cx.number());
    let quotas = others.flat_map(|member| &member.info.report.quotas);
    checker.check(&Step {
        held_elsewhere: quotas
            .filter(|quota| quota.holds_masters)
            .map(|quota| &quota.queue)
            .collect(),
        now: local.cx.now,
        kind,
        records: &out.records[first..],
        status: &status,
        config: &local.cx.config,
        overdue: local.reservations.overdue_asks().next().is_some(),
        queues: &queues,
    });
    if !local.cx.options.records {
        out.records.truncate(first);
    }
}
