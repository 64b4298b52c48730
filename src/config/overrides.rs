//! What `set_weight` and its kin lay over a config, and how that passes to the next config.

use std::borrow::Cow;
use std::sync::Arc;

use super::toml::{Value, read_value};
use super::tree::steps;
use super::{Amount, Config, Queue, ROOT};
use crate::model::record::{Override, OverrideKey};
use crate::model::{Error, Name, limits};

/// One setting of one queue.
#[derive(Clone, Debug)]
pub(crate) enum QueueChange {
    Weight(f64),
    Guarantee(Amount),
    Max(Amount),
}

/// The overrides that a config's queues already show. Only a running scheduler's config has any.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Overrides {
    /// The oldest first.
    pub(crate) list: Vec<Override>,
    /// The queues without them; `None` while there are none.
    given: Option<Arc<Queue>>,
}

impl QueueChange {
    fn of(queue: &Queue, key: OverrideKey) -> Self {
        match key {
            OverrideKey::Weight => Self::Weight(queue.weight),
            OverrideKey::Guarantee => Self::Guarantee(queue.guarantee.clone()),
            OverrideKey::Max => Self::Max(queue.max.clone()),
        }
    }

    fn read(key: OverrideKey, text: &str) -> Option<Self> {
        match key {
            OverrideKey::Weight => read_value(text).map(Self::Weight),
            OverrideKey::Guarantee => read_value(text).map(Self::Guarantee),
            OverrideKey::Max => read_value(text).map(Self::Max),
        }
    }

    fn write(&self) -> String {
        match self {
            Self::Weight(weight) => weight.write(),
            Self::Guarantee(amount) | Self::Max(amount) => amount.write(),
        }
    }

    fn key(&self) -> OverrideKey {
        match self {
            Self::Weight(_) => OverrideKey::Weight,
            Self::Guarantee(_) => OverrideKey::Guarantee,
            Self::Max(_) => OverrideKey::Max,
        }
    }

    fn apply(self, queue: &mut Queue) {
        match self {
            Self::Weight(weight) => queue.weight = weight,
            Self::Guarantee(amount) => queue.guarantee = amount,
            Self::Max(amount) => queue.max = amount,
        }
    }
}

impl Config {
    /// As the host gave it.
    pub(crate) fn without_overrides(&self) -> Cow<'_, Self> {
        let Some(given) = &self.overrides.given else { return Cow::Borrowed(self) };
        let (root, overrides) = (Queue::clone(given), Overrides::default());
        Cow::Owned(Self { root, overrides, ..self.clone() })
    }

    /// Changes one setting of the queue at a full path; `None` if no queue can be there. `parent`
    /// says whether one that is made on demand holds queues. The config's own value ends an override.
    pub(crate) fn overridden(
        &self,
        path: &Name,
        parent: bool,
        change: QueueChange,
    ) -> Option<Result<Self, Error>> {
        let (given, key, value) = (self.without_overrides(), change.key(), change.write());
        let (replaced, from_template) = given.stated(path, parent, key)?;
        let others = self.overrides.list.iter().filter(|old| (&old.queue, old.key) != (path, key));
        let mut config = Self::clone(&given);
        others.for_each(|old| config.lay(old.clone(), &given.root));
        if value != replaced {
            let new = Override { queue: path.clone(), parent, key, value, replaced, from_template };
            config.lay_change(new, change, &given.root);
        }
        Some(match config.problems().first() {
            Some(problem) => Err(Error::Invalid(problem.to_string())),
            None => Error::within("overrides", config.overrides.list.len(), limits::QUEUES)
                .map(|()| config),
        })
    }

    /// This config with the overrides of the one before, except those whose settings it changes.
    pub(crate) fn keeping(self: Arc<Self>, overrides: &[Override]) -> Arc<Self> {
        if self.overrides.list == overrides {
            return self;
        }
        let given = self.without_overrides();
        let mut config = Self::clone(&given);
        for old in overrides {
            match given.stated(&old.queue, old.parent, old.key) {
                // A template is for all the queues that have no value of their own.
                Some((replaced, from_template))
                    if replaced == old.replaced || from_template && old.from_template =>
                {
                    config.lay(Override { replaced, from_template, ..old.clone() }, &given.root);
                }
                _ => {
                    tracing::info!(queue = ?old.queue, key = ?old.key, "the config ends an override")
                }
            }
        }
        Arc::new(config)
    }

    /// A queue's setting as TOML, and whether a template gives it.
    fn stated(&self, path: &str, parent: bool, key: OverrideKey) -> Option<(String, bool)> {
        let text = |queue: &Queue| QueueChange::of(queue, key).write();
        if let Some(declared) = self.declared(path) {
            return Some((text(declared), false));
        }
        let (above, name) = path.rsplit_once('.').filter(|(_, name)| !name.is_empty())?;
        let template = self.template(above, parent)?;
        let preset = self.declared(above)?.presets.get(name);
        Some((text(preset.unwrap_or(&template)), preset.is_none()))
    }

    /// What a declared queue makes its undeclared children from.
    fn template(&self, path: &str, parent: bool) -> Option<Queue> {
        let above = self.declared(path)?;
        match (parent, &above.other_queues) {
            (true, _) => above.other_parents.as_deref().cloned().map(Queue::parent),
            (false, None) => (path == ROOT && !above.is_parent()).then(Queue::default),
            (false, Some(template)) => Some(Queue::clone(template)),
        }
    }

    fn lay(&mut self, new: Override, given: &Queue) {
        match QueueChange::read(new.key, &new.value) {
            Some(change) => self.lay_change(new, change, given),
            None => tracing::warn!(queue = ?new.queue, new.value, "an override cannot be read"),
        }
    }

    /// A queue that is made on demand gets a preset, so the change outlasts its idle spells.
    fn lay_change(&mut self, new: Override, change: QueueChange, given: &Queue) {
        const STATED: &str = "the config states a value for this queue";
        if self.declared(&new.queue).is_some() {
            change.apply(self.declared_mut(&new.queue).expect(STATED));
        } else {
            let (above, name) = new.queue.rsplit_once('.').expect(STATED);
            let template = self.template(above, new.parent).expect(STATED);
            let presets = &mut self.declared_mut(above).expect(STATED).presets;
            change.apply(presets.entry(name.into()).or_insert(template));
        }
        self.overrides.given.get_or_insert_with(|| Arc::new(given.clone()));
        self.overrides.list.push(new);
    }

    pub(super) fn declared_mut(&mut self, path: &str) -> Option<&mut Queue> {
        steps(path).try_fold(&mut self.root, |queue, name| queue.children.get_mut(name))
    }
}
