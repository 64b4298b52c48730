//! Short stories about who gets what, each run under the checker of the promises.

mod admission;
mod cluster;
mod fair_time;
mod gangs;
mod hosts;
mod labels;
mod orderings;
mod packing;
mod preemption;
mod priorities;
mod progress;
mod reservations;
