//! The rules that choose an app's queue: one model for TOML, Fair's rules and Capacity's mappings.
//!
//! It owns no queues. It reads the live ones through [`LiveTree`] and says which to make.

mod declared;
mod evaluate;

pub(crate) use declared::DeclaredTree;

use super::Queue;
use crate::model::Name;

/// A config's rules, tried in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PlacementRules {
    pub(crate) style: PlacementStyle,
    pub(crate) rules: Vec<Rule>,
    /// An app that names a queue goes there without trying the rules.
    pub(crate) named_first: bool,
}

/// How a queue's name is looked up, and what becomes of an app that no rule places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlacementStyle {
    /// A name is a path below root or else a queue's short name. An app that no rule places goes
    /// to the queue that it names or, if it names none, to `default` or else to its user's queue.
    #[default]
    Native,
    /// As in Hadoop Fair: a name is a path below root, only a declared queue counts as existing,
    /// and an app that no rule places is rejected.
    Fair,
    /// As in Hadoop Capacity: a name starts with any queue's short name, and an app that no rule
    /// places goes to the queue that it names.
    Capacity,
}

/// One placement rule.
///
/// A target is a dotted path. A step of it may be `%user`, `%primary_group`, `%secondary_group`
/// (the first other group that has a queue there), `%application`, `%specified` (the queue that the
/// app names) or `%default`.
///
/// ```
/// # use fairweave::config::Rule;
/// let rule = Rule::place("root.eng.%user").for_group("eng");
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Each of these that is set must match.
    pub(crate) user: Option<Name>,
    pub(crate) group: Option<Name>,
    pub(crate) app: Option<Name>,
    pub(crate) action: Action,
    pub(crate) create: Create,
    pub(crate) otherwise: Otherwise,
}

/// What a rule does with an app that it matches.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Place(Name),
    /// Changes `%default` for the rules that follow.
    SetDefault(Name),
    Reject,
}

/// Which missing queues a [`Rule`] may make, where their parent has a template for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Create {
    /// None.
    Nothing,
    /// The leaf alone.
    Leaf,
    /// The leaf and its parents.
    #[default]
    All,
}

/// What a [`Rule`] does when its target cannot take the app.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Otherwise {
    /// Tries the next rule.
    #[default]
    Next,
    /// Uses `%default`, which starts as `root.default`.
    Default,
    /// Rejects the app.
    Reject,
}

/// The steps of a target that stand for something.
pub(crate) const VARIABLES: [&str; 6] =
    ["%user", "%primary_group", "%secondary_group", "%application", "%specified", "%default"];

impl Rule {
    /// Sends apps to `target`.
    pub fn place(target: &str) -> Self {
        Self::new(Action::Place(target.into()))
    }

    /// Makes `target` the `%default` of the rules that follow.
    pub fn set_default(target: &str) -> Self {
        Self::new(Action::SetDefault(target.into()))
    }

    /// Rejects apps.
    pub fn reject() -> Self {
        Self::new(Action::Reject)
    }

    fn new(action: Action) -> Self {
        let (create, otherwise) = Default::default();
        Self { user: None, group: None, app: None, action, create, otherwise }
    }

    /// Applies only to this user's apps.
    pub fn for_user(self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Applies only to the apps of this group's members.
    pub fn for_group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Applies only to apps of this name.
    pub fn for_app(self, name: &str) -> Self {
        Self { app: Some(name.into()), ..self }
    }

    /// Which missing queues it may make.
    pub fn create(self, create: Create) -> Self {
        Self { create, ..self }
    }

    /// What it does when its target cannot take the app.
    pub fn otherwise(self, otherwise: Otherwise) -> Self {
        Self { otherwise, ..self }
    }
}

/// The queues that exist now.
pub(crate) trait LiveTree {
    /// The queue at a full path.
    fn queue(&self, path: &str) -> Option<LiveQueue<'_>>;

    /// The full paths of queues, leaf or not, whose last step is `name`. Two are enough.
    fn named(&self, name: &str) -> Vec<Name>;
}

/// One queue of a [`LiveTree`].
#[derive(Clone, Copy)]
pub(crate) struct LiveQueue<'a> {
    /// Settled.
    pub(crate) settings: &'a Queue,
    pub(crate) leaf: bool,
    pub(crate) dynamic: bool,
    pub(crate) children: usize,
}

/// Where an app goes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placement {
    /// The leaf's full path.
    pub(crate) path: Name,
    /// The queues to make first, by full path and with settled settings: parents, then the leaf.
    pub(crate) create: Vec<(Name, Queue)>,
}
