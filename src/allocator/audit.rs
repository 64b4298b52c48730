//! Shows each step to the checker of the promises, if the allocator was started with one.

use super::Allocator;
use crate::promises::{Step, StepKind};
use crate::protocol::Outbox;

impl Allocator {
    /// Ends a step whose records start at `first` in the outbox.
    #[inline]
    pub(super) fn audit(&mut self, kind: StepKind, first: usize, out: &mut Outbox) {
        if self.checker.is_some() {
            self.run_checker(kind, first, out);
        }
    }

    #[cold]
    fn run_checker(&mut self, kind: StepKind, first: usize, out: &mut Outbox) {
        let Some(mut checker) = self.checker.take() else { return };
        // A member's maximums also follow the other sub-clusters, between its passes.
        if matches!(kind, StepKind::LastPass) && !self.is_member() {
            self.assert_stuck_asks_are_known();
        }
        // Reading refreshes what is stale, which on the allocator itself could hide a fault.
        let status = self.clone().own_status();
        let queues = self
            .queues
            .iter()
            .map(|(_, queue)| (queue.path.clone(), queue.settings.clone()))
            .collect();
        let records = &out.records[first..];
        checker.check(&Step {
            now: self.now,
            kind,
            records,
            status: &status,
            config: &self.config,
            overdue: self.overdue_asks().next().is_some(),
            queues: &queues,
        });
        self.checker = Some(checker);
        if !self.options.records {
            out.records.truncate(first);
        }
    }
}
