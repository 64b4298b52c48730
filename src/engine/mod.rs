//! The actors, their threads and the handles that a host holds.
//!
//! Nothing here makes a scheduling decision. A call takes permits at the [`intake`], and the
//! [`dispatcher`] carries it to one of the [`actors`]. It reaches the allocator in a batch
//! ([`passes`]), and its events come back the same way to the [`subscribers`].
//!
//! The files come in the layers that ARCHITECTURE.md lists, and no imports form a circle. Import a
//! name from the file that defines it.

// What threads share. loom checks these files, so they synchronize only through `crate::sync`.
mod ask_ids;
mod backpressure;
mod dropped;
mod halt;
mod intake;
mod permits;
mod stream;
mod waiters;

// Other parts that know of no actor of the engine.
mod clock;
mod gauges;
mod mail;
mod resolver;
mod shared;
mod state_watcher;
mod status_cache;
mod tenants;
mod wait;

// The actors and the dispatcher.
mod actors;
mod batches;
mod dispatcher;
mod orphans;
mod shell;
mod subscribers;
mod worker_channel;

// What sends to the dispatcher, and the start of the threads.
mod client;
mod guards;
mod member;
mod ownership;
mod passes;
mod start;
mod task;

// The handles.
mod acquiring;
mod admission;
mod app;
mod events;
mod grant;
mod handle;
#[cfg(feature = "store")]
mod hosted;
mod lifecycle;
mod router;
mod worker;

pub use app::AppHandle;
#[cfg(feature = "server")]
pub(crate) use ask_ids::check_id;
#[cfg(feature = "server")]
pub(crate) use backpressure::{PauseHandle, is_behind};
#[cfg(feature = "server")]
pub(crate) use dispatcher::Transport;
pub use events::Events;
pub use grant::Grant;
pub use handle::Engine;
#[cfg(feature = "server")]
pub(crate) use member::Inbox;
#[cfg(feature = "store")]
pub(crate) use member::Joining;
pub use resolver::ResolverHandle;
pub use router::Router;
#[cfg(feature = "server")]
pub(crate) use state_watcher::{FederationSnapshot, StateWatcher};
pub use wait::Wait;
pub use worker::Worker;
