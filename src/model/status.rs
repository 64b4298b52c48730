//! What the scheduler holds at one instant. These are made when they are read.

use std::collections::BTreeMap;

use serde::Serialize;

use super::federation::Peer;
use super::{AppId, AskId, NodeState, Reason, Resources, SubClusterState, Time};

/// Every queue, node and live app.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Parents before their children, siblings by name.
    pub queues: Vec<QueueStatus>,
    /// By name.
    pub nodes: Vec<NodeStatus>,
    /// In the order of submission.
    pub apps: Vec<AppStatus>,
}

/// One queue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Its full path, such as `root.eng.etl`.
    pub path: String,
    /// The policy that orders its children or apps.
    pub policy: String,
    /// Whether it holds apps, not queues.
    pub leaf: bool,
    /// Live apps in or below it.
    pub apps: u64,
    /// Those of them that no limit on running apps holds back.
    pub runnable_apps: u64,
    /// Its use over all partitions.
    pub used: Resources,
    /// The unlabelled partition, then each label's.
    pub partitions: Vec<PartitionStatus>,
}

/// One queue's account in one partition.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Empty for the unlabelled partition.
    pub label: String,
    /// What its containers hold.
    pub used: Resources,
    /// Its share, given which queues are active.
    pub fair_share: Resources,
    /// Its share if every queue were active.
    pub steady_share: Resources,
    /// What it is owed before others borrow.
    pub guarantee: Resources,
    /// The most that it can hold: its limit, or the partition's total if that is less.
    pub max: Resources,
}

impl Status {
    /// Its queues, without the remote apps in their counts, since each app's home counts it.
    pub(crate) fn queues_at_home(&self, is_remote: impl Fn(AppId) -> bool) -> Vec<QueueStatus> {
        let mut remote_apps = BTreeMap::<&str, u64>::new();
        for leaf in self.apps.iter().filter(|app| is_remote(app.id)).map(|app| &*app.queue) {
            let above = leaf.match_indices('.').map(|(at, _)| &leaf[..at]);
            above.chain([leaf]).for_each(|path| *remote_apps.entry(path).or_default() += 1);
        }
        let at_home = |queue: &QueueStatus| {
            let remote = remote_apps.get(&*queue.path).copied().unwrap_or(0);
            let [apps, runnable_apps] =
                [queue.apps, queue.runnable_apps].map(|count| count.saturating_sub(remote));
            QueueStatus { apps, runnable_apps, ..queue.clone() }
        };
        self.queues.iter().map(at_home).collect()
    }
}

impl QueueStatus {
    /// Adds up the queues of several sub-clusters, in the order of [`Status::queues`]. Each has a
    /// partition for every label, also one that only other sub-clusters have.
    pub(crate) fn merge(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sums = BTreeMap::new();
        for queue in parts {
            let steps: Vec<_> = queue.path.split('.').map(String::from).collect();
            sums.entry(steps).and_modify(|sum: &mut Self| sum.add(&queue)).or_insert(queue);
        }
        let mut sums: Vec<_> = sums.into_values().collect();
        if let Some((root, below)) = sums.split_first_mut() {
            for queue in below {
                root.partitions.iter().for_each(|partition| _ = queue.partition(&partition.label));
            }
        }
        sums
    }

    fn add(&mut self, more: &Self) {
        self.apps = self.apps.saturating_add(more.apps);
        self.runnable_apps = self.runnable_apps.saturating_add(more.runnable_apps);
        self.used.add(&more.used, 1);
        for more in &more.partitions {
            let sum = self.partition(&more.label);
            sum.used.add(&more.used, 1);
            sum.fair_share.add(&more.fair_share, 1);
            sum.steady_share.add(&more.steady_share, 1);
            sum.guarantee.add(&more.guarantee, 1);
            sum.max.add(&more.max, 1);
        }
    }

    /// Adds an empty one if there is none.
    fn partition(&mut self, label: &str) -> &mut PartitionStatus {
        let found = self.partitions.binary_search_by(|known| known.label.as_str().cmp(label));
        if let Err(at) = found {
            let (used, fair_share, steady_share, guarantee, max) = Default::default();
            let empty = PartitionStatus {
                label: label.into(),
                used,
                fair_share,
                steady_share,
                guarantee,
                max,
            };
            self.partitions.insert(at, empty);
        }
        &mut self.partitions[found.unwrap_or_else(|at| at)]
    }
}

/// One node.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// Its rack.
    pub rack: String,
    /// Its partition; empty if unlabelled.
    pub label: String,
    /// Where it is in its life.
    pub state: NodeState,
    /// Its size.
    pub size: Resources,
    /// What its containers hold.
    pub used: Resources,
    /// How many containers it runs.
    pub containers: u64,
    /// The asks that its room is kept for, the next to be served first.
    pub reserved_for: Vec<(AppId, AskId)>,
}

/// One live app.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AppStatus {
    /// Its id.
    pub id: AppId,
    /// Its name.
    pub name: String,
    /// Its user.
    pub user: String,
    /// Its queue's full path.
    pub queue: String,
    /// Its priority, after the queue's default and the cluster's cap.
    pub priority: i32,
    /// When it was submitted.
    pub submitted: Time,
    /// When it [started](crate::EventKind::Started).
    pub started: Option<Time>,
    /// What its containers hold, the master included.
    pub used: Resources,
    /// Containers that run, the master not counted.
    pub running: u64,
    /// Containers that it waits for, the master not counted.
    pub pending: u64,
    /// Why it has not started or, after that, why its first waiting ask waits.
    pub reason: Option<Reason>,
    /// Each ask that waits, the master's included, in the order in which they are served.
    pub waiting: Vec<WaitingAsk>,
    /// In a federation, the sub-cluster that it was submitted to. There its figures cover all
    /// sub-clusters; any other shows only its own part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
}

/// An ask with containers still to be granted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WaitingAsk {
    /// Its id.
    pub id: AskId,
    /// The size of one container, after rounding.
    pub size: Resources,
    /// The label that it asks for, itself or through its queue's default. Empty for none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// How many it waits for.
    pub pending: u64,
    /// Why.
    pub reason: Reason,
    /// In a federation, where these wait. An ask is listed once for each such sub-cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_cluster: Option<String>,
}

/// One sub-cluster of a federation, as of its last heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SubClusterStatus {
    /// Its name.
    pub name: String,
    /// How it stands with the others.
    pub state: SubClusterState,
    /// Its running nodes.
    pub nodes: u64,
    /// Their size.
    pub total: Resources,
    /// What its containers hold.
    pub used: Resources,
    /// Live apps whose home it is.
    pub apps: u64,
    /// Containers that wait there, whatever their homes.
    pub pending: u64,
}

impl From<&Peer> for SubClusterStatus {
    fn from(Peer { info, state }: &Peer) -> Self {
        let (report, mut total, mut used) =
            (&info.report, Resources::default(), Resources::default());
        for room in &report.rooms {
            total.add(&room.total, 1);
            used.add(&room.used, 1);
        }
        let (name, nodes, apps) = (info.name.to_string(), report.nodes, report.apps);
        Self { name, state: *state, nodes, total, used, apps, pending: report.waiting }
    }
}

/// The figures of a queue that cost nothing to read. Each counts what is in or below it.
pub(crate) struct QueueLoad {
    pub(crate) path: super::Name,
    pub(crate) apps: u64,
    pub(crate) waiting_asks: u64,
    pub(crate) used: Resources,
}

/// Work that the allocator has done since its start. The counts do not depend on the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Work {
    /// Messages handled.
    pub messages: u64,
    /// Scheduling passes.
    pub passes: u64,
    /// Containers granted.
    pub grants: u64,
    /// Walks from root to an ask.
    pub descents: u64,
    /// Queues whose sort key, limits or share were computed.
    pub queues_visited: u64,
    /// Nodes, and groups of nodes, that were tested for room.
    pub nodes_visited: u64,
    /// Waiting asks that were looked at again because nodes had left or shrunk.
    pub asks_reviewed: u64,
    /// Containers evicted.
    pub preemptions: u64,
}
