//! One model for each thing that a reader of the resolver can count on. In all of them, version
//! `n` puts the node and its rack in sub-cluster `sn`.

use loom::thread;

use crate::federation::published::{Publisher, Resolver, Snapshot, Task};
use crate::federation::resolver::{Input, ResolverMachine};
use crate::federation::table::Table;
use crate::harness::explore;
use crate::model::Time;
use crate::sync::{Arc, AtomicU64, Ordering};

/// Drives the production machine as the resolver's actor does.
struct Writer {
    machine: ResolverMachine<()>,
    publisher: Publisher,
    load: u64,
    /// The last version that a caller was told of.
    acknowledged: Arc<AtomicU64>,
}

impl Writer {
    /// A writer whose version 1 has `node` and `rack` in sub-cluster `s1`.
    fn started() -> (Self, Resolver) {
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
    fn reload(&mut self, sub_cluster: Option<&str>) {
        self.step(Input::Reload(()));
        self.loaded(self.load, sub_cluster);
    }

    fn loaded(&mut self, load: u64, sub_cluster: Option<&str>) {
        let outcome = sub_cluster.ok_or(()).map(|sub_cluster| {
            let mut builder = Table::builder();
            builder.insert("node", sub_cluster, "rack");
            (builder.build(), ())
        });
        self.step(Input::Loaded { load, outcome });
    }

    fn step(&mut self, input: Input<(), ()>) {
        let mut effects = Vec::new();
        self.machine.handle(Time::ZERO, input, &mut effects);
        self.publisher.apply(effects, |task| match task {
            Task::Load(load) => self.load = load,
            Task::Answer { outcome: Ok((version, ())), .. } => {
                self.acknowledged.store(version, Ordering::Release);
            }
            Task::Answer { outcome: Err(_), .. } => {}
        });
    }
}

/// Asserts that all of a snapshot is of one version, and gives that version.
fn whole(snapshot: &Snapshot) -> u64 {
    let expected = format!("s{}", snapshot.version());
    assert_eq!(snapshot.sub_cluster_of_node("node"), Ok(&*expected));
    assert_eq!(snapshot.sub_clusters_of_rack("rack"), Ok(&[expected].into()));
    snapshot.version()
}

#[test]
fn a_snapshot_never_mixes_versions() {
    explore(&[(1, 1), (1, 2), (2, 1), (2, 2)], || {
        let (mut writer, resolver) = Writer::started();
        let [first, second] = [resolver.clone(), resolver]
            .map(|resolver| thread::spawn(move || whole(&resolver.snapshot())));
        writer.reload(Some("s2"));
        (first.join().unwrap(), second.join().unwrap())
    });
}

#[test]
fn versions_never_go_back() {
    explore(&[(1, 1), (1, 2), (1, 3), (2, 2), (2, 3), (3, 3)], || {
        let (mut writer, resolver) = Writer::started();
        let reader = thread::spawn(move || {
            let (earlier, later) = (resolver.snapshot(), resolver.snapshot());
            assert!(earlier.version() <= later.version(), "the version went back");
            (whole(&earlier), whole(&later))
        });
        writer.reload(Some("s2"));
        writer.step(Input::Reload(()));
        // The first load answers again, late, while the third runs.
        writer.loaded(1, Some("s1"));
        writer.loaded(3, Some("s3"));
        reader.join().unwrap()
    });
}

#[test]
fn an_acknowledged_update_is_visible() {
    explore(&[(1, 1), (1, 2), (2, 2)], || {
        let (mut writer, resolver) = Writer::started();
        let acknowledged = writer.acknowledged.clone();
        let actor = thread::spawn(move || writer.reload(Some("s2")));
        let told = acknowledged.load(Ordering::Acquire);
        let seen = resolver.snapshot().version();
        assert!(seen >= told, "version {told} was acknowledged, but {seen} is visible");
        actor.join().unwrap();
        (told, seen)
    });
}

#[test]
fn a_failed_reload_keeps_the_old_table() {
    explore(&[1, 2], || {
        let (mut writer, resolver) = Writer::started();
        let reader = thread::spawn(move || whole(&resolver.snapshot()));
        writer.reload(None);
        writer.reload(Some("s2"));
        reader.join().unwrap()
    });
}
