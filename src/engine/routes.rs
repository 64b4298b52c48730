//! Where each app's events go: to a caller of `acquire`, to a grant, or to a stream.

use std::sync::Arc;

use parking_lot::Mutex;

use super::claims::Claims;
use super::events::Stream;
use super::passes::Sequel;
use super::shared::Shared;
use crate::model::{AppId, Error, Event, EventKind, HashMap, Name, QueueId};
use crate::protocol::ToAllocator;

/// What an app's handles share with the actors' thread.
pub(super) struct AppState {
    pub(super) id: AppId,
    pub(super) home: QueueId,
    pub(super) queue: Mutex<Name>,
    pub(super) stream: Arc<Stream>,
    pub(super) claims: Mutex<Claims>,
}

impl AppState {
    /// Fails the app's calls of `acquire`, and revokes its grants.
    pub(super) fn end(&self) {
        Claims::update(&self.claims, |claims| claims.close(Error::UnknownApp(self.id)));
    }
}

/// Every live app.
pub(super) struct Routes {
    /// The stream stands beside its app so that a grant reaches it with one look-up.
    apps: HashMap<AppId, (Arc<Stream>, Arc<AppState>)>,
    /// Events in a row for one stream, which take its lock once.
    run: Vec<Event>,
    /// False if nobody reads the streams.
    streams: bool,
}

impl Routes {
    pub(super) fn new(streams: bool) -> Self {
        Self { apps: HashMap::default(), run: Vec::new(), streams }
    }

    /// Adds an app. With no stream given, it gets its own.
    pub(super) fn open(
        &mut self,
        id: AppId,
        home: QueueId,
        queue: Name,
        stream: Option<Arc<Stream>>,
    ) -> Arc<AppState> {
        let stream = stream.unwrap_or_else(|| Arc::new(Stream::of_app(id)));
        stream.join();
        let (queue, claims) = (Mutex::new(queue), Mutex::default());
        let app = Arc::new(AppState { id, home, queue, stream: stream.clone(), claims });
        self.apps.insert(id, (stream, app.clone()));
        app
    }

    pub(super) fn get(&self, id: AppId) -> Result<Arc<AppState>, Error> {
        self.apps.get(&id).map(|(_, app)| app.clone()).ok_or(Error::UnknownApp(id))
    }

    pub(super) fn deliver(&mut self, events: &mut Vec<Event>, shared: &Shared) {
        let mut current: Option<&Arc<Stream>> = None;
        let mut finished = Vec::new();
        if !self.streams {
            events.retain(|event| matches!(event.kind, EventKind::Finished(_)));
        }
        for event in events.drain(..) {
            let Some((stream, app)) = self.apps.get(&event.app) else { continue };
            let event = match &event.kind {
                EventKind::Granted(container) if !shared.is_claim(container.ask) => event,
                EventKind::Moved { queue } => {
                    *app.queue.lock() = queue.into();
                    event
                }
                EventKind::Finished(_) => {
                    app.end();
                    finished.push(app.id);
                    event
                }
                _ => match Claims::update(&app.claims, |claims| claims.take(event, shared)) {
                    Some(unclaimed) => unclaimed,
                    None => continue,
                },
            };
            if let Some(last) = current.replace(stream).filter(|last| !Arc::ptr_eq(last, stream)) {
                last.append(&mut self.run, shared);
            }
            self.run.push(event);
        }
        if let Some(last) = current {
            last.append(&mut self.run, shared);
        }
        for (stream, _) in finished.iter().filter_map(|id| self.apps.remove(id)) {
            stream.leave();
        }
    }

    /// What ends the claims of the apps that these messages end. Their last events wait for their
    /// slowest workers, while their room on other nodes is given away at once.
    pub(super) fn endings(&self, messages: &[ToAllocator]) -> impl Iterator<Item = Sequel> {
        messages.iter().filter_map(|message| {
            let ToAllocator::EndApp { app, .. } = message else { return None };
            let app = self.get(*app).ok()?;
            Some(Box::new(move |_: &Shared| app.end()) as Sequel)
        })
    }

    /// Tells every caller of `acquire` and every grant that the engine has stopped.
    pub(super) fn close(&mut self, error: &Error) {
        for (_, (_, app)) in self.apps.drain() {
            Claims::update(&app.claims, |claims| claims.close(error.clone()));
        }
    }
}
