//! A cluster scheduler with Hadoop YARN's model.

mod allocator;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod config;
mod model;
pub mod policy;
mod protocol;

pub use config::{Config, Queue};
pub use model::*;
