//! Share arithmetic and orderings, and the trait for a host's own.
//!
//! A policy belongs to a queue and orders that queue's children: queues in a parent, apps in a
//! leaf. It gives each child a [`SortKey`], and the lowest key with an ask that can run is served.
//!
//! ```
//! use fairweave::policy::{Child, Policies, Policy, SortKey};
//!
//! /// Serves whoever holds the fewest GPUs.
//! struct FewestGpus;
//!
//! impl Policy for FewestGpus {
//!     fn key(&self, child: &Child<'_>) -> SortKey {
//!         SortKey::new(0, child.used("gpus") as f64 / child.weight())
//!     }
//! }
//!
//! let policies = Policies::default().with("fewest-gpus", FewestGpus);
//! ```

pub(crate) mod bounds;
mod child;
mod ordering;
mod scale;
pub(crate) mod shares;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use child::{Child, SortKey};
pub(crate) use ordering::{Ordering, Rank};
pub(crate) use scale::Scale;

use crate::config::PolicyName;
use crate::model::{Error, Name};

/// A host's own order for the children of a queue. Shares are divided as under `drf-active`.
pub trait Policy: Send + Sync + 'static {
    /// The child's place in the scheduling order. It is asked for again whenever the child's use
    /// changes, and must depend on nothing but `child`. Between equal keys, the older ask goes first.
    fn key(&self, child: &Child<'_>) -> SortKey;
}

/// The host's own policies, by the name that a config gives them in any letter case.
#[derive(Clone, Default)]
pub struct Policies(BTreeMap<Name, Arc<dyn Policy>>);

impl Policies {
    /// Registers a policy. A scheduler refuses to start if one has a built-in name.
    pub fn with(mut self, name: &str, policy: impl Policy) -> Self {
        self.0.insert(name.to_lowercase().into(), Arc::new(policy));
        self
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.0.keys().find(|name| !matches!(PolicyName::parse(name), PolicyName::Custom(_))) {
            Some(name) => Err(Error::Invalid(format!(
                "the policy {name:?} is built in; register yours under another name"
            ))),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Policies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
