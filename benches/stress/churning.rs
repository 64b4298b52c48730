//! A full cluster whose containers keep ending, with and without complications.

use std::time::{Duration, Instant};

use fairweave::config::Amount;
use fairweave::{App, Ask, Config, Node, Queue};

use crate::cluster::Cluster;
use crate::common::{Outcome, Size, endless_ask};
use crate::process::megabytes;

/// The standard cluster, filled.
pub async fn filled(size: &Size, config: Config) -> Outcome<Cluster> {
    let mut cluster = Cluster::start(config, std::iter::empty()).await?;
    for app in size.apps() {
        cluster.submit(app, [endless_ask()]).await?;
    }
    add_nodes(&mut cluster, size.nodes()).await?;
    Ok(cluster)
}

/// Nodes come after the apps, so that the first app does not take them all.
async fn add_nodes(cluster: &mut Cluster, nodes: impl Iterator<Item = (String, Node)>) -> Outcome {
    let adding: Vec<_> = nodes.collect();
    for chunk in adding.chunks(1000) {
        let mut calls = tokio::task::JoinSet::new();
        for (name, node) in chunk.iter().cloned() {
            let engine = cluster.engine.clone();
            calls.spawn(async move { engine.add_node(&name, node).await });
        }
        calls.join_all().await.into_iter().collect::<Result<(), _>>()?;
        cluster.settle().await?;
    }
    Ok(())
}

pub async fn plain(size: &Size) -> Outcome<String> {
    let mut cluster = filled(size, size.config()?).await?;
    let (rate, peak) = (cluster.churn(size, true).await?, megabytes("VmHWM")?);
    size.check_full(&cluster.finish().await?)?;
    Ok(format!("{rate:.0} grants a second, in {peak} MB"))
}

/// Churns two clusters in five turns each, and gives their median rates.
async fn in_turn(mut clusters: [&mut Cluster; 2], size: &Size) -> Outcome<[f64; 2]> {
    let (brief, mut rates) = (Size { time: size.time / 5, ..size.clone() }, [[0.0; 5]; 2]);
    for turn in 0..5 {
        for (cluster, rates) in clusters.iter_mut().zip(&mut rates) {
            rates[turn] = cluster.churn(&brief, true).await?;
        }
    }
    Ok(rates.map(|mut rates| *rates.select_nth_unstable_by(2, f64::total_cmp).1))
}

pub async fn hierarchical(size: &Size) -> Outcome<String> {
    let mut plain = filled(size, size.config()?).await?;
    let mut adjusted = filled(size, size.config_with("hdrf")?).await?;
    let [plain_rate, rate] = in_turn([&mut plain, &mut adjusted], size).await?;
    for cluster in [plain, adjusted] {
        size.check_full(&cluster.finish().await?)?;
    }
    Ok(format!(
        "{rate:.0} grants a second, {:.0}% of the {plain_rate:.0} under drf-active",
        100.0 * rate / plain_rate
    ))
}

/// From the release of one container until the host has the next grant, on a full cluster that is at rest.
pub async fn time_to_grant(size: &Size) -> Outcome<String> {
    let mut lines = Vec::new();
    for (name, even) in [("equal", true), ("mixed", false)] {
        let mut cluster =
            if even { filled(size, size.config()?).await? } else { filled_mixed(size).await? };
        cluster.churn(&Size { time: size.time / 5, ..size.clone() }, even).await?;
        let (start, mut waits) = (Instant::now(), Vec::new());
        while start.elapsed() < size.time || waits.is_empty() {
            waits.extend(cluster.release_one().await?);
        }
        cluster.finish().await?;
        waits.sort_unstable();
        let [p50, p90, p99, p999] = [500, 900, 990, 999].map(|at| waits[waits.len() * at / 1000]);
        lines
            .push(format!("{name}: p50 {p50:.0?}, p90 {p90:.0?}, p99 {p99:.0?}, p99.9 {p999:.0?}"));
    }
    Ok(lines.join("; "))
}

/// Three kinds of node, seven sizes, a label, locality, maximums, user limits and reservations.
async fn filled_mixed(size: &Size) -> Outcome<Cluster> {
    let mut config = Config::builder();
    for parent in 0..10 {
        let leaf = |leaf: usize| match leaf / 10 % 4 {
            0 => Queue::new().user_limit(20.0, None),
            1 => Queue::new().max(Amount::percent(120.0 / size.queues.max(2) as f64)),
            _ => Queue::new().weight(1.0 + (leaf % 3) as f64),
        };
        let leaves = (parent..size.queues.max(10)).step_by(10);
        config = config.queue(
            &format!("p{parent}"),
            leaves.fold(Queue::new(), |queue, at| queue.queue(&format!("q{at}"), leaf(at))),
        );
    }
    let mut cluster = Cluster::start(config.build()?, std::iter::empty()).await?;
    for number in 0..size.apps {
        let (leaf, turn) = (number % size.queues, number / size.queues + number % 7);
        let ask = |gib: u64, vcores, gpus| {
            Ask::many(1 << 40, [("memory", gib << 10), ("vcores", vcores), ("gpus", gpus)])
        };
        let ask = match turn % 10 {
            0 | 1 => ask(2, 1, 0),
            2 => ask(2, 1, 0)
                .nodes((0..3).map(|n| format!("n{}", (number * 31 + n * 997) % size.nodes))),
            3 => ask(4, 2, 0).racks([format!("r{}", number % size.nodes.div_ceil(40))]),
            4 | 5 => ask(4, 1, 0),
            6 => ask(1, 2, 0),
            7 => ask(24, 8, 0),
            8 => ask(16, 4, 1).label("gpu"),
            _ => ask(64, 16, 4).label("gpu"),
        };
        cluster
            .submit(
                App::new(format!("user{}", turn % 4)).queue(format!("p{}.q{leaf}", leaf % 10)),
                [ask],
            )
            .await?;
    }
    let nodes = size.nodes().enumerate().map(|(at, (name, plain))| {
        let node = match at % 10 {
            0 => Node::new([("memory", 256 << 10), ("vcores", 64), ("gpus", 8)]).label("gpu"),
            1 => Node::new([("memory", 256 << 10), ("vcores", 48)]),
            _ => plain,
        };
        (name, node.rack(format!("r{}", at / 40)))
    });
    add_nodes(&mut cluster, nodes).await?;
    Ok(cluster)
}

pub async fn mixed(size: &Size) -> Outcome<String> {
    let mut cluster = filled_mixed(size).await?;
    let rate = cluster.churn(size, false).await?;
    let work = cluster.engine.work().await?;
    let [tries, nodes] =
        [work.descents, work.nodes_visited].map(|count| count as f64 / work.grants as f64);
    let status = cluster.finish().await?;
    let reserved = status.nodes.iter().filter(|node| !node.reserved_for.is_empty()).count();
    let partition = &status.queues[0].partitions[0];
    let used =
        ["memory", "vcores"].map(|name| 100 * partition.used.get(name) / partition.max.get(name));
    Ok(format!(
        "{rate:.0} grants a second, with {}% of memory and {}% of vcores in use and {reserved} nodes reserved; \
         {tries:.1} asks tried and {nodes:.0} nodes visited for each",
        used[0], used[1]
    ))
}

/// Twenty asks for each node that cannot run: too large, for a missing node, for a
/// GPU that is taken, at a maximum, and at a user limit.
pub async fn beside_blocked_asks(size: &Size) -> Outcome<String> {
    let config = size.config()?.to_builder().queue("full", Queue::new().max([("licences", 1)]));
    let config = config
        .queue("open", Queue::new())
        .queue("limited", Queue::new().guarantee([("licences", 1)]).user_limit(100.0, Some(1.0)))
        .build()?;
    let mut clusters = Vec::new();
    for asks in [0, size.nodes * 20] {
        let mut cluster = filled(size, config.clone()).await?;
        cluster.engine.add_node("licensed", [("licences", 5), ("gpus", 1)]).await?;
        let licence = |count| Ask::many(count, [("licences", 1)]);
        for (queue, ask) in
            [("full", licence(1)), ("limited", licence(2)), ("open", Ask::one([("gpus", 1)]))]
        {
            cluster.submit(App::new("ann").queue(queue), [ask]).await?;
        }
        cluster.settle().await?;
        let busy = cluster.running.containers.split_off(size.containers());
        for app in 0..asks / 50 {
            let memory = 1 + app as u64;
            let (queue, ask) = match app % 5 {
                0 => ("open", Ask::one([("memory", (1 << 20) + memory)])),
                1 => ("open", Ask::one([("memory", memory)]).nodes(["missing"]).strict()),
                2 => ("open", Ask::one([("gpus", 1)])),
                3 => ("full", licence(1)),
                _ => ("limited", licence(1)),
            };
            cluster.submit(App::new("ann").queue(queue), vec![ask; 50]).await?;
        }
        cluster.settle().await?;
        clusters.push((cluster, busy));
    }
    let [(clear, _), (crowded, _)] = &mut clusters[..] else { unreachable!() };
    let ([without, with], mut blocked) = (in_turn([clear, crowded], size).await?, 0);
    for (mut cluster, busy) in clusters {
        cluster.running.containers.extend(busy);
        let waiting: usize = cluster.finish().await?.apps.iter().map(|app| app.waiting.len()).sum();
        blocked = waiting - size.apps;
    }
    Ok(format!(
        "{with:.0} grants a second beside {blocked} blocked asks, {:.0}% of the {without:.0} without",
        100.0 * with / without
    ))
}

/// Ten reloads a second, each of which changes a weight.
pub async fn during_reloads(size: &Size) -> Outcome<String> {
    let mut cluster = filled(size, size.config()?).await?;
    let (engine, config, mut times) = (cluster.engine.clone(), size.config()?, Vec::new());
    let reloading = async {
        for weight in [2.0, 1.0].into_iter().cycle() {
            let (config, start) =
                (config.with_queue("p0", |queue| queue.weight(weight))?, Instant::now());
            engine.reload(config).await?;
            times.push(start.elapsed());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Outcome::Ok(0.0)
    };
    let rate = tokio::select! { biased; rate = reloading => rate, rate = cluster.churn(size, true) => rate }?;
    size.check_full(&cluster.finish().await?)?;
    times.sort_unstable();
    Ok(format!(
        "{rate:.0} grants a second; a reload takes {:.1?}",
        times.get(times.len() / 2).copied().unwrap_or_default()
    ))
}
