//! Changes that let in an app which a queue's state, an ACL or placement turned away. Unlike a
//! limit they have no degrees: each is made or not.

use super::knob::settings_of;
use crate::config::placement::Action;
use crate::config::{Acl, Config, Dialect, PriorityAcl, Queue, ROOT, Rule, Setting};
use crate::model::{App, Name, QueueChoice, Reason, ReasonCode};

/// The other leaves that an app is tried in.
const LEAVES: usize = 20;
/// From this likeness on, a queue's name may be what was meant.
const ALIKE: f64 = 0.85;

#[derive(Clone)]
pub(super) enum Entrance {
    Start,
    /// Adds the user to the leaf's ACL.
    Acl,
    Priority(Option<i32>),
    /// These three have the full path of a leaf.
    Declare(String),
    Submit(String),
    Rule(String),
}

impl Entrance {
    /// The change to the very setting that a reason names.
    pub(super) fn through(config: &Config, app: &App, reason: &Reason) -> Option<Self> {
        let queue = reason.queue.as_deref()?;
        let is = |setting| reason.key == Some(config.key(setting));
        // Fair has no states. It closes a queue whose policy cannot be used.
        if is(Setting::Stopped { queue }) && config.dialect != Dialect::Fair {
            Some(Self::Start)
        } else if is(Setting::SubmitAcl { queue }) {
            Some(Self::Acl)
        } else {
            is(Setting::PriorityAcl { queue }).then_some(Self::Priority(app.priority))
        }
    }

    /// The ways to another queue, the likeliest first.
    pub(super) fn around(config: &Config, app: &App, reason: &Reason) -> Vec<Self> {
        use ReasonCode::*;
        let (QueueChoice::Path(asked), NoQueue | QueueStopped | AccessDenied) =
            (&app.queue, reason.code)
        else {
            return Vec::new();
        };
        let asked = format!("{ROOT}.{}", asked.strip_prefix("root.").unwrap_or(asked));
        let last = |path: &str| path.rsplit('.').next().unwrap_or_default().to_lowercase();
        let likeness = |path: &str| strsim::jaro_winkler(&last(path), &last(&asked));
        let mut leaves = Vec::new();
        collect_leaves(&config.root, ROOT, &mut leaves);
        leaves.sort_by_cached_key(|path| (likeness(path) < ALIKE, last(path) != "default"));
        leaves.truncate(LEAVES);
        let mut ways: Vec<_> = leaves.iter().cloned().map(Self::Submit).collect();
        if reason.code == NoQueue {
            // Under Capacity a new queue needs a capacity, which others must give up.
            if config.dialect != Dialect::Capacity && config.declared(&asked).is_none() {
                let alike = leaves.partition_point(|path| likeness(path) >= ALIKE);
                ways.insert(alike, Self::Declare(asked));
            }
            ways.extend(leaves.into_iter().map(Self::Rule));
        }
        ways
    }

    /// Whether it is a new value for the setting that the reason names.
    pub(super) fn is_value(&self) -> bool {
        matches!(self, Self::Start | Self::Acl)
    }

    /// Makes the config's part of it. Returns the value as that config's file would have it, or
    /// else what to do.
    pub(super) fn open(&self, config: &mut Config, reason: &Reason, user: &str) -> Option<String> {
        let (dialect, path) = (config.dialect, reason.queue.as_deref().unwrap_or_default());
        Some(match self {
            Self::Start => {
                settings_of(config, path)?.stopped = false;
                if dialect == Dialect::Native { "false" } else { "RUNNING" }.into()
            }
            Self::Acl => {
                let acl = &mut settings_of(config, path)?.submit_acl;
                let (mut users, groups) = match acl.take() {
                    Some(Acl::Only { users, groups }) => (users, groups),
                    _ => Default::default(),
                };
                users.push(user.into());
                *acl = Some(Acl::new(&users, &groups));
                spell_acl(&users, &groups, dialect)
            }
            Self::Priority(asked) => {
                let queue = settings_of(config, path)?;
                let default = queue.default_app_priority;
                let max = asked.unwrap_or(default);
                queue.priority_acls.push(PriorityAcl { who: Acl::new(&[user], &[]), max, default });
                queue.priority_acls.sort_by_key(|acl| acl.max);
                format!("let {user} use priority {max} in {}", reason.key.as_ref()?)
            }
            Self::Declare(leaf) => {
                let steps = leaf.split('.').skip(1);
                steps
                    .fold(&mut config.root, |at, name| at.children.entry(name.into()).or_default());
                format!("declare the queue {leaf}")
            }
            Self::Submit(leaf) => format!("submit it to {leaf}"),
            // Fair's rules match no user, and none may follow one that takes every app.
            Self::Rule(leaf) if dialect == Dialect::Fair => {
                config.placement.rules.retain(|rule| rule.action != Action::Reject);
                config.placement.rules.push(Rule::place(leaf));
                format!(
                    "make <rule name=\"default\" queue=\"{leaf}\"/> the last rule, with no reject"
                )
            }
            Self::Rule(leaf) => {
                config.placement.rules.insert(0, Rule::place(leaf).for_user(user));
                format!("add a first placement rule that sends the apps of {user} to {leaf}")
            }
        })
    }
}

fn collect_leaves(queue: &Queue, path: &str, leaves: &mut Vec<String>) {
    for (name, child) in &queue.children {
        let path = format!("{path}.{name}");
        if child.is_parent() { collect_leaves(child, &path, leaves) } else { leaves.push(path) }
    }
}

fn spell_acl(users: &[Name], groups: &[Name], dialect: Dialect) -> String {
    match (dialect, groups) {
        (Dialect::Native, []) => format!("{{ users = {users:?} }}"),
        (Dialect::Native, _) => format!("{{ users = {users:?}, groups = {groups:?} }}"),
        _ => format!("{} {}", users.join(","), groups.join(",")).trim_end().into(),
    }
}
