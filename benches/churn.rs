//! Grants per second on a full cluster: end 1,000 containers picked at random, wait until the apps
//! hold 1,000 new ones, and repeat. The last line of output is the figure.
//!
//!     cargo bench --bench churn -- NODES QUEUES APPS SECONDS [--sync | --router]

mod common;

use common::{BATCH, Meter, Outcome, Running, Size, endless_ask};
use fairweave::{
    AskId, ContainerId, Engine, Error, Event, EventKind, Events, Router, Scheduler, Time,
};

fn main() -> Outcome {
    let size = Size::from_arguments()?;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (driver, rate) = if size.has("--sync") {
        ("the synchronous scheduler", synchronous(&size)?)
    } else if size.has("--router") {
        ("a router and two sub-clusters", runtime.block_on(through_router(&size))?)
    } else {
        ("the actors", runtime.block_on(through_actors(&size))?)
    };
    let Size { nodes, queues, apps, .. } = size;
    println!("{nodes} nodes, {queues} queues, {apps} apps, through {driver}; grants per second:");
    println!("{rate:.0}");
    Ok(())
}

fn granted(event: Event) -> Option<ContainerId> {
    match event.kind {
        EventKind::Granted(container) => Some(container.id()),
        _ => None,
    }
}

async fn through_actors(size: &Size) -> Outcome<f64> {
    let engine = Engine::start(size.config()?)?;
    let (events, mut apps) = (engine.new_stream(), Vec::new());
    for app in size.apps() {
        let app = engine.submit_to(app, &events).await?;
        app.ask(AskId(1), endless_ask()).await?;
        apps.push(app);
    }
    for (name, node) in size.nodes() {
        engine.add_node(&name, node).await?;
    }
    let rate = churn(size, &events, async |ended| engine.release(ended).await).await?;
    size.check_full(&*engine.status().await?)?;
    engine.shutdown().await?;
    Ok(rate)
}

/// Every app has half of its ask, and so of its grants, away from home.
async fn through_router(size: &Size) -> Outcome<f64> {
    let names = ["east", "west"];
    let router = Router::start(size.config()?, names)?;
    let mut nodes = size.nodes().zip(names.into_iter().cycle());
    for ((name, node), holder) in nodes.by_ref().take(names.len()) {
        router.sub_cluster(holder)?.add_node(&name, node).await?;
    }
    // Some heartbeats, for each to learn of the other's node.
    std::thread::sleep(std::time::Duration::from_millis(500));
    let (events, mut apps) = (router.new_stream(), Vec::new());
    for app in size.apps() {
        let app = router.submit_to(app, &events).await?;
        app.ask(AskId(1), endless_ask()).await?;
        apps.push(app);
    }
    for ((name, node), holder) in nodes {
        router.sub_cluster(holder)?.add_node(&name, node).await?;
    }
    let rate = churn(size, &events, async |ended| router.release(ended).await).await?;
    size.check_full(&*router.status().await?)?;
    router.shutdown().await?;
    Ok(rate)
}

async fn churn(
    size: &Size,
    events: &Events,
    release: impl AsyncFn(Vec<ContainerId>) -> Result<(), Error>,
) -> Outcome<f64> {
    let (mut running, mut batch) = (Running::default(), Vec::new());
    let mut refill = async |running: &mut Running| -> Outcome {
        while running.containers.len() < size.containers() {
            events.next_batch(&mut batch).await?;
            running.containers.extend(batch.drain(..).filter_map(granted));
        }
        Ok(())
    };
    refill(&mut running).await?;
    let mut meter = Meter::start(size.time);
    loop {
        release(running.take_random(BATCH).collect()).await?;
        refill(&mut running).await?;
        if let Some(rate) = meter.add(BATCH.min(size.containers())) {
            return Ok(rate);
        }
    }
}

fn synchronous(size: &Size) -> Outcome<f64> {
    let mut scheduler = Scheduler::new(size.config()?)?;
    for app in size.apps() {
        let app = scheduler.submit(app)?;
        scheduler.ask(app, AskId(1), endless_ask())?;
    }
    for (name, node) in size.nodes() {
        scheduler.add_node(&name, node)?;
    }
    let refill = |scheduler: &mut Scheduler, running: &mut Running| {
        scheduler.schedule(Time::from_millis(scheduler.now().as_millis() + 1));
        running.containers.extend(scheduler.events().filter_map(granted));
        assert_eq!(running.containers.len(), size.containers(), "the cluster is not full");
    };
    let mut running = Running::default();
    refill(&mut scheduler, &mut running);
    let mut meter = Meter::start(size.time);
    let rate = loop {
        scheduler.release_all(&running.take_random(BATCH).collect::<Vec<_>>());
        refill(&mut scheduler, &mut running);
        if let Some(rate) = meter.add(BATCH.min(size.containers())) {
            break rate;
        }
    };
    size.check_full(&scheduler.status())?;
    Ok(rate)
}
