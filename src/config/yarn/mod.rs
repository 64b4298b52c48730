//! Reads Hadoop's files into a [`Config`](super::Config), with Hadoop's defaults.

pub(crate) mod java;
mod properties;
pub(crate) mod xml;

pub(crate) use properties::{Properties, Property};
