//! The parts that the handles and the threads of one engine have in common.

use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use parking_lot::RwLock;

use super::ask_ids::AskIds;
use super::backpressure::PauseHandle;
use super::clock::Clock;
use super::dropped::Dropped;
use super::halt::Halt;
use super::intake::Intake;
use super::mail::{AllocatorAddress, AllocatorMail};
use crate::config::Config;
use crate::model::Error;
use crate::protocol::{Outbox, ToAllocator};

/// Asks and calls that are on their way to the allocator. A few passes' worth keeps it busy.
const CALL_PERMITS: u32 = 8192;
/// Releases and heartbeats that are on their way.
const RELEASE_PERMITS: u32 = 65_536;
const SPARE_OUTBOXES: usize = 4;

pub(super) struct Shared {
    pub(super) clock: Clock,
    /// Set it through [`Shared::halt_with`], which also closes the intake.
    pub(super) halt: Arc<Halt>,
    pub(super) intake: Arc<Intake>,
    pub(super) ask_ids: AskIds,
    pub(super) allocator: AllocatorAddress,
    pub(super) dropped: Dropped,
    pub(super) pause: PauseHandle,
    /// Emptied outboxes that wait for the next pass.
    pub(super) spare: ArrayQueue<Outbox>,
    config: RwLock<Arc<Config>>,
}

impl Shared {
    pub(super) fn new(
        clock: Clock,
        ask_ids: AskIds,
        allocator: AllocatorAddress,
        config: Arc<Config>,
    ) -> Self {
        let halt = Arc::new(Halt::new());
        let (for_drops, for_pauses) = (allocator.clone(), allocator.clone());
        Self {
            clock,
            intake: Arc::new(Intake::new(halt.clone(), CALL_PERMITS, RELEASE_PERMITS)),
            halt,
            ask_ids,
            allocator,
            dropped: Dropped::new(move || for_drops.send(AllocatorMail::Wake)),
            pause: PauseHandle::new(move |app, paused| {
                for_pauses.send(AllocatorMail::Message(ToAllocator::Pause { app, paused }));
            }),
            spare: ArrayQueue::new(SPARE_OUTBOXES),
            config: RwLock::new(config),
        }
    }

    /// The config that the allocator has.
    pub(super) fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    pub(super) fn set_config(&self, config: Arc<Config>) {
        *self.config.write() = config;
    }

    /// Stops the engine at once. The first cause is the one that callers get.
    pub(super) fn halt_with(&self, cause: Error) {
        if self.intake.halt(cause.clone()) {
            match cause {
                Error::Stopped => tracing::info!("the engine stopped"),
                error => tracing::error!(%error),
            }
        }
    }
}
