//! How an operator's call names a queue.

use super::{Name, QueueChoice};

/// The queue that a setter or a move is for.
///
/// A plain string converts to [`QueueName::tenant`], as it does in a submission. So a name that
/// comes from outside can never stand for the whole cluster, or for a queue below another.
///
/// ```
/// use fairweave::{Config, QueueName, Scheduler};
///
/// let mut scheduler = Scheduler::new(Config::default())?;
/// scheduler.set_max("root", [("slots", 2)])?; // the tenant who is called "root"
/// scheduler.set_max(QueueName::path("root"), [("slots", 100)])?; // the whole cluster
/// # Ok::<(), fairweave::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueName(pub(crate) QueueChoice);

impl QueueName {
    /// The child of root with exactly this name. Dots in it do not nest.
    pub fn tenant(name: impl AsRef<str>) -> Self {
        Self(QueueChoice::Tenant(Name::new(name)))
    }

    /// The queue at a dotted path, as a status shows it. `root.` may be left out.
    pub fn path(path: impl AsRef<str>) -> Self {
        Self(QueueChoice::Path(Name::new(path)))
    }

    /// As the caller wrote it.
    pub(crate) fn text(&self) -> &str {
        let (QueueChoice::Path(text) | QueueChoice::Tenant(text)) = &self.0;
        text
    }
}

impl From<&str> for QueueName {
    fn from(tenant: &str) -> Self {
        Self::tenant(tenant)
    }
}

impl From<&String> for QueueName {
    fn from(tenant: &String) -> Self {
        Self::tenant(tenant)
    }
}

impl From<String> for QueueName {
    fn from(tenant: String) -> Self {
        Self::tenant(tenant)
    }
}
