//! A host with its own loop and its own clock, such as a query engine. Whenever an executor has
//! free slots, the host asks the synchronous scheduler whose tasks go there.

use std::collections::BTreeMap;
use std::time::Duration;

use fairweave::{AppId, Ask, AskId, Config, ContainerId, EventKind, Queue, Scheduler, Time};

const EXECUTORS: [&str; 2] = ["executor-1", "executor-2"];
const TASKS: AskId = AskId(0);

struct Query {
    tenant: &'static str,
    task_time: Duration,
    waiting: u64,
    running: u64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::builder()
        .queue("dashboards", Queue::new().weight(3.0))
        .queue("reports", Queue::new())
        .build()?;
    let mut scheduler = Scheduler::new(config)?;
    for executor in EXECUTORS {
        scheduler.add_node(executor, [("slots", 4)])?;
    }
    let mut queries = BTreeMap::new();
    for (tenant, waiting, seconds) in [("reports", 16, 2), ("dashboards", 18, 1)] {
        let query = Query { tenant, task_time: Duration::from_secs(seconds), waiting, running: 0 };
        queries.insert(scheduler.submit(tenant)?, query);
    }

    let mut tasks: BTreeMap<(Time, ContainerId), AppId> = BTreeMap::new();
    let mut now = Time::ZERO;
    while !queries.is_empty() {
        // The host states what it wants. Saying the same again changes nothing.
        for (&app, query) in &queries {
            scheduler.set_outstanding(app, TASKS, Ask::many(query.waiting, [("slots", 1)]))?;
        }
        scheduler.schedule_on(now, EXECUTORS)?;
        for event in scheduler.events() {
            if let (EventKind::Granted(task), Some(query)) =
                (event.kind, queries.get_mut(&event.app))
            {
                (query.waiting, query.running) = (query.waiting - 1, query.running + 1);
                tasks.insert((now + query.task_time, task.id()), event.app);
            }
        }
        for (&app, Query { tenant, running, waiting, .. }) in &queries {
            let why =
                scheduler.explain(app).map(|reason| format!(": {reason}")).unwrap_or_default();
            println!("{} s  {tenant} runs {running}, {waiting} wait{why}", now.as_secs_f64());
        }

        now = tasks.keys().next().ok_or("nothing runs, so nothing will end")?.0;
        for ((_, task), app) in tasks.extract_if(.., |&(end, _), _| end <= now) {
            scheduler.release(task);
            queries.entry(app).and_modify(|query| query.running -= 1);
        }
        for (app, query) in queries.extract_if(.., |_, query| query.waiting + query.running == 0) {
            scheduler.finish(app)?;
            println!("{} s  {} is done", now.as_secs_f64(), query.tenant);
        }
    }
    Ok(())
}
