//! What the sub-clusters of a federation say of themselves, send each other and store.

mod books;
mod info;
mod mail;

#[cfg(feature = "store")]
pub(crate) use books::Part;
pub(crate) use books::{Books, Note, RemoteAsk, RemoteContainer};
pub use info::SubClusterState;
pub(crate) use info::{
    AppBid, AppGroup, AppQuota, Claim, DeadlockReport, MemberList, NodeLocator, PartitionReport,
    Peer, Quota, Report, Scope, StalledMaster, SubClusterInfo, Usage, UserUsage, View,
};
pub(crate) use mail::{Message, MessageBatch, RemoteApp, Session};

use super::{AppId, limits};

impl AppId {
    /// In a federation, the number of the app's home: the last four digits of its id.
    pub(crate) fn home(self) -> u32 {
        (self.0 % u64::from(limits::SUB_CLUSTER_NUMBERS)) as u32
    }

    /// The next id above this one that has this home.
    pub(crate) fn next_at(self, home: u32) -> Self {
        let span = u64::from(limits::SUB_CLUSTER_NUMBERS);
        Self((self.0 / span + 1) * span + u64::from(home))
    }
}
