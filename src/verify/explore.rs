//! Every order of a few racing calls, their messages and the allocator's passes, with stateright.
//!
//! A machine's state is a function of its inputs, so a hash of each machine's inputs so far stands
//! for it. Orders that differ only in steps of different machines then meet in one state.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use stateright::{Checker, Model, Property};

use super::generate::WORKER_TIMEOUT;
use super::seeds::failure;
use super::world::{Message, Party, Watch, World};
use crate::config::{Config, Preemption, Queue};
use crate::model::{App, AppId, Ask, AskId, EndCause, EventKind, Node};
use crate::protocol::{AppCall, AskMode, NodeCall, ToRoot};

type Call = fn(&mut World);
type Outcome = (&'static str, fn(&Race, &State) -> bool);

struct Race {
    start: World,
    /// Each happens once, at any point.
    calls: Vec<Call>,
    /// Each must be seen in some order, or the race is not the one that was meant.
    outcomes: Vec<Outcome>,
}

#[derive(Clone)]
struct State {
    world: World,
    made: Vec<bool>,
    failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Call(usize),
    Deliver(Party),
    Tick,
    Pass,
}

impl State {
    fn identity(&self) -> impl Hash + PartialEq {
        let in_flight: Vec<_> =
            self.world.wires.iter().map(|(&from, wire)| (from, wire.len())).collect();
        (&self.world.histories, in_flight, &self.made, &self.failure)
    }

    fn steps(&self) -> Vec<Step> {
        let calls = (0..self.made.len()).filter(|&at| !self.made[at]).map(Step::Call);
        let mail = self.world.wires.keys().copied().map(Step::Deliver);
        let tick = self.world.machines.due(self.world.now).map(|_| Step::Tick);
        calls.chain(mail).chain(tick).chain(self.world.wants_pass().then_some(Step::Pass)).collect()
    }

    fn saw(&self, test: impl Fn(AppId, &EventKind) -> bool) -> bool {
        self.world.host.events.iter().any(|event| test(event.app, &event.kind))
    }

    fn saw_end(&self, why: EndCause) -> bool {
        self.saw(|_, kind| matches!(kind, EventKind::Ended { cause, .. } if *cause == why))
    }

    fn saw_grant(&self, to: AppId) -> bool {
        self.saw(|app, kind| app == to && matches!(kind, EventKind::Granted(_)))
    }

    fn is_last(&self) -> bool {
        self.steps().is_empty()
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").field("failure", &self.failure).finish_non_exhaustive()
    }
}

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity().hash(hasher);
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Model for Race {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            world: self.start.clone(),
            made: vec![false; self.calls.len()],
            failure: None,
        }]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        steps.extend(state.steps().into_iter().filter(|_| state.failure.is_none()));
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut next = state.clone();
        next.failure = failure(|| {
            let world = &mut next.world;
            match step {
                Step::Call(at) => {
                    next.made[at] = true;
                    self.calls[at](world);
                }
                Step::Deliver(from) => world.deliver(from),
                Step::Tick => world.send(world.machines.due(world.now).expect("one is due")),
                Step::Pass => world.pass(),
            }
            // The host only takes note of events and replies, so their delay changes nothing.
            let for_host = |world: &World| {
                let mut wires = world.wires.iter();
                wires
                    .find(|(_, wire)| !matches!(wire[0], Message::Envelope(_)))
                    .map(|(&from, _)| from)
            };
            while let Some(from) = for_host(world) {
                world.deliver(from);
            }
        });
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let ends_well = |_: &Self, state: &State| {
            let calm = || {
                let mut world = state.world.clone();
                world.watch = Watch::default();
                world.check_agreement();
                world.calm_down();
            };
            state.failure.is_none() && (!state.is_last() || failure(calm).is_none())
        };
        let outcomes = self.outcomes.iter().map(|&(name, test)| Property::sometimes(name, test));
        outcomes
            .chain([Property::always("the promises hold, and the end is calm", ends_well)])
            .collect()
    }
}

fn explore(mut start: World, calls: Vec<Call>, outcomes: Vec<Outcome>) {
    start.rest();
    start.watch.histories = true;
    start.host.events.clear();
    let checker = Race { start, calls, outcomes }.checker().spawn_dfs().join();
    println!("{} states, {} steps deep", checker.unique_state_count(), checker.max_depth());
    checker.assert_properties();
}

const ANN: AppId = AppId(1);
const BOB: AppId = AppId(2);

fn slots(count: u64) -> Node {
    Node::new([("slots", count)])
}

fn queues() -> Config {
    let config = Config::builder().queue("a", Queue::new()).queue("b", Queue::new());
    config.build().expect("the config is valid")
}

/// Ann has an app in `a` and Bob one in `b`.
fn cluster(config: Config, nodes: &[Node]) -> World {
    let mut world = World::new(config, Watch { promises: true, ..Watch::default() });
    nodes.iter().zip(["n0", "n1"]).for_each(|(node, name)| world.add_node(name, node.clone()));
    world.submit(App::new("ann").queue("a"));
    world.submit(App::new("bob").queue("b"));
    world.rest();
    world
}

fn ask(world: &mut World, app: AppId, count: u64, size: u64) {
    world.ask(app, AskId(0), Ask::many(count, [("slots", size)]), AskMode::Total);
}

/// Lets Ann's ask run, and its worker start it.
fn occupy(world: &mut World, count: u64) {
    ask(world, ANN, count, 1);
    world.rest();
    world.beat("n0", false);
}

fn release_last(world: &mut World) {
    let last = world.tenant(ANN).containers.keys().last().copied();
    world.release(last.into_iter().collect());
}

fn wait(world: &mut World, time: Duration) {
    world.now = world.now + time;
}

#[test]
fn an_ask_races_a_release_and_its_own_cancel() {
    let mut world = cluster(queues(), &[slots(1).worker(WORKER_TIMEOUT)]);
    occupy(&mut world, 1);
    let calls: Vec<Call> = vec![
        |world| ask(world, BOB, 1, 1),
        release_last,
        |world| world.beat("n0", true),
        |world| world.tell(BOB, AppCall::Cancel { id: AskId(0), forget: false }),
    ];
    let outcomes: Vec<Outcome> = vec![
        ("the grant wins", |_, state| state.saw_grant(BOB)),
        ("the cancel wins", |_, state| state.is_last() && !state.saw_grant(BOB)),
    ];
    explore(world, calls, outcomes);
}

#[test]
fn a_grant_races_a_shrinking_node() {
    let calls: Vec<Call> = vec![
        |world| ask(world, ANN, 2, 1),
        |world| {
            world.call_node("n0", |call| NodeCall::Resize { call, size: [("slots", 1)].into() })
        },
        release_last,
    ];
    let outcomes: Vec<Outcome> = vec![
        ("both run on the smaller node", |_, state| {
            state.is_last() && state.world.saved.containers.len() == 2
        }),
        ("one waits", |_, state| state.is_last() && state.world.status().apps[0].pending == 1),
    ];
    explore(cluster(queues(), &[slots(2)]), calls, outcomes);
}

#[test]
fn a_reservation_races_a_relabel_and_a_release() {
    let mut world = cluster(queues(), &[slots(2)]);
    occupy(&mut world, 1);
    let calls: Vec<Call> = vec![
        |world| ask(world, BOB, 1, 2),
        |world| world.call_node("n0", |call| NodeCall::Relabel { call, label: "x".into() }),
        release_last,
    ];
    let outcomes: Vec<Outcome> = vec![
        ("the node is reserved", |_, state| !state.world.status().nodes[0].reserved_for.is_empty()),
        ("the ask runs first", |_, state| state.saw_grant(BOB)),
        ("the relabel strands it", |_, state| {
            state.saw(|_, kind| matches!(kind, EventKind::Stuck { .. }))
        }),
    ];
    explore(world, calls, outcomes);
}

#[test]
fn a_launch_races_the_loss_and_return_of_its_node() {
    let calls: Vec<Call> =
        vec![|world| ask(world, ANN, 1, 1), |world| wait(world, WORKER_TIMEOUT), |world| {
            world.beat("n0", true)
        }];
    let outcomes: Vec<Outcome> = vec![
        ("the container is lost", |_, state| state.saw_end(EndCause::NodeLost)),
        ("it runs", |_, state| state.is_last() && state.world.saved.containers.len() == 1),
    ];
    explore(cluster(queues(), &[slots(1).worker(WORKER_TIMEOUT)]), calls, outcomes);
}

#[test]
fn a_launch_races_a_node_that_gives_its_id_to_another() {
    let calls: Vec<Call> = vec![
        |world| ask(world, ANN, 1, 1),
        |world| world.call_node("n0", |call| NodeCall::Remove { call }),
        |world| world.add_node("n1", slots(1)),
    ];
    let outcomes: Vec<Outcome> = vec![
        ("the container is lost", |_, state| state.saw_end(EndCause::NodeLost)),
        ("the id is used again", |_, state| {
            state.is_last() && state.world.machines.nodes.len() == 1
        }),
    ];
    explore(cluster(queues(), &[slots(1)]), calls, outcomes);
}

#[test]
fn an_eviction_races_a_release() {
    let second = Duration::from_secs(1);
    let config =
        queues().to_builder().root(|root| root.share_timeout(Duration::ZERO).share_threshold(1.0));
    let config = config.preemption(Preemption::for_shares(0.0).interval(second).notice(second));
    let mut world =
        cluster(config.build().expect("the config is valid"), &[slots(2).worker(WORKER_TIMEOUT)]);
    occupy(&mut world, 2);
    wait(&mut world, second);
    ask(&mut world, BOB, 1, 1);
    let calls: Vec<Call> = vec![
        |world| wait(world, Duration::from_secs(1)),
        release_last,
        |world| world.beat("n0", false),
        |world| world.tell(BOB, AppCall::Cancel { id: AskId(0), forget: false }),
    ];
    let outcomes: Vec<Outcome> = vec![
        ("the victim is evicted", |_, state| {
            state.saw_end(EndCause::Preempted) && state.saw_grant(BOB)
        }),
        ("it leaves by itself", |_, state| {
            !state.saw_end(EndCause::Preempted) && state.saw_grant(BOB)
        }),
        ("it is spared", |_, state| state.saw(|_, kind| matches!(kind, EventKind::Spared { .. }))),
    ];
    explore(world, calls, outcomes);
}

#[test]
fn a_reload_that_removes_a_queue_races_a_submission_and_a_kill() {
    let calls: Vec<Call> = vec![
        |world| world.submit(App::new("cy").queue("b")),
        |world| world.call_root(|call| ToRoot::Kill { call, app: BOB }),
        |world| {
            let config =
                Config::builder().queue("a", Queue::new()).build().expect("the config is valid");
            world.call_root(|call| ToRoot::Reload { call, config: Arc::new(config) });
        },
    ];
    let outcomes: Vec<Outcome> = vec![
        ("the app gets in", |_, state| state.is_last() && state.world.saved.apps.len() == 2),
        ("the queue is retired", |_, state| {
            state.is_last() && state.world.status().queues.len() == 2
        }),
    ];
    explore(cluster(queues(), &[slots(1)]), calls, outcomes);
}

#[test]
fn a_move_races_a_grant_and_a_kill() {
    let calls: Vec<Call> = vec![
        |world| ask(world, ANN, 1, 1),
        |world| world.call_root(|call| ToRoot::Move { call, app: ANN, to: "b".into() }),
        |world| world.call_root(|call| ToRoot::Kill { call, app: ANN }),
    ];
    let outcomes: Vec<Outcome> = vec![
        ("it moves and runs", |_, state| {
            state.saw_grant(ANN) && state.saw(|_, kind| matches!(kind, EventKind::Moved { .. }))
        }),
        ("the move is too late", |_, state| {
            state.world.host.replies.iter().any(|(_, error)| error.is_some())
        }),
    ];
    explore(cluster(queues(), &[slots(1)]), calls, outcomes);
}
