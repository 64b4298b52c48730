//! The engine's files that threads share, and their models. The models stand in for the dispatcher
//! and the allocator, and make the same calls of those files as they do.
#![allow(dead_code, reason = "the models use only a part of the production files")]

#[path = "../../../src/engine/ask_ids.rs"]
mod ask_ids;
#[path = "../../../src/engine/backpressure.rs"]
mod backpressure;
#[path = "../../../src/engine/dropped.rs"]
mod dropped;
#[path = "../../../src/engine/halt.rs"]
mod halt;
#[path = "../../../src/engine/intake.rs"]
mod intake;
#[path = "../../../src/engine/permits.rs"]
mod permits;
#[path = "../../../src/engine/stream.rs"]
mod stream;
#[path = "../../../src/engine/waiters.rs"]
mod waiters;

mod calls;
mod grants;
mod readers;
