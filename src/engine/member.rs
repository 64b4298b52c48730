//! An engine as a sub-cluster: the thread that sends its heartbeats to the state store, changes the
//! owners of its nodes, and follows the federation's config.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, oneshot};

use super::client::Client;
use super::dispatcher::Transport;
use super::halt::Halt;
use super::mail::{AllocatorAddress, AllocatorMail};
use super::ownership::{Change, Ownership};
use super::resolver::ResolverHandle;
use super::wait::Wait;
use crate::config::Config;
use crate::federation::{Membership, Owner, StateStore, enrol, policies, unreachable};
use crate::model::federation::{MessageBatch, Report, SubClusterInfo, View};
use crate::model::record::Saved;
use crate::model::{Error, Name, ReasonCode};
use crate::protocol::{Envelope, Signal, ToAllocator};
use crate::scheduler::Setup;
use crate::scheduler::requests::SubClusterHeartbeat;

/// After a heartbeat it rests for at least this many times as long as the allocator took over it.
const REST: u32 = 4;
/// Heartbeats after which a refused config is tried again. The apps in its way may have ended.
const RETRY_HEARTBEATS: u32 = 30;
/// Heartbeats for which a submission waits for a quota of a cap. Four do, unless another home is
/// silent.
const QUOTA_HEARTBEATS: u32 = 10;

/// A change of owner, and who waits for it.
type OwnerRequest = (Change, oneshot::Sender<Result<(), Error>>);

/// What an engine needs to be a sub-cluster.
pub(crate) struct Joining {
    pub(crate) name: Name,
    /// As in [`SubClusterInfo`].
    pub(crate) address: String,
    pub(crate) digest: String,
    pub(crate) state: Arc<dyn StateStore>,
    pub(crate) transport: Transport,
    /// The time between heartbeats, unless the config sets one.
    pub(crate) heartbeat_interval: Duration,
    /// That of the process's state watcher, which keeps it up to date.
    pub(crate) resolver: Arc<ResolverHandle>,
}

/// Where a sub-cluster's batches go in. It does not keep the engine alive.
#[derive(Clone)]
pub(crate) struct Inbox(AllocatorAddress);

/// The state of the member's thread.
pub(super) struct MemberThread {
    joining: Joining,
    membership: Membership,
    ownership: Ownership,
    requests: mpsc::UnboundedSender<OwnerRequest>,
    pending: mpsc::UnboundedReceiver<OwnerRequest>,
    /// Notified at the end of each heartbeat.
    heartbeats: Arc<Notify>,
    /// The version of the config in force, and the heartbeats since a later one was refused.
    adopted: (u64, u32),
}

/// How the handles reach the member's thread.
pub(super) struct MemberHandle {
    halt: Arc<Halt>,
    requests: mpsc::UnboundedSender<OwnerRequest>,
    heartbeats: Arc<Notify>,
}

impl Inbox {
    pub(super) fn new(allocator: AllocatorAddress) -> Self {
        Self(allocator)
    }

    /// It takes no permit: a sender waits for receipts.
    pub(crate) fn send(&self, batch: MessageBatch) {
        self.0.send(AllocatorMail::Message(signal(Signal::MessageBatch(batch))));
    }
}

impl MemberHandle {
    pub(super) async fn change_owner(&self, change: Change) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        drop(self.requests.send((change, reply)));
        self.halt.or_fail(answer).await?.unwrap_or_else(|_| Err(self.halt.error()))
    }

    /// Makes a submission or a move again after each heartbeat, for as long as it only lacks a
    /// quota of a cap.
    pub(super) async fn until_quota<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        for _ in 0..QUOTA_HEARTBEATS {
            let heartbeat = self.heartbeats.notified();
            match attempt().await {
                Err(Error::Refused(reason)) if reason.code == ReasonCode::SubCluster => {}
                outcome => return outcome,
            }
            self.halt.or_fail(heartbeat).await?;
        }
        attempt().await
    }
}

impl MemberThread {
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
        let (membership, (requests, pending)) = (Membership::new(info), mpsc::unbounded_channel());
        let (heartbeats, adopted) = (Arc::default(), (config, 0));
        Ok(Self { joining, membership, ownership, requests, pending, heartbeats, adopted })
    }

    pub(super) fn handle(&self, halt: Arc<Halt>) -> MemberHandle {
        MemberHandle { halt, requests: self.requests.clone(), heartbeats: self.heartbeats.clone() }
    }

    pub(super) fn ownership(&self) -> &Ownership {
        &self.ownership
    }

    pub(super) fn transport(&self) -> Transport {
        self.joining.transport.clone()
    }

    pub(super) fn resolver(&self) -> Arc<ResolverHandle> {
        self.joining.resolver.clone()
    }

    /// Sends heartbeats until the engine stops.
    pub(super) fn run(mut self, client: &Client) {
        let mut trouble = None;
        loop {
            let (start, routing) = (Instant::now(), &client.shared().config().routing);
            let Ok(report) = client.request(SubClusterHeartbeat, |_, report| report).wait() else {
                return;
            };
            let (took, info) = (start.elapsed(), &mut self.membership.info);
            info.lost_after = routing.lost_after;
            info.beat = routing.beat.unwrap_or(self.joining.heartbeat_interval);
            info.beat = info.beat.max((took * REST).min(routing.lost_after / 8));
            let now = self.heartbeat(client, report).err().map(|error| error.to_string());
            match (&trouble, &now) {
                (None, Some(error)) => tracing::warn!(error, "out of touch with the federation"),
                (Some(_), None) => tracing::info!("in touch with the federation again"),
                _ => {}
            }
            trouble = now;
            self.heartbeats.notify_waiters();
            self.serve_until(start + self.membership.info.beat, client);
        }
    }

    /// Changes the owners of nodes until the next heartbeat, and at least one even if that is overdue.
    fn serve_until(&mut self, due: Instant, client: &Client) {
        let pause = || due.saturating_duration_since(Instant::now());
        loop {
            let next = client.shared().halt.or_fail(self.pending.recv()).wait_for(pause());
            let Some(Ok(Some((change, reply)))) = next else { return };
            drop(reply.send(self.ownership.change(change, client)));
            if pause().is_zero() {
                return;
            }
        }
    }

    fn heartbeat(&mut self, client: &Client, report: Report) -> std::io::Result<()> {
        let state = &*self.joining.state;
        let (member_list, until) =
            self.membership.beat(state, report, &|| client.shared().clock.now())?;
        let listed = member_list.numbered(self.membership.info.number);
        self.ownership.settle(listed.map(|member| member.info.incarnation), client)?;
        let locator = Arc::new(self.joining.resolver.resolver().snapshot());
        let view = signal(Signal::View(View { member_list, until, locator }));
        client.spawn(|dispatcher| dispatcher.send(Envelope::Allocator(view)));
        self.follow_config(client)
    }

    fn follow_config(&mut self, client: &Client) -> std::io::Result<()> {
        let (info, (adopted, heartbeats)) = (&mut self.membership.info, &mut self.adopted);
        *heartbeats = (*heartbeats + 1) % RETRY_HEARTBEATS;
        let known = if *heartbeats == 0 { *adopted } else { info.config };
        if let Some((version, config)) = policies::fetch(&*self.joining.state, known)? {
            let config =
                Config { federation: client.shared().config().federation.clone(), ..config };
            let outcome = client.reload(Arc::new(config)).wait();
            *adopted = if outcome.is_ok() { version } else { *adopted };
            (info.config, info.refusal) = (version, outcome.err().map(|error| error.to_string()));
        }
        Ok(())
    }
}

fn signal(signal: Signal) -> ToAllocator {
    ToAllocator::Federation(Box::new(signal))
}
