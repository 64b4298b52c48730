//! Keeps the scheduler's asks in line with Java's requests.

use fairweave::{AppId, Ask, AskId};

use super::{App, Bridge, KNOWN, describe};
use crate::recorder::Note;
use crate::wire::Request;

impl Bridge {
    pub(super) fn recount(&mut self, id: u64, count: u64) {
        // Java withdraws a request once it hears that it was refused.
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.count = count;
        let app = request.app;
        self.stale.push(id);
        self.record(|| Note::Counted { app, request: id, count });
    }

    pub(super) fn take_request(&mut self, request: Request) {
        if request.master {
            self.apps.get_mut(&request.app).expect(KNOWN).master_request = Some(request.id);
        }
        self.record(|| Note::requested(&request));
        self.stale.push(request.id);
        self.requests.insert(request.id, request);
    }

    /// Brings the scheduler's asks in line with the requests.
    pub(super) fn restate(&mut self) {
        if std::mem::take(&mut self.has_new_nodes) {
            let naming = self.requests.values().filter(|request| request.names_places());
            self.stale.extend(naming.map(|request| request.id));
            self.stale.sort_unstable();
        }
        for id in std::mem::take(&mut self.stale_masters) {
            let Some(App { master: Some(size), master_request, .. }) = self.apps.get(&id) else {
                continue;
            };
            match master_request.filter(|request| self.requests.contains_key(request)) {
                Some(request) => self.stale.push(request),
                None => self
                    .scheduler
                    .update_ask(id, AskId::MASTER, Ask::many(0, size.clone()))
                    .expect(KNOWN),
            }
        }
        self.stale.dedup();
        for id in std::mem::take(&mut self.stale) {
            let Some(request) = self.requests.get_mut(&id) else { continue };
            let ask = request.restate(&self.nodes, self.apps[&request.app].gang);
            let (app, ask_id, is_over) = (request.app, request.ask_id(), request.count == 0);
            if let Err(error) = self.scheduler.update_ask(app, ask_id, ask) {
                self.refuse(id, describe(error));
            } else if is_over {
                self.requests.remove(&id);
            }
        }
    }

    /// Withdraws a request at once, since what was stated before must not be granted meanwhile.
    pub(super) fn refuse(&mut self, id: u64, why: String) {
        if let Some(request) = self.requests.get(&id) {
            let none = Ask::many(0, request.size.clone());
            _ = self.scheduler.update_ask(request.app, request.ask_id(), none);
            self.refused.push((id, why));
            self.recount(id, 0);
            self.requests.remove(&id);
        }
    }

    pub(super) fn request_of(&self, app: AppId, ask: AskId) -> Option<u64> {
        if ask == AskId::MASTER { self.apps.get(&app)?.master_request } else { Some(ask.0) }
    }
}
