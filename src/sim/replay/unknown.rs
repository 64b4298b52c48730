//! Warns of names in a config or a workload that the rest of a replay never brings.

use std::collections::BTreeSet;

use crate::config::{Config, Diagnostic, Diagnostics, Subject, lineage, resources_in};
use crate::model::{Name, Resources};
use crate::sim::{AppOutcome, AppState, Workload};

/// Resources of a workload that are reported. Each app could name others.
const LISTED: usize = 20;

/// `nodes` has the size, and `labels` the label, of every node that the replay ever has.
pub(super) fn warn<'a>(
    configs: impl Iterator<Item = &'a Config> + Clone,
    workload: &Workload,
    (nodes, labels): (&[Resources], &BTreeSet<Name>),
    apps: &[AppOutcome],
    warnings: &mut Diagnostics,
) {
    let (on_nodes, mut found) = (resources_in(nodes), Diagnostics::default());
    let enforced = |name: &str| configs.clone().any(|config| config.resources.enforces(name));
    warn_of_asks(workload, |name| !on_nodes.contains(name) && enforced(name), &on_nodes, warnings);
    // An app that has yet to be submitted has no queue.
    let complete = apps.iter().all(|app| app.state != AppState::Unsubmitted);
    for config in configs {
        config
            .unknown_resources(&on_nodes)
            .into_iter()
            .for_each(|(_, warning)| found.push(warning));
        let labels = labels.iter().map(|label| &**label).collect();
        config.misspelt_labels(&labels).into_iter().for_each(|warning| found.push(warning));
        let mut absent = config.subjects();
        if complete && !absent.is_empty() {
            let present = subjects_of(workload, apps);
            absent.retain(|subject| !present.contains(subject));
            config.warn_of_absent(&absent, &Vec::from_iter(present), &mut found);
        }
    }
    let mut told = BTreeSet::new();
    let distinct = found.iter().filter(|warning| told.insert(&warning.message));
    distinct.for_each(|warning| warnings.push(warning.clone()));
}

fn subjects_of(workload: &Workload, apps: &[AppOutcome]) -> BTreeSet<Subject> {
    let leaves: BTreeSet<_> = apps.iter().filter_map(AppOutcome::queue).collect();
    let users: BTreeSet<_> = workload.file.apps.iter().map(|app| app.user()).collect();
    let queues = leaves.into_iter().flat_map(lineage).map(|path| Subject::Queue(path.into()));
    queues.chain(users.into_iter().map(|user| Subject::User(user.into()))).collect()
}

fn warn_of_asks(
    workload: &Workload,
    is_missing: impl Fn(&str) -> bool,
    on_nodes: &BTreeSet<&str>,
    warnings: &mut Diagnostics,
) {
    let mut told = BTreeSet::new();
    for app in &workload.file.apps {
        let tasks = app.tasks.iter().filter_map(|group| group.resources.as_ref());
        let sizes =
            app.master.iter().chain(tasks).chain(app.pools.iter().map(|pool| &pool.resources));
        for (name, amount) in sizes.flat_map(|size| size.0.iter()) {
            if amount > 0 && told.len() < LISTED && is_missing(name) && told.insert(name) {
                let message =
                    format!("app {:?} asks for the resource {name:?}, which no node has", app.name);
                let warning = Diagnostic::warning(None, message)
                    .with_fix("correct the name, or give some node that resource");
                warnings.push(warning.suggesting(name, on_nodes.iter().copied()));
            }
        }
    }
}
