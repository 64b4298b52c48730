//! What crosses between Java and Rust, as JSON. The lists that grow with the rate of grants are flat lists of
//! numbers, which are cheap to write and to read.
//!
//! Java numbers nodes and requests. Rust numbers apps and containers, and reuses the number of a container
//! that has ended.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fairweave::{App, AppId, AppStage, Resources, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Start {
    pub now: Time,
    pub conf: Conf,
    /// The folder to record a workload in.
    pub record: Option<PathBuf>,
}

/// A conf folder.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conf {
    /// By name, the files of keys and values, which Hadoop has read.
    pub properties: BTreeMap<String, BTreeMap<String, String>>,
    /// By name, the texts of the other files.
    pub texts: BTreeMap<String, String>,
}

/// Its fields take effect in their order.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    pub now: Time,
    /// The containers whose nodes no longer have them.
    pub ended: Vec<usize>,
    /// Pairs of a request and how many containers it now waits for. At 0 it is forgotten.
    pub counts: Vec<u64>,
    pub requests: Vec<Request>,
    pub call: Option<Call>,
    /// Whether to make grants.
    pub schedule: bool,
    /// The app whose headroom is wanted.
    pub headroom: Option<AppId>,
}

/// All of an app's `ResourceRequest`s with one priority and one `allocationRequestId`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub id: u64,
    pub app: AppId,
    pub master: bool,
    /// Lower goes first.
    pub priority: i32,
    pub size: Resources,
    pub label: Option<String>,
    pub count: u64,
    /// Whether any node will do.
    pub relax: bool,
    /// By the name of a host or a rack.
    pub places: BTreeMap<String, Place>,
    /// The hosts and racks of the app's blacklist.
    pub avoid: Vec<String>,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub count: u64,
    /// For a rack, whether any node of it will do.
    pub relax: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Call {
    Reload(Conf),
    /// Adds a node, or states it anew.
    Node(Node),
    RemoveNode(u32),
    /// The nodes that are to get no new containers, or get them again.
    Drain(Vec<(u32, bool)>),
    /// Gives the path of an app's leaf.
    Place(Submission),
    /// Gives the app's number and its queue's full path.
    Submit {
        app: Submission,
        stage: AppStage,
        admitted: Admitted,
    },
    /// Gives the container's number.
    Adopt {
        app: AppId,
        node: u32,
        size: Resources,
        master: bool,
    },
    /// Gives the full path.
    Move {
        app: AppId,
        queue: String,
    },
    SetPriority {
        app: AppId,
        priority: i32,
    },
    Finish(AppId),
    /// Gives the priority at which an app would run.
    Priority(Submission),
    /// Gives what a user may do in each of these queues.
    Access {
        user: Submission,
        queues: Vec<String>,
    },
    /// Gives one queue's settings.
    Settings(String),
    /// Gives the status of every queue.
    Queues {},
    /// Gives why each of these apps waits.
    Reasons(Vec<AppId>),
}

#[derive(Deserialize, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub id: u32,
    /// With its port. A host can have two nodes, as after the restart of one.
    pub name: String,
    /// The name by which requests know it.
    pub host: String,
    pub rack: String,
    pub label: String,
    pub exclusive: bool,
    pub size: Resources,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Submission {
    pub name: String,
    pub user: String,
    pub groups: Vec<String>,
    pub queue: String,
    pub priority: Option<i32>,
}

/// What is known of an app only once it is placed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Admitted {
    /// Hadoop's id.
    pub id: String,
    /// The queue that it asked for.
    pub requested: String,
    pub master: Option<Resources>,
    pub master_label: Option<String>,
    pub gang: Option<u32>,
}

impl Submission {
    pub fn app(&self) -> App {
        // Hadoop puts no limit on a name, which counts here only for a placement rule to match.
        let name = &self.name[..self.name.floor_char_boundary(fairweave::limits::NAME_BYTES)];
        let app = App::new(&self.user).name(name).groups(&self.groups).queue(&self.queue);
        self.priority.into_iter().fold(app, App::priority)
    }
}

/// How near a container is to what was requested. The numbers are those of Hadoop's `NodeType`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locality {
    Node = 0,
    Rack = 1,
    Any = 2,
}

#[derive(Serialize, Default)]
pub struct Reply {
    /// For each grant: its request, node, container and [`Locality`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<u64>,
    /// Nodes and their containers that have been given notice of preemption or, with false, spared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<(u32, usize, bool)>,
    /// Nodes and their containers to kill, and whether they are preempted. Any other is of a broken gang.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kills: Vec<(u32, usize, bool)>,
    /// Requests that their queues refuse, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<(u64, String)>,
    /// For the log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// When to schedule again if nothing happens before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<Resources>,
    /// What the call gives.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub answer: Value,
    /// Why the call was refused, which then changed nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Reply {
    pub fn with(self, outcome: Result<Value, String>) -> Self {
        match outcome {
            Ok(answer) => Self { answer, ..self },
            Err(error) => Self { error: Some(error), ..self },
        }
    }
}
