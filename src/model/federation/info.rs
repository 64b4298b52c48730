//! What each sub-cluster publishes at every heartbeat, and what it reads of the others.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{AppId, Name, Resources, Time};

/// One sub-cluster's row in the state store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SubClusterInfo {
    pub(crate) name: Name,
    /// It belongs to the sub-cluster's store, and is part of its app and container ids.
    pub(crate) number: u32,
    /// Rises when it is fenced, which voids all that it was doing for the others.
    pub(crate) incarnation: u64,
    /// Set by whoever fences it, until its next heartbeat.
    pub(crate) lost: bool,
    /// The URL of its service; empty if it has none.
    pub(crate) address: String,
    /// The SHA-256, in hex, of the secret that it shows to the others.
    pub(crate) digest: String,
    /// The time between its heartbeats.
    pub(crate) beat: Duration,
    /// It may be fenced after this long without a heartbeat. It stops relying on the others
    /// after half of it.
    pub(crate) lost_after: Duration,
    /// The version of its node list.
    #[serde(rename = "roll")]
    pub(crate) node_list_version: u64,
    /// The version of the shared config that it last tried.
    pub(crate) config: u64,
    /// Why it does not run that config.
    pub(crate) refusal: Option<String>,
    pub(crate) report: Report,
}

/// The allocator's part of a [`SubClusterInfo`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// A leader has a higher one than any that it replaced.
    pub(crate) epoch: u32,
    pub(crate) nodes: u64,
    /// Live apps whose home it is.
    pub(crate) apps: u64,
    /// Containers that are waited for here, including those of remote apps.
    pub(crate) waiting: u64,
    /// What it holds and waits for, as a part of its size in the most wanted resource.
    pub(crate) load: f64,
    pub(crate) rooms: Vec<PartitionReport>,
    #[serde(rename = "slices")]
    pub(crate) quotas: Vec<Quota>,
    pub(crate) usage: Vec<Usage>,
    pub(crate) users: Vec<UserUsage>,
    pub(crate) app_groups: Vec<AppGroup>,
    pub(crate) app_quotas: Vec<AppQuota>,
    pub(crate) app_bids: Vec<AppBid>,
    pub(crate) deadlock: DeadlockReport,
    /// Its nodes with their racks, if they have changed. They go to a row of their own.
    #[serde(skip)]
    pub(crate) node_list: Option<Vec<(Name, Name)>>,
}

/// The running nodes of one label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionReport {
    pub(crate) label: Name,
    pub(crate) total: Resources,
    pub(crate) used: Resources,
    /// What is free on the nodes that are neither full nor reserved.
    pub(crate) free: Resources,
    /// The most that any of those has free, in each resource.
    pub(crate) spot: Resources,
    /// The most that any node has, in each resource.
    pub(crate) largest: Resources,
}

/// One sub-cluster's quota in one queue's maximum.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quota {
    pub(crate) queue: Name,
    pub(crate) label: Name,
    pub(crate) used: Resources,
    /// What the others must leave to it. It grants no further than this until it publishes more.
    pub(crate) held: Resources,
    /// What it could use on top of `used`.
    pub(crate) wanted: Resources,
    /// The largest single grant that waits.
    pub(crate) unit: Resources,
    /// Its turn among the sub-clusters that wait, while its quota is too small for a grant.
    pub(crate) ticket: Option<u64>,
    /// The part of `used` that masters hold.
    #[serde(default)]
    pub(crate) masters: Resources,
    /// Whether the others are to start no master under this maximum, as an ask does not fit beside those that run.
    #[serde(default)]
    pub(crate) holds_masters: bool,
}

/// What a sub-cluster found in its last search for a deadlock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeadlockReport {
    pub(crate) stalled: Vec<StalledMaster>,
    /// The remote apps whose parts here do not fit beside stalled masters. Sorted.
    pub(crate) blocked: Vec<AppId>,
    /// The app that it would evict masters for. Only the sub-cluster with the lowest claim does.
    pub(crate) claim: Option<Claim>,
    /// The masters that are to be evicted and then wait, each with the app that it is for.
    pub(crate) evictions: Vec<(AppId, AppId)>,
}

/// The master of an app that runs nothing else, and has no ask at home that fits beside the masters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StalledMaster {
    pub(crate) app: AppId,
    pub(crate) queue: Name,
    pub(crate) label: Name,
    pub(crate) size: Resources,
    pub(crate) started: Time,
    pub(crate) preemptable: bool,
    /// Whether the app waits for anything that it could run alone.
    pub(crate) feasible: bool,
    /// Whether its home, and every holder of its parts, has found that it waits only for stalled masters.
    #[serde(default)]
    pub(crate) confirmed: bool,
}

/// Stalled apps come first, and then the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) not_stalled: bool,
    pub(crate) submitted: Time,
    pub(crate) app: AppId,
}

/// What one queue holds and waits for on one label, if that is anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) queue: Name,
    pub(crate) label: Name,
    pub(crate) used: Resources,
    /// What it waits for, as far as its maximum and the sub-cluster's size allow.
    pub(crate) wanted: Resources,
    /// The largest single grant that waits.
    pub(crate) unit: Resources,
    /// Its weight, for the sub-clusters that have no such queue just now.
    pub(crate) weight: f64,
    pub(crate) guarantee: Resources,
    pub(crate) max: Resources,
}

/// One user who holds or waits for anything in a leaf with a user limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UserUsage {
    pub(crate) queue: Name,
    pub(crate) user: Name,
    /// Whether the leaf is divided with them.
    pub(crate) active: bool,
    /// By label.
    pub(crate) used: BTreeMap<Name, Resources>,
}

/// One home's live apps in one leaf, if any limit or cap counts them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AppGroup {
    pub(crate) queue: Name,
    /// Users who have no limit or cap of their own share one group.
    pub(crate) user: Option<Name>,
    pub(crate) running: u64,
    /// Those that a limit on running apps holds back.
    pub(crate) waiting: u64,
    /// The first of those to be submitted.
    pub(crate) oldest: Option<(Time, AppId)>,
}

/// Whose apps a limit or cap counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Scope {
    Queue(Name),
    User(Name),
    /// A leaf, and a user, for a cap.
    UserIn(Name, Name),
    /// A queue, for a cap. Apps that are held back count too.
    Live(Name),
}

/// Submissions that wait for their home's quotas of the same caps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AppBid {
    pub(crate) scopes: Vec<Scope>,
    pub(crate) count: u64,
    /// Since when some have.
    pub(crate) since: Time,
}

/// One home's quota in a limit on running apps, or in a cap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AppQuota {
    pub(crate) scope: Scope,
    /// For those that have no such queue just now.
    pub(crate) limit: u64,
    /// What the others must leave to it.
    pub(crate) held: u64,
}

/// How a sub-cluster stands with the rest of its federation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum SubClusterState {
    /// It sends its heartbeats.
    Running,
    /// It has missed several heartbeats, and gets no new apps or asks. It keeps what it has.
    Silent,
    /// It was fenced. What it ran for other homes has ended, and what waited there has moved.
    Lost,
}

#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub(crate) info: Arc<SubClusterInfo>,
    pub(crate) state: SubClusterState,
}

/// Every sub-cluster at one instant.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberList {
    /// By number.
    pub(crate) members: Vec<Peer>,
    /// Rises once every member that is not lost has sent a heartbeat since it last rose.
    pub(crate) round: u64,
}

/// Which sub-clusters hold a node or a rack.
pub(crate) trait NodeLocator: Debug + Send + Sync {
    fn node(&self, name: &str) -> Option<&str>;
    fn rack(&self, name: &str) -> Vec<&str>;
}

/// What an allocator is shown after its latest [`Report`] was published.
#[derive(Clone, Debug)]
pub(crate) struct View {
    /// It was read after the report was written.
    pub(crate) member_list: MemberList,
    /// Nobody can fence the sub-cluster before this time.
    pub(crate) until: Time,
    pub(crate) locator: Arc<dyn NodeLocator>,
}

impl MemberList {
    pub(crate) fn numbered(&self, number: u32) -> Option<&Peer> {
        let at = self.members.binary_search_by_key(&number, |member| member.info.number);
        at.ok().map(|at| &self.members[at])
    }

    #[cfg(feature = "server")]
    pub(crate) fn named(&self, name: &str) -> Option<&Peer> {
        self.members.iter().find(|member| member.info.name == name)
    }

    /// Those that are not lost.
    pub(crate) fn present(&self) -> impl Iterator<Item = &Peer> {
        self.members.iter().filter(|member| member.state != SubClusterState::Lost)
    }
}
