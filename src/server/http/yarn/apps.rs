//! Apps, with all that `compare` and `explain` need to replay them.

use axum::Json;
use axum::extract::{Path, Query};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Checked, Reply, listed, resource, wrapped};
use crate::model::{MEMORY, VCORES};
use crate::server::limits::LARGEST_PAGE;
use crate::server::wire::{
    AppEnd, AppFilter, AppState, AppView, Cluster, Fault, Problem, WaitingAsk,
};

/// Other parameters are ignored, as Hadoop ignores those that it does not know.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Filter {
    state: Option<String>,
    states: Option<String>,
    final_status: Option<String>,
    user: Option<String>,
    queue: Option<String>,
    name: Option<String>,
    application_types: Option<String>,
    application_tags: Option<String>,
    limit: Option<usize>,
    started_time_begin: Option<u64>,
    started_time_end: Option<u64>,
    finished_time_begin: Option<u64>,
    finished_time_end: Option<u64>,
}

impl Filter {
    fn admits(&self, app: &AppView) -> bool {
        let within = |at, from: Option<u64>, to: Option<u64>| {
            (from.unwrap_or(0)..=to.unwrap_or(u64::MAX)).contains(&at)
        };
        let in_queue = |own: &String| app.queue == *own || app.queue.ends_with(&format!(".{own}"));
        let (state, status) = states(app);
        listed(&self.state, state)
            && listed(&self.states, state)
            && listed(&self.final_status, status)
            && listed(&self.application_types, &app.kind)
            && listed(&self.application_tags, "")
            && self.queue.as_ref().is_none_or(in_queue)
            && self.name.as_ref().is_none_or(|name| *name == app.name)
            && within(app.submitted, self.started_time_begin, self.started_time_end)
            && within(app.finished.unwrap_or(0), self.finished_time_begin, self.finished_time_end)
    }
}

pub(super) async fn list(
    Call(backend, who): Call,
    Checked(filter): Checked<Query<Filter>>,
) -> Reply {
    let (cluster, most) = (backend.cluster(who.clone()).await?, filter.limit.unwrap_or(usize::MAX));
    let (mut rows, mut from) = (Vec::new(), Some(0));
    while from.is_some() && rows.len() < most {
        let (user, limit) = (filter.user.clone(), Some(LARGEST_PAGE));
        let page = AppFilter { from, limit, user, ..AppFilter::default() };
        let page = backend.apps(who.clone(), page).await?;
        let wanted = page.apps.iter().filter(|app| filter.admits(app)).take(most - rows.len());
        rows.extend(wanted.map(|app| row(app, &cluster)));
        from = page.next;
    }
    Ok(Json(wrapped("apps", "app", rows)))
}

pub(super) async fn one(call: Call, Checked(Path(id)): Checked<Path<String>>) -> Reply {
    Ok(Json(json!({"app": find(call, &id).await?})))
}

pub(super) async fn part(call: Call, Checked(path): Checked<Path<(String, String)>>) -> Reply {
    let Path((id, part)) = path;
    if !["state", "queue", "priority"].contains(&part.as_str()) {
        return Err(Fault::NotFound.because("of an app, only state, queue and priority are served"));
    }
    let value = find(call, &id).await?[&part].take();
    Ok(Json(Value::from_iter([(part, value)])))
}

async fn find(Call(backend, who): Call, id: &str) -> Result<Value, Problem> {
    let cluster = backend.cluster(who.clone()).await?;
    let number = id.strip_prefix(&format!("application_{}_", cluster.founded));
    let number = number.and_then(|number| number.parse().ok());
    let number = number.ok_or_else(|| Fault::NotFound.because(format!("no app is {id:?}")))?;
    Ok(row(&backend.app(who, number).await?, &cluster))
}

/// Its `state` and `finalStatus`.
fn states(app: &AppView) -> (&'static str, &'static str) {
    match (app.state, app.end) {
        (AppState::Finished, Some(AppEnd::Done)) => ("FINISHED", "SUCCEEDED"),
        (AppState::Finished, _) => ("KILLED", "KILLED"),
        (AppState::Waiting, _) => ("ACCEPTED", "UNDEFINED"),
        _ => ("RUNNING", "UNDEFINED"),
    }
}

fn row(app: &AppView, cluster: &Cluster) -> Value {
    let (state, status) = states(app);
    let request = |ask: &WaitingAsk| {
        json!({
            "capability": resource(&ask.resources),
            "numContainers": ask.pending,
            "resourceName": "*",
        })
    };
    let diagnostics = match (&app.reason, app.end) {
        (Some(reason), _) => &reason.text,
        (_, Some(AppEnd::Expired)) => "its lifetime or lease ran out",
        _ => "",
    };
    json!({
        "id": format!("application_{}_{:04}", cluster.founded, app.app),
        "user": app.user,
        "name": app.name,
        "queue": app.queue,
        "state": state,
        "finalStatus": status,
        "progress": if app.finished.is_some() { 100.0 } else { 0.0 },
        "trackingUI": "UNASSIGNED",
        "trackingUrl": "",
        "amContainerLogs": "",
        "amHostHttpAddress": "",
        "diagnostics": diagnostics,
        "clusterId": cluster.founded,
        "applicationType": app.kind,
        "applicationTags": "",
        "priority": app.priority,
        "startedTime": app.submitted,
        "launchTime": app.started.unwrap_or(0),
        "finishedTime": app.finished.unwrap_or(0),
        "elapsedTime": app.finished.unwrap_or(cluster.now).saturating_sub(app.submitted),
        "allocatedMB": app.used.0.get(MEMORY),
        "allocatedVCores": app.used.0.get(VCORES),
        "runningContainers": app.containers,
        "memorySeconds": app.memory_seconds,
        "vcoreSeconds": app.vcore_seconds,
        "preemptedResourceMB": 0,
        "preemptedResourceVCores": 0,
        "numNonAMContainerPreempted": app.preempted,
        "numAMContainerPreempted": 0,
        "unmanagedApplication": app.master.is_none(),
        "resourceRequests": app.waiting.iter().map(request).collect::<Vec<_>>(),
    })
}
