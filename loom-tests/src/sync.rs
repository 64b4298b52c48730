//! The production `crate::sync`, made of loom's types.

pub(crate) use loom::sync::Arc;
use loom::sync::{RwLockReadGuard, RwLockWriteGuard};

/// loom's lock with parking_lot's signatures.
pub(crate) struct RwLock<T>(loom::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::RwLock::new(value))
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap()
    }
}
