//! Reads of the whole federation: the sub-clusters' answers as one, and who gave none.

use axum::http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{HttpRouter, MemberRequest};
use crate::config::is_suggestion;
use crate::model::HashMap;
use crate::model::status::QueueStatus;
use crate::server::common::page_size;
use crate::server::wire::*;

impl HttpRouter {
    /// There is at least one answer.
    async fn gather<T: DeserializeOwned + Send + 'static>(
        &self,
        who: &Identity,
        path: String,
    ) -> Result<(Vec<T>, Vec<Unanswered>), Problem> {
        who.check_person()?;
        let (mut answers, mut missing) = (Vec::new(), Vec::new());
        for (info, reply) in self.call_all(MemberRequest::new(who, Method::GET, path)).await {
            match reply {
                Ok(answer) => answers.push(answer),
                Err(Problem { error: Fault::Unavailable, message, .. }) => {
                    let sub_cluster = info.name.to_string();
                    missing.push(Unanswered { sub_cluster, lost: info.lost, message });
                }
                Err(problem) => return Err(problem),
            }
        }
        if answers.is_empty() {
            let first = missing.first().map_or("none has joined yet", |member| &member.message);
            return Err(Fault::Unavailable.because(format!("no sub-cluster answers; {first}")));
        }
        Ok((answers, missing))
    }

    pub(super) async fn whole_cluster(&self, who: Identity) -> Result<Cluster, Problem> {
        let (mut parts, unanswered) = self.gather::<Cluster>(&who, "/v1/cluster".into()).await?;
        let queues =
            merge_queues(parts.iter_mut().flat_map(|part| part.queues.drain(..)).collect());
        let whole = parts.into_iter().reduce(add_cluster).expect("one has answered");
        Ok(Cluster { queues, sub_clusters: self.0.context.sub_clusters(), unanswered, ..whole })
    }

    pub(super) async fn all_nodes(
        &self,
        who: Identity,
        filter: NodeFilter,
    ) -> Result<Nodes, Problem> {
        let (pages, unanswered) = self.gather::<Nodes>(&who, query("/v1/nodes", &filter)).await?;
        let pages = pages.into_iter().map(|page| (page.nodes, page.next));
        let (nodes, next) = first_page(pages, page_size(filter.limit), |node| &node.name);
        Ok(Nodes { nodes, next, unanswered })
    }

    pub(super) async fn all_apps(&self, who: Identity, filter: AppFilter) -> Result<Apps, Problem> {
        let (pages, unanswered) = self.gather::<Apps>(&who, query("/v1/apps", &filter)).await?;
        let pages = pages.into_iter().map(|page| (page.apps, page.next));
        let (apps, next) = first_page(pages, page_size(filter.limit), |app| &app.app);
        Ok(Apps { apps, next, unanswered })
    }
}

fn query(path: &str, filter: &impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(filter).expect("a filter is plain data"))
}

/// The sums of the statuses, with what only a view has.
fn merge_queues(parts: Vec<QueueView>) -> Vec<QueueView> {
    let sums = QueueStatus::merge(parts.iter().map(QueueStatus::from));
    let mut views: Vec<_> = sums.iter().map(QueueView::from).collect();
    let places: HashMap<_, _> = sums.iter().map(|sum| &sum.path).zip(0..).collect();
    for part in &parts {
        let view: &mut QueueView = &mut views[places[&part.path]];
        view.stopped |= part.stopped;
        add_counts([(&mut view.containers, part.containers), (&mut view.pending, part.pending)]);
    }
    views
}

/// Each part's first `size` rows include all of its rows among the first `size` of the whole.
fn first_page<Row, Key: Clone + Ord>(
    pages: impl Iterator<Item = (Vec<Row>, Option<Key>)>,
    size: usize,
    key: fn(&Row) -> &Key,
) -> (Vec<Row>, Option<Key>) {
    let (pages, nexts): (Vec<_>, Vec<_>) = pages.unzip();
    let mut rows: Vec<_> = pages.into_iter().flatten().collect();
    rows.sort_by(|one, other| key(one).cmp(key(other)));
    // A node that has moved is listed by two, and the next page must start past both.
    let repeats = |&at: &usize| at > 0 && key(&rows[at]) == key(&rows[at - 1]);
    let end = size + (size..rows.len()).take_while(repeats).count();
    let next = nexts.into_iter().flatten().chain(rows.get(end).map(key).cloned()).min();
    rows.truncate(end);
    (rows, next)
}

fn add_counts<const N: usize>(pairs: [(&mut u64, u64); N]) {
    pairs.into_iter().for_each(|(sum, more)| *sum = sum.saturating_add(more));
}

fn add_cluster(mut sum: Cluster, more: Cluster) -> Cluster {
    (sum.started, sum.now) = (sum.started.max(more.started), sum.now.max(more.now));
    sum.total.0.add(&more.total.0, 1);
    sum.used.0.add(&more.used.0, 1);
    sum.asked.0.add(&more.asked.0, 1);
    // A tenant whom one sub-cluster has had is known.
    sum.warnings.retain_mut(|warning| {
        let other = more.warnings.iter().find(|other| other.message == warning.message);
        if let Some(other) = other.filter(|other| is_suggestion(other.fix.as_deref())) {
            warning.fix = other.fix.clone();
        }
        other.is_some()
    });
    let (counters, other) = (&mut sum.counters, more.counters);
    add_counts([
        (&mut sum.containers, more.containers),
        (&mut sum.pending, more.pending),
        (&mut counters.grants, other.grants),
        (&mut counters.preemptions, other.preemptions),
        (&mut counters.passes, other.passes),
        (&mut counters.store_commits, other.store_commits),
        (&mut counters.store_bytes, other.store_bytes),
        (&mut counters.store_micros, other.store_micros),
    ]);
    for (sums, counts) in
        [(&mut sum.nodes, more.nodes), (&mut sum.apps, more.apps), (&mut sum.waits, more.waits)]
    {
        counts.into_iter().for_each(|(word, count)| *sums.entry(word).or_default() += count);
    }
    sum
}
