//! Root's part in a federation: it finds or makes the queue of an app whose home is elsewhere.

use super::Root;
use super::tree::Origin;
use crate::config::lineage;
use crate::model::federation::RemoteApp;
use crate::model::{App, AppId, AppStage, Error, Name, QueueId, Time, limits};
use crate::protocol::{NewApp, Outbox, Signal, ToAllocator, ToQueue};

impl Root {
    /// The allocator gets one answer: the new app, the move, or why there is neither.
    pub(super) fn host(&mut self, now: Time, remote_app: RemoteApp, out: &mut Outbox) {
        let app = remote_app.app;
        if let Err(error) = self.place_remote_app(now, remote_app, out) {
            out.allocator.push(ToAllocator::Federation(Box::new(Signal::Unplaced(app, error))));
        }
    }

    fn place_remote_app(
        &mut self,
        now: Time,
        remote_app: RemoteApp,
        out: &mut Outbox,
    ) -> Result<(), Error> {
        let RemoteApp { app: id, name, user, queue, priority, submitted } = remote_app;
        let leaf = self.remote_app_leaf(now, &queue, out)?;
        match self.apps.get(&id) {
            Some(known) if known.queue != leaf => self.propose_move(None, id, leaf, out),
            Some(_) => return Err(Error::Invalid(format!("{id} has yet to leave there"))),
            None => {
                Error::within("live apps", self.apps.len() + 1, limits::APPS)?;
                self.last_app = self.last_app.max(id.0);
                self.lodge(id, leaf);
                let app = App::new(user).name(name).queue(queue).priority(priority);
                let new =
                    Box::new(NewApp { id, queue: leaf, app, submitted, stage: AppStage::Started });
                out.queues.push((leaf, ToQueue::RemoteApp(new)));
            }
        }
        Ok(())
    }

    /// The leaf with this full path, made along with its parents if they are made on demand.
    fn remote_app_leaf(
        &mut self,
        now: Time,
        path: &Name,
        out: &mut Outbox,
    ) -> Result<QueueId, Error> {
        let (mut id, unknown) =
            (QueueId::ROOT, || Error::UnknownQueue { name: path.to_string(), nearest: None });
        for prefix in lineage(path).skip(1) {
            id = match self.tree.find(prefix) {
                Some(found) => found,
                None => match self.tree.undeclared(id, prefix, prefix == path) {
                    made @ (_, Origin::Dynamic) if !self.tree.definition(id).leaf => {
                        self.make_queue(now, prefix.into(), made, out)?
                    }
                    _ => return Err(unknown()),
                },
            };
        }
        if self.tree.definition(id).leaf { Ok(id) } else { Err(unknown()) }
    }

    /// Refuses an app that is not here, or is only a remote app.
    pub(super) fn check_home(&self, app: AppId) -> Result<(), Error> {
        match self.member {
            Some(number) if app.home() != number && self.apps.contains_key(&app) => {
                Err(Error::Invalid(format!("{app} has its home in another sub-cluster")))
            }
            _ => Ok(()),
        }
    }
}
