//! Prometheus metrics. They are made at each scrape, and no label names an app.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Shared;
use super::guard::Call;
use crate::server::wire::{Amounts, Cluster, Fault, PartitionView, Problem, QueueView, SubCluster};

type Labels = Vec<(&'static str, String)>;
/// A metric's name and help, and where its value is.
type Column<Row, Value> = (&'static str, &'static str, fn(&Row) -> &Value);

const QUEUE_COUNTS: [Column<QueueView, u64>; 4] = [
    ("queue_apps", "Live apps in or below the queue", |queue| &queue.apps),
    ("queue_runnable_apps", "Those that no limit holds back", |queue| &queue.runnable_apps),
    ("queue_containers", "Containers that run", |queue| &queue.containers),
    ("queue_pending_containers", "Containers that are waited for", |queue| &queue.pending),
];
const SUB_CLUSTER_COUNTS: [Column<SubCluster, u64>; 3] = [
    ("sub_cluster_nodes", "Its running nodes", |member| &member.nodes),
    ("sub_cluster_apps", "Live apps whose home it is", |member| &member.apps),
    ("sub_cluster_pending_containers", "Containers that wait there", |member| &member.pending),
];
const SUB_CLUSTER_AMOUNTS: [Column<SubCluster, Amounts>; 2] = [
    ("sub_cluster_total", "The size of its running nodes", |member| &member.total),
    ("sub_cluster_used", "What its containers hold", |member| &member.used),
];
const QUEUE_AMOUNTS: [Column<PartitionView, Amounts>; 5] = [
    ("queue_used", "What the queue's containers hold", |partition| &partition.used),
    ("queue_fair_share", "Its share among the active queues", |partition| &partition.fair_share),
    ("queue_steady_share", "Its share among all queues", |partition| &partition.steady_share),
    ("queue_guarantee", "What it is owed", |partition| &partition.guarantee),
    ("queue_max", "The most that it can hold", |partition| &partition.max),
];

/// The calls answered so far.
pub(super) struct Traffic {
    replies: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Default for Traffic {
    fn default() -> Self {
        let buckets = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        Self { replies: Family::default(), seconds: Family::new_with_constructor(buckets) }
    }
}

impl Traffic {
    pub(super) fn count(&self, route: &str, status: u16, took: Duration) {
        let mut labels = vec![label("route", route)];
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.replies.get_or_create(&labels).inc();
    }
}

pub(super) async fn serve(
    State(shared): State<Arc<Shared>>,
    Call(backend, who): Call,
) -> Result<impl IntoResponse, Problem> {
    let mut registry = describe(&backend.cluster(who).await?);
    registry.register("http_replies", "Calls answered", shared.traffic.replies.clone());
    let help = "The time to answer, waits for news included";
    registry.register("http_reply_seconds", help, shared.traffic.seconds.clone());
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| Fault::Unavailable.because(error))?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.into())
}

fn describe(cluster: &Cluster) -> Registry {
    let mut registry = Registry::with_prefix("fairweave");
    let mut gauges = |name: &str, help: &str, rows: &mut dyn Iterator<Item = (Labels, u64)>| {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in rows {
            family.get_or_create(&labels).set(value as f64);
        }
        registry.register(name, help, family);
    };
    for (name, help, key, counts) in [
        ("nodes", "Nodes in each state", "state", &cluster.nodes),
        ("apps", "Live and remembered apps in each state", "state", &cluster.apps),
        ("waiting_apps", "Apps that wait, by the reason", "reason", &cluster.waits),
    ] {
        gauges(
            name,
            help,
            &mut counts.iter().map(|(word, &count)| (vec![label(key, word)], count)),
        );
    }
    for (name, help, amounts) in [
        ("cluster_total", "The size of the running nodes", &cluster.total),
        ("cluster_used", "What containers hold", &cluster.used),
        ("cluster_asked", "What waiting asks add up to", &cluster.asked),
    ] {
        gauges(
            name,
            help,
            &mut amounts.0.iter().map(|(resource, n)| (vec![label("resource", resource)], n)),
        );
    }
    if !cluster.sub_clusters.is_empty() {
        describe_sub_clusters(cluster, &mut gauges);
    }
    for (name, help, count) in QUEUE_COUNTS {
        let row = |queue: &QueueView| (vec![label("queue", &queue.path)], *count(queue));
        gauges(name, help, &mut cluster.queues.iter().map(row));
    }
    for (name, help, amounts) in QUEUE_AMOUNTS {
        let mut rows = Vec::new();
        for queue in &cluster.queues {
            for partition in &queue.partitions {
                let place = [label("queue", &queue.path), label("partition", &partition.label)];
                rows.extend(cluster.total.0.iter().map(|(resource, _)| {
                    let labels = [&place[..], &[label("resource", resource)]].concat();
                    (labels, amounts(partition).0.get(resource))
                }));
            }
        }
        gauges(name, help, &mut rows.into_iter());
    }
    let counters = &cluster.counters;
    for (name, help, count) in [
        ("grants", "Containers granted", counters.grants as f64),
        ("preemptions", "Containers evicted", counters.preemptions as f64),
        ("passes", "Scheduling passes", counters.passes as f64),
        ("store_commits", "Writes to the store", counters.store_commits as f64),
        ("store_written_bytes", "Bytes in them", counters.store_bytes as f64),
        ("store_write_seconds", "The time that they took", counters.store_micros as f64 / 1e6),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    registry
}

fn describe_sub_clusters(
    cluster: &Cluster,
    gauges: &mut impl FnMut(&str, &str, &mut dyn Iterator<Item = (Labels, u64)>),
) {
    let (all, named) =
        (&cluster.sub_clusters, |member: &SubCluster| label("sub_cluster", &member.name));
    let mut states = all.iter().flat_map(|member| {
        let row =
            |state| (vec![named(member), label("state", state)], (member.state == state).into());
        ["running", "silent", "lost"].map(row)
    });
    gauges("sub_cluster_state", "1 for the state that it is in", &mut states);
    let mut missing = all.iter().map(|member| {
        (
            vec![named(member)],
            cluster.unanswered.iter().any(|it| it.sub_cluster == member.name).into(),
        )
    });
    gauges("sub_cluster_unanswered", "1 if a router's totals leave it out", &mut missing);
    for (name, help, count) in SUB_CLUSTER_COUNTS {
        gauges(name, help, &mut all.iter().map(|member| (vec![named(member)], *count(member))));
    }
    for (name, help, amounts) in SUB_CLUSTER_AMOUNTS {
        let mut rows = all.iter().flat_map(|member| {
            let labels = move |resource| vec![named(member), label("resource", resource)];
            member.total.0.iter().map(move |(name, _)| (labels(name), amounts(member).0.get(name)))
        });
        gauges(name, help, &mut rows);
    }
}
