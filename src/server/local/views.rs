//! Reads: the allocator's status, joined with what only the ledger knows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::Local;
use super::access::Rights;
use super::sessions::Ledger;
use crate::config::{Dialect, lineage};
use crate::model::status::{AppStatus, Status};
use crate::model::{self, AppId, AskId, ContainerId, Error, HashMap, Time};
use crate::server::common::{page_size, unknown_app};
use crate::server::limits;
use crate::server::wire::*;

/// After making a status the allocator rests from that for this many times as long, up to a second.
const REST: u32 = 4;

/// The last status that was made.
pub(super) struct Latest {
    asked: Instant,
    rested: Instant,
    status: Arc<Status>,
}

impl Local {
    /// A status from after this call. Readers who wait together share one.
    async fn status(&self) -> Result<Arc<Status>, Error> {
        let arrived = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some(latest) if latest.asked > arrived => return Ok(latest.status.clone()),
            Some(latest) => tokio::time::sleep_until(latest.rested).await,
            None => {}
        }
        let (asked, status) = (Instant::now(), self.engine.status().await?);
        let rested = Instant::now() + (asked.elapsed() * REST).min(Duration::from_secs(1));
        *latest = Some(Latest { asked, rested, status: status.clone() });
        Ok(status)
    }

    pub(super) async fn cluster(&self, who: Identity) -> Result<Cluster, Problem> {
        who.check_person()?;
        let (status, work) = (self.status().await?, self.engine.work().await?);
        let (config, traffic) = (self.config(), &self.journal.traffic);
        let dialect = match config.dialect {
            Dialect::Native => "toml",
            Dialect::Fair => "fair",
            Dialect::Capacity => "capacity",
        };
        let zeros = |words: &[&str]| words.iter().map(|&word| (word.into(), 0)).collect();
        let founded = self.journal.ledger().founded;
        let mut cluster = Cluster {
            version: env!("CARGO_PKG_VERSION").into(),
            founded: self.context.as_ref().map_or(founded, |context| context.founded).as_millis(),
            started: self.started.as_millis(),
            now: self.engine.now().as_millis(),
            dialect: dialect.into(),
            total: Amounts::default(),
            used: Amounts(status.queues[0].used.clone()),
            asked: Amounts::default(),
            containers: status.nodes.iter().map(|node| node.containers).sum(),
            pending: 0,
            nodes: zeros(&["running", "unhealthy", "draining", "lost"]),
            apps: zeros(&["waiting", "running", "ending", "done", "killed", "expired"]),
            waits: BTreeMap::new(),
            counters: Counters {
                grants: work.grants,
                preemptions: work.preemptions,
                passes: work.passes,
                store_commits: traffic.commits.load(Ordering::Relaxed),
                store_bytes: traffic.bytes.load(Ordering::Relaxed),
                store_micros: traffic.micros.load(Ordering::Relaxed),
            },
            queues: Vec::new(),
            sub_clusters: self.context.iter().flat_map(|context| context.sub_clusters()).collect(),
            warnings: Vec::new(),
            unanswered: Vec::new(),
        };
        if who.is_operator() {
            cluster.warnings.extend(self.engine.warnings().await?.iter().map(Finding::from));
        }
        for node in &status.nodes {
            *cluster.nodes.entry(word(node.state)).or_default() += 1;
            cluster.total.0.add(&node.size, (node.state == model::NodeState::Running).into());
        }
        count_apps(&status, &self.journal.ledger(), &mut cluster);
        for queue in &mut cluster.queues {
            let stops = |path| config.declared(path).is_some_and(|queue| queue.stopped);
            queue.stopped = lineage(&queue.path).any(stops);
        }
        Ok(cluster)
    }

    pub(super) async fn nodes(&self, who: Identity, filter: NodeFilter) -> Result<Nodes, Problem> {
        who.check_person()?;
        let (status, from) = (self.status().await?, filter.from.unwrap_or_default());
        let mut rest = status.nodes[status.nodes.partition_point(|node| node.name < from)..].iter();
        let page = rest.by_ref().take(page_size(filter.limit));
        let mut nodes: Vec<_> = page.map(NodeView::from).collect();
        let ledger = self.journal.ledger();
        for node in &mut nodes {
            node.sub_cluster = sub_cluster_name(&ledger);
            let known = ledger.saved.nodes.get(&*node.name);
            let pairs = known.into_iter().flat_map(|known| &known.node.attributes);
            node.attributes.extend(pairs.map(|(key, value)| (key.to_string(), value.to_string())));
        }
        Ok(Nodes { nodes, next: rest.next().map(|node| node.name.clone()), unanswered: Vec::new() })
    }

    pub(super) async fn apps(&self, who: Identity, filter: AppFilter) -> Result<Apps, Problem> {
        who.check_person()?;
        let (status, mut rights) = (self.status().await?, Rights::new(&who, self.config()));
        let (ledger, now) = (self.journal.ledger(), self.engine.now());
        let (from, size) = (AppId(filter.from.unwrap_or(0)), page_size(filter.limit));
        let mut wanted = |id: &AppId| {
            ledger.app(*id).is_some_and(|app| {
                filter.user.as_ref().is_none_or(|user| app.app.user == *user)
                    && filter
                        .queue
                        .as_ref()
                        .is_none_or(|queue| lineage(&app.queue).any(|at| at == queue))
                    && rights.oversees(app)
            })
        };
        let mut ids = Vec::new();
        if filter.live != Some(false) {
            let live = ledger.live(from).map(|(&id, _)| id);
            ids.extend(live.filter(&mut wanted).take(size + 1));
        }
        if filter.live != Some(true) {
            let finished = ledger.history.iter().map(|&(_, id)| id).filter(|&id| id >= from);
            ids.extend(finished.filter(&mut wanted));
        }
        ids.sort_unstable();
        let shown = &ids[..size.min(ids.len())];
        let shown = status.apps.iter().filter(|app| shown.binary_search(&app.id).is_ok());
        let statuses: HashMap<_, _> = shown.map(|app| (app.id, app)).collect();
        let view = |id: &AppId| describe(&ledger, *id, statuses.get(id).copied(), now);
        let apps = ids.iter().take(size).map(view).collect::<Result<_, _>>()?;
        Ok(Apps { apps, next: ids.get(size).map(|id| id.0), unanswered: Vec::new() })
    }

    pub(super) async fn app(&self, who: Identity, id: AppId) -> Result<AppView, Problem> {
        Rights::new(&who, self.config()).find(&self.journal.ledger(), id)?;
        let status = match self.engine.app_status(id).await {
            Err(Error::UnknownApp(_)) => None,
            status => Some(status?),
        };
        describe(&self.journal.ledger(), id, status.as_ref(), self.engine.now())
    }

    pub(super) fn containers(&self, who: &Identity, id: AppId) -> Result<Containers, Problem> {
        let (mut rights, ledger) = (Rights::new(who, self.config()), self.journal.ledger());
        rights.find(&ledger, id)?;
        let stored = &ledger.apps[&id];
        let (snapshot, books) = (
            self.context.as_ref().map(|context| context.state_watcher.snapshot()),
            &ledger.saved.federation,
        );
        let view = |&container: &ContainerId| {
            let (ask, node, started, stopping) = match books.containers.get(&container) {
                Some(remote) => (remote.ask, &remote.node, remote.started, false),
                None => {
                    let saved = &ledger.saved.containers[&container];
                    (saved.ask, &saved.node, saved.started, saved.stopping.is_some())
                }
            };
            let holder = snapshot
                .as_ref()
                .and_then(|snapshot| snapshot.member_list.numbered(container.sub_cluster));
            ContainerView {
                container: ContainerName(container),
                ask: ask_number(ask),
                node: node.to_string(),
                started: started.as_millis(),
                stopping,
                sub_cluster: holder.map(|member| member.info.name.to_string()),
            }
        };
        let asks = ledger.saved.asks.range((id, AskId(0))..(id, AskId::MASTER));
        let asks = asks.map(|(&(_, ask), saved)| {
            let remote_ask = books.remote_ask(id, ask).cloned().unwrap_or_default();
            let forwarded = remote_ask.forwarded.saturating_sub(remote_ask.surplus);
            AskView {
                id: ask.0,
                total: saved.ask.count.saturating_add(forwarded),
                granted: saved
                    .granted
                    .saturating_add(forwarded.saturating_sub(remote_ask.wanted())),
                cancelled: saved.cancelled,
            }
        });
        let (last_event, asks) = (stored.account.last_event, asks.collect());
        let mut containers: Vec<_> = stored.containers.iter().map(view).collect();
        drop(ledger);
        containers.sort_unstable_by_key(|view| view.container);
        Ok(Containers { last_event, containers, asks })
    }
}

fn sub_cluster_name(ledger: &Ledger) -> Option<String> {
    ledger.saved.federation.joined.as_ref().map(|(name, _)| name.to_string())
}

fn pending(app: &AppStatus) -> u64 {
    app.waiting.iter().fold(0, |sum, ask| sum.saturating_add(ask.pending))
}

/// Fills in the queues, and all that is counted over the apps whose home this is.
fn count_apps(status: &Status, ledger: &Ledger, cluster: &mut Cluster) {
    let is_remote = |app| ledger.saved.federation.is_remote(app);
    cluster.queues = status.queues_at_home(is_remote).iter().map(QueueView::from).collect();
    let paths = status.queues.iter().map(|queue| queue.path.as_str());
    let places: HashMap<_, _> = paths.zip(0..).collect();
    let mut exists = cluster.total.0.clone();
    cluster.sub_clusters.iter().for_each(|member| exists.add(&member.total.0, 1));
    for app in status.apps.iter().filter(|app| !is_remote(app.id)) {
        let containers =
            ledger.apps.get(&app.id).map_or(0, |stored| stored.containers.len() as u64);
        let pending = pending(app);
        for &at in lineage(&app.queue).filter_map(|path| places.get(path)) {
            let queue: &mut QueueView = &mut cluster.queues[at];
            queue.containers += containers;
            queue.pending = queue.pending.saturating_add(pending);
        }
        // An ask may name any resource, and only those that exist are worth a total.
        for ask in &app.waiting {
            let known = ask.size.iter().filter(|(name, _)| exists.stated(name).is_some());
            cluster.asked.0.add(&known.collect(), ask.pending);
        }
        if let Some(reason) = &app.reason {
            *cluster.waits.entry(reason.code.as_str().into()).or_default() += 1;
        }
    }
    cluster.pending = cluster.queues[0].pending;
    let live = ledger.live(AppId(0)).map(|(_, app)| word(state(app, false)));
    let ends = ledger.history.iter().filter_map(|&(_, id)| ledger.app(id)?.ending.map(word));
    live.chain(ends).for_each(|word| *cluster.apps.entry(word).or_default() += 1);
}

fn state(app: &model::record::SavedApp, finished: bool) -> AppState {
    match (app.started, app.ending) {
        _ if finished => AppState::Finished,
        (_, Some(_)) => AppState::Ending,
        (Some(_), None) => AppState::Running,
        (None, None) => AppState::Waiting,
    }
}

fn describe(
    ledger: &Ledger,
    id: AppId,
    status: Option<&AppStatus>,
    now: Time,
) -> Result<AppView, Problem> {
    let (saved, stored) =
        ledger.app(id).zip(ledger.apps.get(&id)).ok_or_else(|| unknown_app(id))?;
    let (app, account) = (&saved.app, &stored.account);
    let status = status.filter(|_| account.finished.is_none());
    let waiting = status.iter().flat_map(|status| &status.waiting).map(|ask| WaitingAsk {
        ask: ask_number(ask.id),
        resources: Amounts(ask.size.clone()),
        pending: ask.pending,
        reason: (&ask.reason).into(),
        sub_cluster: ask.sub_cluster.clone(),
    });
    Ok(AppView {
        app: id.0,
        name: app.name.to_string(),
        kind: app.client.as_ref().map_or("YARN", |client| &client.kind).into(),
        user: app.user.to_string(),
        queue: saved.queue.to_string(),
        priority: app.priority.unwrap_or(0),
        state: state(saved, account.finished.is_some()),
        end: saved.ending.map(Into::into),
        submitted: saved.submitted.as_millis(),
        started: saved.started.map(Time::as_millis),
        finished: account
            .finished
            .as_ref()
            .map(|(at, _)| at.max(&saved.started.unwrap_or(saved.submitted)).as_millis()),
        master: app.master.clone().map(Amounts),
        used: Amounts(status.map(|status| status.used.clone()).unwrap_or_default()),
        containers: stored.containers.len() as u64,
        pending: status.map_or(0, pending),
        granted: account.granted,
        preempted: account.preempted,
        memory_seconds: account.meters.0.read(now),
        vcore_seconds: account.meters.1.read(now),
        last_event: account.last_event,
        reason: status.and_then(|status| status.reason.as_ref()).map(Into::into),
        waiting: waiting.take(limits::DETAILS).collect(),
        home: sub_cluster_name(ledger),
    })
}
