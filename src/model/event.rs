//! What an app is told.

use serde::{Deserialize, Serialize};

use super::{AppId, AskId, ContainerId, Name, Reason, Time};

/// Something that happened to an app.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The app.
    pub app: AppId,
    /// An app's events count up from 1. Those that go to `acquire` or a grant leave gaps.
    pub number: u64,
    /// What happened.
    pub kind: EventKind,
}

/// The kinds of [`Event`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// The app's master was granted or, with none, no limit on running apps holds it back.
    Started,
    /// A container is the app's until it is released or ends.
    Granted(Container),
    /// A container will be preempted unless it is released first.
    Notice {
        /// The container.
        container: ContainerId,
        /// When it will be killed.
        deadline: Time,
    },
    /// A container that had notice is no longer needed.
    Spared {
        /// The container.
        container: ContainerId,
    },
    /// A container ended. One that the app released, or that ends with the app, is not reported.
    Ended {
        /// The container.
        container: ContainerId,
        /// Its ask.
        ask: AskId,
        /// Why.
        cause: EndCause,
    },
    /// An ask cannot run until nodes or limits change. It waits for that.
    Stuck {
        /// The ask.
        ask: AskId,
        /// Why.
        reason: Box<Reason>,
    },
    /// An ask was refused and does not wait.
    Refused {
        /// The ask.
        ask: AskId,
        /// Why.
        reason: Box<Reason>,
    },
    /// The app is now in another queue.
    Moved {
        /// The queue's full path.
        queue: String,
    },
    /// The app is over and all of its containers have ended. No event follows.
    Finished(AppEnd),
}

/// A granted container.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Container {
    pub(crate) id: ContainerId,
    pub(crate) ask: AskId,
    pub(crate) node: Name,
    pub(crate) tag: u64,
}

impl Container {
    /// The id to release it by.
    pub fn id(&self) -> ContainerId {
        self.id
    }

    /// The ask that it answers.
    pub fn ask(&self) -> AskId {
        self.ask
    }

    /// The name of its node.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The ask's [`tag`](crate::Ask::tag).
    pub fn tag(&self) -> u64 {
        self.tag
    }
}

/// Why a container ended. The first cause wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EndCause {
    /// Its app released it.
    Released,
    /// Its app ended.
    AppEnded,
    /// Its worker or host reports that it no longer runs.
    Exited,
    /// It was evicted for another ask.
    Preempted,
    /// Its node was lost or removed.
    NodeLost,
    /// Its node would not launch it.
    LaunchRefused,
    /// Another member of its gang was evicted, lost or refused.
    GangBroken,
    /// It was a master that kept an ask from running, while its own app ran nothing and could not. The
    /// scheduler asks for it again.
    Deadlock,
}

/// How an app ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AppEnd {
    /// It said that it was done.
    Done,
    /// It was killed.
    Killed,
    /// Its lifetime ran out or, in the service, its lease.
    Expired,
}
