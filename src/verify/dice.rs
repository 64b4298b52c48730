//! Random choices. A seed must mean the same on every machine and after every upgrade, since the
//! regressions name seeds. So they take only raw numbers from the generator.

use std::time::Duration;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

#[derive(Clone)]
pub(super) struct Dice(SplitMix64);

impl Dice {
    /// One of a seed's independent streams.
    pub(super) fn new(seed: u64, stream: u64) -> Self {
        let mix = |seed| SplitMix64::seed_from_u64(seed).next_u64();
        Self(SplitMix64::seed_from_u64(mix(mix(seed) ^ stream)))
    }

    fn next(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// From `least` to `most`, both included.
    pub(super) fn roll(&mut self, least: u64, most: u64) -> u64 {
        least + self.next() % (most - least + 1)
    }

    pub(super) fn one_in(&mut self, odds: u64) -> bool {
        self.next().is_multiple_of(odds)
    }

    pub(super) fn maybe<T>(&mut self, odds: u64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.one_in(odds).then(|| make(self))
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.next() as usize % choices.len()]
    }

    /// `None` if there is nothing to choose from.
    pub(super) fn among<T>(&mut self, mut choices: impl Iterator<Item = T> + Clone) -> Option<T> {
        let at = (self.next() as usize).checked_rem(choices.clone().count())?;
        choices.nth(at)
    }

    pub(super) fn seconds(&mut self, least: u64, most: u64) -> Duration {
        Duration::from_secs(self.roll(least, most))
    }
}

#[test]
fn a_seed_keeps_its_numbers() {
    let mut dice = Dice::new(7, 1);
    assert_eq!([(); 3].map(|()| dice.roll(0, 999_999)), [684_972, 892_859, 832_416]);
}
