//! Promise 9: fair use over time, where grants are too coarse for fair shares of the moment.

use fairweave::config::Amount;
use fairweave::record::Saved;
use fairweave::{App, Ask, AskId, Config, EventKind, Queue, Scheduler, Setup, Time};

use crate::cluster::{Cluster, seconds, slots};

fn endless() -> Ask {
    Ask::many(1 << 30, slots(1))
}

#[test]
fn six_tenants_take_turns_at_four_slots_by_weight() {
    let config = Config::builder().queue("a", Queue::new().weight(5.0)).other_queues(Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(4));
    let tenants = ["a", "b", "c", "d", "e", "f"];
    tenants.iter().for_each(|tenant| _ = cluster.ask(tenant, endless()));
    assert_eq!(cluster.rounds(50, tenants), [100, 20, 20, 20, 20, 20]);
}

#[test]
fn idling_earns_nothing_and_room_that_nobody_wanted_costs_nothing() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(1));
    cluster.submit("idle", App::tenant("idle"));
    cluster.run("busy", endless());
    cluster.rounds(100, ["busy"]);
    cluster.wait(1000);
    cluster.run("idle", endless());
    let [busy, idle] = cluster.rounds(20, ["busy", "idle"]);
    assert!(busy.abs_diff(idle) <= 2, "{busy} and {idle}");
}

#[test]
fn a_tenant_that_waits_for_other_room_puts_nobody_in_debt() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, [("slots", 1), ("gpus", 1)]);
    cluster.run("holder", Ask::one([("gpus", 1)]));
    cluster.run("waiter", Ask::one([("gpus", 1)]));
    cluster.run("busy", endless());
    cluster.rounds(100, ["busy"]);
    cluster.run("late", endless());
    let [busy, late] = cluster.rounds(20, ["busy", "late"]);
    assert!(busy.abs_diff(late) <= 2, "{busy} and {late}");
}

#[test]
fn lag_never_puts_a_tenant_more_than_one_grant_ahead() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(20));
    cluster.run("early", endless());
    cluster.run("late", endless());
    cluster.wait(3600);
    cluster.rounds(1, ["early"]);
    assert_eq!(cluster.held(["early", "late"]), [10, 10]);
}

#[test]
fn turns_go_on_across_reloads() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(1));
    let (tenants, mut counts) = (["a", "b", "c"], [0; 3]);
    tenants.iter().for_each(|tenant| _ = cluster.ask(tenant, endless()));
    for _ in 0..12 {
        let round = cluster.rounds(1, tenants);
        counts = [0, 1, 2].map(|at| counts[at] + round[at]);
        cluster.scheduler.reload(Config::default()).unwrap();
    }
    assert_eq!(counts, [4, 4, 4]);
}

#[test]
fn turns_go_on_across_restarts() {
    // Three tenants, and then three apps of one tenant, share a slot. The first has tasks four times as long.
    for tenants in [["a", "b", "c"], ["a"; 3]] {
        let setup = || Setup::new(Config::default()).records();
        let (mut scheduler, mut saved) = (Scheduler::new(setup()).unwrap(), Saved::default());
        scheduler.add_node("n", slots(1)).unwrap();
        let apps = tenants.map(|tenant| scheduler.submit(tenant).unwrap());
        apps.iter().for_each(|&app| scheduler.ask(app, AskId(0), endless()).unwrap());
        let (mut now, mut held) = (0, [0_u64; 3]);
        while now < 1200 {
            scheduler.schedule(Time::from_secs(now));
            let grant = scheduler.events().find_map(|event| match event.kind {
                EventKind::Granted(container) => Some((event.app, container.id())),
                _ => None,
            });
            let (app, container) = grant.unwrap();
            let at = apps.iter().position(|&other| other == app).unwrap();
            let run = if at == 0 { 40 } else { 10 };
            saved.extend(scheduler.take_records());
            scheduler =
                Scheduler::restore(setup(), &saved, Time::from_secs(now + run / 2)).unwrap();
            (now, held[at]) = (now + run, held[at] + run);
            scheduler.set_time(Time::from_secs(now));
            scheduler.release(container);
        }
        assert!(held.iter().all(|held| held.abs_diff(400) <= 40), "{held:?} for {tenants:?}");
    }
}

fn with_half_life() -> Config {
    Config::builder().root(|root| root.half_life(seconds(100))).build().unwrap()
}

/// How twenty slots are split between a tenant and one that is new.
fn split(scheduler: &mut Scheduler, tenant: &str) -> [u64; 2] {
    let apps = [tenant, "new"].map(|tenant| scheduler.submit(tenant).unwrap());
    apps.iter().for_each(|&app| scheduler.ask(app, AskId(0), endless()).unwrap());
    scheduler.schedule(scheduler.now());
    apps.map(|app| scheduler.app(app).unwrap().running)
}

/// Has a tenant hold `count` slots for a time, and leave.
fn visit(scheduler: &mut Scheduler, tenant: &str, count: u64, millis: u64) {
    let app = scheduler.submit(tenant).unwrap();
    scheduler.ask(app, AskId(0), Ask::many(count, slots(1))).unwrap();
    scheduler.schedule(scheduler.now());
    scheduler.set_time(Time::from_millis(scheduler.now().as_millis() + millis));
    scheduler.finish(app).unwrap();
    scheduler.schedule(scheduler.now());
    scheduler.events().for_each(drop);
}

#[test]
fn past_use_outlasts_a_restart_and_is_then_forgotten() {
    let mut scheduler = Scheduler::new(Setup::new(with_half_life()).records()).unwrap();
    scheduler.add_node("n", slots(20)).unwrap();
    visit(&mut scheduler, "early", 20, 100_000);
    let mut saved = Saved::default();
    saved.extend(scheduler.take_records());
    let restored =
        |secs| Scheduler::restore(with_half_life(), &saved, Time::from_secs(secs)).unwrap();
    assert_eq!(split(&mut restored(100), "early"), [5, 15]);
    assert_eq!(split(&mut restored(300), "early"), [9, 11]);
    assert_eq!(split(&mut restored(9000), "early"), [10, 10]);
}

#[test]
fn a_departed_tenant_keeps_its_past_use_but_no_queue() {
    let mut scheduler = Scheduler::new(with_half_life()).unwrap();
    scheduler.add_node("n", slots(20)).unwrap();
    visit(&mut scheduler, "early", 20, 100_000);
    assert_eq!(scheduler.queues().len(), 1);
    assert_eq!(split(&mut scheduler, "early"), [5, 15]);
}

#[test]
fn gangs_take_turns_by_weight() {
    let config = Config::builder().queue("a", Queue::new().weight(3.0)).other_queues(Queue::new());
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(4));
    ["a", "b"].iter().for_each(|tenant| _ = cluster.ask(tenant, endless().gang(4)));
    assert_eq!(cluster.rounds(40, ["a", "b"]), [120, 40]);
}

#[test]
fn a_guarantee_of_part_of_a_container_is_kept_over_time() {
    // With no guarantee, each would get half.
    for (percent, due) in [(10.0, 50), (75.0, 75)] {
        let owed = Queue::new().guarantee(Amount::percent_of_parent(percent));
        let config = Config::builder().queue("a", owed).other_queues(Queue::new());
        let mut cluster = Cluster::new(config).nodes("n", 1, slots(100));
        ["a", "b"].iter().for_each(|tenant| _ = cluster.ask(tenant, Ask::many(999, slots(100))));
        let [a, _] = cluster.rounds(100, ["a", "b"]);
        assert!(a.abs_diff(due) <= 2, "{a} of 100 with a guarantee of {percent}%");
    }
}
