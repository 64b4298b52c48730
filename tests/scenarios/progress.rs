//! Promise 8: masters leave room for tasks, and a deadlock is broken.

use fairweave::config::ConfigBuilder;
use fairweave::{App, Ask, Config, EndCause, Queue, ReasonCode};

use crate::cluster::{Cluster, slots};

const JOBS: [&str; 4] = ["a", "b", "c", "d"];

/// Submits apps with masters of this size to one leaf, and schedules.
fn submit(cluster: &mut Cluster, names: &[&str], master: u64) {
    for name in names {
        cluster.submit(name, App::new("ann").master(slots(master)));
    }
    cluster.schedule();
}

fn gang(size: u32) -> Ask {
    Ask::many(size.into(), slots(1)).gang(size)
}

/// Eight slots, as a cluster or as a maximum.
fn eight_slots() -> [Cluster; 2] {
    let capped = Config::builder().other_queues(Queue::new().max(slots(8)));
    [
        Cluster::new(Config::builder()).nodes("n", 2, slots(4)),
        Cluster::new(capped).nodes("n", 9, slots(4)),
    ]
}

#[test]
fn masters_leave_room_for_apps_that_have_not_said_what_they_need() {
    for mut cluster in eight_slots() {
        submit(&mut cluster, &JOBS, 2);
        assert_eq!(cluster.held(JOBS), [1, 1, 0, 0]);
        assert_eq!(cluster.why("c"), ReasonCode::RoomForTasks);
        // Apps that never ask for anything are not waited for for ever.
        cluster.wait(120);
        assert_eq!(cluster.held(JOBS), [1, 1, 1, 1]);
    }
}

#[test]
fn apps_whose_masters_and_tasks_all_fit_run_side_by_side() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(16));
    submit(&mut cluster, &JOBS, 3);
    JOBS.iter().for_each(|app| _ = cluster.run(app, Ask::one(slots(1))));
    assert_eq!(cluster.held(JOBS), [2, 2, 2, 2]);
}

#[test]
fn no_master_takes_the_last_place_for_a_gang() {
    for mut cluster in eight_slots() {
        submit(&mut cluster, &["a"], 1);
        cluster.run("a", gang(6));
        submit(&mut cluster, &["b", "c"], 1);
        // The gang has run, and may be asked for again.
        (0..6).for_each(|_| cluster.release_task("a"));
        assert_eq!(cluster.held(["a", "b", "c"]), [1, 1, 0]);
        assert!(
            cluster.reason("c").text.contains("for a, which needs 6 containers"),
            "{}",
            cluster.reason("c")
        );
    }
}

#[test]
fn a_master_goes_where_it_leaves_a_large_task_its_node() {
    let mut cluster = Cluster::new(Config::builder().pack(false)).nodes("big", 1, slots(8)).nodes(
        "small",
        1,
        slots(4),
    );
    cluster.submit("a", App::new("ann").master(slots(1)));
    cluster.run("a", Ask::one(slots(8)));
    cluster.release_task("a");
    submit(&mut cluster, &["b"], 1);
    assert_eq!([cluster.places("a"), cluster.places("b")], [["small1"], ["small1"]]);
}

#[test]
fn a_deadlock_is_broken_by_evicting_the_fewest_and_newest_masters() {
    for mut cluster in eight_slots() {
        submit(&mut cluster, &JOBS, 1);
        JOBS.iter().for_each(|app| _ = cluster.run(app, gang(6)));
        assert_eq!(cluster.held(JOBS), [1, 1, 1, 1]);
        cluster.wait(5);
        assert_eq!((cluster.held(JOBS), cluster.ended_by(EndCause::Deadlock)), ([7, 1, 0, 0], 2));
        for app in JOBS {
            assert_eq!(cluster.held([app]), [7]);
            cluster.finish(app);
        }
        assert_eq!(cluster.ended_by(EndCause::Deadlock), 2);
    }
}

#[test]
fn an_evicted_master_says_whom_it_made_way_for() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    submit(&mut cluster, &["a", "b"], 1);
    cluster.run("other", Ask::one(slots(1)));
    ["a", "b"].iter().for_each(|app| _ = cluster.run(app, gang(3)));
    cluster.wait(60);
    let reason = cluster.reason("b");
    assert!(reason.code == ReasonCode::Deadlock && reason.text.contains("kept out a,"), "{reason}");
    cluster.release("other", 1);
    assert_eq!(cluster.held(["a", "b"]), [4, 0]);
}

#[test]
fn no_master_is_evicted_while_its_app_can_finish_or_a_setting_forbids_it() {
    let exempt = Config::builder().root(|root| root.preemptable(false));
    let cases: [(ConfigBuilder, u32); 3] =
        [(Config::builder(), 1), (exempt, 3), (Config::builder().hadoop_rules(true), 3)];
    for (config, second) in cases {
        let mut cluster = Cluster::new(config).nodes("n", 1, slots(4));
        submit(&mut cluster, &["a", "b"], 1);
        cluster.run("a", gang(3));
        cluster.run("b", gang(second));
        cluster.wait(1000);
        assert_eq!((cluster.held(["a"]), cluster.ended_by(EndCause::Deadlock)), ([1], 0));
    }
}

#[test]
fn the_master_of_an_app_that_can_never_run_makes_way_for_one_that_can() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    submit(&mut cluster, &["hopeless"], 3);
    cluster.run("hopeless", Ask::one([("gpus", 1)]));
    cluster.run("other", Ask::one(slots(2)));
    cluster.wait(1000);
    assert_eq!(
        (cluster.held(["hopeless", "other"]), cluster.ended_by(EndCause::Deadlock)),
        ([0, 1], 1)
    );
}

#[test]
fn masters_do_not_fill_their_users_limit() {
    let leaf = Queue::new().guarantee(slots(2)).user_limit(100.0, Some(1.0));
    let mut cluster =
        Cluster::new(Config::builder().queue("default", leaf)).nodes("n", 1, slots(20));
    submit(&mut cluster, &JOBS, 1);
    cluster.run("a", Ask::one(slots(1)));
    assert_eq!(cluster.held(JOBS), [2, 1, 0, 0]);
}

#[test]
fn no_place_is_kept_for_a_task_that_its_own_master_shuts_out_of_the_user_limit() {
    let leaf = Queue::new().guarantee(slots(1)).user_limit(100.0, Some(1.0));
    let config = Config::builder().queue("small", leaf).queue("default", Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(4));
    cluster.submit("shut out", App::new("bob").queue("small").master(slots(2)));
    cluster.run("shut out", Ask::one(slots(2)));
    assert_eq!(cluster.why("shut out"), ReasonCode::UserLimit);
    submit(&mut cluster, &["a"], 1);
    cluster.run("a", Ask::one(slots(1)));
    assert_eq!(cluster.held(["shut out", "a"]), [1, 2]);
}

#[test]
fn a_master_that_is_more_than_its_users_even_part_still_gets_its_task() {
    let config = Config::builder().queue("default", Queue::new().user_limit(25.0, None));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(4));
    submit(&mut cluster, &["a"], 2);
    cluster.run("a", Ask::many(2, slots(2)));
    cluster.submit("b", App::new("bob").master(slots(1)));
    cluster.release_task("a");
    assert_eq!(cluster.held(["a", "b"]), [2, 0]);
}

#[test]
fn where_apps_end_without_asking_masters_leave_room_for_one_task_in_all() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(4));
    submit(&mut cluster, &["first", "a"], 1);
    cluster.finish("first");
    submit(&mut cluster, &JOBS[1..], 1);
    assert_eq!(cluster.held(JOBS), [1, 1, 1, 0]);
}
