//! What a sub-cluster stores of the work that it shares with the others. It changes only by [`Note`]s, which are
//! stored with the allocator's other records.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Message, Session};
use crate::model::{AppId, AskId, ContainerId, HashMap, HashSet, Name, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Books {
    /// Its name and number.
    pub(crate) joined: Option<(Name, u32)>,
    /// By the number of the far end.
    pub(crate) links: BTreeMap<u32, Link>,
    /// Its own apps that have had a part elsewhere.
    pub(crate) apps: HashMap<AppId, RemoteParts>,
    /// Its own apps' containers that run elsewhere.
    pub(crate) containers: HashMap<ContainerId, RemoteContainer>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Link {
    pub(crate) session: Session,
    /// How many of the messages sent are known to be stored at the far end.
    pub(crate) acknowledged: u64,
    /// The rest of them.
    pub(crate) outgoing: VecDeque<Message>,
    pub(crate) received: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RemoteParts {
    /// The other sub-clusters that may hold asks or containers of the app.
    pub(crate) hosts: BTreeSet<u32>,
    pub(crate) remote_asks: BTreeMap<AskId, RemoteAsk>,
    pub(crate) containers: HashSet<ContainerId>,
}

/// What of one ask is not at its home. The home's own ask stands for the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemoteAsk {
    /// Containers that were granted elsewhere, or wait there.
    #[serde(rename = "lent")]
    pub(crate) forwarded: u64,
    pub(crate) running: u64,
    /// How many of those that are recalled are no longer wanted.
    pub(crate) surplus: u64,
    pub(crate) parts: Vec<Part>,
}

/// What waits at one holder, as far as the home has heard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) holder: u32,
    pub(crate) pending: u64,
    /// What the holder has been told to give back, and has yet to answer for.
    pub(crate) recalled: u64,
}

/// A container in another sub-cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemoteContainer {
    pub(crate) app: AppId,
    pub(crate) ask: AskId,
    pub(crate) node: Name,
    pub(crate) started: Time,
}

/// One change to the [`Books`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Note {
    Joined(Name, u32),
    /// A link starts afresh, or ends.
    Link(u32, Option<Session>),
    Sent(u32, Message),
    Acknowledged(u32, u64),
    Received(u32, u64),
    /// Whether another sub-cluster may hold asks or containers of the app.
    Host(AppId, u32, bool),
    #[serde(rename = "Loan")]
    RemoteAsk(AppId, AskId, Option<RemoteAsk>),
    /// A container was granted, which counts against its remote ask, or has ended.
    #[serde(rename = "Away")]
    RemoteContainer(ContainerId, Option<RemoteContainer>),
}

impl RemoteAsk {
    /// Containers that wait elsewhere and are still wanted.
    pub(crate) fn wanted(&self) -> u64 {
        let pending = self.parts.iter().fold(0, |sum: u64, part| sum.saturating_add(part.pending));
        pending.saturating_sub(self.surplus)
    }

    pub(crate) fn part(&mut self, holder: u32) -> &mut Part {
        let at = self.parts.iter().position(|part| part.holder == holder).unwrap_or_else(|| {
            self.parts.push(Part { holder, ..Part::default() });
            self.parts.len() - 1
        });
        &mut self.parts[at]
    }

    /// Drops the parts that are settled, and the surplus that was granted before it came back.
    pub(crate) fn tidy(&mut self) {
        self.parts.retain(|part| part.pending > 0 || part.recalled > 0);
        let due = self.parts.iter().map(|part| part.recalled.min(part.pending));
        self.surplus = self.surplus.min(due.fold(0, u64::saturating_add));
    }
}

impl Part {
    /// What can still be recalled.
    pub(crate) fn movable(&self) -> u64 {
        self.pending.saturating_sub(self.recalled)
    }
}

impl Books {
    /// Whether the app has its home in another sub-cluster.
    pub(crate) fn is_remote(&self, app: AppId) -> bool {
        self.joined.as_ref().is_some_and(|&(_, number)| app.home() != number)
    }

    pub(crate) fn remote_ask(&self, app: AppId, ask: AskId) -> Option<&RemoteAsk> {
        self.apps.get(&app)?.remote_asks.get(&ask)
    }

    pub(crate) fn apply(&mut self, note: Note) {
        match note {
            Note::Joined(name, number) => self.joined = Some((name, number)),
            Note::Link(peer, None) => drop(self.links.remove(&peer)),
            Note::Link(peer, Some(session)) => {
                self.links.insert(peer, Link { session, ..Link::default() });
            }
            Note::Sent(peer, message) => self.link(peer, |link| link.outgoing.push_back(message)),
            Note::Acknowledged(peer, count) => self.link(peer, |link| {
                let news = count.saturating_sub(link.acknowledged).min(link.outgoing.len() as u64);
                link.outgoing.drain(..news as usize);
                link.acknowledged = count;
            }),
            Note::Received(peer, count) => self.link(peer, |link| link.received = count),
            Note::Host(app, peer, hosts) => {
                let known = &mut self.apps.entry(app).or_default().hosts;
                let _ = if hosts { known.insert(peer) } else { known.remove(&peer) };
            }
            Note::RemoteAsk(app, ask, remote_ask) => {
                let remote_asks = &mut self.apps.entry(app).or_default().remote_asks;
                drop(match remote_ask {
                    Some(remote_ask) => remote_asks.insert(ask, remote_ask),
                    None => remote_asks.remove(&ask),
                });
            }
            Note::RemoteContainer(id, Some(away)) => {
                let remote_parts = self.apps.entry(away.app).or_default();
                remote_parts.containers.insert(id);
                if let Some(remote_ask) = remote_parts.remote_asks.get_mut(&away.ask) {
                    let part = remote_ask.part(id.sub_cluster);
                    part.pending = part.pending.saturating_sub(1);
                    remote_ask.running += 1;
                    remote_ask.tidy();
                }
                self.containers.insert(id, away);
            }
            Note::RemoteContainer(id, None) => {
                let Some(away) = self.containers.remove(&id) else { return };
                let remote_parts = self.apps.entry(away.app).or_default();
                remote_parts.containers.remove(&id);
                let remote_ask = remote_parts.remote_asks.entry(away.ask);
                remote_ask.and_modify(|remote_ask| {
                    remote_ask.running = remote_ask.running.saturating_sub(1)
                });
            }
        }
    }

    fn link(&mut self, peer: u32, change: impl FnOnce(&mut Link)) {
        self.links.get_mut(&peer).into_iter().next().map(change);
    }

    /// Notes that rebuild these books. Containers come before their remote asks, which count
    /// them already.
    #[cfg(feature = "store")]
    pub(crate) fn notes(&self, mut emit: impl FnMut(Note)) {
        self.joined.iter().for_each(|(name, number)| emit(Note::Joined(name.clone(), *number)));
        for (&peer, link) in &self.links {
            emit(Note::Link(peer, Some(link.session)));
            emit(Note::Acknowledged(peer, link.acknowledged));
            emit(Note::Received(peer, link.received));
            link.outgoing.iter().for_each(|message| emit(Note::Sent(peer, message.clone())));
        }
        for (&id, away) in BTreeMap::from_iter(&self.containers) {
            emit(Note::RemoteContainer(id, Some(away.clone())));
        }
        for (&app, RemoteParts { hosts, remote_asks, .. }) in BTreeMap::from_iter(&self.apps) {
            hosts.iter().for_each(|&peer| emit(Note::Host(app, peer, true)));
            remote_asks.iter().for_each(|(&ask, remote_ask)| {
                emit(Note::RemoteAsk(app, ask, Some(remote_ask.clone())))
            });
        }
    }
}
