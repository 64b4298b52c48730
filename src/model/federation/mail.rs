//! What an app's home and the holders of its parts tell each other.
//!
//! Between two sub-clusters each message is acted on once and in order, over restarts of either,
//! for as long as neither is fenced. Batches themselves may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use crate::model::{AppId, Ask, AskId, ContainerId, EventKind, Name, Reason, Time};

/// The incarnations of a link's near end and far end.
pub(crate) type Session = (u64, u64);

/// An app, as a sub-cluster other than its home knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemoteApp {
    pub(crate) app: AppId,
    pub(crate) name: Name,
    pub(crate) user: Name,
    /// A full path.
    pub(crate) queue: Name,
    pub(crate) priority: i32,
    pub(crate) submitted: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// From the home: wait for as many more as the ask's count.
    More {
        #[serde(rename = "guest")]
        remote_app: Box<RemoteApp>,
        id: AskId,
        ask: Box<Ask>,
    },
    /// From the home: wait for up to `count` fewer. Answered with [`Self::Returned`].
    Less { app: AppId, id: AskId, count: u64, to: Option<u32> },
    /// From the home: the app is in another queue.
    Follow(Box<RemoteApp>),
    /// From the home.
    Release(Vec<ContainerId>),
    /// From the home. Answered with [`Self::Left`].
    End(AppId),

    /// From a holder: news of a container.
    Event(AppId, EventKind),
    /// From a holder: of the `asked` that were recalled, `count` had not been granted.
    Returned { app: AppId, id: AskId, asked: u64, count: u64, to: Option<u32> },
    /// From a holder: these can never run there as things stand.
    Bounced { app: AppId, id: AskId, count: u64, reason: Box<Reason> },
    /// From a holder: nothing of the app is left there.
    Left(AppId),
}

/// A stretch of one link's messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MessageBatch {
    pub(crate) from: u32,
    pub(crate) to: u32,
    /// As the sender has it.
    pub(crate) session: Session,
    /// How many messages came before these.
    pub(crate) after: u64,
    pub(crate) messages: Vec<Message>,
    /// How many of the receiver's messages the sender has acted on and stored.
    pub(crate) received: u64,
    /// Why some of the receiver's asks wait at the sender. These are neither stored nor repeated.
    pub(crate) reasons: Vec<(AppId, AskId, Reason)>,
}

impl Message {
    /// About how many bytes it takes in a batch.
    pub(crate) fn weight(&self) -> usize {
        let names = |names: &[Name]| names.iter().map(|name| name.len() + 4).sum::<usize>();
        match self {
            Self::More { remote_app, ask, .. } => {
                let app_bytes =
                    remote_app.name.len() + remote_app.user.len() + remote_app.queue.len();
                400 + app_bytes + names(&ask.nodes) + names(&ask.racks) + names(&ask.avoid)
            }
            Self::Release(containers) => 64 * containers.len(),
            Self::Event(_, EventKind::Granted(container)) => 160 + container.node.len(),
            _ => 256,
        }
    }
}
