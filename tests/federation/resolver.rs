//! The sub-cluster resolver through its public API, with the real actor and real files.

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use crossbeam::channel::{Receiver, Sender, unbounded};
use fairweave::config::Diagnostics;
use fairweave::federation::{
    DEFAULT_CLASS, Loaded, Registry, ResolverError, Table, TableSource, UnknownName,
};
use fairweave::{Config, ResolverHandle};
use tempfile::TempDir;

use crate::Done;

fn start(list: impl AsRef<[u8]>) -> (ResolverHandle, PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("machines");
    fs::write(&path, list).unwrap();
    let config =
        Config::builder().machine_list(&path).resolver_class(DEFAULT_CLASS).build().unwrap();
    (ResolverHandle::start(&config, &Registry::default()).unwrap(), path, folder)
}

fn lines(warnings: &Diagnostics) -> Vec<usize> {
    warnings.iter().filter_map(|warning| warning.place.as_ref()).map(|at| at.line()).collect()
}

fn rack(federation: &ResolverHandle, name: &str) -> Vec<String> {
    federation.resolver().sub_clusters_of_rack(name).unwrap().into_iter().collect()
}

#[test]
fn names_are_trimmed_and_only_sub_clusters_keep_their_case() {
    let (federation, ..) = start(" Alpha , East, R1\nIRIS,west,r1\n");
    assert_eq!(federation.resolver().sub_cluster_of_node("ALPHA").unwrap(), "East");
    assert_eq!(federation.resolver().sub_cluster_of_node("iris").unwrap(), "west");
    assert_eq!(rack(&federation, "R1"), ["East", "west"]);
}

#[test]
fn a_list_as_a_spreadsheet_saves_it_gives_the_same_table() {
    let clean = start("a,east,r1\nb,west,r2").0.resolver().snapshot();
    for list in [
        "\u{feff}Node;Subcluster;Rack\r\na;east;r1\r\n;;\r\nb;west;r2;\r\n",
        "# racks\n\"a\",\"east\",\"r1\"\n\nb\twest\tr2\n",
    ] {
        let (federation, ..) = start(list);
        assert_eq!(*federation.resolver().snapshot(), *clean);
        assert_eq!(federation.start_warnings().worst(), None);
    }
}

#[test]
fn an_unknown_name_is_an_error_and_nodes_are_not_racks() {
    let resolver = start("a,east,r1").0.resolver();
    assert_eq!(resolver.sub_cluster_of_node("r1"), Err(UnknownName::Node("r1".into())));
    assert_eq!(resolver.sub_clusters_of_rack("a"), Err(UnknownName::Rack("a".into())));
}

#[test]
fn skipped_and_conflicting_lines_are_reported_by_number() {
    let (federation, ..) = start("a,east,r1\nb,\nc,east,r1,x\nA,west,r1\nd,,r1\na,west,R1\n");
    assert_eq!(lines(federation.start_warnings()), [2, 3, 4, 5]);
    assert_eq!(federation.resolver().sub_cluster_of_node("a").unwrap(), "west");
    assert_eq!(rack(&federation, "r1"), ["west"]);
}

#[test]
fn columns_in_another_order_and_control_characters_are_not_misread() {
    let (federation, path, _folder) = start("a,east,r1\nb\0,east,r1\nc,\u{1b}[1meast,r1");
    assert_eq!(lines(federation.start_warnings()), [2, 3]);
    fs::write(path, "subcluster,node,rack\neast,a,r1").unwrap();
    let refusal = federation.reload().done().unwrap_err().to_string();
    assert!(refusal.contains(":1: put the columns in the order"), "{refusal}");
}

#[test]
fn a_flood_of_bad_lines_is_counted() {
    let (federation, ..) = start(format!("a,east,r1\n{}", "junk\n".repeat(250)));
    assert_eq!(federation.start_warnings().iter().count(), 101);
    assert!(federation.start_warnings().to_string().contains("150 more lines"));
}

#[tokio::test]
async fn a_reload_leaves_nothing_of_the_old_table() {
    let (federation, path, _folder) = start("a,east,r1\nb,east,r1");
    let before = federation.resolver().snapshot();
    fs::write(path, "a,west,r1").unwrap();
    assert_eq!(federation.reload().await.unwrap().version, 2);
    assert_eq!(rack(&federation, "r1"), ["west"]);
    assert!(federation.resolver().sub_cluster_of_node("b").is_err());
    assert_eq!(before.sub_cluster_of_node("b"), Ok("east"));
}

#[test]
fn a_missing_or_empty_list_fails_a_reload_or_a_start() {
    let (federation, path, _folder) = start("a,east,r1");
    fs::write(&path, "").unwrap();
    assert!(federation.reload().done().unwrap_err().to_string().contains("names no node"));
    fs::remove_file(&path).unwrap();
    assert!(federation.reload().done().unwrap_err().to_string().contains("cannot read"));
    assert_eq!(federation.resolver().snapshot().version(), 1);
    assert_eq!(rack(&federation, "r1"), ["east"]);

    let config = Config::builder().machine_list(&path).build().unwrap();
    let error = ResolverHandle::start(&config, &Registry::default()).unwrap_err();
    assert!(error.to_string().contains(path.to_str().unwrap()));
}

#[test]
fn an_unknown_class_stops_the_start() {
    let config = Config::builder().resolver_class("com.example.Missing").build().unwrap();
    let expected = ResolverError::UnknownClass {
        class: "com.example.Missing".into(),
        known: vec![DEFAULT_CLASS.into()],
    };
    assert_eq!(ResolverHandle::start(&config, &Registry::default()).unwrap_err(), expected);
}

/// Each load waits to be told the node's sub-cluster.
struct Inventory(Mutex<Receiver<&'static str>>);

impl TableSource for Inventory {
    fn load(&self) -> Result<Loaded, Box<dyn Error + Send + Sync>> {
        let sub_cluster = self.0.lock().unwrap().recv()?;
        assert_ne!(sub_cluster, "panic");
        let mut builder = Table::builder();
        builder.insert("a", sub_cluster, "r1");
        Ok(builder.build().into())
    }
}

fn start_inventory() -> (ResolverHandle, Sender<&'static str>, Arc<AtomicUsize>) {
    let (feed, loads) = unbounded();
    let built = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&built);
    let registry = Registry::default().register("inventory", move |_| {
        count.fetch_add(1, Ordering::Relaxed);
        Inventory(Mutex::new(loads.clone()))
    });
    feed.send("east").unwrap();
    let config = Config::builder().resolver_class("inventory").build().unwrap();
    (ResolverHandle::start(&config, &registry).unwrap(), feed, built)
}

#[tokio::test]
async fn readers_go_on_during_a_load_and_a_later_caller_gets_a_later_load() {
    let (federation, feed, built) = start_inventory();
    let (mut first, mut second) = (Box::pin(federation.reload()), Box::pin(federation.reload()));
    for reload in [&mut first, &mut second] {
        assert!(reload.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    assert_eq!(rack(&federation, "r1"), ["east"]);
    feed.send("west").unwrap();
    assert_eq!(first.await.unwrap().version, 2);
    assert_eq!(rack(&federation, "r1"), ["west"]);
    feed.send("north").unwrap();
    assert_eq!(second.await.unwrap().version, 3);
    assert_eq!(built.load(Ordering::Relaxed), 1);
}

#[test]
fn a_source_that_panics_fails_only_that_reload() {
    let (federation, feed, _) = start_inventory();
    feed.send("panic").unwrap();
    assert!(federation.reload().done().unwrap_err().to_string().contains("panicked"));
    feed.send("west").unwrap();
    assert_eq!(federation.reload().done().unwrap().version, 2);
}

#[test]
fn an_edit_is_noticed_and_a_moved_rack_leaves_its_old_sub_cluster() {
    let (federation, path, _folder) = start("a,east,r1");
    fs::write(path, "a,somewhere else,r1").unwrap();
    super::until(|| (rack(&federation, "r1") == ["somewhere else"]).then_some(()));
}
