//! The values that many bodies share.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use crate::model::{self, AskId, ContainerId, Name, Resources};

/// Whole amounts by the name of the resource. `memory` is in MiB.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = BTreeMap<String, u64>, example = json!({"memory": 2048, "vcores": 1}))]
pub(crate) struct Amounts(pub(crate) Resources);

/// A container's id. None is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, pattern = "^container-[0-9]{1,9}-[0-9]{1,9}-[0-9]{1,19}$")]
pub(crate) struct ContainerName(pub(crate) ContainerId);

impl Serialize for ContainerName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for ContainerName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Name::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// Why something waits or was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Reason {
    /// The kind of cause, such as `queue-max`.
    pub(crate) code: String,
    /// The cause and its numbers, for people.
    pub(crate) text: String,
    /// False if only a change of nodes, config or ask can help.
    pub(crate) waiting_helps: bool,
    /// The queue whose limit it is.
    pub(crate) queue: Option<String>,
    /// The setting to change.
    pub(crate) key: Option<String>,
    /// `limit`, `used` and `asked`, if a limit is the cause.
    pub(crate) figures: BTreeMap<String, Amounts>,
}

impl From<&model::Reason> for Reason {
    fn from(reason: &model::Reason) -> Self {
        let model::Reason { code, text, waiting_helps, queue, key, figures } = reason.clone();
        let figures = figures.into_iter().flat_map(|figures| {
            [("limit", figures.limit), ("used", figures.used), ("asked", figures.asked)]
        });
        let figures = figures.map(|(name, amounts)| (name.into(), Amounts(amounts))).collect();
        Self { code: code.as_str().into(), text, waiting_helps, queue, key, figures }
    }
}

/// The id by which a client knows an ask. The master's has none.
pub(crate) fn ask_number(id: AskId) -> Option<u64> {
    (id != AskId::MASTER).then_some(id.0)
}

macro_rules! mirrors {
    ($($(#[$doc:meta])* $type:ident { $($variant:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum $type { $($variant),* }

        impl From<model::$type> for $type {
            fn from(value: model::$type) -> Self {
                match value { $(model::$type::$variant => Self::$variant),* }
            }
        }
    )*};
}

mirrors! {
    /// Why a container ended.
    EndCause { Released, AppEnded, Exited, Preempted, NodeLost, LaunchRefused, GangBroken, Deadlock }
    /// How an app ended. `expired` is for its lifetime or its lease.
    AppEnd { Done, Killed, Expired }
    /// Only a running node takes new containers.
    NodeState { Running, Unhealthy, Draining, Lost }
}

/// A state or kind as JSON spells it.
pub(crate) fn word(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|value| value.as_str().map(Into::into))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_containers_name_is_refused_or_reads_back(
            text in "container(-(0|[1-9][0-9]{0,20}|[+é]1|)){2,4}",
        ) {
            let numbers: Vec<_> = text.split('-').skip(1).collect();
            let small = |digits: &&str| digits.len() < 5 && digits.starts_with(|c: char| c.is_ascii_digit());
            match serde_json::from_value::<ContainerName>(text.as_str().into()) {
                Ok(name) => prop_assert_eq!(&name.0.to_string(), &text),
                Err(_) => prop_assert!(numbers.len() != 3 || !numbers.iter().all(small)),
            }
        }
    }
}
