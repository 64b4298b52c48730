//! The name that each file format gives to a setting, so that a reason can point at it.

use super::Config;

/// The format that a config was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[default]
    Native,
    Fair,
    Capacity,
}

/// A setting that can make an app wait or be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting<'a> {
    Max { queue: &'a str, label: &'a str },
    Labels { queue: &'a str },
    MaxApps { queue: &'a str },
    ClusterMaxApps,
    MaxRunningApps { queue: &'a str },
    UserMaxRunningApps { user: &'a str },
    MaxAllocation { queue: &'a str },
    ClusterMaxAllocation { resource: &'a str },
    MasterShare { queue: &'a str },
    UserLimitFactor { queue: &'a str },
    UserMinPercent { queue: &'a str },
    Stopped { queue: &'a str },
    SubmitAcl { queue: &'a str },
    LocalityWait,
    ReservedNodes,
}

impl Config {
    /// How this config's file spells `setting`.
    pub(crate) fn key(&self, setting: Setting<'_>) -> String {
        format!("{setting:?}")
    }
}
