//! A cluster scheduler with Hadoop YARN's model.

mod allocator;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod config;
mod engine;
pub mod federation;
mod model;
mod node;
pub mod policy;
mod promises;
mod protocol;
mod queue;
mod scheduler;
#[cfg(feature = "sim")]
pub mod sim;
mod sync;

pub use config::{Config, Queue};
pub use engine::{AppHandle, Engine, Events, Federation, Grant, Wait, Worker};
pub use model::*;
pub use node::Heartbeat;
pub use scheduler::{Reconciled, Scheduler, Setup};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingGuide;
