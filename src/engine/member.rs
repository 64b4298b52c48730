//! An engine as a sub-cluster: the thread that beats for it, and follows the federation's config.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ownership::Ownership;
use super::passes::{AllocatorMail, Passes};
use super::post::Input;
use super::shared::Shared;
use super::shell::Mailbox;
use super::{Engine, ResolverHandle, Wait};
use crate::config::Config;
use crate::federation::{Membership, Owner, StateStore, enrol, policies, unreachable};
use crate::model::federation::{MessageBatch, Report, SubClusterInfo, View};
use crate::model::record::Saved;
use crate::model::{Error, Name, ReasonCode};
use crate::protocol::{Answer, Envelope, Signal, ToAllocator};
use crate::scheduler::Setup;

/// After a beat it rests for at least this many times as long as the allocator took over it.
const REST: u32 = 4;
/// Beats after which a config that was refused is tried again. The apps in its way may have ended.
const RETRY_BEATS: u32 = 30;

/// Beats for which a submission waits for a quota of a cap. Four do, unless another home is silent.
const QUOTA_BEATS: u32 = 10;

/// Takes a batch to the sub-cluster with this info, or drops it. It must not block.
pub(crate) type Transport = Arc<dyn Fn(&SubClusterInfo, MessageBatch) + Send + Sync>;

/// What an engine needs to be a sub-cluster.
pub(crate) struct Joining {
    pub(crate) name: Name,
    /// As in [`SubClusterInfo`].
    pub(crate) address: String,
    pub(crate) digest: String,
    pub(crate) state: Arc<dyn StateStore>,
    pub(crate) transport: Transport,
    /// The time between beats, unless the config sets one.
    pub(crate) beat: Duration,
    /// That of the process's [`StateWatcher`](super::StateWatcher), which keeps it up to date.
    pub(crate) resolver: Arc<ResolverHandle>,
}

/// Where a sub-cluster's batches go in. It does not keep the engine alive.
#[derive(Clone)]
pub(crate) struct Inbox(Mailbox<Passes>);

pub(super) struct Member {
    joining: Joining,
    membership: Membership,
    pub(super) ownership: Ownership,
    /// The version of the config in force, and the beats since a later one was refused.
    adopted: (u64, u32),
}

impl Inbox {
    /// It needs no room in the intake: a sender waits for receipts.
    pub(crate) fn post(&self, batch: MessageBatch) {
        self.0.send(AllocatorMail::Message(signal(Signal::MessageBatch(batch))));
    }
}

impl Shared {
    /// Makes a submission or a move again after each beat, for as long as it only lacks a quota of a cap.
    pub(super) async fn until_quota<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        for _ in 0..QUOTA_BEATS {
            let beaten = self.beaten.notified();
            match attempt().await {
                Err(Error::Refused(reason)) if reason.code == ReasonCode::SubCluster => {}
                outcome => return outcome,
            }
            self.unless_halted(beaten).await?;
        }
        attempt().await
    }
}

impl Engine {
    pub(crate) fn inbox(&self) -> Inbox {
        Inbox(self.link.allocator.clone())
    }
}

impl Member {
    /// Gives `setup` the federation's config, and the sub-cluster's name and number.
    pub(super) fn enrol(
        joining: Joining,
        setup: &mut Setup,
        saved: Option<&Saved>,
    ) -> Result<Self, Error> {
        let number = enrol(&*joining.state, &joining.name, saved)?;
        let (config, shared) =
            policies::adopt(&*joining.state, &setup.config).map_err(unreachable)?;
        let Joining { name, address, digest, .. } = &joining;
        setup.config = Arc::new(shared);
        (setup.options.member, setup.options.sub_cluster) = (Some(name.clone()), number);
        let (name, address, digest) = (name.clone(), address.clone(), digest.clone());
        let info =
            SubClusterInfo { name, number, address, digest, config, ..SubClusterInfo::default() };
        let ownership = Ownership::new(Owner::of(&info), joining.state.clone());
        Ok(Self { joining, membership: Membership::new(info), ownership, adopted: (config, 0) })
    }

    pub(super) fn transport(&self) -> Transport {
        self.joining.transport.clone()
    }

    pub(super) fn resolver(&self) -> Arc<ResolverHandle> {
        self.joining.resolver.clone()
    }

    /// Beats until the engine stops.
    pub(super) fn run(mut self, shared: &Shared) {
        let mut trouble = None;
        loop {
            let (start, routing) = (Instant::now(), &shared.config().routing);
            let Ok(report) = report(shared).wait() else { return };
            let (took, info) = (start.elapsed(), &mut self.membership.info);
            info.lost_after = routing.lost_after;
            info.beat = routing.beat.unwrap_or(self.joining.beat);
            info.beat = info.beat.max((took * REST).min(routing.lost_after / 8));
            let now = self.beat(shared, report).err().map(|error| error.to_string());
            match (&trouble, &now) {
                (None, Some(error)) => tracing::warn!(error, "out of touch with the federation"),
                (Some(_), None) => tracing::info!("in touch with the federation again"),
                _ => {}
            }
            trouble = now;
            shared.beaten.notify_waiters();
            self.serve_until(start + self.membership.info.beat, shared);
        }
    }

    /// Claims and releases nodes until the next beat, and at least one even if that is overdue.
    fn serve_until(&mut self, due: Instant, shared: &Shared) {
        let pause = || due.saturating_duration_since(Instant::now());
        loop {
            let next = shared.unless_halted(self.ownership.inbox.recv()).wait_for(pause());
            let Some(Ok(Some(request))) = next else { return };
            self.ownership.serve(request, shared);
            if pause().is_zero() {
                return;
            }
        }
    }

    fn beat(&mut self, shared: &Shared, report: Report) -> std::io::Result<()> {
        let state = &*self.joining.state;
        let (member_list, until) = self.membership.beat(state, report, &|| shared.now())?;
        let own = member_list.numbered(self.membership.info.number);
        self.ownership.settle(own.map(|own| own.info.incarnation), shared)?;
        let locator = Arc::new(self.joining.resolver.resolver().snapshot());
        let view = signal(Signal::View(View { member_list, until, locator }));
        shared.send(Input::Errand(Box::new(|post| post.send(Envelope::Allocator(view)))));
        self.follow_config(shared)
    }

    fn follow_config(&mut self, shared: &Shared) -> std::io::Result<()> {
        let (info, (adopted, beats)) = (&mut self.membership.info, &mut self.adopted);
        *beats = (*beats + 1) % RETRY_BEATS;
        let known = if *beats == 0 { *adopted } else { info.config };
        if let Some((version, config)) = policies::fetch(&*self.joining.state, known)? {
            let config = Config { federation: shared.config().federation.clone(), ..config };
            let outcome = shared.reload(Arc::new(config)).wait();
            *adopted = if outcome.is_ok() { version } else { *adopted };
            (info.config, info.refusal) = (version, outcome.err().map(|error| error.to_string()));
        }
        Ok(())
    }
}

fn signal(signal: Signal) -> ToAllocator {
    ToAllocator::Federation(Box::new(signal))
}

async fn report(shared: &Shared) -> Result<Report, Error> {
    let report = shared.call(|post, caller| {
        let call = post.next_call();
        post.request(call, Envelope::Allocator(signal(Signal::Beat(call))), |post, outcome| {
            let report = outcome.map(|answer| match answer {
                Answer::Report(report) => *report,
                other => unreachable!("a beat was answered with {other:?}"),
            });
            caller.answer(&post.shared, report);
        });
    });
    report.await
}
