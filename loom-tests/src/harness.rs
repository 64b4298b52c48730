//! A writer that drives the production machine as the actor does, and a guard against empty proofs.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Mutex;

use loom::sync::atomic::{AtomicU64, Ordering};

use crate::federation::published::{Errand, Publisher, Resolver};
use crate::federation::resolver::{Input, ResolverMachine};
use crate::federation::table::Table;
use crate::model::Time;
use crate::sync::Arc;

/// Runs `model` in every interleaving, and requires that its results are exactly `outcomes`. A
/// model whose threads never raced would give only one of them.
pub(crate) fn explore<T: Debug + Ord + Send + 'static>(outcomes: &[T], model: fn() -> T) {
    let seen = std::sync::Arc::new(Mutex::new(BTreeSet::new()));
    let record = std::sync::Arc::clone(&seen);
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

pub(crate) struct Writer {
    machine: ResolverMachine<()>,
    publisher: Publisher,
    load: u64,
    /// The last version that a caller was told of.
    pub(crate) acknowledged: Arc<AtomicU64>,
}

impl Writer {
    /// A writer whose version 1 has `node` and `rack` in sub-cluster `s1`.
    pub(crate) fn started() -> (Self, Resolver) {
        let mut writer = Self {
            machine: ResolverMachine::new(),
            publisher: Publisher::new(),
            load: 0,
            acknowledged: Arc::new(AtomicU64::new(0)),
        };
        writer.reload(Some("s1"));
        let resolver = writer.publisher.resolver();
        (writer, resolver)
    }

    /// A whole reload, which moves the node and its rack to a sub-cluster, or fails.
    pub(crate) fn reload(&mut self, sub_cluster: Option<&str>) {
        self.step(Input::Reload(()));
        self.loaded(self.load, sub_cluster);
    }

    pub(crate) fn loaded(&mut self, load: u64, sub_cluster: Option<&str>) {
        let outcome = sub_cluster.ok_or(()).map(|sub_cluster| {
            let mut builder = Table::builder();
            builder.insert("node", sub_cluster, "rack");
            (builder.build(), ())
        });
        self.step(Input::Loaded { load, outcome });
    }

    pub(crate) fn step(&mut self, input: Input<(), ()>) {
        let mut effects = Vec::new();
        self.machine.handle(Time::ZERO, input, &mut effects);
        self.publisher.apply(effects, |errand| match errand {
            Errand::Load(load) => self.load = load,
            Errand::Answer { outcome: Ok((version, ())), .. } => {
                self.acknowledged.store(version, Ordering::Release);
            }
            Errand::Answer { outcome: Err(_), .. } => {}
        });
    }
}
