//! Preemption.
use super::Allocator;
use crate::model::{NodeId, Time};
use crate::protocol::Outbox;
#[derive(Clone, Default)]
pub(super) struct State;
impl State {
    pub(super) fn note_change(&mut self) {}
}
impl Allocator {
    pub(super) fn evict_overdue(&mut self, _: &mut Outbox) {}
    pub(super) fn plan_preemption(&mut self, _: &mut Outbox) {}
    pub(super) fn spare_needless(&mut self, _: NodeId, _: &mut Outbox) {}
    pub(super) fn preemption_deadline(&self) -> Option<Time> {
        None
    }
}
