//! How any other thread calls the dispatcher.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::dispatcher::{Dispatcher, Input};
use super::intake::{self, Caller};
use super::shared::Shared;
use crate::allocator::Allocator;
use crate::config::Config;
use crate::model::Error;
use crate::scheduler::requests::{AddNode, Reload, Request};

/// It does not keep the engine running.
#[derive(Clone)]
pub(super) struct Client {
    shared: Arc<Shared>,
    dispatcher: mpsc::UnboundedSender<Input>,
}

impl Client {
    pub(super) fn new(shared: Arc<Shared>, dispatcher: mpsc::UnboundedSender<Input>) -> Self {
        Self { shared, dispatcher }
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Sends without taking a permit. After a halt the input is dropped.
    pub(super) fn send(&self, input: Input) {
        let _ = self.dispatcher.send(input);
    }

    /// Runs `task` on the dispatcher, without taking a permit or waiting.
    pub(super) fn spawn(&self, task: impl FnOnce(&mut Dispatcher) + Send + 'static) {
        self.send(Input::Task(Box::new(task)));
    }

    /// Runs `task` on the dispatcher, and waits until it, or a callback of its, answers the caller.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Dispatcher, Caller<T>) + Send + 'static,
    ) -> Result<T, Error> {
        let send = |caller| self.spawn(move |dispatcher| task(dispatcher, caller));
        intake::call(&self.shared.intake, send).await
    }

    /// Makes a request, and waits until its effect is stored.
    pub(super) async fn command(&self, request: impl Request<Reply = ()>) -> Result<(), Error> {
        request.check()?;
        let command = self.call(|dispatcher, caller| {
            dispatcher.request(request, |dispatcher, outcome| dispatcher.confirm(caller, outcome));
        });
        command.await
    }

    /// Makes a request whose reply comes from a stored pass. `then` runs on the dispatcher, before
    /// any event that follows the reply is delivered.
    pub(super) async fn request<R: Request, T: Send + 'static>(
        &self,
        request: R,
        then: impl FnOnce(&mut Dispatcher, R::Reply) -> T + Send + 'static,
    ) -> Result<T, Error> {
        request.check()?;
        let call = self.call(|dispatcher, caller| {
            dispatcher.request(request, |dispatcher, outcome| {
                caller.answer(outcome.map(|reply| then(dispatcher, reply)));
            });
        });
        call.await
    }

    /// Reads the allocator, one pass after all calls made so far have arrived.
    pub(super) async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let query = self.call(|dispatcher, caller| {
            dispatcher.query(Box::new(|allocator| {
                let found = read(allocator);
                Box::new(|| caller.answer(Ok(found)))
            }));
        });
        query.await
    }

    /// As [`command`](Self::command), and it also opens the channel of the node's worker.
    pub(super) async fn add_node(&self, request: AddNode, may_be_new: bool) -> Result<(), Error> {
        request.check()?;
        let registration = self.call(move |dispatcher, caller| {
            let (name, timeout) = (request.name.clone(), request.node.worker);
            if !may_be_new && let Err(unknown) = dispatcher.directory().find(&name) {
                return caller.answer(Err(unknown));
            }
            dispatcher.request(request, move |dispatcher, outcome| {
                let outcome = outcome.and_then(|()| dispatcher.register_worker(&name, timeout));
                dispatcher.confirm(caller, outcome);
            });
        });
        registration.await
    }

    pub(super) async fn reload(&self, config: Arc<Config>) -> Result<(), Error> {
        let outcome = self.command(Reload { config }).await;
        match &outcome {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(error) => tracing::warn!(%error, "refused a reload"),
        }
        outcome
    }

    /// Refuses new work, and halts once all that came before has had its effect.
    pub(super) fn stop(&self) {
        self.shared.intake.close();
        self.send(Input::Stop);
    }
}
