//! The primitives of code that loom checks. `loom-tests` compiles that code against a module of
//! the same name and signatures, whose every operation loom can see.

pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use parking_lot::{Mutex, RwLock};
pub(crate) use tokio::sync::{Notify, Semaphore, SetOnce, oneshot};
pub(crate) use tokio::task::coop::unconstrained;
