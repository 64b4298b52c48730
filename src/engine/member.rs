//! An engine as a sub-cluster: the thread that beats for it, and follows the federation's config.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ownership::Ownership;
use super::passes::{AllocatorMail, Passes};
use super::post::Input;
use super::shared::Shared;
use super::shell::Mailbox;
use super::{Engine, Federation, Wait};
use crate::config::Config;
use crate::federation::{Membership, Owner, StateStore, enrol, policies, unreachable};
use crate::model::federation::{Card, Parcel, Report, View};
use crate::model::record::Saved;
use crate::model::{Error, Name, ReasonCode};
use crate::protocol::{Answer, Letter, Signal, ToAllocator};
use crate::scheduler::Setup;

/// After a beat it rests for at least this many times as long as the allocator took over it.
const REST: u32 = 4;
/// Beats after which a config that was refused is tried again. The apps in its way may have ended.
const RETRY_BEATS: u32 = 30;

/// Beats for which a submission waits for a slice of a cap. Four do, unless another home is silent.
const SLICE_BEATS: u32 = 10;

/// Takes a parcel to the sub-cluster with this card, or drops it. It must not block.
pub(crate) type Courier = Arc<dyn Fn(&Card, Parcel) + Send + Sync>;

/// What an engine needs to be a sub-cluster.
pub(crate) struct Joining {
    pub(crate) name: Name,
    /// As in [`Card`].
    pub(crate) address: String,
    pub(crate) digest: String,
    pub(crate) state: Arc<dyn StateStore>,
    pub(crate) courier: Courier,
    /// The time between beats, unless the config sets one.
    pub(crate) beat: Duration,
    /// That of the process's [`Lookout`](super::Lookout), which keeps it up to date.
    pub(crate) resolver: Arc<Federation>,
}

/// Where a sub-cluster's parcels go in. It does not keep the engine alive.
#[derive(Clone)]
pub(crate) struct Letterbox(Mailbox<Passes>);

pub(super) struct Member {
    joining: Joining,
    membership: Membership,
    pub(super) ownership: Ownership,
    /// The version of the config in force, and the beats since a later one was refused.
    adopted: (u64, u32),
}

impl Letterbox {
    /// It needs no room in the intake: a sender waits for receipts.
    pub(crate) fn post(&self, parcel: Parcel) {
        self.0.send(AllocatorMail::Message(signal(Signal::Parcel(parcel))));
    }
}

impl Shared {
    /// Makes a submission or a move again after each beat, for as long as it only lacks a slice of a cap.
    pub(super) async fn until_sliced<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        for _ in 0..SLICE_BEATS {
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
    pub(crate) fn letterbox(&self) -> Letterbox {
        Letterbox(self.link.allocator.clone())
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
        let card = Card { name, number, address, digest, config, ..Card::default() };
        let ownership = Ownership::new(Owner::of(&card), joining.state.clone());
        Ok(Self { joining, membership: Membership::new(card), ownership, adopted: (config, 0) })
    }

    pub(super) fn courier(&self) -> Courier {
        self.joining.courier.clone()
    }

    pub(super) fn resolver(&self) -> Arc<Federation> {
        self.joining.resolver.clone()
    }

    /// Beats until the engine stops.
    pub(super) fn run(mut self, shared: &Shared) {
        let mut trouble = None;
        loop {
            let (start, routing) = (Instant::now(), &shared.config().routing);
            let Ok(report) = report(shared).wait() else { return };
            let (took, card) = (start.elapsed(), &mut self.membership.card);
            card.lost_after = routing.lost_after;
            card.beat = routing.beat.unwrap_or(self.joining.beat);
            card.beat = card.beat.max((took * REST).min(routing.lost_after / 8));
            let now = self.beat(shared, report).err().map(|error| error.to_string());
            match (&trouble, &now) {
                (None, Some(error)) => tracing::warn!(error, "out of touch with the federation"),
                (Some(_), None) => tracing::info!("in touch with the federation again"),
                _ => {}
            }
            trouble = now;
            shared.beaten.notify_waiters();
            self.serve_until(start + self.membership.card.beat, shared);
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
        let (board, until) = self.membership.beat(state, report, &|| shared.now())?;
        let own = board.numbered(self.membership.card.number);
        self.ownership.settle(own.map(|own| own.card.incarnation), shared)?;
        let atlas = Arc::new(self.joining.resolver.resolver().snapshot());
        let view = signal(Signal::View(View { board, until, atlas }));
        shared.send(Input::Errand(Box::new(|post| post.send(Letter::Allocator(view)))));
        self.follow_config(shared)
    }

    fn follow_config(&mut self, shared: &Shared) -> std::io::Result<()> {
        let (card, (adopted, beats)) = (&mut self.membership.card, &mut self.adopted);
        *beats = (*beats + 1) % RETRY_BEATS;
        let known = if *beats == 0 { *adopted } else { card.config };
        if let Some((version, config)) = policies::fetch(&*self.joining.state, known)? {
            let config = Config { federation: shared.config().federation.clone(), ..config };
            let outcome = shared.reload(Arc::new(config)).wait();
            *adopted = if outcome.is_ok() { version } else { *adopted };
            (card.config, card.refusal) = (version, outcome.err().map(|error| error.to_string()));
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
        post.request(call, Letter::Allocator(signal(Signal::Beat(call))), |post, outcome| {
            let report = outcome.map(|answer| match answer {
                Answer::Report(report) => *report,
                other => unreachable!("a beat was answered with {other:?}"),
            });
            caller.answer(&post.shared, report);
        });
    });
    report.await
}
