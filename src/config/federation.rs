//! How a federation finds its nodes, and where it sends each queue's work.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::Name;

/// The settings of the sub-cluster resolver. Each process has its own, from its start.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FederationSettings {
    /// `yarn.federation.machine-list`. A reader joins a relative path to the config's folder.
    pub(crate) machine_list: Option<PathBuf>,
    /// `yarn.federation.subcluster-resolver.class`; `None` for the built-in one.
    pub(crate) resolver_class: Option<Name>,
}

/// The policies that all routers and sub-clusters share. A reload may change them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Routing {
    /// For the queues that have no entry in `queues`, and none above them.
    pub(crate) default: Route,
    /// By full path.
    pub(crate) queues: BTreeMap<Name, Route>,
    /// The time between a sub-cluster's reports; `None` for the default of its kind of host.
    pub(crate) beat: Option<Duration>,
    /// How long a sub-cluster may be silent before it is fenced.
    pub(crate) lost_after: Duration,
}

/// Where the apps and asks of a queue go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub(crate) home: Home,
    /// By sub-cluster. With none, each weighs 1; otherwise those left out weigh 0.
    pub(crate) weights: BTreeMap<Name, f64>,
    /// Replaces `weights` for asks, unless it is empty.
    pub(crate) ask_weights: BTreeMap<Name, f64>,
}

/// How an app's home is chosen, among the running sub-clusters that weigh more than 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Home {
    /// In proportion to the weights.
    #[default]
    Weighted,
    /// The one that holds and waits for the least part of its size.
    LeastLoaded,
    /// The one with most of the nodes and racks that the submission names; else as weighted.
    Locality,
}

impl Default for Routing {
    fn default() -> Self {
        let (default, queues) = Default::default();
        Self { default, queues, beat: None, lost_after: Duration::from_secs(60) }
    }
}

impl Routing {
    /// The shortest `lost_after` that its heartbeat interval allows.
    pub(crate) fn least_lost_after(&self) -> Duration {
        self.beat.unwrap_or(Duration::from_secs(1)).saturating_mul(8)
    }

    /// The route of the queue with this full path.
    pub(crate) fn of(&self, path: &str) -> &Route {
        let mut upwards = std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0));
        upwards.find_map(|path| self.queues.get(path)).unwrap_or(&self.default)
    }
}

impl Route {
    /// Homes are chosen this way, and every sub-cluster weighs 1.
    pub fn new(home: Home) -> Self {
        Self { home, ..Self::default() }
    }

    /// Gives a sub-cluster a weight, for homes and for asks. Those that get none then weigh 0.
    pub fn weight(mut self, sub_cluster: &str, weight: f64) -> Self {
        self.weights.insert(sub_cluster.into(), weight);
        self
    }

    /// As [`weight`](Self::weight), for asks only.
    pub fn ask_weight(mut self, sub_cluster: &str, weight: f64) -> Self {
        self.ask_weights.insert(sub_cluster.into(), weight);
        self
    }

    pub(crate) fn for_homes(&self, sub_cluster: &str) -> f64 {
        weight_in(&self.weights, sub_cluster)
    }

    pub(crate) fn for_asks(&self, sub_cluster: &str) -> f64 {
        let weights = if self.ask_weights.is_empty() { &self.weights } else { &self.ask_weights };
        weight_in(weights, sub_cluster)
    }
}

fn weight_in(weights: &BTreeMap<Name, f64>, sub_cluster: &str) -> f64 {
    weights.get(sub_cluster).copied().unwrap_or(if weights.is_empty() { 1.0 } else { 0.0 })
}
