//! How far a federation's shares, guarantees and user limits stray from those of one big cluster,
//! and for how long.

use std::collections::BTreeMap;
use std::time::Duration;

use super::scale::{Cluster, TICKS};
use crate::config::{Amount, Config, Packing, Preemption, Queue};
use crate::model::{App, Ask, AskId, ContainerId, EventKind, Node};
use crate::verify::dice::Dice;

/// Each sub-cluster's nodes, of 10 slots. Each has a rack of its own.
const NODES: [u64; 4] = [16, 12, 8, 4];
const SLOTS: f64 = 400.0;
/// The beat at which the second tenant comes, and the last.
const ARRIVAL: u64 = 15;
const END: u64 = 75;
/// The least and most beats that a container runs.
const SHORT: (u64, u64) = (2, 8);
const ENDLESS: (u64, u64) = (END, END);
/// The most that a tenant may stray, as a part of all slots, from this many beats after one cluster
/// has come as close.
const ERROR: f64 = 0.02;
const DELAY: u64 = 5;

/// Two tenants that always want more. The second comes when the first holds all that it may.
struct Case {
    config: Config,
    /// Each one's user and queue.
    tenants: [(&'static str, &'static str); 2],
    /// The sub-clusters in which the second can run; none for all.
    only_in: &'static [usize],
    beats: (u64, u64),
    delay: u64,
}

impl Case {
    fn new(first: Queue, second: Queue, only_in: &'static [usize]) -> Self {
        let root = Queue::new().queue("a", first).queue("b", second);
        let tenants = [("ann", "root.a"), ("bob", "root.b")];
        Self {
            // Packed, one cluster would leave the nodes empty that only the first can use.
            config: Config { root, packing: Packing::Spread, ..Config::default() },
            tenants,
            only_in,
            beats: SHORT,
            delay: DELAY,
        }
    }

    /// What each tenant holds at each tick.
    fn run(&self, federated: bool) -> Vec<[u64; 2]> {
        let mut cluster = Cluster::new(&self.config, federated.then_some(NODES.len()));
        for (at, &nodes) in NODES.iter().enumerate() {
            for name in (0..nodes).map(|node| format!("n{at}-{node}")) {
                let node = Node::new([("slots", 10)]).rack(format!("r{at}"));
                cluster.member(at).add_node(&name, node).unwrap();
            }
        }
        let (mut apps, mut held, mut samples) = (Vec::new(), BTreeMap::new(), Vec::new());
        let dice = &mut Dice::new(0, 0);
        for tick in 0..END * TICKS {
            // The home of both is the smallest sub-cluster.
            let home = cluster.member(NODES.len() - 1);
            if let Some(at) = [5 * TICKS, ARRIVAL * TICKS].iter().position(|&at| at == tick) {
                let (user, queue) = self.tenants[at];
                let mut ask = Ask::many(1_000_000, [("slots", 1)]);
                if at == 1 && !self.only_in.is_empty() {
                    ask = ask.racks(self.only_in.iter().map(|at| format!("r{at}"))).strict();
                }
                apps.push(home.submit(App::new(user).queue(queue)).unwrap());
                home.ask(apps[at], AskId(1), ask).unwrap();
            }
            held.extract_if(.., |_, (_, end)| *end <= tick).for_each(|(id, _)| home.release(id));
            cluster.step(tick);
            for event in cluster.member(NODES.len() - 1).events() {
                match event.kind {
                    EventKind::Granted(grant) => {
                        let end = tick + dice.roll(self.beats.0 * TICKS, self.beats.1 * TICKS);
                        held.insert(grant.id, (event.app, end));
                    }
                    EventKind::Ended { container, .. } => drop(held.remove(&container)),
                    _ => {}
                }
            }
            // The home hears late of what runs elsewhere, so each holder is asked.
            let mut holds = |&app| {
                let abroad = |id: &ContainerId| federated && id.sub_cluster != NODES.len() as u32;
                let at_home = held.iter().filter(|(id, own)| own.0 == app && !abroad(id)).count();
                let holders = (0..NODES.len() - 1).filter(|_| federated);
                let remote_apps = holders.filter_map(|at| cluster.member(at).app(app));
                at_home as u64 + remote_apps.map(|remote_app| remote_app.running).sum::<u64>()
            };
            samples.push([0, 1].map(|at| apps.get(at).map_or(0, &mut holds)));
        }
        samples
    }

    /// Checks and prints the beats until the second tenant stays within [`ERROR`] of where one
    /// cluster ends up, beyond those that one cluster takes.
    fn check(&self, name: &str) {
        let [many, one] = [true, false].map(|federated| self.run(federated));
        let late = |all: &[[u64; 2]]| {
            let last = &all[all.len() - 20 * TICKS as usize..];
            last.iter().map(|held| held[1]).sum::<u64>() as f64 / last.len() as f64
        };
        let goal = late(&one);
        let stray = |held: &[u64; 2]| (held[1] as f64 - goal).abs() / SLOTS;
        let settled = |all: &[[u64; 2]]| all.iter().rposition(|held| stray(held) > ERROR);
        let [after, alone] = [&many, &one].map(|all| settled(all).expect("it starts with nothing"));
        let delay = (after.saturating_sub(alone) as u64).div_ceil(TICKS);
        let (error, peak) = (late(&many) - goal, many.iter().map(|held| held[1]).max().unwrap());
        println!(
            "{name}: {goal:.1} slots in one cluster, {error:+.1} here, {peak} at most; {delay} beats later"
        );
        assert!(delay <= self.delay && error.abs() <= ERROR * SLOTS, "{name} strays");
        assert!(peak as f64 <= goal + ERROR * SLOTS, "{name} overshoots");
    }
}

#[test]
fn shares_are_those_of_one_cluster_wherever_the_demand_can_run() {
    let weighted = |only_in| Case::new(Queue::new().weight(3.0), Queue::new(), only_in);
    weighted(&[]).check("weights");
    weighted(&[0]).check("weights, in one");
    Case::new(Queue::new(), Queue::new(), &[0, 1]).check("even weights, in two");
    let percent = |part| Queue::new().guarantee(Amount::percent_of_parent(part));
    for policy in ["capacity", "hdrf"] {
        let mut case = Case::new(percent(70.0), percent(30.0), &[0]);
        case.config.root = case.config.root.policy(policy);
        case.check(&format!("{policy}, in one"));
    }
}

#[test]
fn a_guarantee_is_owed_once_and_where_it_is_wanted() {
    let owed = || Queue::new().weight(0.0).guarantee([("slots", 100)]);
    for (place, only_in) in [("", &[][..]), (", in one", &[0])] {
        Case::new(Queue::new(), owed(), only_in).check(&format!("guarantee{place}"));
        let at_once = Duration::ZERO;
        for (name, queue, goal) in [
            ("guarantee", owed().guarantee_timeout(at_once), Preemption::for_shares(0.0)),
            ("ideal", owed(), Preemption::for_guarantees(0.0, 1.0, 1.0)),
            (
                "share",
                Queue::new().weight(0.5).share_timeout(at_once).share_threshold(1.0),
                Preemption::for_shares(0.0),
            ),
        ] {
            let mut case = Case { beats: ENDLESS, ..Case::new(Queue::new(), queue, only_in) };
            let (interval, notice) = (Duration::from_secs(1), Duration::from_secs(3));
            case.config.preemption = Some(goal.interval(interval).notice(notice));
            case.check(&format!("{name} by preemption{place}"));
        }
    }
}

#[test]
fn a_user_limit_counts_what_the_user_holds_everywhere() {
    let tenants = [("ann", "root.a"), ("bob", "root.a")];
    for (place, only_in) in [("", &[][..]), (", in two", &[0, 1])] {
        let capped = Queue::new().guarantee([("slots", 100)]).user_limit(100.0, Some(1.0));
        for (name, beats) in [("factor", SHORT), ("factor, with no ends", ENDLESS)] {
            let case = Case { tenants, beats, ..Case::new(capped.clone(), Queue::new(), only_in) };
            case.check(&format!("{name}{place}"));
        }
        let even = Queue::new().policy("fifo").user_limit(0.0, None);
        // The first must be moved to where the second cannot run, a grant at a time.
        let delay = if only_in.is_empty() { DELAY } else { 30 };
        Case { tenants, delay, ..Case::new(even, Queue::new(), only_in) }
            .check(&format!("even users{place}"));
    }
}
