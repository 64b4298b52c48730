//! One model for each thing that a reader of the resolver can count on. In all of them, version
//! `n` puts the node and its rack in sub-cluster `sn`.

use loom::sync::atomic::Ordering;
use loom::thread;

use crate::federation::published::Snapshot;
use crate::federation::resolver::Input;
use crate::harness::{Writer, explore};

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

/// loom cannot see other primitives, so a model over them would pass whatever they did.
#[test]
fn the_included_files_share_only_through_crate_sync() {
    let files = [
        include_str!("../../src/federation/published.rs"),
        include_str!("../../src/federation/resolver.rs"),
        include_str!("../../src/federation/table.rs"),
    ];
    for unseen in ["std::sync", "sync::atomic", "parking_lot", "crossbeam", "tokio", "static "] {
        assert!(files.iter().all(|file| !file.contains(unseen)), "{unseen} hides from loom");
    }
}
