//! The actors, their threads and the handles that a host holds.

mod resolver;

pub use resolver::Federation;
