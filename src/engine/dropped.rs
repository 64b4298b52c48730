//! The containers of dropped grants, on their way to the allocator's next pass.

use std::mem;

use crate::model::ContainerId;
use crate::sync::Mutex;

/// A drop cannot wait for a permit, and needs none: there are never more of these than grants.
pub(super) struct Dropped {
    containers: Mutex<Vec<ContainerId>>,
    request_pass: Box<dyn Fn() + Send + Sync>,
}

impl Dropped {
    pub(super) fn new(request_pass: impl Fn() + Send + Sync + 'static) -> Self {
        Self { containers: Mutex::new(Vec::new()), request_pass: Box::new(request_pass) }
    }

    /// Adds a container. Only the first since the last pass asks for another pass.
    pub(super) fn push(&self, container: ContainerId) {
        let mut containers = self.containers.lock();
        containers.push(container);
        let first = containers.len() == 1;
        drop(containers);
        if first {
            (self.request_pass)();
        }
    }

    /// Gives a pass all that have come, in place of its empty buffer.
    pub(super) fn take(&self, empty: &mut Vec<ContainerId>) {
        mem::swap(empty, &mut self.containers.lock());
    }
}
