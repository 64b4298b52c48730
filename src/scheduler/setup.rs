//! What a scheduler or an engine is started with.

use std::sync::Arc;

use crate::allocator::Options;
use crate::config::Config;
use crate::federation::Registry;
use crate::policy::Policies;

/// A [`Config`], and the choices that no reload changes. A plain config converts to one.
#[derive(Clone, Debug)]
pub struct Setup {
    pub(crate) config: Arc<Config>,
    pub(crate) options: Options,
    pub(crate) resolvers: Registry,
    /// False if the host works out its workers' orders from the records, so nodes issue no commands.
    pub(crate) commands: bool,
}

impl Setup {
    /// Only the built-in policies and resolver, no records, and sub-cluster 0.
    pub fn new(config: impl Into<Arc<Config>>) -> Self {
        Self {
            config: config.into(),
            options: Options::default(),
            resolvers: Registry::default(),
            commands: true,
        }
    }

    /// The host's own policies, for the config to name.
    pub fn policies(mut self, policies: Policies) -> Self {
        self.options.policies = policies;
        self
    }

    /// The resolver classes that the config may name. Only an [`Engine`](crate::Engine) builds one.
    pub fn resolvers(mut self, resolvers: Registry) -> Self {
        self.resolvers = resolvers;
        self
    }

    /// Makes a [`Scheduler`](super::Scheduler) keep its records until the host takes them.
    pub fn records(mut self) -> Self {
        self.options.records = true;
        self
    }

    /// Checks the scheduler's promises after each step, and panics if one is broken. Each step then
    /// takes time in proportion to the whole cluster, so this is for tests.
    pub fn check_promises(mut self) -> Self {
        self.options.check = true;
        self
    }

    /// The first part of every container id, which keeps the ids of several schedulers apart.
    pub fn sub_cluster(mut self, number: u32) -> Self {
        self.options.sub_cluster = number;
        self
    }
}

impl From<Config> for Setup {
    fn from(config: Config) -> Self {
        Self::new(config)
    }
}
