//! Where the settings of one queue are looked up: under its own path, or in templates.

use std::collections::BTreeMap;

use super::PREFIX;
use crate::config::yarn::{Properties, Property};

/// What the keys of flexible auto-creation start with, after the queue's path.
pub(super) const FLEXIBLE: &str = "auto-queue-creation-v2.";

/// How a queue comes to exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Declared,
    /// On demand, below `auto-create-child-queue.enabled`.
    Managed,
    /// On demand, below `auto-queue-creation-v2.enabled`.
    Flexible,
}

/// The keys of one queue or template.
pub(super) struct Scope<'a> {
    properties: &'a Properties,
    /// With `*` for a name that is not known yet.
    pub(super) path: String,
    pub(super) origin: Origin,
    /// The first that has a setting decides.
    prefixes: Vec<String>,
}

impl<'a> Scope<'a> {
    pub(super) fn declared(properties: &'a Properties, path: String) -> Self {
        let prefixes = vec![format!("{PREFIX}{path}.")];
        Self { properties, path, origin: Origin::Declared, prefixes }
    }

    pub(super) fn child(&self, name: &str) -> Self {
        Self::declared(self.properties, format!("{}.{name}", self.path))
    }

    /// A leaf that is made below this managed parent. The template outranks the leaf's own keys.
    pub(super) fn managed(&self, name: Option<&str>) -> Self {
        let mut prefixes = vec![format!("{PREFIX}{}.leaf-queue-template.", self.path)];
        prefixes.extend(name.map(|name| format!("{PREFIX}{}.{name}.", self.path)));
        Self { origin: Origin::Managed, prefixes, ..self.child(name.unwrap_or("*")) }
    }

    /// A queue that is made below this flexible parent. Up to `wildcards` last steps of the
    /// parent's path may be `*` in a template's key; the fewer, the higher it ranks.
    pub(super) fn flexible(&self, name: Option<&str>, leaf: bool, wildcards: usize) -> Self {
        let mut steps: Vec<_> = self.path.split('.').collect();
        let mut paths = vec![self.path.clone()];
        for at in (1..steps.len()).rev().take(wildcards) {
            steps[at] = "*";
            paths.push(steps.join("."));
        }
        paths.dedup();
        let named = name.map(|name| format!("{PREFIX}{}.{name}.", self.path));
        let kinds = [if leaf { "leaf-template" } else { "parent-template" }, "template"];
        let templates = kinds.iter().flat_map(|kind| {
            paths.iter().map(move |path| format!("{PREFIX}{path}.{FLEXIBLE}{kind}."))
        });
        let used = |prefix: &String| self.properties.under(prefix).next().is_some();
        let prefixes = named.into_iter().chain(templates).filter(used).collect();
        Self { origin: Origin::Flexible, prefixes, ..self.child(name.unwrap_or("*")) }
    }

    pub(super) fn is_root(&self) -> bool {
        !self.path.contains('.')
    }

    /// A setting. Those that it outranks count as read too: they serve other queues.
    pub(super) fn get(&self, setting: &str) -> Option<&'a Property> {
        let keys = self.prefixes.iter().rev().map(|prefix| format!("{prefix}{setting}"));
        keys.fold(None, |found, key| self.properties.get(&key).or(found))
    }

    /// The settings that start with `group`, by the rest of their keys. They do not count as read.
    pub(super) fn under(&self, group: &str) -> BTreeMap<&'a str, &'a Property> {
        let prefixes = self.prefixes.iter().rev();
        prefixes.flat_map(|prefix| self.properties.under(&format!("{prefix}{group}"))).collect()
    }
}
