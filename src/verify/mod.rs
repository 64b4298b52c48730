//! Tests of the production machines as a whole; docs/verification.md says what they prove.
//!
//! A [`world`] holds the machines, their mail and a [`host`]. [`faults`] drives it by a seed, and
//! [`explore`] through every order of delivery. Both check [`agreement`] and end in [`calm`].
//! [`load`] runs whole workloads, for what only shows over time.
//! [`reference`] is a plain allocator for the indexed one to agree with. [`federation`] runs
//! several schedulers as one.

mod agreement;
mod calm;
mod dice;
mod explore;
mod faults;
mod federation;
mod generate;
mod host;
mod load;
mod reference;
mod regressions;
mod seeds;
#[cfg(feature = "store")]
mod storage;
mod world;
