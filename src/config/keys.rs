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
    PriorityAcl { queue: &'a str },
    OtherQueues { queue: &'a str },
    MaxChildren { queue: &'a str },
    Placement,
    LocalityWait,
    ReservedNodes,
}

impl Config {
    /// How this config's file spells `setting`.
    pub(crate) fn key(&self, setting: Setting<'_>) -> String {
        format!("{setting:?}")
    }
}

/// Joins the steps of a TOML key, quoting those that need it.
pub(super) fn toml_path(steps: &[impl AsRef<str>]) -> String {
    let step = |step: &str| {
        let bare = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        match !step.is_empty() && step.bytes().all(bare) {
            true => step.to_owned(),
            false => toml_string(step),
        }
    };
    steps.iter().map(|own| step(own.as_ref())).collect::<Vec<_>>().join(".")
}

/// Quotes text for TOML, on one line.
pub(super) fn toml_string(text: &str) -> String {
    // JSON's escapes are all TOML's too, and TOML needs only this one more.
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}
