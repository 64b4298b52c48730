//! The settings of one queue.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Amount;
use crate::model::{Name, Resources};

/// One queue of a [`Config`](super::Config), with the queues below it.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub(crate) children: BTreeMap<Name, Queue>,
    /// Makes a parent of a queue that has no children yet.
    pub(crate) parent: bool,
    /// The settings of leaves that are made below this queue on demand.
    pub(crate) other_queues: Option<Box<Queue>>,
    /// The settings of parents that are made below this queue on demand. Its own templates say what
    /// may be made below those. Capacity's wildcard templates are spelt out this way.
    pub(crate) other_parents: Option<Box<Queue>>,
    /// In `other_parents`: the parents below it take the same settings, to any depth.
    pub(crate) nests: bool,
    /// Replaces `other_queues`, or `other_parents` if it is a parent, for a child of this name.
    pub(crate) presets: BTreeMap<Name, Queue>,
    /// No queue is made below it while it has this many children, declared ones included.
    pub(crate) max_children: Option<u64>,
    /// Only a placement rule may send an app to the queues that are made below it.
    pub(crate) rules_only: bool,
    /// How long a queue made on demand outlives its last app; `None` for ever.
    pub(crate) idle_expiry: Option<Duration>,

    /// Orders its children or apps. Filled in from the config's default.
    pub(crate) policy: Option<PolicyName>,
    pub(crate) weight: f64,
    /// Under a `capacity` parent with `order_by_priority`, higher goes first.
    pub(crate) priority: i32,
    pub(crate) order_by_priority: bool,
    /// Weighs each app by the logarithm of its demand for memory.
    pub(crate) size_based_weight: bool,
    /// Counts the past use of its children against them, halving its weight in this time.
    pub(crate) half_life: Option<Duration>,

    /// For the unlabelled partition.
    pub(crate) guarantee: Amount,
    /// For the unlabelled partition and, unless Hadoop's rules apply, for all partitions together.
    pub(crate) max: Amount,
    /// Guarantee and maximum in a label's partition.
    pub(crate) partitions: BTreeMap<Name, PartitionLimits>,
    /// The labels that it may use; `*` is all. Filled in from its parent; root's default is all.
    pub(crate) labels: Option<Vec<Name>>,
    /// The label expression of asks and masters that have none. Filled in from its parent.
    pub(crate) default_label: Option<Name>,

    /// Apps in or below it; more are rejected.
    pub(crate) max_apps: Option<u64>,
    /// Running apps in or below it; more wait.
    pub(crate) max_running_apps: Option<u64>,
    /// The largest container, in the resources named. Filled in from its parent, then the config.
    pub(crate) max_allocation: Resources,
    pub(crate) master_limit: Option<MasterLimit>,
    pub(crate) user_limit: Option<UserLimit>,

    /// A stopped queue, and every queue below it, takes no new apps.
    pub(crate) stopped: bool,
    /// Either list, here or above, admits an app; so does the lack of any submit list. Hadoop's
    /// readers therefore spell out its default, everybody in both lists of root.
    pub(crate) submit_acl: Option<Acl>,
    pub(crate) admin_acl: Option<Acl>,
    /// Who may use which priorities, the lowest `max` first. With none, anybody may use any.
    pub(crate) priority_acls: Vec<PriorityAcl>,
    pub(crate) default_app_priority: i32,
    /// An app's lifetime if it names none, and the longest that it may name. Filled in from its
    /// parent.
    pub(crate) default_lifetime: Option<Duration>,
    pub(crate) max_lifetime: Option<Duration>,

    pub(crate) preemption: QueuePreemption,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            children: BTreeMap::new(),
            parent: false,
            other_queues: None,
            other_parents: None,
            nests: false,
            presets: BTreeMap::new(),
            max_children: None,
            rules_only: false,
            idle_expiry: Some(Duration::ZERO),
            policy: None,
            weight: 1.0,
            priority: 0,
            order_by_priority: false,
            size_based_weight: false,
            half_life: None,
            guarantee: Amount::default(),
            max: Amount::default(),
            partitions: BTreeMap::new(),
            labels: None,
            default_label: None,
            max_apps: None,
            max_running_apps: None,
            max_allocation: Resources::default(),
            master_limit: None,
            user_limit: None,
            stopped: false,
            submit_acl: None,
            admin_acl: None,
            priority_acls: Vec::new(),
            default_app_priority: 0,
            default_lifetime: None,
            max_lifetime: None,
            preemption: QueuePreemption::default(),
        }
    }
}

impl Queue {
    /// Whether it holds queues, now or on demand, and so no apps.
    pub(crate) fn is_parent(&self) -> bool {
        self.parent
            || !self.children.is_empty()
            || self.other_queues.is_some()
            || self.other_parents.is_some()
    }

    /// Whether it may use a label's partition. Every queue may use the unlabelled one.
    pub(crate) fn may_use(&self, label: &str) -> bool {
        let listed = |labels: &Vec<Name>| labels.iter().any(|own| own == label || own == "*");
        label.is_empty() || self.labels.as_ref().is_none_or(listed)
    }
}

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
    /// How long it stays under its guarantee before it claims; `None` for ever.
    pub(crate) guarantee_timeout: Option<Duration>,
    /// How long an app stays under `share_threshold` times its share before it claims.
    pub(crate) share_timeout: Option<Duration>,
    /// From 0 to 1. The default is 0.5.
    pub(crate) share_threshold: Option<f64>,
}
