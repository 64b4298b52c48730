//! Runs the placement rules for one app.

use std::borrow::Cow;

use super::{Action, Create, LiveTree, Otherwise, Placement, PlacementStyle, Rule, VARIABLES};
use crate::config::{Config, Queue, ROOT, Setting, escape_name};
use crate::model::{App, Name, QueueChoice, Reason, ReasonCode, limits};

/// What an app asks for when it names no queue.
const UNNAMED: &str = "default";

impl Config {
    /// Chooses an app's leaf. States, ACLs and caps on apps are left to the caller.
    pub(crate) fn place(&self, app: &App, tree: &impl LiveTree) -> Result<Placement, Box<Reason>> {
        let named = match &app.queue {
            QueueChoice::Path(path) if path == UNNAMED || path.is_empty() => None,
            QueueChoice::Path(path) => Some(path.to_string()),
            QueueChoice::Tenant(name) => Some(format!("{ROOT}.{}", escape_name(name))),
        };
        let default = format!("{ROOT}.{UNNAMED}");
        Placer { config: self, style: self.placement.style, app, tree, named, default }.run()
    }

    /// The full path that a queue's name stands for, unless it is a short name of no queue or of several.
    pub(crate) fn complete(&self, name: &str, tree: &impl LiveTree) -> Option<Name> {
        let (app, style, default) = (&App::new(""), self.placement.style, String::new());
        let placer = Placer { config: self, style, app, tree, named: None, default };
        placer.full_path(name).ok().map(Name::from)
    }
}

struct Placer<'a, T> {
    config: &'a Config,
    style: PlacementStyle,
    app: &'a App,
    tree: &'a T,
    named: Option<String>,
    default: String,
}

/// Why a target did not take the app.
enum Miss {
    /// The rule's `otherwise` applies.
    Soft(Box<Reason>),
    /// The app is rejected.
    Hard(Box<Reason>),
}

impl Miss {
    fn reason(self) -> Box<Reason> {
        let (Self::Soft(reason) | Self::Hard(reason)) = self;
        reason
    }
}

impl<T: LiveTree> Placer<'_, T> {
    fn run(mut self) -> Result<Placement, Box<Reason>> {
        let placement = &self.config.placement;
        if placement.named_first && self.named.is_some() {
            return self.as_named();
        }
        for (number, rule) in (1..).zip(&placement.rules) {
            if !self.matches(rule) {
                continue;
            }
            match &rule.action {
                Action::Reject => {
                    return Err(self.refusal(format!("placement rule {number} rejects the app")));
                }
                Action::SetDefault(target) => self.default = self.expand(target),
                Action::Place(target) => match (self.apply(target, rule.create), rule.otherwise) {
                    (Ok(placement), _) => return Ok(placement),
                    (Err(Miss::Soft(_)), Otherwise::Next) => {}
                    (Err(Miss::Soft(_)), Otherwise::Default) => {
                        return self.apply("%default", Create::Nothing).map_err(Miss::reason);
                    }
                    (Err(miss), _) => return Err(miss.reason()),
                },
            }
        }
        if self.style == PlacementStyle::Fair {
            return Err(self.refusal("no placement rule gives the app a queue".into()));
        }
        self.as_named()
    }

    fn matches(&self, rule: &Rule) -> bool {
        let app = self.app;
        // Capacity lets a rule match on a variable, as in the mapping `%application:%application`.
        let is = |wanted: &Name, found: &Name| {
            wanted == found || (VARIABLES.contains(&&**wanted) && self.expand(wanted) == *found)
        };
        rule.user.as_ref().is_none_or(|user| is(user, &app.user))
            && rule.app.as_ref().is_none_or(|name| is(name, &app.name))
            && rule.group.as_ref().is_none_or(|group| app.groups.iter().any(|name| is(group, name)))
    }

    /// Places an app in the queue that it asks for.
    fn as_named(&self) -> Result<Placement, Box<Reason>> {
        let path = match (&self.named, self.style) {
            // Unlike a rule, an app cannot start a longer path with a short name.
            (Some(name), PlacementStyle::Capacity) if name.contains('.') => name.clone(),
            (Some(name), _) => self.full_path(name)?,
            (None, PlacementStyle::Native) => {
                let default = self.full_path(UNNAMED)?;
                match self.tree.queue(&default) {
                    Some(queue) if !queue.dynamic => default,
                    _ => format!("{ROOT}.{}", escape_name(&self.app.user)),
                }
            }
            (None, _) => self.full_path(UNNAMED)?,
        };
        let placement = self.reach(&path, Create::All).map_err(Miss::reason)?;
        let made = self.tree.queue(&path).is_none_or(|queue| queue.dynamic);
        let parent = self.tree.queue(parent_of(&path));
        if made && parent.is_some_and(|parent| parent.settings.rules_only) {
            return Err(self.refusal(format!("only a placement rule may send an app to {path}")));
        }
        Ok(placement)
    }

    fn apply(&self, target: &str, create: Create) -> Result<Placement, Miss> {
        let name = self.expand(target);
        if self.style != PlacementStyle::Fair {
            return self.reach(&self.full_path(&name).map_err(Miss::Soft)?, create);
        }
        if let Some(named) = self.named.as_ref().filter(|_| target.contains("%specified"))
            && (named.trim() != named || named.starts_with('.') || named.ends_with('.'))
        {
            return Err(Miss::Hard(self.refusal(format!("{named:?} is not a queue's name"))));
        }
        let path = self.full_path(&name).map_err(Miss::Soft)?;
        let nested = target.rsplit_once('.').is_some_and(|(_, last)| VARIABLES.contains(&last));
        let parent = parent_of(&path);
        let passes = name.is_empty()
            || name.starts_with('.')
            || name.ends_with('.')
            || (nested && self.tree.queue(parent).is_some_and(|parent| parent.leaf))
            || (create == Create::Nothing && !self.exists(&path))
            || (create == Create::Leaf && !self.exists(parent));
        if passes {
            return Err(Miss::Soft(self.refusal(format!("no queue is declared as {path:?}"))));
        }
        // Once one of Fair's rules has chosen a path, no other is tried.
        self.reach(&path, Create::All).map_err(|miss| Miss::Hard(miss.reason()))
    }

    /// Fills in a target's variables. One that has no value leaves an empty step.
    fn expand(&self, target: &str) -> String {
        let mut path = String::new();
        for (at, step) in target.split('.').enumerate() {
            // It is refused anyway, and `%default` could double with each rule.
            if path.len() > limits::NAME_BYTES {
                break;
            }
            if at > 0 {
                path.push('.');
            }
            let value = match step {
                "%user" => self.step(&self.app.user),
                "%primary_group" => {
                    self.app.groups.first().map(|group| self.step(group)).unwrap_or_default()
                }
                "%secondary_group" => self.secondary_group(&path).unwrap_or_default(),
                "%application" if self.style == PlacementStyle::Native => self.step(&self.app.name),
                "%application" => self.app.name.clone(),
                "%specified" => self.named.as_deref().unwrap_or_default().into(),
                "%default" => self.default.as_str().into(),
                literal => literal.into(),
            };
            path.push_str(&value[..value.ceil_char_boundary(limits::NAME_BYTES + 1)]);
        }
        path
    }

    /// Makes one step of a path from a user's or group's name.
    fn step(&self, name: &str) -> Name {
        match self.style {
            PlacementStyle::Native => escape_name(name),
            PlacementStyle::Fair => name.trim().replace('.', "_dot_").into(),
            PlacementStyle::Capacity => name.replace('.', "_dot_").into(),
        }
    }

    fn secondary_group(&self, prefix: &str) -> Option<Name> {
        // Despite its rule's name, Fair tries the primary group too.
        let primary = usize::from(self.style != PlacementStyle::Fair);
        self.app.groups.iter().skip(primary).map(|group| self.step(group)).find(|group| {
            let name = format!("{prefix}{group}");
            // Capacity does not complete a short name here, unless it is the whole name.
            if self.style == PlacementStyle::Capacity && !prefix.is_empty() {
                return self.exists(&name);
            }
            self.full_path(&name).is_ok_and(|path| self.exists(&path))
        })
    }

    fn exists(&self, path: &str) -> bool {
        let counts = |dynamic: bool| !dynamic || self.style != PlacementStyle::Fair;
        self.tree.queue(path).is_some_and(|queue| counts(queue.dynamic))
    }

    /// The full path that a name stands for, whether or not a queue is there.
    fn full_path(&self, name: &str) -> Result<String, Box<Reason>> {
        let first = name.split('.').next().unwrap_or_default();
        if first == ROOT {
            return Ok(name.into());
        }
        let below_root = format!("{ROOT}.{name}");
        let native = self.style == PlacementStyle::Native;
        if self.style == PlacementStyle::Fair
            || (native && self.tree.queue(&below_root[..ROOT.len() + 1 + first.len()]).is_some())
        {
            return Ok(below_root);
        }
        let mut found = self.tree.named(first);
        if native {
            // What a name means must not depend on which other tenants happen to be at work.
            found.retain(|path| self.tree.queue(path).is_some_and(|queue| !queue.dynamic));
        }
        match &found[..] {
            [path] => Ok(format!("{path}{}", &name[first.len()..])),
            [] if native => Ok(below_root),
            [] => Err(self.refusal(format!("no queue is named {first:?}"))),
            _ => Err(self.refusal(format!("several queues are named {first:?}; give a full path"))),
        }
    }

    /// Finds the leaf at a full path, or plans the queues that it takes.
    fn reach(&self, path: &str, create: Create) -> Result<Placement, Miss> {
        let soft = |text| Miss::Soft(self.refusal(text));
        if let Some(queue) = self.tree.queue(path) {
            return match queue.leaf {
                true => Ok(Placement { path: path.into(), create: Vec::new() }),
                false => Err(soft(format!("{path} is a parent, and apps run only in leaves"))),
            };
        }
        if path.split('.').any(str::is_empty) {
            return Err(soft(format!("{path:?} is not a queue's name")));
        }
        if path.len() > limits::NAME_BYTES || path.split('.').count() > limits::QUEUE_DEPTH {
            let (bytes, levels) = (limits::NAME_BYTES, limits::QUEUE_DEPTH);
            return Err(soft(format!("a queue's path may have {bytes} bytes and {levels} levels")));
        }
        let ancestor = |(at, _)| self.tree.queue(&path[..at]).map(|queue| (&path[..at], queue));
        let Some((above, live)) = path.rmatch_indices('.').find_map(ancestor) else {
            return Err(soft(format!("no queue is named {path:?}")));
        };
        if live.leaf {
            return Err(soft(format!("no queue is named {path:?}, since {above} is a leaf")));
        }
        if create == Create::Nothing || (create == Create::Leaf && above != parent_of(path)) {
            return Err(soft(format!("no queue is named {path:?}, and the rule may not make it")));
        }
        let create = self.plan(path, above, live.settings).map_err(Miss::Soft)?;
        if let Some(most) = live.settings.max_children.filter(|&most| live.children as u64 >= most)
        {
            let text =
                format!("{above} has as many queues as it may ({most}), so {path} is not made");
            let key = self.config.key(Setting::MaxChildren { queue: above });
            return Err(Miss::Hard(Reason::wait(ReasonCode::NoQueue, text).with_key(key).into()));
        }
        Ok(Placement { path: path.into(), create })
    }

    fn plan(
        &self,
        path: &str,
        above: &str,
        settings: &Queue,
    ) -> Result<Vec<(Name, Queue)>, Box<Reason>> {
        let mut plan = Vec::new();
        let mut parent = Cow::Borrowed(settings);
        let mut end = above.len();
        for name in path[end + 1..].split('.') {
            end += 1 + name.len();
            let Some(queue) = self.config.make(&parent, name, end == path.len()) else {
                if let Some(meant) = self.nested(path) {
                    let text = format!(
                        "no queue is named {path:?}, since dots in a tenant's name do not nest; \
                         name {meant} as the app's queue"
                    );
                    return Err(Reason::lasting(ReasonCode::NoQueue, text).into());
                }
                let text = format!(
                    "no queue is named {path:?}, and {above} does not make it on demand; \
                     name a declared leaf, declare this one, or let queues be made"
                );
                let key = self.config.key(Setting::OtherQueues { queue: above });
                return Err(Reason::lasting(ReasonCode::NoQueue, text).with_key(key).into());
            };
            plan.push((path[..end].into(), queue.clone()));
            parent = Cow::Owned(queue);
        }
        Ok(plan)
    }

    /// The queue that a missing one would be, if the dots in its tenant's name nested.
    fn nested(&self, path: &str) -> Option<String> {
        let tenant = path.strip_prefix("root.")?.replace("%2E", ".");
        let meant = format!("{ROOT}.{}", tenant.strip_prefix("root.").unwrap_or(&tenant));
        (path.contains("%2E") && self.tree.queue(&meant).is_some()).then_some(meant)
    }

    fn refusal(&self, text: String) -> Box<Reason> {
        let reason = Reason::lasting(ReasonCode::NoQueue, text);
        match self.config.placement.rules.is_empty() {
            true => reason.into(),
            false => reason.with_key(self.config.key(Setting::Placement)).into(),
        }
    }
}

fn parent_of(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}
