//! `fairweave status`.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::json;

use super::Failure;
use super::output::{self, Table, harmless};
use super::remote::RemoteOptions;
use crate::server::limits::LARGEST_PAGE;
use crate::server::wire::{Amounts, Apps, Cluster, Finding, Nodes, word};

/// Apps and nodes shown without `--all`.
const ROWS: u64 = 20;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// List up to 100,000 apps and nodes, not 20
    #[arg(long)]
    all: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteOptions,
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    let remote = &arguments.remote;
    let limit = if arguments.all || arguments.json { LARGEST_PAGE } else { ROWS };
    let cluster: Cluster = remote.get("/v1/cluster")?;
    let nodes: Nodes = remote.get(&format!("/v1/nodes?limit={limit}"))?;
    let apps: Apps = remote.get(&format!("/v1/apps?live=true&limit={limit}"))?;
    let missing = [&cluster.unanswered, &nodes.unanswered, &apps.unanswered].into_iter().flatten();
    let missing: BTreeMap<_, _> =
        missing.map(|member| (&member.sub_cluster, &member.message)).collect();
    for message in missing.values() {
        output::note(format!("warning: the figures and lists leave out {}", harmless(message)));
    }
    for Finding { message, fix, .. } in &cluster.warnings {
        let fix = fix.as_ref().map_or_else(String::new, |fix| format!("; {fix}"));
        output::note(harmless(&format!("warning: {message}{fix}")));
    }
    if arguments.json {
        let all = json!({"cluster": cluster, "nodes": nodes.nodes, "apps": apps.apps});
        return Ok(output::json(out, &all)?);
    }
    let Cluster { containers, pending, used, total, .. } = &cluster;
    let line = format!("{containers} containers run and {pending} wait");
    writeln!(out, "{}", harmless(&format!("{line}; using {} of {}", used.0, total.0)))?;
    let tables = [
        (sub_cluster_table(&cluster), false),
        (queue_table(&cluster), false),
        (app_table(&apps), apps.next.is_some()),
        (node_table(&nodes), nodes.next.is_some()),
    ];
    for (table, cut) in tables.into_iter().filter(|(table, _)| table.has_rows()) {
        writeln!(out)?;
        table.write(out)?;
        if cut {
            writeln!(out, "... and more{}", if arguments.all { "" } else { "; see --all" })?;
        }
    }
    Ok(())
}

fn shown(amounts: &Amounts) -> String {
    if amounts.0.is_zero() { String::new() } else { amounts.0.to_string() }
}

fn sub_cluster_table(cluster: &Cluster) -> Table {
    let mut table =
        Table::new(["SUB-CLUSTER", "STATE", "NODES", "APPS", "PENDING", "USED", "SIZE"]);
    for member in &cluster.sub_clusters {
        let [nodes, apps, pending] =
            [member.nodes, member.apps, member.pending].map(|n| n.to_string());
        let (used, total) = (shown(&member.used), shown(&member.total));
        table.row([&member.name, &member.state, &nodes, &apps, &pending, &used, &total]);
    }
    table
}

fn queue_table(cluster: &Cluster) -> Table {
    let header = ["QUEUE", "LABEL", "APPS", "PENDING", "USED", "SHARE", "GUARANTEE", "MAX"];
    let mut table = Table::new(header);
    for queue in &cluster.queues {
        for partition in &queue.partitions {
            let count =
                |count: u64| if partition.label.is_empty() { count.to_string() } else { "".into() };
            let place = [
                queue.path.clone(),
                partition.label.clone(),
                count(queue.apps),
                count(queue.pending),
            ];
            let amounts =
                [&partition.used, &partition.fair_share, &partition.guarantee, &partition.max]
                    .map(shown);
            table.row(place.into_iter().chain(amounts));
        }
    }
    table
}

fn app_table(apps: &Apps) -> Table {
    let header = ["APP", "NAME", "USER", "QUEUE", "STATE", "CONTAINERS", "PENDING", "WAITS FOR"];
    let mut table = Table::new(header);
    for app in &apps.apps {
        let [id, containers, pending] =
            [app.app, app.containers, app.pending].map(|n| n.to_string());
        let (state, reason) =
            (word(app.state), app.reason.as_ref().map_or("", |reason| &reason.code));
        table.row([&id, &app.name, &app.user, &app.queue, &state, &containers, &pending, reason]);
    }
    table
}

fn node_table(nodes: &Nodes) -> Table {
    let mut table =
        Table::new(["NODE", "SUB-CLUSTER", "RACK", "LABEL", "STATE", "CONTAINERS", "USED", "SIZE"]);
    for node in &nodes.nodes {
        let holder = node.sub_cluster.clone().unwrap_or_default();
        let place = [&node.name, &holder, &node.rack, &node.label].map(String::clone);
        let figures = [node.containers.to_string(), shown(&node.used), shown(&node.resources)];
        table.row(place.into_iter().chain([word(node.state)]).chain(figures));
    }
    table
}
