//! What all models use: a guard against empty proofs, and ways to run a future under loom.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};

/// Runs `model` in every interleaving, and requires that its results are exactly `outcomes`. A
/// model whose threads never raced would give only one of them.
pub(crate) fn explore<T: Debug + Ord + Send + 'static>(outcomes: &[T], model: fn() -> T) {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    let mut builder = loom::model::Builder::new();
    // loom counts reaching a bound as a pass, so the environment may set none.
    (builder.max_duration, builder.max_permutations, builder.preemption_bound) = (None, None, None);
    builder.check(move || {
        let outcome = model();
        record.lock().unwrap().insert(outcome);
    });
    assert!(outcomes.len() > 1, "one outcome shows no race");
    assert_eq!(seen.lock().unwrap().iter().collect::<Vec<_>>(), Vec::from_iter(outcomes));
}

/// Runs a future on this thread. If its wake-up is lost, loom reports a deadlock.
pub(crate) fn block_on<F: Future>(work: F) -> F::Output {
    let (mut work, wakeup) = (pin!(work), Arc::new(Wakeup(loom::sync::Notify::new())));
    let waker = Waker::from(wakeup.clone());
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => wakeup.0.wait(),
        }
    }
}

struct Wakeup(loom::sync::Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Polls a future once and drops it, as a caller does whose time is up.
pub(crate) fn poll_once<F: Future>(work: F) -> Poll<F::Output> {
    pin!(work).poll(&mut Context::from_waker(Waker::noop()))
}

/// loom cannot see other primitives, so a model over them would pass whatever they did.
#[test]
fn the_included_files_share_only_through_crate_sync() {
    let files = [
        include_str!("../../src/engine/ask_ids.rs"),
        include_str!("../../src/engine/backpressure.rs"),
        include_str!("../../src/engine/dropped.rs"),
        include_str!("../../src/engine/halt.rs"),
        include_str!("../../src/engine/intake.rs"),
        include_str!("../../src/engine/permits.rs"),
        include_str!("../../src/engine/stream.rs"),
        include_str!("../../src/engine/waiters.rs"),
        include_str!("../../src/federation/published.rs"),
        include_str!("../../src/federation/resolver.rs"),
        include_str!("../../src/federation/table.rs"),
    ];
    for unseen in
        ["std::sync", "sync::atomic", "parking_lot", "crossbeam", "tokio", " static ", "\nstatic "]
    {
        assert!(files.iter().all(|file| !file.contains(unseen)), "{unseen} hides from loom");
    }
}
