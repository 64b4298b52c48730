//! The engine's threads: one for the allocator, one for all other actors, and one for a store.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tokio::sync::{SetOnce, mpsc};
use tracing::Span;

use super::ask_ids::AskIds;
use super::client::Client;
use super::clock::Clock;
use super::dispatcher::{Dispatcher, Parts};
use super::guards::EngineGuard;
use super::halt::catch;
use super::mail::{AllocatorAddress, AllocatorMail};
use super::member::{Joining, MemberThread};
use super::passes::{self, Passes, Sink, UNSTORED_PASSES};
use super::resolver::ResolverHandle;
use super::shared::Shared;
use super::shell::Mailbox;
use super::status_cache::StatusCache;
use super::subscribers::Subscribers;
use super::worker_channel::WorkerChannels;
use crate::model::record::Saved;
use crate::model::{AppId, AskId, Error, NodeId, Time};
use crate::protocol::{Outbox, ToAllocator};
use crate::scheduler::{Machines, Setup};

/// Where an engine's state comes from and goes to.
pub(super) struct Durable<'a> {
    pub(super) saved: &'a Saved,
    pub(super) sink: Sink,
    /// False if the host works out events and commands from the records.
    pub(super) streams: bool,
}

pub(super) fn start(
    mut setup: Setup,
    durable: Option<Durable<'_>>,
    joining: Option<Joining>,
) -> Result<EngineGuard, Error> {
    let streams = durable.as_ref().is_none_or(|durable| durable.streams);
    let (saved, sink) = durable.map(|durable| (durable.saved, durable.sink)).unzip();
    (setup.options.records, setup.commands) = (sink.is_some(), streams);
    let member =
        joining.map(|joining| MemberThread::enrol(joining, &mut setup, saved)).transpose()?;
    let sub_cluster = setup.options.sub_cluster;
    let span = tracing::info_span!("fairweave", sub_cluster);
    // A member uses its process's resolver, which outlives it.
    let started_resolver = match member {
        None => ResolverHandle::configured(&setup.config, &setup.resolvers),
        Some(_) => Ok(None),
    };
    let started_resolver =
        started_resolver.map_err(|error| Error::Invalid(error.to_string()))?.map(Arc::new);
    let resolver = member.as_ref().map(MemberThread::resolver).or(started_resolver.clone());

    let (clock, mut out) = (Clock::start(), Outbox::default());
    let now = clock.now();
    let Machines { mut allocator, root, queues, nodes, directory, commands, .. } =
        Machines::new(now, setup, saved, &mut out)?;
    // The first heartbeat removes these nodes properly, but the first pass must not grant on them.
    if let Some((member, saved)) = member.as_ref().zip(saved) {
        for name in member.ownership().taken(saved)? {
            allocator.handle(now, ToAllocator::RemoveNode(directory.find(&name)?), &mut out);
        }
    }
    // The callers of `acquire` did not outlive the restart.
    let old_asks = || saved.into_iter().flat_map(asks_of_grants);
    for (app, id) in old_asks() {
        allocator.handle(now, ToAllocator::Cancel { app, id, forget: true }, &mut out);
    }
    let status = Arc::new(StatusCache::new(clock, allocator.status()));

    let ((mailbox, unstarted), (sender, inbox)) = (Mailbox::new(), mpsc::unbounded_channel());
    let ask_ids = AskIds::after(old_asks().map(|(_, id)| id));
    let address = AllocatorAddress::new(mailbox.recipient());
    let shared = Arc::new(Shared::new(clock, ask_ids, address, root.config().clone()));
    let client = Client::new(shared.clone(), sender);
    let (subscribers, workers) = (Subscribers::new(streams), WorkerChannels::default());
    let transport = member.as_ref().map(MemberThread::transport);
    let mut parts =
        Parts { root, queues, nodes, commands, directory, subscribers, workers, transport };
    if let Some(saved) = saved {
        restore(&mut parts, saved, now)?;
    }

    let (mut threads, mut store) = (Vec::new(), None);
    if let Some(sink) = sink {
        let (sender, receiver) = crossbeam::channel::bounded(UNSTORED_PASSES);
        store = Some(sender);
        let work = move |client: &Client| passes::store(&receiver, sink, client);
        threads.push(spawn("fw-store", &client, &span, work)?);
    }
    let passes = Passes::new(allocator, out, client.clone(), store);
    threads.push(spawn("fw-allocator", &client, &span, move |client| {
        run(client.shared(), async {
            unstarted.start(passes);
            client.shared().halt.wait().await;
        });
    })?);
    let member_handle = member.as_ref().map(|member| member.handle(shared.halt.clone()));
    if let Some(member) = member {
        threads.push(spawn("fw-member", &client, &span, |client| member.run(client))?);
    }
    let exited = Arc::new(SetOnce::new());
    let exit = exited.clone();
    spawn("fw-actors", &client, &span, move |client| {
        run(client.shared(), async {
            // A task of its own takes its turn in the same queue as the actors.
            let dispatcher = Dispatcher::new(client.shared().clone(), parts);
            drop(actix_rt::spawn(dispatcher.run(inbox)).await);
        });
        threads.into_iter().for_each(|thread| drop(thread.join()));
        started_resolver.iter().for_each(|resolver| resolver.stop());
        let _ = exit.set(());
    })?;
    shared.allocator.send(AllocatorMail::Wake);
    let (nodes, apps) = saved.map_or((0, 0), |saved| (saved.nodes.len(), saved.apps.len()));
    span.in_scope(|| tracing::info!(nodes, apps, "the engine started"));
    Ok(EngineGuard { client, sub_cluster, resolver, member: member_handle, status, exited })
}

/// The stored asks that `acquire` and `adopt` made in this sub-cluster.
fn asks_of_grants(saved: &Saved) -> impl Iterator<Item = (AppId, AskId)> {
    let asks = saved.asks.keys().copied();
    asks.filter(|&(app, id)| AskIds::of_any_run(id) && !saved.federation.is_remote(app))
}

/// Gives each stored app a subscriber, and each stored worker a channel.
fn restore(parts: &mut Parts, saved: &Saved, now: Time) -> Result<(), Error> {
    for (&id, app) in saved.apps.iter().filter(|(id, _)| !saved.federation.is_remote(**id)) {
        let home = parts.root.home(id).ok_or(Error::UnknownApp(id))?;
        let state = parts.subscribers.open(id, home, app.queue.clone(), None);
        if app.ending.is_some() {
            state.end();
        }
    }
    for ((name, node), id) in saved.nodes.iter().zip(0..) {
        parts.workers.register(NodeId(id), name, node.node.worker, now);
    }
    Ok(())
}

/// The thread holds a client, so the dispatcher's inbox stays open for as long as it runs.
fn spawn(
    name: &str,
    client: &Client,
    span: &Span,
    work: impl FnOnce(&Client) + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let (shared, client, span) = (client.shared(), client.clone(), span.clone());
    let thread = thread::Builder::new().name(name.into());
    thread.spawn(move || span.in_scope(|| work(&client))).map_err(|error| {
        shared.halt_with(Error::Failed(format!("a thread could not be started: {error}")));
        shared.halt.error()
    })
}

/// Runs actors on this thread until `work` ends. They need no actix `System`, so nothing is global.
fn run(shared: &Shared, work: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let outcome = runtime
        .map_err(|error| Error::Failed(format!("a runtime could not be started: {error}")))
        .and_then(|runtime| catch(|| actix_rt::Runtime::from(runtime).block_on(work)));
    if let Err(error) = outcome {
        shared.halt_with(error);
    }
}
