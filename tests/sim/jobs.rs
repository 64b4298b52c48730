//! Needs, slow starts, pools, repetition and lingering masters.

use fairweave::sim::{AppState, Workload};
use fairweave::{Config, ReasonCode, Time};

use crate::{Run, run};

#[test]
fn a_group_waits_for_all_that_it_needs_and_then_for_its_delay() {
    let run = run(
        9,
        "apps = [{ name = 'a', tasks = [
        { needs = ['x', 'join'], after = 1, resources = ONE, duration = 5 },
        { name = 'join', count = 0, needs = ['y'], resources = ONE },
        { name = 'x', resources = ONE, duration = 10 },
        { name = 'y', resources = ONE, duration = 20 }] }]",
    );
    assert_eq!(run.spans(), [(0, 10), (0, 20), (21, 26)]);
}

#[test]
fn a_slow_start_holds_containers_early_but_works_only_after_its_needs() {
    let run = run(
        3,
        "apps = [{ name = 'a', tasks = [
        { name = 'map', count = 4, resources = ONE, duration = 10 },
        { needs = ['map'], slow_start = 0.5, resources = ONE, duration = 5 }] }]",
    );
    assert_eq!(run.spans(), [(0, 10), (0, 10), (0, 10), (10, 20), (10, 25)]);
}

#[test]
fn early_containers_go_back_when_they_block_the_tasks_that_they_need() {
    let run = run(
        2,
        "apps = [{ name = 'a', tasks = [
            { name = 'map', resources = ONE, duration = 10, nodes = ['n1'] },
            { needs = ['map'], slow_start = 0, count = 2, resources = ONE, duration = 5 }] }]
        events = [{ at = 4, remove_node = 'n1' }]",
    );
    assert_eq!(run.spans(), [(0, 4), (0, 4), (4, 14), (14, 19), (19, 24)]);
}

#[test]
fn a_pool_reuses_containers_and_gives_back_idle_ones_down_to_its_minimum() {
    let run = run(
        9,
        "apps = [{ name = 'a',
        pools = [{ name = 'p', resources = ONE, slots = 2, min = 1, max = 3, idle = 7 }],
        tasks = [{ name = 'x', pool = 'p', count = 12, duration = 10 },
                 { needs = ['x'], after = 30, pool = 'p', count = 3, duration = 10 }] }]",
    );
    assert_eq!(run.spans(), [(0, 27), (0, 27), (0, 60), (50, 60)]);
}

#[test]
fn a_pool_runs_the_tasks_of_a_lost_container_again() {
    let run = run(
        2,
        "apps = [{ name = 'a', pools = [{ name = 'p', resources = ONE, slots = 2 }],
            tasks = [{ pool = 'p', count = 4, duration = 10 }] }]
        events = [{ at = 4, remove_node = 'n1' }]",
    );
    assert_eq!(run.spans(), [(0, 4), (0, 20)]);
}

#[test]
fn a_master_lingers_without_its_pool() {
    let run = run(3, "apps = [{ name = 'a', master = ONE, linger = '1m', pools = [{ name = 'p', resources = ONE }],
            tasks = [{ pool = 'p', duration = 10 }] },
        { name = 'idle', master = ONE, linger = 5 }]");
    assert_eq!(run.spans(), [(0, 5), (0, 10), (0, 70)]);
}

#[test]
fn each_repetition_needs_its_own_stretch_of_another_apps() {
    let run = run(
        9,
        "apps = [
        { name = 'hourly', repeat = { every = 100, times = 4 }, linger = 10 },
        { name = 'paired', repeat = { every = 100, times = 4 }, needs = ['hourly'], linger = 1 },
        { name = 'halves', repeat = { every = 200, times = 2 }, needs = ['hourly'], linger = 1 },
        { name = 'last', needs = ['paired'], linger = 1 },
        { name = 'late', submit = 500, needs = ['hourly-1'], linger = 1 }]",
    );
    let ends = ["paired-2", "halves-1", "halves-2", "last", "late"].map(|name| run.finished(name));
    assert_eq!(ends, [111.0, 111.0, 311.0, 312.0, 501.0]);
}

#[test]
fn an_app_that_needs_a_killed_one_is_rejected_with_that_reason() {
    let run = run(1, "apps = [{ name = 'a' }, { name = 'b', submit = 9, needs = ['a'] }, { name = 'c', needs = ['b'] },
            { name = 'forever' }, { name = 'never', needs = ['forever'] }]
        events = [{ at = 5, kill = 'a' }]");
    let reason = run.app("b").reason.as_ref().unwrap();
    assert_eq!(
        (reason.code, &*reason.text),
        (ReasonCode::NeedsApp, "it needs \"a\", which was killed")
    );
    assert_eq!(
        (run.app("c").state, run.app("c").submitted),
        (AppState::Rejected, Some(Time::from_secs(9)))
    );
    assert_eq!(run.app("never").state, AppState::Unsubmitted);
}

#[test]
fn the_bundled_examples_run_to_their_ends() {
    let config = Config::load("examples/replay").unwrap().config;
    for (name, end) in [("mapreduce", 280), ("pipeline", 84_600), ("spark", 490), ("tez", 450)] {
        let workload = Workload::load(format!("examples/workloads/{name}.toml")).unwrap();
        let outcome = Run::new(config.clone(), workload, None).outcome;
        assert!(outcome.apps.iter().all(|app| app.state == AppState::Finished), "{name}");
        assert_eq!(outcome.time, Time::from_secs(end), "{name}");
    }
}
