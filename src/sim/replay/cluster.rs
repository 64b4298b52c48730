//! The operator's part: the nodes at the start, and the events that change nodes or the config.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::{Replay, unknown};
use crate::config::{Config, Diagnostic, Diagnostics};
use crate::model::{Error, Name, Resources, Time};
use crate::sim::workload::file::EventEntry;
use crate::sim::{AppOutcome, Workload};
use crate::{Scheduler, Setup};

pub(super) struct Operator<'a> {
    workload: &'a Workload,
    /// Indexes of the events to come, the next one last.
    events: Vec<usize>,
    /// Loaded at the start, so that a long replay does not fail late on a typing error.
    configs: BTreeMap<&'a Path, Arc<Config>>,
    /// The config that it starts with.
    first: Arc<Config>,
    /// The sizes of the nodes that it starts with, or that events add. Some may come twice.
    sizes: Vec<Resources>,
    /// Their labels, and those that events give.
    labels: BTreeSet<Name>,
    warnings: Diagnostics,
}

fn with_labels(mut config: Arc<Config>, workload: &Workload) -> Arc<Config> {
    if !workload.file.labels.is_empty() {
        let shared = &mut Arc::make_mut(&mut config).shared_labels;
        shared.retain(|label| !workload.file.labels.contains_key(label));
        shared.extend(workload.shared_labels().cloned());
    }
    config
}

impl<'a> Operator<'a> {
    /// Also makes the scheduler, with the workload's nodes.
    pub(super) fn start(replay: &Replay<'a>) -> Result<(Self, Scheduler), Diagnostics> {
        let workload = replay.workload;
        if workload.file.nodes.is_none() {
            let error = Diagnostic::error(None, "the workload has no nodes");
            return Err(error.with_fix("list `nodes` in it, or give them with --nodes").into());
        }
        let mut events: Vec<_> = (0..workload.file.events.len()).collect();
        events.sort_by_key(|&index| std::cmp::Reverse((workload.file.events[index].at, index)));
        let added = workload.file.events.iter().filter_map(|event| event.add_nodes.as_ref());
        let resized = workload.file.events.iter().filter_map(|event| event.resize.as_ref());
        let sizes =
            added.clone().map(|entry| &entry.resources).chain(resized.map(|node| &node.resources));
        let sizes = sizes.map(|size| size.0.clone()).collect();
        let relabels = workload.file.events.iter().filter_map(|event| event.relabel.as_ref());
        let labels = added.filter_map(|entry| Some(entry.expand().next()?.1.label));
        let labels = labels.chain(relabels.map(|relabel| Name::new(&relabel.label))).collect();
        let (first, (configs, warnings)) = (replay.config.clone(), Default::default());
        let mut this = Self { workload, events, configs, first, sizes, labels, warnings };
        for (index, event) in workload.file.events.iter().enumerate() {
            let Some(path) = event.reload.as_deref() else { continue };
            let place = workload.event_places.get(index).cloned();
            if let Entry::Vacant(entry) = this.configs.entry(path) {
                let loaded = Config::load(path).map_err(|mut problems| {
                    problems
                        .push(Diagnostic::error(place, "the config of this reload does not load"));
                    problems
                })?;
                loaded.warnings.iter().for_each(|warning| this.warnings.push(warning.clone()));
                entry.insert(with_labels(Arc::new(loaded.config), workload));
            }
        }
        let setup = Setup::new(with_labels(Arc::clone(&replay.config), workload));
        let setup = if replay.check_promises { setup.check_promises() } else { setup };
        let mut scheduler = Scheduler::new(setup.policies(replay.policies.clone()))
            .map_err(|error| Diagnostic::error(None, format!("the config is refused: {error}")))?;
        for (name, node) in replay.nodes.clone().unwrap_or_else(|| workload.nodes().collect()) {
            let refused = |error| Diagnostic::error(None, format!("node {name:?}: {error}"));
            if this.sizes.last() != Some(&node.size) {
                this.sizes.push(node.size.clone());
            }
            this.labels.insert(node.label.clone());
            scheduler.add_node(&name, node).map_err(refused)?;
        }
        Ok((this, scheduler))
    }

    /// All that it has to say once the replay is over.
    pub(super) fn into_warnings(mut self, apps: &[AppOutcome]) -> Diagnostics {
        let configs =
            [&self.first].into_iter().chain(self.configs.values()).map(|config| &**config);
        unknown::warn(
            configs,
            self.workload,
            (&self.sizes, &self.labels),
            apps,
            &mut self.warnings,
        );
        self.warnings
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.events.last().map(|&index| Time::from_millis(self.workload.file.events[index].at.0))
    }

    /// Carries out the events that are due, but for kills: it returns the apps that they name.
    pub(super) fn act(&mut self, scheduler: &mut Scheduler) -> Result<Vec<usize>, Diagnostic> {
        let events = &self.workload.file.events;
        let now = scheduler.now();
        let mut victims = Vec::new();
        while let Some(index) = self.events.pop_if(|index| events[*index].at.0 <= now.as_millis()) {
            let place = || self.workload.event_places.get(index).cloned();
            let at = now.as_secs_f64();
            victims.extend(self.workload.runs.victim(index));
            change_nodes(&events[index], scheduler)
                .map_err(|error| Diagnostic::error(place(), format!("at {at} s: {error}")))?;
            let config =
                events[index].reload.as_deref().map(|path| Arc::clone(&self.configs[path]));
            if let Some(Err(error)) = config.map(|config| scheduler.reload(config)) {
                let message =
                    format!("at {at} s the reload is refused, and the old config stays: {error}");
                self.warnings.push(Diagnostic::warning(place(), message));
            }
        }
        Ok(victims)
    }
}

fn change_nodes(event: &EventEntry, scheduler: &mut Scheduler) -> Result<(), Error> {
    if let Some(relabel) = &event.relabel {
        scheduler.relabel_node(&relabel.node, &relabel.label)?;
    }
    if let Some(resize) = &event.resize {
        scheduler.resize_node(&resize.node, resize.resources.0.clone())?;
    }
    if let Some(node) = &event.remove_node {
        scheduler.remove_node(node)?;
    }
    for (name, node) in event.add_nodes.iter().flat_map(|entry| entry.expand()) {
        if scheduler.node(&name).is_some() {
            return Err(Error::Invalid(format!("a node is already named {name:?}")));
        }
        scheduler.add_node(&name, node)?;
    }
    Ok(())
}
