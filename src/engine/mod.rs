//! The actors, their threads and the handles that a host holds.
//!
//! Nothing here makes a scheduling decision. A call passes the bounded intake ([`shared`]), is
//! carried to its actor ([`post`], [`actors`]), reaches the allocator in a batch ([`passes`]), and
//! its events come back the same way ([`routes`]).

mod actors;
mod app;
mod claims;
mod events;
mod grant;
mod handle;
#[cfg(feature = "store")]
mod hosted;
mod member;
mod ownership;
mod passes;
mod post;
mod resolver;
mod router;
mod routes;
mod shared;
mod shell;
mod start;
mod state_watcher;
mod wait;
mod worker;

pub use app::AppHandle;
#[cfg(feature = "server")]
pub(crate) use app::check_id;
pub use events::Events;
pub use grant::Grant;
pub use handle::Engine;
#[cfg(feature = "store")]
pub(crate) use hosted::Brake;
#[cfg(feature = "store")]
pub(crate) use member::Joining;
#[cfg(feature = "server")]
pub(crate) use member::{Inbox, Transport};
pub use resolver::ResolverHandle;
pub use router::Router;
#[cfg(feature = "server")]
pub(crate) use state_watcher::FederationSnapshot;
pub(crate) use state_watcher::StateWatcher;
pub use wait::Wait;
pub use worker::Worker;
