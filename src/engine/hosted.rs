//! What the crate's own store and service need of an engine, beyond its public calls.
#![cfg_attr(not(feature = "server"), allow(dead_code, reason = "only the service uses all of it"))]

use std::io;
use std::sync::Arc;

use super::passes::AllocatorMail;
use super::shared::Shared;
use super::{Engine, Joining, start};
use crate::config::Config;
use crate::model::record::{Record, Saved};
use crate::model::{AppId, ContainerId, Error};
use crate::protocol::{Answer, AppCall, Envelope, ToAllocator, ToQueue};
use crate::scheduler::Setup;

/// Stops and resumes an app's grants. It does not keep the engine alive.
pub(crate) struct Brake(Arc<Shared>);

impl Brake {
    pub(crate) fn set(&self, app: AppId, paused: bool) {
        self.0.allocator.send(AllocatorMail::Message(ToAllocator::Pause { app, paused }));
    }
}

impl Engine {
    /// As [`start_durable`](Self::start_durable). `sink` also gets a reloaded config, together with
    /// the first records that depend on it. Without `streams`, events are only in the records.
    pub(crate) fn start_hosted(
        setup: Setup,
        saved: &Saved,
        sink: impl FnMut(Vec<Record>, Option<Arc<Config>>) -> io::Result<()> + Send + 'static,
        streams: bool,
        joining: Option<Joining>,
    ) -> Result<Self, Error> {
        let durable = start::Durable { saved, sink: Box::new(sink), streams };
        Ok(Self { link: Arc::new(start::start(setup, Some(durable), joining)?) })
    }

    pub(crate) fn brake(&self) -> Brake {
        Brake(self.link.0.clone())
    }

    /// Makes the calls and releases for one pass, and waits until that pass, and so all that was
    /// sent before, is stored. Calls for apps that have ended are dropped.
    pub(crate) async fn exchange(
        &self,
        calls: Vec<(AppId, AppCall)>,
        releases: Vec<ContainerId>,
    ) -> Result<(), Error> {
        let exchange = self.link.call(move |post, caller| {
            for (app, call) in calls {
                if let Ok(state) = post.routes.get(app) {
                    post.send(Envelope::Queue(state.home, ToQueue::App(app, call)));
                }
            }
            if !releases.is_empty() {
                post.send(Envelope::Allocator(ToAllocator::Release(releases)));
            }
            post.confirm(caller, Ok(Answer::Done));
        });
        exchange.await
    }

    /// Stops at once, as if an actor had failed.
    pub(crate) fn fail(&self, error: Error) {
        self.link.halt(error);
    }

    /// Fails once the engine has stopped.
    pub(crate) fn check_running(&self) -> Result<(), Error> {
        if self.link.is_halted() { Err(self.link.error()) } else { Ok(()) }
    }
}
