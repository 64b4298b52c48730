//! Short stories about who gets what, each run under the checker of the promises.

mod admission;
mod cluster;
mod gangs;
mod labels;
mod orderings;
mod preemption;
mod reservations;
