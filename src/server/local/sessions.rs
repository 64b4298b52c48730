//! What the service knows of its clients beyond the ledger: their leases, their long polls, which
//! apps are paused, and which token a secret belongs to. None of it is stored.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use crate::Engine;
use crate::engine::{Backpressure, PauseHandle};
use crate::model::{AppId, HashMap, Name, Time};
use crate::store::ledger::{Observer, Update};

/// Unread events past which an app gets no grants until half are read.
const UNREAD: usize = 1 << 16;

pub(super) type Journal = crate::store::journal::Journal<Sessions>;
pub(super) type Ledger = crate::store::ledger::Ledger<Sessions>;

/// It lives inside the ledger. That one lock keeps pauses and resumptions in order, and no change
/// can fall between a read and the start of its long poll.
#[derive(Default)]
pub(super) struct Sessions {
    /// One for each app of the ledger.
    apps: HashMap<AppId, AppSession>,
    workers: HashMap<Name, LongPolls>,
    /// The name of each token, by its digest.
    digests: HashMap<String, Name>,
    /// `None` until the engine has started.
    pause: Option<PauseHandle>,
}

#[derive(Default)]
struct AppSession {
    /// When its client was last heard from.
    heard: Time,
    polls: LongPolls,
    backpressure: Backpressure,
}

/// The calls that wait for the next change of one app or worker.
#[derive(Default)]
struct LongPolls(Vec<Weak<Notify>>);

impl Ledger {
    /// From now on, pauses the apps that do not read their events. Every lease starts afresh.
    pub(super) fn attach(&mut self, engine: &Engine) {
        self.observer.pause = Some(engine.pause_handle());
        for &app in self.saved.apps.keys() {
            self.observer.renew_lease(app, engine.now());
            let unread = self.apps.get(&app).map_or(0, |stored| stored.account.unread.len());
            self.observer.pause_if_behind(app, unread);
        }
    }
}

impl Sessions {
    pub(super) fn renew_lease(&mut self, app: AppId, now: Time) {
        self.apps.entry(app).and_modify(|session| session.heard = now);
    }

    /// When the client of a live app was last heard from.
    pub(super) fn last_heard(&self, app: AppId) -> Time {
        self.apps[&app].heard
    }

    /// Notifies `poll` of the app's next event.
    pub(super) fn watch_app(&mut self, app: AppId, poll: &Arc<Notify>) {
        self.apps.entry(app).and_modify(|session| session.polls.add(poll));
    }

    /// Notifies `poll` of the next change to the containers of a node that the ledger has.
    pub(super) fn watch_worker(&mut self, node: &str, poll: &Arc<Notify>) {
        self.workers.entry(node.into()).or_default().add(poll);
    }

    pub(super) fn token_name(&self, digest: &str) -> Option<&Name> {
        self.digests.get(digest)
    }

    fn pause_if_behind(&mut self, app: AppId, unread: usize) {
        if let Some((session, pause)) = self.apps.get_mut(&app).zip(self.pause.as_ref()) {
            session.backpressure.after_write(unread, UNREAD, [app], pause);
        }
    }
}

impl Observer for Sessions {
    fn on(&mut self, update: Update<'_>) {
        match update {
            Update::AppAdded(app, heard) => {
                self.apps.insert(app, AppSession { heard, ..AppSession::default() });
            }
            Update::AppForgotten(app) => drop(self.apps.remove(&app)),
            Update::EventAdded { app, unread } => {
                self.pause_if_behind(app, unread);
                self.apps.entry(app).and_modify(|session| session.polls.wake());
            }
            Update::EventsRead { app, unread } => {
                self.apps
                    .entry(app)
                    .and_modify(|session| session.backpressure.after_read(unread, UNREAD));
            }
            Update::WorkerChanged(node) => {
                self.workers.get_mut(node).into_iter().for_each(LongPolls::wake);
            }
            Update::NodeRemoved(node) => {
                self.workers.remove(node).iter_mut().for_each(LongPolls::wake);
            }
            Update::TokenAdded(name, token) => {
                self.digests.insert(token.digest.clone(), name.clone());
            }
            Update::TokenRemoved(token) => drop(self.digests.remove(&token.digest)),
        }
    }
}

impl LongPolls {
    fn add(&mut self, poll: &Arc<Notify>) {
        let poll = Arc::downgrade(poll);
        self.0.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&poll));
        self.0.push(poll);
    }

    fn wake(&mut self) {
        self.0.drain(..).filter_map(|poll| poll.upgrade()).for_each(|poll| poll.notify_one());
    }
}
