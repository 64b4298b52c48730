//! Reports settings and asks that name what is not there. None of it changes what is granted.

use std::collections::BTreeSet;

use super::Allocator;
use crate::config::{Diagnostic, Diagnostics, Subject, closest, resources_in};
use crate::model::{AppId, HashMap, Name, QueueId, Reason, Resources, Vector, did_you_mean};

/// Distinct reasons of stuck asks that are remembered, so that each is logged once.
const LOGGED_REASONS: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct State {
    /// The config's subjects, and whether each has had an app since a config first named it.
    subjects: HashMap<Subject, bool>,
    /// The resources and number of labels that nodes had at the last look; `None` if the config has changed since.
    resources: Option<(Vector, usize)>,
    logged_settings: BTreeSet<String>,
    logged_reasons: BTreeSet<String>,
}

impl Allocator {
    /// The settings that name a resource which no node has, or a tenant or user with no app so far.
    pub(crate) fn warnings(&self) -> Diagnostics {
        let mut warnings = Diagnostics::default();
        self.unknown_names().for_each(|warning| warnings.push(warning));
        let mut absent = self.config.subjects();
        absent.retain(|subject| self.is_absent(subject));
        self.warn_of_absent(&absent, &mut warnings);
        warnings
    }

    fn is_absent(&self, subject: &Subject) -> bool {
        self.warnings.subjects.get(subject) == Some(&false)
    }

    fn unknown_names(&self) -> impl Iterator<Item = Diagnostic> {
        let sizes = self.nodes.iter().map(|(_, node)| &node.spec.size);
        let on_nodes = resources_in(sizes.chain(self.federation_rooms().map(|room| &room.total)));
        let resources =
            self.config.unknown_resources(&on_nodes).into_iter().map(|(_, warning)| warning);
        resources.chain(self.config.misspelt_labels(&self.labels_on_nodes()))
    }

    fn labels_on_nodes(&self) -> BTreeSet<&str> {
        let here = self.partitions.iter().filter(|partition| !partition.nodes.is_empty());
        here.map(|partition| &*partition.label)
            .chain(self.federation_rooms().map(|room| &*room.label))
            .collect()
    }

    /// Names the label that may have been meant, if no running node has this one.
    pub(super) fn suggest_label(&self, label: &str) -> String {
        let mut labels = self.labels_on_nodes();
        let is_missing = !label.is_empty() && !labels.contains(label);
        labels.retain(|other| is_missing && !other.is_empty());
        did_you_mean(closest(label, labels.into_iter()))
    }

    fn warn_of_absent(&self, absent: &[Subject], warnings: &mut Diagnostics) {
        if absent.is_empty() {
            return;
        }
        let queues = self.queues.iter().map(|(_, queue)| Subject::Queue(queue.path.clone()));
        let users = self.apps.iter().map(|(_, app)| Subject::User(app.spec.user.clone()));
        let mut present: Vec<_> = queues.chain(users).filter(|one| !self.is_absent(one)).collect();
        // A declared queue is a name to suggest even while it is idle.
        let idle = self.queues.iter().filter(|(_, queue)| !queue.dynamic);
        let idle = idle.map(|(_, queue)| Subject::Queue(queue.path.clone()));
        present.extend(idle.filter(|one| self.is_absent(one)));
        let seen = self.warnings.subjects.iter().filter(|(_, seen)| **seen);
        present.extend(seen.map(|(subject, _)| subject.clone()));
        self.config.warn_of_absent(absent, &present, warnings);
    }

    /// Takes up a new config's subjects. Gives those that it is the first to name and that are absent.
    pub(super) fn follow_subjects(&mut self) -> Vec<Subject> {
        let (before, mut all) =
            (std::mem::take(&mut self.warnings.subjects), self.config.subjects());
        let seen = |subject: &Subject| (subject.clone(), before.get(subject) == Some(&true));
        (self.warnings.subjects, self.warnings.resources) = (all.iter().map(seen).collect(), None);
        if !all.is_empty() {
            for slot in self.apps.slots() {
                let app = &self.apps[slot];
                self.note_subjects(app.queue, &app.spec.user.clone());
            }
        }
        all.retain(|subject| !before.contains_key(subject) && self.is_absent(subject));
        all
    }

    /// After a reload, whether or not it was refused.
    pub(super) fn log_new_subjects(&mut self) {
        let (new, mut warnings) = (self.follow_subjects(), Diagnostics::default());
        self.warn_of_absent(&new, &mut warnings);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.log_unknown_resources();
    }

    /// Notes the queue and user of an app that has come or moved.
    pub(super) fn note_app(&mut self, id: AppId) {
        if !self.warnings.subjects.is_empty()
            && let Some(&slot) = self.app_slots.get(&id)
        {
            let app = &self.apps[slot];
            self.note_subjects(app.queue, &app.spec.user.clone());
        }
    }

    fn note_subjects(&mut self, leaf: QueueId, user: &Name) {
        let queues = self.lineage(leaf).map(|id| Subject::Queue(self.queues[id].path.clone()));
        for subject in queues.chain([Subject::User(user.clone())]).collect::<Vec<_>>() {
            self.warnings.subjects.entry(subject).and_modify(|seen| *seen = true);
        }
    }

    /// Logs what is new, if the config or the kinds of resource on running nodes have changed.
    pub(super) fn log_unknown_resources(&mut self) {
        // Until then a member knows only its own nodes.
        if self.is_member() && !self.is_in_touch() {
            return;
        }
        let now = (self.running_total().least(&Vector::from_fn(|_| 1)), self.partitions.len());
        if self.warnings.resources.replace(now) != Some(now) {
            let all: BTreeSet<_> = self.unknown_names().map(|one| one.to_string()).collect();
            all.difference(&self.warnings.logged_settings).for_each(|new| tracing::warn!("{new}"));
            self.warnings.logged_settings = all;
        }
    }

    pub(super) fn log_stuck(&mut self, app: AppId, reason: &Reason) {
        let logged = &mut self.warnings.logged_reasons;
        if logged.len() >= LOGGED_REASONS {
            logged.clear();
        }
        if logged.insert(reason.text.clone()) {
            tracing::warn!(%app, reason = reason.text, "an ask waits until nodes or limits change");
        }
    }

    /// Names the resource that may have been meant, if no running node has one that is asked for.
    pub(super) fn suggest_resource(&self, size: &Resources) -> String {
        let total = self.names.resources(&self.running_total());
        let on_nodes = resources_in(
            std::iter::once(&total).chain(self.federation_rooms().map(|room| &room.total)),
        );
        let mut missing = resources_in([size]).into_iter().filter(|name| !on_nodes.contains(name));
        did_you_mean(missing.find_map(|name| closest(name, on_nodes.iter().copied())))
    }

    pub(super) fn running_total(&self) -> Vector {
        self.partitions.iter().fold(Vector::ZERO, |sum, partition| sum + partition.total)
    }
}
