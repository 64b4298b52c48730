//! Share arithmetic and orderings, and the trait for a host's own.

pub(crate) mod bounds;

/// The host's own policies, by name.
#[derive(Clone, Debug, Default)]
pub struct Policies;
