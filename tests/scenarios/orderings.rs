//! Who is served first, and the published results for DRF.

use fairweave::policy::{Child, Policies, Policy, SortKey};
use fairweave::{App, Ask, Config, Queue, Scheduler, Setup};

use crate::cluster::{Cluster, seconds, slots};

const ENDLESS: u64 = 1_000_000;

fn parent(children: &[(&str, f64)]) -> Queue {
    children.iter().fold(Queue::new(), |parent, &(name, weight)| {
        parent.queue(name, Queue::new().weight(weight))
    })
}

#[test]
fn drf_evens_out_dominant_shares_as_in_its_paper() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, [("cpu", 9), ("memory", 18)]);
    cluster.ask("a", Ask::many(ENDLESS, [("cpu", 1), ("memory", 4)]));
    cluster.run("b", Ask::many(ENDLESS, [("cpu", 3), ("memory", 1)]));
    assert_eq!(cluster.held(["a", "b"]), [3, 2]);
}

#[test]
fn parents_split_evenly_and_their_children_by_weight() {
    for policy in ["drf-active", "hdrf"] {
        let weighted = parent(&[("a", 1.0), ("b", 2.0), ("c", 2.0)]);
        let config = Config::builder()
            .default_policy(policy)
            .queue("p", parent(&[("only", 1.0)]))
            .queue("q", weighted);
        let mut cluster = Cluster::new(config).nodes("n", 4, slots(120));
        let leaves = ["p.only", "q.a", "q.b", "q.c"];
        leaves.iter().for_each(|leaf| _ = cluster.ask(leaf, Ask::many(ENDLESS, slots(1))));
        cluster.schedule();
        assert_eq!(cluster.held(leaves), [240, 48, 96, 96], "{policy}");
    }
}

/// Runs leaves that want (CPUs, GPUs) on `size` of each, until every task has been replaced often.
fn after_churn<const N: usize>(
    policy: &str,
    size: u64,
    leaves: [(&str, u64, u64); N],
) -> [usize; N] {
    let mut parents = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (path, ..) in leaves {
        let (above, leaf) = path.split_once('.').unwrap();
        parents.entry(above).or_default().push((leaf, 1.0));
    }
    let config = Config::builder().default_policy(policy).reservations(0.0, 0.0);
    let config = parents
        .iter()
        .fold(config, |config, (name, children)| config.queue(name, parent(children)));
    let mut cluster = Cluster::new(config).nodes("n", 1, [("cpu", size), ("gpu", size)]);
    for (path, cpu, gpu) in leaves {
        cluster.ask(path, Ask::many(ENDLESS, [("cpu", cpu), ("gpu", gpu)]));
    }
    cluster.schedule();
    cluster.churn(10 * size as usize);
    cluster.held(leaves.map(|(path, ..)| path))
}

#[test]
fn hdrf_does_not_starve_a_leaf_for_what_its_sibling_holds() {
    let leaves = [("n1.a", 1, 0), ("n2.a", 1, 0), ("n2.b", 0, 1)];
    assert_eq!(after_churn("hdrf", 10, leaves), [5, 5, 10]);
    let [first, starved, gpus] = after_churn("drf-active", 10, leaves);
    assert!(first >= 9 && starved <= 1 && gpus == 10, "plain DRF drifts");
}

#[test]
fn hdrf_gives_a_parent_its_half_however_many_leaves_it_has() {
    assert_eq!(
        after_churn("hdrf", 10, [("n1.a", 1, 1), ("n2.a", 1, 0), ("n2.b", 0, 1)]),
        [5, 5, 5]
    );
}

#[test]
fn hdrf_splits_each_resource_among_the_parents_that_want_it() {
    let leaves = [("n1.a", 1, 0), ("n2.a", 1, 0), ("n3.a", 1, 0), ("n3.b", 0, 1), ("n4.a", 0, 1)];
    assert_eq!(after_churn("hdrf", 30, leaves), [10, 10, 10, 15, 15]);
}

#[test]
fn a_master_that_waits_counts_as_demand_under_a_guarantee() {
    let config = Config::builder()
        .queue("a", Queue::new().weight(100.0))
        .queue("b", Queue::new().guarantee(slots(2)));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(8));
    cluster.run("a", Ask::many(ENDLESS, slots(1)));
    cluster.submit("b", App::new("b").queue("b").master(slots(1)));
    cluster.release("a", 1);
    assert_eq!(cluster.held(["a", "b"]), [7, 1]);
}

#[test]
fn guarantees_that_sum_past_the_cluster_are_met_in_proportion_to_demand() {
    let owed = || Queue::new().guarantee(slots(90));
    let mut cluster = Cluster::new(Config::builder().queue("a", owed()).queue("b", owed())).nodes(
        "n",
        1,
        slots(90),
    );
    cluster.ask("a", Ask::many(45, slots(1)));
    cluster.run("b", Ask::many(ENDLESS, slots(1)));
    assert_eq!(cluster.held(["a", "b"]), [30, 60]);
}

#[test]
fn siblings_that_differ_only_in_guarantee_have_one_order() {
    let owed = |count| Queue::new().guarantee(slots(count));
    let config = Config::builder().queue("a", owed(0)).queue("b", owed(1)).queue("c", owed(2));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(3));
    ["a", "b", "c"].iter().for_each(|app| _ = cluster.ask(app, Ask::many(9, slots(1))));
    cluster.schedule();
    assert_eq!(cluster.held(["a", "b", "c"]), [0, 1, 2]);
}

#[test]
fn tenants_take_turns_at_a_single_slot() {
    let mut cluster = Cluster::new(Config::builder()).nodes("n", 1, slots(1));
    ["a", "b"].iter().for_each(|app| _ = cluster.run(app, Ask::one(slots(1))));
    for (holder, next) in [("a", [0, 1]), ("b", [1, 0]), ("a", [0, 1])] {
        cluster.ask(holder, Ask::one(slots(1)));
        cluster.release(holder, 1);
        assert_eq!(cluster.held(["a", "b"]), next);
    }
}

#[test]
fn past_use_counts_against_a_tenant_and_fades() {
    let split_after = |idle| {
        let config = Config::builder().root(|root| root.half_life(seconds(100)));
        let mut cluster = Cluster::new(config).nodes("n", 1, slots(20));
        let first = cluster.submit("early", App::tenant("early"));
        cluster.run("early", Ask::many(20, slots(1)));
        cluster.wait(100);
        cluster.scheduler.finish(first).unwrap();
        cluster.wait(idle);
        cluster.submit("again", App::tenant("early"));
        cluster.ask("again", Ask::many(ENDLESS, slots(1)));
        cluster.run("late", Ask::many(ENDLESS, slots(1)));
        cluster.held(["again", "late"])
    };
    // It held everything for one half-life, so its past weighs as half of the cluster.
    assert_eq!(split_after(0), [5, 15]);
    assert_eq!(split_after(200), [9, 11]);
    assert_eq!(split_after(2000), [10, 10]);
}

#[test]
fn containers_are_spread_or_packed() {
    for (pack, nodes) in [(false, ["n1", "n2", "n3"]), (true, ["n1", "n1", "n2"])] {
        let mut cluster = Cluster::new(Config::builder().pack(pack)).nodes("n", 3, slots(2));
        cluster.run("a", Ask::many(3, slots(1)));
        assert_eq!(cluster.places("a"), nodes);
    }
}

#[test]
fn a_host_policy_orders_children_and_must_be_registered() {
    struct LongestName;
    impl Policy for LongestName {
        fn key(&self, child: &Child<'_>) -> SortKey {
            SortKey::new(0, -(child.name().len() as f64))
        }
    }
    let config = Config::builder().root(|root| root.policy("Longest")).build().unwrap();
    let unknown = Scheduler::new(config.clone()).err().unwrap();
    assert!(unknown.to_string().contains("\"longest\""), "{unknown}");

    let setup = Setup::new(config).policies(Policies::default().with("LONGEST", LongestName));
    let mut cluster = Cluster::with(setup).nodes("n", 1, slots(4));
    cluster.ask("a", Ask::many(4, slots(1)));
    cluster.run("bb", Ask::many(3, slots(1)));
    assert_eq!(cluster.held(["a", "bb"]), [1, 3]);
}

#[test]
fn more_sizes_than_there_are_classes_are_all_served() {
    let config = Config::builder().queue("a", Queue::new().max(slots(5000)));
    let mut cluster = Cluster::new(config).nodes("n", 1, slots(200));
    (101..=200).for_each(|size| _ = cluster.ask("a", Ask::one(slots(size))));
    cluster.schedule();
    cluster.churn(100);
    assert_eq!(cluster.scheduler.work().grants, 100);
}
