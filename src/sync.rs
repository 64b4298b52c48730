//! The primitives of code that loom checks. `loom-tests` compiles that code against a module of
//! the same name and signatures, made of loom's types.

pub(crate) use std::sync::Arc;

pub(crate) use parking_lot::RwLock;
