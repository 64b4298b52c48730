//! What a host says about a machine, and what the machine's worker is told.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AppId, ContainerId, Error, Name, Resources, limits};

/// A machine that runs containers. A bare size converts to one.
///
/// ```
/// let node = fairweave::Node::new([("gpus", 8)]).rack("r1").label("gpu").attribute("os", "linux");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub(crate) size: Resources,
    pub(crate) rack: Name,
    /// Empty for the unlabelled partition.
    pub(crate) label: Name,
    pub(crate) attributes: BTreeMap<Name, Name>,
    /// The longest silence of its worker; `None` if it has none.
    pub(crate) worker: Option<Duration>,
}

impl Node {
    /// An unlabelled node in `default-rack` that needs no heartbeats.
    pub fn new(size: impl Into<Resources>) -> Self {
        Self {
            size: size.into(),
            rack: "default-rack".into(),
            label: Name::default(),
            attributes: BTreeMap::new(),
            worker: None,
        }
    }

    /// Puts the node in a rack.
    pub fn rack(self, rack: impl AsRef<str>) -> Self {
        Self { rack: Name::new(rack), ..self }
    }

    /// Puts the node in a label's partition.
    pub fn label(self, label: impl AsRef<str>) -> Self {
        Self { label: Name::new(label), ..self }
    }

    /// Adds an attribute for label expressions to test.
    pub fn attribute(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.attributes.insert(Name::new(key), Name::new(value));
        self
    }

    /// Gives the node a worker, which takes [`Command`]s and reports each container's end. The
    /// node is lost when its worker sends no heartbeat for `timeout`.
    pub fn worker(self, timeout: Duration) -> Self {
        Self { worker: Some(timeout), ..self }
    }

    /// Refuses what is malformed or past the [`limits`], whatever the config.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.size.check()?;
        Error::check_name("a rack's name", &self.rack)?;
        Error::check_text("a node's label", &self.label)?;
        Error::within("attributes of a node", self.attributes.len(), limits::LIST)?;
        self.attributes.iter().try_for_each(|(key, value)| {
            Error::check_name("an attribute's key", key)?;
            Error::check_text("an attribute's value", value)
        })
    }
}

impl From<Resources> for Node {
    fn from(size: Resources) -> Self {
        Self::new(size)
    }
}

impl<const N: usize> From<[(&str, u64); N]> for Node {
    fn from(size: [(&str, u64); N]) -> Self {
        Self::new(size)
    }
}

/// Where a node is in its life. Only a running node takes new containers and counts towards shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    /// It takes containers.
    Running,
    /// Its worker reports a fault. Its containers run on.
    Unhealthy,
    /// An operator is emptying it. Its containers run on.
    Draining,
    /// Its worker fell silent. Its containers have ended.
    Lost,
}

/// What a node's worker must do.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    /// Start a container.
    Launch {
        /// The container.
        container: ContainerId,
        /// Its app.
        app: AppId,
        /// Its size.
        size: Resources,
        /// The tag of its ask.
        tag: u64,
    },
    /// Stop a container, then report its end.
    Stop {
        /// The container.
        container: ContainerId,
    },
}
