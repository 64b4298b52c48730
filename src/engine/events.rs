//! Streams of events. None is ever dropped: an app whose stream is not read is paused instead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{fmt, io, mem, thread};

use crossbeam::channel::{Receiver, bounded};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Wait;
use super::passes::{AllocatorMail, Passes};
use super::shared::{Link, Shared};
use super::shell::Mailbox;
use crate::model::{AppId, Error, Event, EventKind};
use crate::protocol::ToAllocator;

/// Unread events, for each app of a stream, past which an app that gets a grant is paused. It is
/// several passes' worth, so that a reader that keeps up on average never meets it.
const UNREAD_PER_APP: usize = 16_384;
/// Unread events on top of that, past which asks and apps are refused: they cause yet more.
const UNREAD_SLACK: usize = 1 << 18;
/// Events that a channel holds: one pass's worth. The rest stay in the stream, and count as unread.
const CHANNEL: usize = 1024;

/// The events of one app or of many, each app's in order. Clones read from the same stream.
///
/// Events that concern a [`Grant`](super::Grant) go to the grant instead.
#[derive(Clone)]
pub struct Events {
    pub(super) link: Arc<Link>,
    pub(super) stream: Arc<Stream>,
}

pub(super) struct Stream {
    /// The one app whose stream this is; `None` if any may join.
    owner: Option<AppId>,
    /// The engines whose apps may join. It ends only once all of them have stopped.
    engines: Vec<Arc<Shared>>,
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    unread: VecDeque<Event>,
    apps: usize,
    /// With their allocators, which differ if the stream is a router's.
    paused: BTreeMap<AppId, Mailbox<Passes>>,
}

impl Events {
    /// Waits for the next event. An app's own stream fails with [`Error::UnknownApp`] after its
    /// last. Events that came before the engine stopped can still be read. A router's shared stream
    /// goes on while any sub-cluster runs.
    pub async fn next(&self) -> Result<Event, Error> {
        self.stream.wait(&self.link, VecDeque::pop_front).await
    }

    /// The next event, if one has come.
    pub fn try_next(&self) -> Option<Event> {
        self.stream.read(VecDeque::pop_front).ok().flatten()
    }

    /// As [`next`](Self::next), but appends all that have come. An empty `batch` costs no copy.
    pub async fn next_batch(&self, batch: &mut Vec<Event>) -> Result<(), Error> {
        self.stream
            .wait(&self.link, |unread| {
                unread.front()?;
                if batch.is_empty() {
                    *batch = mem::replace(unread, mem::take(batch).into()).into();
                } else {
                    batch.extend(unread.drain(..));
                }
                Some(())
            })
            .await
    }

    /// Has a thread move the events into a bounded channel, so that a blocking host can
    /// [`select!`](crossbeam::channel::select) over it and channels of its own.
    ///
    /// The channel disconnects where [`next`](Self::next) would fail, and does not keep the engine
    /// running. Dropping it discards the events that it holds.
    pub fn into_channel(self) -> io::Result<Receiver<Event>> {
        let (sender, receiver) = bounded(CHANNEL);
        let (shared, stream) = (self.link.0.clone(), self.stream);
        thread::Builder::new().name("fw-events".into()).spawn(move || {
            while let Ok(event) = stream.wait(&shared, VecDeque::pop_front).wait()
                && sender.send(event).is_ok()
            {}
        })?;
        Ok(receiver)
    }
}

impl Stream {
    /// One app's own.
    pub(super) fn of_app(owner: AppId) -> Self {
        Self { owner: Some(owner), ..Self::of_engines(Vec::new()) }
    }

    /// One that any app of these engines may join.
    pub(super) fn of_engines(engines: Vec<Arc<Shared>>) -> Self {
        Self { owner: None, engines, state: Mutex::default(), news: Notify::new() }
    }

    pub(super) fn takes_apps_of(&self, engine: &Arc<Shared>) -> bool {
        self.engines.iter().any(|listed| Arc::ptr_eq(listed, engine))
    }

    pub(super) fn join(&self) {
        self.state.lock().apps += 1;
    }

    pub(super) fn leave(&self) {
        self.state.lock().apps -= 1;
        self.news.notify_waiters();
    }

    /// Refuses while the reader is far behind.
    pub(super) fn check_backlog(&self) -> Result<(), Error> {
        let state = self.state.lock();
        Error::within("unread events", state.unread.len(), state.limit() + UNREAD_SLACK)
    }

    /// Pauses and resumptions are sent under the lock, which keeps them in order.
    pub(super) fn append(&self, events: &mut Vec<Event>, shared: &Shared) {
        let mut state = self.state.lock();
        if state.unread.len() + events.len() > state.limit() {
            for Event { app, kind, .. } in events.iter() {
                if matches!(kind, EventKind::Granted(_)) && !state.paused.contains_key(app) {
                    state.paused.insert(*app, shared.allocator.clone());
                    tracing::warn!(%app, "paused until its events are read");
                    pause(*app, true, &shared.allocator);
                }
            }
        }
        state.unread.extend(events.drain(..));
        drop(state);
        self.news.notify_waiters();
    }

    async fn wait<T>(
        &self,
        shared: &Shared,
        mut take: impl FnMut(&mut VecDeque<Event>) -> Option<T>,
    ) -> Result<T, Error> {
        loop {
            let news = self.news.notified();
            if let Some(taken) = self.read(&mut take)? {
                return Ok(taken);
            }
            let running = self.engines.iter().find(|engine| !engine.is_halted());
            if let Err(error) = running.map_or(shared, |engine| engine).unless_halted(news).await
                && running.is_none()
            {
                return self.read(take)?.ok_or(error);
            }
        }
    }

    fn read<T>(
        &self,
        take: impl FnOnce(&mut VecDeque<Event>) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let mut state = self.state.lock();
        let taken = take(&mut state.unread);
        if !state.paused.is_empty() && state.unread.len() <= state.limit() / 2 {
            mem::take(&mut state.paused).iter().for_each(|(&app, own)| pause(app, false, own));
        }
        match self.owner {
            Some(app) if taken.is_none() && state.apps == 0 => Err(Error::UnknownApp(app)),
            _ => Ok(taken),
        }
    }
}

impl State {
    fn limit(&self) -> usize {
        self.apps.saturating_mul(UNREAD_PER_APP)
    }
}

fn pause(app: AppId, paused: bool, allocator: &Mailbox<Passes>) {
    allocator.send(AllocatorMail::Message(ToAllocator::Pause { app, paused }));
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unread = self.stream.state.lock().unread.len();
        f.debug_struct("Events").field("unread", &unread).finish_non_exhaustive()
    }
}
