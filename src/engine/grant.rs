//! A container that is released when its holder lets go.

use std::fmt;

use super::AppHandle;
use super::claims::Fate;
use crate::model::{Container, ContainerId, EndCause, Error, Time};

/// A container from [`AppHandle::acquire`]. Dropping it releases the container, however busy the
/// engine is. It keeps its app alive.
#[must_use = "dropping a grant releases its container"]
pub struct Grant {
    pub(super) app: AppHandle,
    pub(super) container: Container,
}

impl Grant {
    /// The container's id.
    pub fn id(&self) -> ContainerId {
        self.container.id
    }

    /// The name of its node.
    pub fn node(&self) -> &str {
        &self.container.node
    }

    /// The ask's [`tag`](crate::Ask::tag).
    pub fn tag(&self) -> u64 {
        self.container.tag
    }

    /// Whether the container has ended, or the engine has stopped.
    pub fn is_revoked(&self) -> bool {
        self.app.state().claims.lock().fate(self.id()).end.is_some()
    }

    /// Waits until the container is taken away, and says why. Its room may then be another's, so
    /// stop the work. An error means that the engine has stopped.
    pub async fn revoked(&self) -> Result<EndCause, Error> {
        self.watch(|fate| fate.end.clone()).await.map_err(|error| *error)
    }

    /// When the container will be preempted, if it has notice. A notice may be withdrawn.
    pub fn deadline(&self) -> Option<Time> {
        self.app.state().claims.lock().fate(self.id()).notice
    }

    /// Waits for a notice of preemption and gives its [`deadline`](Self::deadline), or `None` if
    /// the container is [`revoked`](Self::revoked) without one.
    pub async fn notice(&self) -> Option<Time> {
        self.watch(|fate| (fate.notice.is_some() || fate.end.is_some()).then_some(fate.notice))
            .await
    }

    async fn watch<T>(&self, read: impl Fn(&Fate) -> Option<T>) -> T {
        loop {
            let news = {
                let mut claims = self.app.state().claims.lock();
                let fate = claims.fate(self.id());
                if let Some(found) = read(fate) {
                    return found;
                }
                fate.news.get_or_insert_default().clone().notified_owned()
            };
            news.await;
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.app.state().claims.lock().release(self.id(), self.app.shared());
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Grant").field(&self.container).finish()
    }
}
