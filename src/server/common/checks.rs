//! The checks and bounds of a call's arguments, which a service and a router apply alike.

use std::time::Duration;

use crate::config::{Config, PlacementStyle, Queue, ROOT, escape_name};
use crate::model::{App, AppId, Client, Error, Name};
use crate::server::limits;
use crate::server::wire::{Fault, Identity, Problem, Submission};

pub(in crate::server) fn check_batch(items: usize) -> Result<(), Problem> {
    Error::within("items in a call", items, limits::BATCH)
        .map_err(|error| Fault::TooLarge.because(error))
}

pub(in crate::server) fn page_size(limit: Option<u64>) -> usize {
    limit.unwrap_or(limits::PAGE).min(limits::LARGEST_PAGE) as usize
}

/// A lease or timeout.
pub(in crate::server) fn silence(millis: Option<u64>, default: Duration) -> Duration {
    millis.map_or(default, Duration::from_millis).clamp(limits::SILENCES.0, limits::SILENCES.1)
}

pub(in crate::server) fn unknown_app(id: AppId) -> Problem {
    Fault::NotFound.because(format!("{id} was never submitted, or has left the history"))
}

/// The app as the engine takes it. With no queues declared, each user has one.
pub(in crate::server) fn submitted_app(
    who: &Identity,
    submission: Submission,
    config: &Config,
) -> Result<App, Problem> {
    who.check_person()?;
    let user = submission.user.unwrap_or_else(|| who.subject.clone());
    let groups = submission.groups.unwrap_or_else(|| who.groups.clone());
    let honest = who.is_operator() || user == who.subject && groups == who.groups;
    who.check(honest, "only an operator may name another user or other groups")?;
    let kind = Name::new(submission.kind.as_deref().unwrap_or("YARN"));
    Error::check_name("the submission's key", &submission.key)?;
    Error::check_text("the app's kind", &kind)?;
    Error::within(
        "nodes and racks near an app",
        submission.near.len(),
        crate::model::limits::LIST,
    )?;
    let mut app = match submission.queue {
        Some(queue) => {
            check_named(who, &queue, config)?;
            App::new(&user).queue(queue)
        }
        None if !config.root.is_parent() => App::tenant(&user),
        None => App::new(&user),
    };
    if !groups.is_empty() {
        app = app.groups(groups);
    }
    let client = Client {
        key: submission.key.into(),
        kind,
        lease: silence(submission.lease_ms, limits::LEASE),
    };
    Ok(App {
        name: submission.name.unwrap_or(user).into(),
        priority: submission.priority,
        master: submission.master.map(|size| size.0),
        master_label: submission.master_label.map(Into::into),
        lifetime: submission.lifetime_ms.map(Duration::from_millis),
        client: Some(Box::new(client)),
        ..app
    })
}

/// Where root makes a queue for each user, a user may name no other. Else they could use up
/// another's share, or get a further share and maximum for each name that they invent.
fn check_named(who: &Identity, queue: &str, config: &Config) -> Result<(), Problem> {
    let name = queue.strip_prefix("root.").unwrap_or(queue);
    let by_user = config.placement.style == PlacementStyle::Native
        && config.placement.rules.is_empty()
        && !config.ignore_acls;
    let anothers = by_user
        && !who.is_operator()
        && !["", "default", ROOT].contains(&queue)
        && !name.contains('.')
        && escape_name(&who.subject) != name
        && !(config.root.children.contains_key(name)
            || name == queue && declares(&config.root, name))
        && config
            .make(&config.settle(&config.root, None), name, true)
            .is_some_and(|made| made.submit_acl.is_none());
    let rule = "a queue that root makes on demand is for the user of that name; name no queue, or \
                have an operator declare this one or set other_queues.submit_acl";
    who.check(!anothers, rule)
}

/// Whether a queue anywhere below has this short name.
fn declares(above: &Queue, name: &str) -> bool {
    above.children.contains_key(name) || above.children.values().any(|child| declares(child, name))
}
