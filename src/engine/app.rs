//! The handle through which a host speaks for one app.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::claims::Containers;
use super::post::Input;
use super::routes::AppState;
use super::shared::{Link, Shared};
use super::{Engine, Events, Grant};
use crate::model::{AppEnd, AppId, Ask, AskId, Container, Error, Name, Reason, limits};
use crate::protocol::{Answer, AppCall, AskMode, Envelope, ToQueue};
use crate::queue::{check_adoption, check_ask};

/// Ask ids from here up are the engine's own, for `acquire` and `adopt`.
pub(super) const CLAIMS: AskId = AskId(1 << 63);

/// One app. Dropping its last clone and its last [`Grant`] finishes it, unless it was detached.
#[derive(Clone)]
pub struct AppHandle(Arc<Owner>);

struct Owner {
    engine: Engine,
    state: Arc<AppState>,
    detached: AtomicBool,
}

impl AppHandle {
    pub(super) fn new(link: Arc<Link>, state: Arc<AppState>, detached: bool) -> Self {
        Self(Arc::new(Owner { engine: Engine { link }, state, detached: detached.into() }))
    }

    /// The app's id.
    pub fn id(&self) -> AppId {
        self.state().id
    }

    /// The full path of its queue.
    pub fn queue(&self) -> String {
        self.state().queue.lock().to_string()
    }

    /// Waits for one container. As soon as waiting cannot help as things stand it fails with the
    /// reason, unless the ask is [`patient`](Ask::patient). Dropping the future cancels the ask.
    pub async fn acquire(&self, ask: Ask) -> Result<Grant, Error> {
        self.claim_one(ask, AskMode::Once).await
    }

    /// As [`acquire`](Self::acquire), for all of an ask's containers. They start together as a
    /// [`gang`](Ask::gang) does, so no caller holds a part while it waits for the rest, but each
    /// then ends alone. An ask that has gangs of its own gets those one by one.
    pub async fn acquire_many(&self, mut ask: Ask) -> Result<Vec<Grant>, Error> {
        let count = usize::try_from(ask.count).unwrap_or(usize::MAX);
        Error::within("containers to grant at once", count, limits::GANG as usize)?;
        if ask.gang.is_none() && count > 1 {
            (ask.gang, ask.loose) = (Some(count as u32), true);
        }
        Ok(self.grants(self.claim(ask, AskMode::Once).await?))
    }

    /// One container now, or the reason why not. Nothing is left waiting.
    pub async fn try_acquire(&self, ask: Ask) -> Result<Grant, Error> {
        self.claim_one(ask, AskMode::Now).await
    }

    /// All of an ask's containers now, or none and the reason. Nothing is left waiting.
    pub async fn try_acquire_many(&self, ask: Ask) -> Result<Vec<Grant>, Error> {
        Ok(self.grants(self.claim(ask, AskMode::Now).await?))
    }

    /// Counts a container that already runs on `node`, even past a limit. `ask` is for one.
    pub async fn adopt(&self, node: &str, ask: Ask) -> Result<Grant, Error> {
        check_adoption(&ask)?;
        Error::check_name("a node's name", node)?;
        let (app, node, id) = (self.clone(), Name::new(node), self.shared().new_claim());
        let adoption = self.shared().call(move |post, caller| {
            let (call, tag) = (post.next_call(), ask.tag);
            let adopt = AppCall::Adopt { call, id, ask: Box::new(ask), node: node.clone() };
            post.request(call, app.letter(adopt), move |post, outcome| {
                let grant = outcome.map(|answer| {
                    let Answer::Adopted(container) = answer else {
                        unreachable!("an adoption was answered with {answer:?}")
                    };
                    app.state().claims.lock().hold(container);
                    Grant { app, container: Container { id: container, ask: id, node, tag } }
                });
                caller.answer(&post.shared, grant);
            });
        });
        adoption.await
    }

    /// The stream on which the outcomes of [`ask`](Self::ask) arrive.
    pub fn events(&self) -> Events {
        Events { link: self.0.engine.link.clone(), stream: self.state().stream.clone() }
    }

    /// Asks for containers, which arrive as [`events`](Self::events) and are given back with
    /// [`Engine::release`]. It waits only for room in the intake.
    ///
    /// The count is the total ever wanted under this id, which must be below 2^63: a repeat changes
    /// nothing, and a higher count asks for the difference.
    pub async fn ask(&self, id: AskId, ask: Ask) -> Result<(), Error> {
        self.tell(self.checked(id, ask, AskMode::Total)?).await
    }

    /// As [`ask`](Self::ask), for an id that is never used again. The ask is forgotten once it is
    /// met, so an app can make any number of these.
    pub async fn ask_once(&self, id: AskId, ask: Ask) -> Result<(), Error> {
        self.tell(self.checked(id, ask, AskMode::Once)?).await
    }

    /// As [`ask`](Self::ask), but the count is how many to wait for from now on.
    pub async fn set_outstanding(&self, id: AskId, ask: Ask) -> Result<(), Error> {
        self.tell(self.checked(id, ask, AskMode::Outstanding)?).await
    }

    /// Several of [`ask`](Self::ask) as one message. If one is malformed, none is sent.
    pub async fn ask_batch(
        &self,
        asks: impl IntoIterator<Item = (AskId, Ask)>,
    ) -> Result<(), Error> {
        let asks = asks.into_iter().take(limits::ASKS_PER_APP + 1);
        let calls = asks.map(|(id, ask)| self.checked(id, ask, AskMode::Total));
        let calls: Vec<_> = calls.collect::<Result<_, _>>()?;
        Error::within("asks in a batch", calls.len(), limits::ASKS_PER_APP)?;
        let weight = self.enter(calls.len()).await?;
        self.shared().send(Input::Batch(self.state().home, self.id(), calls, weight));
        Ok(())
    }

    /// Withdraws what an ask still waits for, and closes its id. Its containers run on, and grants
    /// that are on their way still arrive.
    pub async fn cancel(&self, id: AskId) -> Result<(), Error> {
        check_id(id)?;
        self.tell(AppCall::Cancel { id, forget: false }).await
    }

    /// Why the app waits; `None` if it does not.
    pub async fn explain(&self) -> Result<Option<Reason>, Error> {
        Ok(self.0.engine.app_status(self.id()).await?.reason)
    }

    /// Ends the app, with its asks and containers.
    pub async fn finish(&self) -> Result<(), Error> {
        let (home, app) = (self.state().home, self.id());
        let end = |call| AppCall::End { call: Some(call), end: AppEnd::Done };
        self.shared().command(move |call| Envelope::Queue(home, ToQueue::App(app, end(call)))).await
    }

    /// Lets the app outlive its handles. [`Engine::app`] gives a new one.
    pub fn detach(self) -> AppId {
        self.0.detached.store(true, Ordering::Relaxed);
        self.id()
    }

    pub(super) fn state(&self) -> &AppState {
        &self.0.state
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.0.engine.link
    }

    fn letter(&self, call: AppCall) -> Envelope {
        Envelope::Queue(self.state().home, ToQueue::App(self.id(), call))
    }

    fn checked(&self, id: AskId, ask: Ask, mode: AskMode) -> Result<AppCall, Error> {
        check_ask(id, &ask)?;
        check_id(id)?;
        self.state().stream.check_backlog()?;
        Ok(AppCall::Ask { id, ask: Box::new(ask), mode })
    }

    async fn enter(&self, count: usize) -> Result<u32, Error> {
        self.state().claims.lock().check()?;
        self.shared().enter(&self.shared().intake, count).await
    }

    async fn tell(&self, call: AppCall) -> Result<(), Error> {
        let weight = self.enter(1).await?;
        self.0.send(call, weight);
        Ok(())
    }

    async fn claim_one(&self, ask: Ask, mode: AskMode) -> Result<Grant, Error> {
        if ask.count != 1 {
            let count = ask.count;
            return Err(Error::Invalid(format!("the ask is for {count}; use acquire_many")));
        }
        let container = self.claim(ask, mode).await?.swap_remove(0);
        Ok(Grant { app: self.clone(), container })
    }

    fn grants(&self, containers: Containers) -> Vec<Grant> {
        containers.into_iter().map(|container| Grant { app: self.clone(), container }).collect()
    }

    async fn claim(&self, ask: Ask, mode: AskMode) -> Result<Containers, Error> {
        ask.check()?;
        if ask.count == 0 {
            return Ok(Containers::new());
        }
        let (shared, claims) = (self.shared(), &self.state().claims);
        let weight = shared.enter(&shared.intake, 1).await?;
        let id = shared.new_claim();
        let opened = claims.lock().open(id, ask.count, ask.patient);
        opened.inspect_err(|_| shared.intake.give_back(weight))?;
        self.0.send(AppCall::Ask { id, ask: Box::new(ask), mode }, weight);
        let mut unmet = Unmet(Some((self, id)));
        let containers = poll_fn(|context| claims.lock().poll(id, context.waker())).await?;
        unmet.0 = None;
        Ok(containers)
    }
}

pub(crate) fn check_id(id: AskId) -> Result<(), Error> {
    if id >= CLAIMS {
        return Err(Error::Invalid(format!("ask id {} is not below 2^63", id.0)));
    }
    Ok(())
}

/// Cancels a claim whose caller gave up or was refused.
struct Unmet<'a>(Option<(&'a AppHandle, AskId)>);

impl Drop for Unmet<'_> {
    fn drop(&mut self) {
        if let Some((app, id)) = self.0 {
            // It skips the intake: there is at most one for each ask that went through.
            app.0.send(AppCall::Cancel { id, forget: true }, 0);
            app.state().claims.lock().abandon(id, app.shared());
        }
    }
}

impl Owner {
    fn send(&self, call: AppCall, weight: u32) {
        self.engine.link.send(Input::App(self.state.home, self.state.id, call, weight));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !*self.detached.get_mut() {
            self.send(AppCall::End { call: None, end: AppEnd::Done }, 0);
        }
    }
}

impl fmt::Debug for AppHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AppHandle").field(&self.id()).finish()
    }
}
