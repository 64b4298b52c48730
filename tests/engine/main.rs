//! The synchronous scheduler and the engine, through the public API.

mod apps;
mod common;
mod grants;
mod lifecycle;
mod mistakes;
mod nodes;
mod reloads;
mod restore;
mod setters;
mod streams;
mod unknown;
mod values;
