//! The engine's threads: one for the allocator, one for all other actors, and one for a store.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, JoinHandle};

use tokio::sync::mpsc;
use tracing::Span;

use super::ResolverHandle;
use super::app::CLAIMS;
use super::member::{Joining, Member};
use super::passes::{self, AllocatorMail, Passes, Sink, UNSTORED_PASSES};
use super::post::{Input, Post, Staff};
use super::routes::Routes;
use super::shared::{Link, Shared, catch};
use super::shell::Mailbox;
use super::worker::Lines;
use crate::model::record::Saved;
use crate::model::{AskId, Error, NodeId};
use crate::protocol::{Outbox, ToAllocator};
use crate::scheduler::{Machines, Setup};

/// Where an engine's state comes from and goes to.
pub(super) struct Durable<'a> {
    pub(super) saved: &'a Saved,
    pub(super) sink: Sink,
    /// False if the host takes events from the records.
    pub(super) streams: bool,
}

pub(super) fn start(
    mut setup: Setup,
    durable: Option<Durable<'_>>,
    joining: Option<Joining>,
) -> Result<Link, Error> {
    let streams = durable.as_ref().is_none_or(|durable| durable.streams);
    let (saved, sink) = durable.map(|durable| (durable.saved, durable.sink)).unzip();
    setup.options.records = sink.is_some();
    let member = joining.map(|joining| Member::enrol(joining, &mut setup, saved)).transpose()?;
    let span = tracing::info_span!("fairweave", sub_cluster = setup.options.sub_cluster);
    let is_remote = |app| saved.is_some_and(|saved| saved.federation.is_remote(app));
    let old_claims = || {
        let asks = saved.into_iter().flat_map(|saved| saved.asks.keys().copied());
        asks.filter(|&(app, id)| (CLAIMS..AskId::MASTER).contains(&id) && !is_remote(app))
    };
    let first_claim = old_claims().map(|(_, id)| AskId(id.0 + 1)).max().unwrap_or(CLAIMS);
    let (post, inbox) = mpsc::unbounded_channel();
    let (mailbox, unstarted) = Mailbox::new();
    let lent = member.as_ref().map(Member::resolver);
    let own = match lent {
        None => ResolverHandle::configured(&setup.config, &setup.resolvers),
        Some(_) => Ok(None),
    };
    let own = own.map_err(|error| Error::Invalid(error.to_string()))?.map(Arc::new);
    let others = (lent.or(own.clone()), member.as_ref());
    let shared = Arc::new(Shared::new(post, mailbox, first_claim, &setup, others));

    let (now, mut out) = (shared.now(), Outbox::default());
    let Machines { mut allocator, root, queues, nodes, directory, .. } =
        Machines::new(now, setup, saved, &mut out)?;
    // The first beat removes these nodes properly, but the first pass must not grant on them.
    if let Some((member, saved)) = member.as_ref().zip(saved) {
        for name in member.ownership.taken(saved)? {
            allocator.handle(now, ToAllocator::RemoveNode(directory.find(&name)?), &mut out);
        }
    }
    *shared.config.write() = root.config().clone();
    // The callers of `acquire` did not outlive the restart.
    for (app, id) in old_claims() {
        allocator.handle(now, ToAllocator::Cancel { app, id, forget: true }, &mut out);
    }
    *shared.view.write() = (now, Arc::new(allocator.status()));
    let (mut routes, mut lines) = (Routes::new(streams), Lines::default());
    for (&id, app) in saved.iter().flat_map(|saved| &saved.apps).filter(|(id, _)| !is_remote(**id))
    {
        let home = root.home(id).ok_or(Error::UnknownApp(id))?;
        let state = routes.open(id, home, app.queue.clone(), None);
        if app.ending.is_some() {
            state.end();
        }
    }
    for (node, id) in saved.iter().flat_map(|saved| saved.nodes.values()).zip(0..) {
        lines.register(NodeId(id), node.node.worker, now);
    }
    let staff = Staff { root, queues, nodes, directory, routes, lines };

    let (mut threads, mut store) = (Vec::new(), None);
    if let Some(sink) = sink {
        let (sender, receiver) = crossbeam::channel::bounded(UNSTORED_PASSES);
        store = Some(sender);
        let work = move |shared: &Arc<Shared>| passes::store(&receiver, sink, shared);
        threads.push(spawn("fw-store", &shared, &span, work)?);
    }
    let passes = Passes::new(allocator, out, shared.clone(), store);
    threads.push(spawn("fw-allocator", &shared, &span, move |shared| {
        run(shared, async {
            unstarted.start(passes);
            shared.halted().await;
        });
    })?);
    if let Some(member) = member {
        threads.push(spawn("fw-member", &shared, &span, |shared| member.run(shared))?);
    }
    spawn("fw-actors", &shared, &span, move |shared| {
        run(shared, async {
            // A task of its own takes its turn in the same queue as the actors.
            drop(actix_rt::spawn(carry_mail(shared.clone(), staff, inbox)).await);
        });
        threads.into_iter().for_each(|thread| drop(thread.join()));
        own.iter().for_each(|resolver| resolver.stop());
        let _ = shared.exited.set(());
    })?;
    shared.allocator.send(AllocatorMail::Wake);
    let (nodes, apps) = saved.map_or((0, 0), |saved| (saved.nodes.len(), saved.apps.len()));
    span.in_scope(|| tracing::info!(nodes, apps, "the engine started"));
    Ok(Link(shared))
}

fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    span: &Span,
    work: impl FnOnce(&Arc<Shared>) + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let (own, span) = (shared.clone(), span.clone());
    let thread = thread::Builder::new().name(name.into());
    thread.spawn(move || span.in_scope(|| work(&own))).map_err(|error| {
        shared.halt(Error::Failed(format!("a thread could not be started: {error}")));
        shared.error()
    })
}

/// Runs actors on this thread until `work` ends. They need no actix `System`, so nothing is global.
fn run(shared: &Shared, work: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let outcome = runtime
        .map_err(|error| Error::Failed(format!("a runtime could not be started: {error}")))
        .and_then(|runtime| catch(|| actix_rt::Runtime::from(runtime).block_on(work)));
    if let Err(error) = outcome {
        shared.halt(error);
    }
}

async fn carry_mail(shared: Arc<Shared>, staff: Staff, mut inbox: mpsc::UnboundedReceiver<Input>) {
    let mut post = Post::new(shared.clone(), staff);
    {
        let mut rounds = pin!(post.run(&mut inbox));
        let guarded = poll_fn(|context| match catch(|| rounds.as_mut().poll(context)) {
            Ok(_) => Poll::Pending,
            Err(error) => Poll::Ready(error),
        });
        if let Ok(error) = shared.unless_halted(guarded).await {
            shared.halt(error);
        }
    }
    post.routes.close(&shared.error());
}
