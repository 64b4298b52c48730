//! Checks the resolver's reader guarantees in every interleaving of a writer and its readers.
//!
//! The production files are compiled here under their own module names, against a `crate::sync`
//! made of loom's types.
#![cfg(test)]

#[path = "../../src/federation"]
#[allow(dead_code, reason = "the models use only a part of the production files")]
mod federation {
    pub(crate) mod published;
    pub(crate) mod resolver;
    pub(crate) mod table;
}
#[path = "../../src/model/time.rs"]
#[allow(dead_code, reason = "the models use only a part of the production files")]
mod model;

mod guarantees;
mod harness;
mod sync;
