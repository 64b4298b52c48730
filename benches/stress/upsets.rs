//! Many containers that end at once.

use std::time::{Duration, Instant};

use fairweave::config::Preemption;
use fairweave::{App, Ask, AskId};
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::common::{CONTAINERS_PER_NODE, Outcome, Size, container, endless_ask};

/// One queue holds the whole cluster when apps arrive in all the others.
pub async fn preemption_storm(size: &Size) -> Outcome<String> {
    let rules =
        Preemption::for_shares(0.0).interval(Duration::from_millis(50)).notice(Duration::ZERO);
    let config = size.config()?.to_builder().preemption(rules);
    let config = config.root(|root| root.share_timeout(Duration::ZERO).share_threshold(1.0));
    let mut cluster = Cluster::start(config.build()?, size.nodes()).await?;
    cluster.submit(App::new("hog").queue("p0.q0"), [endless_ask()]).await?;
    cluster.settle().await?;

    let (start, each) = (Instant::now(), (size.containers() / size.queues) as u64);
    for app in size.apps().take(size.queues).skip(1) {
        cluster.submit(app, [Ask::many(each, container())]).await?;
    }
    let owed = each * (size.queues.min(size.apps) as u64 - 1);
    while cluster.granted < size.containers() as u64 + owed {
        cluster.read().await?;
    }
    let (time, evicted) = (start.elapsed(), cluster.ended.len());
    size.check_full(&cluster.finish().await?)?;
    Ok(format!("{evicted} containers evicted for the {owed} that were owed, in {time:.2?}"))
}

/// A tenth of the nodes of a cluster that is 80% full leave at once, and the apps ask again.
pub async fn node_loss(size: &Size) -> Outcome<String> {
    let mut cluster = Cluster::start(size.config()?, size.nodes()).await?;
    let each = size.nodes as u64 * CONTAINERS_PER_NODE * 8 / 10 / size.apps as u64;
    for app in size.apps() {
        cluster.submit(app, [Ask::many(each, container())]).await?;
    }
    cluster.settle().await?;

    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for (name, _) in size.nodes().step_by(10) {
        let engine = cluster.engine.clone();
        calls.spawn(async move { engine.remove_node(&name).await });
    }
    calls.join_all().await.into_iter().collect::<Result<(), _>>()?;
    let mut lost = 0;
    for (app, status) in cluster.apps.iter().zip(&cluster.engine.status().await?.apps) {
        lost += each - status.running;
        app.ask(AskId(0), Ask::many(2 * each - status.running, container())).await?;
    }
    while cluster.granted < each * size.apps as u64 + lost {
        cluster.read().await?;
    }
    let time = start.elapsed();
    cluster.finish().await?;
    Ok(format!("{lost} lost containers run again after {time:.1?}"))
}
