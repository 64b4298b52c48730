//! Why something waits or was refused.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Resources;

/// Why an app or ask waits, or why it was refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reason {
    /// The kind of cause, for programs.
    pub code: ReasonCode,
    /// The cause and its numbers, for people.
    pub text: String,
    /// False if only a change of nodes, config or ask can help.
    pub waiting_helps: bool,
    /// The queue whose limit it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The setting to change, as the config file in use spells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The numbers of the limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub figures: Option<Figures>,
}

/// The numbers behind a [`Reason`]. A limit on a count of apps uses the resource name `apps`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Figures {
    /// The limit, in the resources that it restricts.
    pub limit: Resources,
    /// What already counts against it.
    pub used: Resources,
    /// What is asked for on top.
    pub asked: Resources,
}

macro_rules! reason_codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The kinds of [`Reason`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum ReasonCode {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl ReasonCode {
            /// The code as JSON and tables show it, such as `queue-max`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

reason_codes! {
    /// No placement rule gives the app a leaf queue.
    NoQueue = "no-queue",
    /// The queue is stopped, or was removed and is draining.
    QueueStopped = "queue-stopped",
    /// No ACL admits the user.
    AccessDenied = "access-denied",
    /// The queue, user or cluster holds as many apps as it may.
    AppCap = "app-cap",
    /// One container is larger than the maximum allocation.
    AboveMaxAllocation = "above-max-allocation",
    /// The ask or app is malformed.
    Invalid = "invalid",
    /// In a replay: the app needs another that was killed or rejected.
    NeedsApp = "needs-app",
    /// A reload would make a parent of a leaf that has apps, or the reverse.
    QueueBusy = "queue-busy",
    /// The queue runs as many apps as it may.
    QueueRunningApps = "queue-running-apps",
    /// The user runs as many apps as they may.
    UserRunningApps = "user-running-apps",
    /// The queue's masters use their share.
    MasterLimit = "master-limit",
    /// The user's masters use their share.
    UserMasterLimit = "user-master-limit",
    /// One more master would take room that tasks need.
    RoomForTasks = "room-for-tasks",
    /// The app's master was evicted to end a deadlock, and waits until the ask that it kept out has run.
    Deadlock = "deadlock",
    /// The app's master is not running.
    AwaitingMaster = "awaiting-master",
    /// The queue, or one above it, is at its maximum.
    QueueMax = "queue-max",
    /// The user is past their limit in the queue.
    UserLimit = "user-limit",
    /// The queue may not use the nodes that the ask needs.
    LabelAccess = "label-access",
    /// No running node matches the ask's label expression or names.
    NoMatchingNode = "no-matching-node",
    /// No matching node would be large enough, even empty.
    TooLarge = "too-large",
    /// No matching node has enough free room.
    NoRoom = "no-room",
    /// The room that would do is kept for another ask.
    Reserved = "reserved",
    /// The ask holds out for its preferred nodes or racks.
    Locality = "locality",
    /// There is room for some of the gang, but not for all.
    Gang = "gang",
    /// Containers have notice to make room for the ask.
    Preempting = "preempting",
    /// The app has stopped reading its events.
    NotReading = "not-reading",
    /// In a federation: the sub-cluster that has the ask has not answered, or cannot take the app.
    SubCluster = "sub-cluster",
    /// Nothing forbids it: its turn comes in the next pass.
    InLine = "in-line",
}

impl Reason {
    /// A cause that passes by itself.
    pub(crate) fn wait(code: ReasonCode, text: impl Into<String>) -> Self {
        Self { code, text: text.into(), waiting_helps: true, queue: None, key: None, figures: None }
    }

    /// A cause that waiting does not remove.
    pub(crate) fn lasting(code: ReasonCode, text: impl Into<String>) -> Self {
        Self { waiting_helps: false, ..Self::wait(code, text) }
    }

    pub(crate) fn in_queue(self, path: &str) -> Self {
        Self { queue: Some(path.into()), ..self }
    }

    pub(crate) fn with_key(self, key: String) -> Self {
        Self { key: Some(key), ..self }
    }

    pub(crate) fn with_figures(self, figures: Figures) -> Self {
        Self { figures: Some(figures), ..self }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        self.key.as_ref().map_or(Ok(()), |key| write!(f, " (see {key})"))
    }
}

impl fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
