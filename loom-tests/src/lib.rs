//! Checks what the threads of the engine and of the resolver share, in every interleaving.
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
#[path = "../../src/model"]
#[allow(dead_code, reason = "the models use only a part of the production files")]
#[allow(unexpected_cfgs, reason = "this crate has none of fairweave's features")]
mod model {
    mod error;
    mod event;
    mod ids;
    mod limits;
    mod reason;
    mod resources;
    mod time;

    pub(crate) use self::{error::*, event::*, ids::*, reason::*, resources::*, time::*};

    pub(crate) type Name = smol_str::SmolStr;
    /// Its order is fixed, as loom must be able to repeat a run.
    pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
}

mod engine;
mod harness;
mod resolver;
mod sync;
