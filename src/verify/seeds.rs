//! Runs a test over many seeds, and says how to replay one that fails.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::faults::{MOST_TURNS, play};
use super::generate::ERASERS;
use super::world::Watch;
use crate::model::{EndCause, EventKind};

/// How many failures are listed before a run gives up.
const MOST_FAILURES: usize = 200;

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, not a whole number")))
}

/// The seeds that the environment names, or else the first `usual`.
pub(super) fn chosen(usual: u64) -> Range<u64> {
    let (first, count) = (variable("FAIRWEAVE_SEED"), variable("FAIRWEAVE_SEEDS"));
    let count = count.unwrap_or(if first.is_some() { 1 } else { usual });
    first.unwrap_or(0)..first.unwrap_or(0) + count
}

/// The message of the panic, if there is one.
pub(super) fn failure(test: impl FnOnce()) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(test)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str);
    Some(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").into())
}

thread_local! {
    /// Under `FAIRWEAVE_DIGEST`, a hash of all that the running seed has stored and told.
    static DIGEST: RefCell<Option<DefaultHasher>> = const { RefCell::new(None) };
}

/// Adds a record or an event to the seed's digest. A change that keeps behaviour keeps every digest.
pub(super) fn digest(output: &impl Debug) {
    DIGEST.with_borrow_mut(|digest| {
        digest.iter_mut().for_each(|digest| format!("{output:?}").hash(digest))
    });
}

/// Fails with a line for each seed that `test` fails on.
pub(super) fn try_all(name: &str, seeds: Range<u64>, mut test: impl FnMut(u64)) {
    let line = |seed| {
        DIGEST.set(variable("FAIRWEAVE_DIGEST").map(|_| DefaultHasher::new()));
        let why = failure(|| test(seed));
        DIGEST.take().inspect(|digest| println!("digest {name} {seed} {:x}", digest.finish()));
        let why: String = why?.replace('\n', " ").chars().take(200).collect();
        Some(format!("FAIRWEAVE_SEED={seed} cargo test --lib {name}  # {why}"))
    };
    let failures: Vec<_> = seeds.filter_map(line).take(MOST_FAILURES).collect();
    assert!(failures.is_empty(), "to replay:\n{}", failures.join("\n"));
}

/// Leaves out every turn and setting that the failure does not need, and prints what remains.
/// `play` takes the choices to leave out, and whether to print each step.
pub(super) fn shrink(choices: u64, play: impl Fn(&BTreeSet<u64>, bool)) {
    let kind = |skipped: &BTreeSet<u64>| {
        let why = failure(|| play(skipped, false))?;
        Some(why.chars().filter(|letter| !letter.is_numeric()).take(24).collect::<String>())
    };
    let mut skipped = BTreeSet::new();
    let Some(wanted) = kind(&skipped) else { return };
    for turn in (0..choices).rev().cycle().take(3 * choices as usize) {
        if skipped.insert(turn) && kind(&skipped).as_ref() != Some(&wanted) {
            skipped.remove(&turn);
        }
    }
    println!("The shortest run that fails in the same way:");
    play(&skipped, true);
}

#[test]
fn no_master_is_evicted_for_an_ask_that_will_not_wait() {
    play(89_270, &BTreeSet::new(), Watch { promises: true, ..Watch::default() });
}

#[test]
fn the_promises_hold_under_faults() {
    let (seeds, whole) = (chosen(300), BTreeSet::new());
    if seeds.end - seeds.start == 1 {
        shrink(MOST_TURNS + ERASERS.len() as u64, |skipped, trace| {
            play(seeds.start, skipped, Watch { promises: true, trace, ..Watch::default() });
        });
    }
    let mut causes = std::collections::HashMap::<_, u64>::new();
    try_all("under_faults", seeds.clone(), |seed| {
        let first = play(seed, &whole, Watch { promises: true, ..Watch::default() });
        if seed % 4 == 0 {
            // Its hash maps have other keys, and no checker reads it.
            let second = play(seed, &whole, Watch::default());
            let same = first.log == second.log
                && first.host.events == second.host.events
                && first.host.replies == second.host.replies;
            assert!(same, "promise 7 is broken: the same inputs give other outputs");
        }
        for event in &first.host.events {
            if let EventKind::Ended { cause, .. } = event.kind {
                *causes.entry(cause).or_default() += 1;
            }
        }
    });
    println!("containers that ended: {causes:?}");
    if seeds.end - seeds.start >= 300 {
        for cause in
            [EndCause::Exited, EndCause::Preempted, EndCause::NodeLost, EndCause::GangBroken]
        {
            assert!(causes.contains_key(&cause), "no container of any seed ends as {cause:?}");
        }
    }
}

#[test]
fn the_seeds_that_found_rare_faults_pass() {
    for seed in [18_987, 48_990, 55_212, 73_012, 118_711, 183_997, 188_994] {
        play(seed, &BTreeSet::new(), Watch { promises: true, ..Watch::default() });
    }
}
