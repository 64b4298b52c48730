//! The cluster's totals, its queues and its users.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::Local;
use super::access::Rights;
use super::sessions::Ledger;
use super::views::{main_reason, row};
use crate::config::{Dialect, lineage};
use crate::model::status::{self, NodeStatus, Status};
use crate::model::{self, HashMap, ReasonCode, ReasonKind};
use crate::server::wire::*;

impl Local {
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
            used_outside: Amounts::default(),
            asked: Amounts::default(),
            unlabelled: Unlabelled::default(),
            users: Vec::new(),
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
        status.nodes.iter().for_each(|node| count_node(node, &mut cluster));
        let rights = Rights::new(&who, config.clone());
        count_apps(&status, &self.journal.ledger(), rights, &mut cluster);
        for queue in &mut cluster.queues {
            let stops = |path| config.declared(path).is_some_and(|queue| queue.stopped);
            queue.stopped = lineage(&queue.path).any(stops);
        }
        Ok(cluster)
    }
}

fn count_node(node: &NodeStatus, cluster: &mut Cluster) {
    *cluster.nodes.entry(word(node.state)).or_default() += 1;
    let (sum, amount) = match node.state {
        model::NodeState::Running => (&mut cluster.total, &node.size),
        _ => (&mut cluster.used_outside, &node.used),
    };
    sum.0.add(amount, 1);
    if node.label.is_empty() {
        cluster.unlabelled.total.0.add(amount, 1);
        cluster.unlabelled.used.0.add(&node.used, 1);
        cluster.unlabelled.containers += node.containers;
    }
}

/// Fills in the queues, the users, and all that is counted over the apps whose home this is.
fn count_apps(status: &Status, ledger: &Ledger, mut rights: Rights<'_>, cluster: &mut Cluster) {
    let is_remote = |app| ledger.saved.federation.is_remote(app);
    cluster.queues = status.queues_at_home(is_remote).iter().map(QueueView::from).collect();
    let paths = status.queues.iter().map(|queue| queue.path.as_str());
    let (places, mut users): (HashMap<_, _>, BTreeMap<_, UserView>) =
        (paths.zip(0..).collect(), BTreeMap::new());
    let mut exists = cluster.total.0.clone();
    cluster.sub_clusters.iter().for_each(|member| exists.add(&member.total.0, 1));
    let mut states = [0; AppState::Finished as usize + 1];
    for app in &status.apps {
        let Some((saved, stored)) = ledger.app(app.id).zip(ledger.apps.get(&app.id)) else {
            continue;
        };
        let AppRow { state, containers, pending, .. } = row((app.id, saved), stored, Some(app));
        states[state as usize] += 1;
        let code = app.reason.as_ref().map(|reason| reason.code);
        let is_inactive =
            matches!(code, Some(ReasonCode::MasterLimit | ReasonCode::UserMasterLimit));
        for &at in lineage(&app.queue).filter_map(|path| places.get(path)) {
            let queue: &mut QueueView = &mut cluster.queues[at];
            queue.containers += containers;
            queue.pending = queue.pending.saturating_add(pending);
            queue.unserved_apps += u64::from(stored.account.granted == 0);
            queue.inactive_apps += u64::from(is_inactive);
        }
        for ask in &app.waiting {
            // An ask may name any resource, and only those that exist are worth a total.
            let known = ask.size.iter().filter(|(name, _)| exists.stated(name).is_some()).collect();
            let (count, label) = (ask.pending.min(pending), &ask.label);
            cluster.asked.0.add(&known, count);
            if label.is_empty() {
                cluster.unlabelled.asked.0.add(&known, count);
                cluster.unlabelled.pending = cluster.unlabelled.pending.saturating_add(count);
            }
            let leaf = &mut cluster.queues[places[&*app.queue]];
            leaf.starved |= leaf.partitions.iter().any(|it| it.label == *label && is_owed(it, ask));
        }
        if let Some(reason) = main_reason(ledger, app) {
            *cluster.waits.entry(reason.code).or_default() += 1;
        }
        if rights.sees(saved) {
            let user = users.entry(&app.user).or_default();
            user.running_apps += u64::from(state == AppState::Running);
            user.waiting_apps += u64::from(state == AppState::Waiting);
            user.containers += containers;
            user.pending = user.pending.saturating_add(pending);
            user.used.0.add(&app.used, 1);
        }
    }
    let named = |(user, view): (&String, _)| UserView { user: user.clone(), ..view };
    cluster.users = users.into_iter().map(named).collect();
    cluster.pending = cluster.queues[0].pending;
    for state in [AppState::Waiting, AppState::Running, AppState::Ending] {
        cluster.apps.insert(word(state), states[state as usize]);
    }
    let ends = ledger.history.iter().filter_map(|&(_, id)| ledger.app(id)?.ending.map(word));
    ends.for_each(|word| *cluster.apps.entry(word).or_default() += 1);
}

/// Whether an ask lacks only room, and would leave its queue within its share or its guarantee.
fn is_owed(partition: &PartitionView, ask: &status::WaitingAsk) -> bool {
    let covers = |owed: &Amounts| {
        let mut counted =
            owed.0.iter().filter(|&(name, all)| all > 0 && ask.size.get(name) > 0).peekable();
        counted.peek().is_some()
            && counted.all(|(name, all)| partition.used.0.get(name) + ask.size.get(name) <= all)
    };
    ask.reason.code.kind() == ReasonKind::Room
        && (covers(&partition.fair_share) || covers(&partition.guarantee))
}
