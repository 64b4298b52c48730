//! Where the table of sub-clusters comes from.

use std::path::PathBuf;

use crate::model::Name;

/// The settings of the sub-cluster resolver.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FederationSettings {
    /// `yarn.federation.machine-list`. A reader joins a relative path to the config's folder.
    pub(crate) machine_list: Option<PathBuf>,
    /// `yarn.federation.subcluster-resolver.class`; `None` for the built-in one.
    pub(crate) resolver_class: Option<Name>,
}
