//! Why a call failed.

use super::{AppId, Reason, limits};

/// Why a call failed. A call that fails changes nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rule of the config refuses the app, ask, move or reload.
    #[error("{0}")]
    Refused(Box<Reason>),
    /// The input makes no sense as it is written.
    #[error("{0}")]
    Invalid(String),
    /// The input is past one of the [`limits`].
    #[error("{what}: {found} is past the limit of {limit}")]
    Limit {
        /// What was counted.
        what: String,
        /// The count.
        found: u64,
        /// The most that is taken.
        limit: u64,
    },
    /// The app has ended, or never existed.
    #[error("{0} has ended or was never submitted")]
    UnknownApp(AppId),
    /// No node has this name.
    #[error("no node is named {0:?}")]
    UnknownNode(String),
    /// No queue has this name, and none can be made with it.
    #[error("no queue is named {name:?}{}", did_you_mean(nearest.as_deref()))]
    UnknownQueue {
        /// The tenant or path, as it was given.
        name: String,
        /// The known one that it may be a slip for.
        nearest: Option<String>,
    },
    /// No sub-cluster of the federation has this name.
    #[error("no sub-cluster is named {0:?}")]
    UnknownSubCluster(String),
    /// No running sub-cluster has a weight for the queue with this path.
    #[error("no running sub-cluster takes the apps of {0}")]
    NoSubCluster(String),
    /// The engine was shut down.
    #[error("the engine has stopped")]
    Stopped,
    /// An actor panicked or the store failed, which stopped the engine.
    #[error("the engine failed: {0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn within(what: &str, found: usize, limit: usize) -> Result<(), Self> {
        if found <= limit {
            return Ok(());
        }
        Err(Self::Limit { what: what.into(), found: found as u64, limit: limit as u64 })
    }

    /// Refuses a name that is empty or too long.
    pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Self> {
        if name.is_empty() {
            return Err(Self::Invalid(format!("{what} is empty")));
        }
        Self::check_text(what, name)
    }

    /// Refuses text that is longer than a name may be.
    pub(crate) fn check_text(what: &str, text: &str) -> Result<(), Self> {
        if text.len() <= limits::NAME_BYTES {
            return Ok(());
        }
        Self::within(&format!("bytes in {what}"), text.len(), limits::NAME_BYTES)
    }
}

/// What to add to a message about an unknown name.
pub(crate) fn did_you_mean(nearest: Option<&str>) -> String {
    nearest.map_or_else(String::new, |name| format!("; did you mean `{name}`?"))
}

impl From<Reason> for Error {
    fn from(reason: Reason) -> Self {
        Self::Refused(Box::new(reason))
    }
}
