//! Answers Hadoop's questions about queues.

use std::time::Duration;

use fairweave::{Error, QueueName, Scheduler};
use serde_json::{Value, json};

use crate::wire::Submission;

pub fn settings(scheduler: &Scheduler, name: &str) -> Result<Value, Error> {
    let queue = scheduler.settings(QueueName::path(name))?;
    let seconds = |lifetime: Option<Duration>| lifetime.map(|lifetime| lifetime.as_secs());
    Ok(json!({
        "path": queue.path(),
        "exists": queue.exists(),
        "leaf": queue.is_leaf(),
        "open": queue.is_open(),
        "weight": queue.weight(),
        "maxRunningApps": queue.max_running_apps(),
        "labels": queue.labels(),
        "defaultLabel": queue.default_label(),
        "maxAllocation": queue.max_allocation(),
        "preemptable": queue.is_preemptable(),
        "defaultLifetime": seconds(queue.lifetime(None)),
        "maxLifetime": seconds(queue.lifetime(Some(Duration::MAX)).filter(|&most| most < Duration::MAX)),
    }))
}

/// Whether the user may submit to each queue, and administer it. Nobody may do either in one that is unknown.
pub fn access(scheduler: &Scheduler, user: &Submission, queues: &[String]) -> Value {
    let (app, settings) = (user.app(), |name| scheduler.settings(QueueName::path(name)));
    let access = |name| {
        settings(name)
            .map_or([false; 2], |queue| [queue.may_submit(&app), queue.may_administer(&app)])
    };
    json!(queues.iter().map(access).collect::<Vec<_>>())
}
