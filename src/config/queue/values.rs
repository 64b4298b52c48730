//! The types of a queue's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::Amount;
use crate::model::Name;

/// A built-in policy, or the name under which a host registered its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum PolicyName {
    Fifo,
    Fair,
    Drf,
    FairActive,
    #[default]
    DrfActive,
    Hdrf,
    Capacity,
    /// In lower case.
    Custom(Name),
}

impl PolicyName {
    pub(crate) const BUILT_IN: [Self; 7] = [
        Self::Fifo,
        Self::Fair,
        Self::Drf,
        Self::FairActive,
        Self::DrfActive,
        Self::Hdrf,
        Self::Capacity,
    ];

    /// Takes any letter case, and Hadoop's class names with or without their package.
    pub(crate) fn parse(name: &str) -> Self {
        let name = name.trim().to_lowercase();
        let package = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies.";
        match name.strip_prefix(package).unwrap_or(&name) {
            "fifopolicy" => Self::Fifo,
            "fairsharepolicy" => Self::Fair,
            "dominantresourcefairnesspolicy" => Self::Drf,
            "fairshareactiveonlypolicy" => Self::FairActive,
            "dominantresourcefairnessactiveonlypolicy" => Self::DrfActive,
            _ => (Self::BUILT_IN.into_iter().find(|policy| policy.as_str() == name))
                .unwrap_or_else(|| Self::Custom(name.into())),
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        match self {
            Self::Fifo => "fifo",
            Self::Fair => "fair",
            Self::Drf => "drf",
            Self::FairActive => "fair-active",
            Self::DrfActive => "drf-active",
            Self::Hdrf => "hdrf",
            Self::Capacity => "capacity",
            Self::Custom(name) => name,
        }
    }
}

/// A queue's limits in one label's partition.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PartitionLimits {
    pub(crate) guarantee: Amount,
    pub(crate) max: Amount,
    /// Replaces [`MasterLimit::share`] here.
    pub(crate) master_share: Option<f64>,
}

/// How much of a leaf its masters may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MasterLimit {
    /// From 0 to 1.
    pub(crate) share: f64,
    pub(crate) of: MasterBase,
}

/// What [`MasterLimit::share`] is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MasterBase {
    /// The queue's current fair share, with no exception for its first app: Hadoop Fair's rule.
    FairShare,
    /// The greater of its guarantee and what it could now grow to. Its first app is exempt, and
    /// with a user limit each user has a part: Hadoop Capacity's rule.
    Capacity,
}

/// How a leaf is divided among its users.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UserLimit {
    /// The least part of the queue that a user is held to, 0 to 100.
    pub(crate) min_percent: f64,
    /// A user's most, as a multiple of the guarantee; `None` for the queue's maximum.
    pub(crate) factor: Option<f64>,
    /// Users that are left out weigh 1.
    pub(crate) weights: BTreeMap<Name, f64>,
}

impl Default for UserLimit {
    /// Equal parts, with no floor and no ceiling.
    fn default() -> Self {
        Self { min_percent: 0.0, factor: None, weights: BTreeMap::new() }
    }
}

/// Who may do something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Acl {
    Everybody,
    Only { users: Vec<Name>, groups: Vec<Name> },
}

impl Acl {
    /// `*` in either list is everybody.
    pub(crate) fn new<S: AsRef<str>>(users: &[S], groups: &[S]) -> Self {
        if users.iter().chain(groups).any(|name| name.as_ref() == "*") {
            return Self::Everybody;
        }
        let names = |names: &[S]| names.iter().map(Name::new).collect();
        Self::Only { users: names(users), groups: names(groups) }
    }

    pub(crate) fn admits(&self, user: &Name, member_of: &[Name]) -> bool {
        match self {
            Self::Everybody => true,
            Self::Only { users, groups } => {
                users.contains(user) || member_of.iter().any(|group| groups.contains(group))
            }
        }
    }
}

/// The priorities that some users may give their apps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PriorityAcl {
    pub(crate) who: Acl,
    pub(crate) max: i32,
    /// For their apps that name no priority.
    pub(crate) default: i32,
}

/// A queue's part in preemption. Each is filled in from its parent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueuePreemption {
    /// Whether its containers may be evicted. The default is true.
    pub(crate) preemptable: Option<bool>,
    /// Whether its apps may evict each other. The default is true.
    pub(crate) within_queue: Option<bool>,
    /// How long it stays under its guarantee before it preempts; `None` for ever.
    pub(crate) guarantee_timeout: Option<Duration>,
    /// How long an app stays under `share_threshold` times its share before it preempts.
    pub(crate) share_timeout: Option<Duration>,
    /// From 0 to 1. The default is 0.5.
    pub(crate) share_threshold: Option<f64>,
}
