//! Federation through the public API, with real engines, threads and files.

mod admission;
mod asks;
mod homes;
mod losses;
mod maximums;
mod nodes;
mod operations;
mod resolver;
mod shares;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fairweave::config::ConfigBuilder;
use fairweave::{AppHandle, Ask, Config, Container, EventKind, Router, Setup, Wait};

/// Only a test that has hung ever waits this long.
const HUNG: Duration = Duration::from_secs(60);
const HEARTBEAT: Duration = Duration::from_millis(10);

trait Done: Future + Sized {
    fn done(self) -> Self::Output {
        self.wait_for(HUNG).expect("the call hangs")
    }
}

impl<F: Future> Done for F {}

/// Waits for what the sub-clusters bring about by themselves.
#[track_caller]
fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < HUNG, "it never came about");
        std::thread::sleep(HEARTBEAT / 2);
    }
}

fn config() -> ConfigBuilder {
    Config::builder().other_queues(fairweave::Queue::new()).beat(HEARTBEAT, HUNG * 2)
}

/// Each sub-cluster has one node of so many slots, named after it, in a rack of its own.
fn start(config: ConfigBuilder, sizes: &[(&str, u64)]) -> Router {
    let setup = Setup::new(config.build().unwrap()).check_promises();
    let router = Router::start(setup, sizes.iter().map(|size| size.0)).unwrap();
    add_nodes(&router, sizes);
    router
}

fn add_nodes(router: &Router, sizes: &[(&str, u64)]) {
    for &(name, slots) in sizes {
        let node = fairweave::Node::new([("slots", slots)]).rack(format!("{name}-rack"));
        router.sub_cluster(name).unwrap().add_node(name, node).done().unwrap();
    }
    catch_up(router);
}

/// Waits until every sub-cluster has seen the others as they are now. An app is told that an ask is
/// unschedulable only then.
fn catch_up(router: &Router) {
    for member in router.sub_clusters() {
        if let Ok(app) = router.sub_cluster(&member.name).unwrap().submit("probe").done() {
            app.acquire(Ask::one([("unheard-of", 1)])).done().unwrap_err();
        }
    }
}

fn slots(count: u64) -> Ask {
    Ask::many(count, [("slots", 1)])
}

fn at(router: &Router, home: &str, user: &str) -> AppHandle {
    router.sub_cluster(home).unwrap().submit(user).done().unwrap()
}

/// The app's next grants.
fn grants(app: &AppHandle, count: usize) -> Vec<Container> {
    let events = std::iter::repeat_with(|| app.events().next().done().unwrap().kind);
    let granted =
        |event| if let EventKind::Granted(container) = event { Some(container) } else { None };
    events.filter_map(granted).take(count).collect()
}

fn by_node(grants: &[Container]) -> Vec<(&str, usize)> {
    let mut counts = BTreeMap::new();
    grants.iter().for_each(|grant| *counts.entry(grant.node()).or_default() += 1);
    counts.into_iter().collect()
}

/// Slots in use, and containers that wait, by the sub-clusters' own reports.
fn load(router: &Router) -> (u64, u64) {
    let all = router.sub_clusters();
    (
        all.iter().map(|member| member.used.get("slots")).sum(),
        all.iter().map(|member| member.pending).sum(),
    )
}

#[track_caller]
fn settles_at(router: &Router, used: u64, pending: u64) {
    // A part that is moving is in nobody's report, or in two.
    let reached = || until(|| (load(router) == (used, pending)).then_some(()));
    reached();
    catch_up(router);
    assert_eq!(load(router).0, used);
    reached();
}
