//! Several schedulers as one federation, on a virtual clock.
//!
//! A [`fleet`] holds each [`site`] with its records, the batches between them and their state
//! [`store`]. [`faults`] drives it by a seed and ends in [`calm`], while [`tenants`] and [`maximums`]
//! keep books of their own, and [`nodes`] move between sites. [`shares`] and [`scale`] run sites
//! beside one big cluster, and [`progress`] has apps wait for each other's masters.

mod calm;
mod faults;
mod fleet;
mod maximums;
mod nodes;
mod progress;
mod regressions;
mod scale;
mod shares;
mod site;
mod store;
mod tenants;
