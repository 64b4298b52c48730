//! The limits that are tested at every grant.

use super::Allocator;
use super::asks::AskSlot;
use super::partitions::Lane;
use super::progress::Hindrance;
use crate::model::QueueId;

/// A limit that forbids an ask's next grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Max(QueueId),
    User,
    Masters,
    Progress(Hindrance),
}

impl Allocator {
    /// The first limit that `count` more containers of an ask would break in a lane. For a master,
    /// shares must be fresh.
    #[inline]
    pub(super) fn broken_limit(&self, slot: AskSlot, lane: Lane, count: u64) -> Option<Limit> {
        let ask = &self.asks[slot];
        let app = &self.apps[ask.app];
        if ask.is_master() && self.limits_master_grants(app.queue) {
            let (partition, size) = self.master_of(ask.app)?;
            if self.master_excess(app.user, partition, &size).is_some() {
                return Some(Limit::Masters);
            }
        }
        let size = if count == 1 { ask.size } else { ask.size.times(count) };
        let passes = |&id: &QueueId| {
            self.has_maximum(id, lane.partition) && !size.fits(&self.headroom(id, lane))
        };
        if let Some(id) = self.lineage(app.queue).find(passes) {
            return Some(Limit::Max(id));
        }
        // Borrowed room is room that nobody with a right to it wants, so users need not share it.
        if app.user_limited && !lane.borrows && self.user_excess(app.user, lane.partition).is_some()
        {
            return Some(Limit::User);
        }
        self.is_guarded(slot).then(|| self.hindrance(slot, lane))?.map(Limit::Progress)
    }
}
