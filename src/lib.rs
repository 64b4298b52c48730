//! A cluster scheduler with Hadoop YARN's model.

mod allocator;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod config;
mod engine;
pub mod federation;
mod model;
pub mod policy;
mod protocol;
mod sync;

pub use config::{Config, Queue};
pub use engine::Federation;
pub use model::*;
