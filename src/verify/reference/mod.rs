//! The indexed allocator must make only grants that a [`plain`] one would make, in the same order,
//! and must stop only when that one would.
//!
//! The cases have nested queues; every ordering but `hdrf`; weights, priorities, guarantees,
//! maximums and user limits; exclusive and shared labels; strict and preferred places with their
//! waits; avoided nodes; and both packings. They have no reservations, gangs, masters or preemption.

mod plain;

use std::fmt;
use std::time::Duration;

use plain::{Grant, LocalityLevel, Plain, PlainApp, PlainAsk};

use super::dice::Dice;
use super::generate::LABELS;
use super::seeds::{chosen, try_all};
use super::world::brief;
use crate::config::{Config, PolicyName, Queue};
use crate::model::{App, Ask, AskId, EventKind, Name, Node, Time};
use crate::scheduler::Scheduler;

const LEAVES: [&str; 4] = ["root.a", "root.b", "root.p.c", "root.p.d"];
const RACKS: [&str; 2] = ["r0", "r1"];

struct Case {
    dice: Dice,
    labels: bool,
    real: Scheduler,
    plain: Plain,
}

fn queue(dice: &mut Dice, leaf: bool) -> Queue {
    let mut queue =
        Queue::new().weight(dice.pick(&[0.0, 0.5, 1.0, 1.0, 3.0])).priority(dice.roll(0, 1) as i32);
    queue.policy =
        dice.among(PolicyName::BUILT_IN.into_iter().filter(|name| *name != PolicyName::Hdrf));
    queue.order_by_priority = dice.one_in(3) && !leaf;
    if dice.one_in(2) {
        queue = queue.guarantee([("memory", dice.roll(1, 24)), ("vcores", dice.roll(0, 12))]);
    }
    if dice.one_in(3) {
        queue = queue.max([("memory", dice.roll(4, 32))]);
    }
    if dice.one_in(3) {
        queue = queue.max_in(dice.pick(&LABELS), [("vcores", dice.roll(1, 8))]);
    }
    if leaf && dice.one_in(3) {
        queue = queue.labels([dice.pick(&LABELS)]);
    }
    if leaf && dice.one_in(3) {
        queue = queue
            .user_limit(dice.pick(&[0.0, 25.0, 100.0]), dice.pick(&[None, Some(1.0), Some(2.0)]));
    }
    queue
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut own = Dice::new(seed, 0);
        let dice = &mut own;
        let (labels, wait, top) = (dice.one_in(2), dice.seconds(0, 2), queue(dice, false));
        let config = Config::builder()
            .root(|_| Queue {
                policy: top.policy,
                order_by_priority: top.order_by_priority,
                ..Queue::new()
            })
            .queue("a", queue(dice, true))
            .queue("b", queue(dice, true))
            .queue(
                "p",
                queue(dice, false).queue("c", queue(dice, true)).queue("d", queue(dice, true)),
            )
            .shared_labels(dice.maybe(2, |_| LABELS[0]))
            .locality(wait, wait * 2)
            .reservations(0.0, 0.0)
            .hadoop_rules(true)
            .pack(dice.one_in(2));
        let config = config.build().expect("the config is valid");
        let mut real = Scheduler::new(config.clone()).expect("the config is valid");
        // Powers of two keep parts of a total exact, so that equal shares compare as equal.
        let mut nodes = Vec::new();
        for label in if labels { &["", "x", "y"][..] } else { &[""] } {
            let size = [("memory", dice.pick(&[8, 16])), ("vcores", dice.pick(&[4, 8]))];
            for _ in 0..dice.pick(if labels { &[1, 2] } else { &[2, 4, 8] }) {
                let node = Node::new(size).label(label).rack(dice.pick(&RACKS));
                let name = Name::new(format!("n{}", nodes.len()));
                real.add_node(&name, node.clone()).expect("the node is valid");
                nodes.push((name, node));
            }
        }
        let (apps, asks, running) = Default::default();
        let plain = Plain { config, queues: real.queues(), nodes, apps, asks, running };
        Self { dice: own, labels, real, plain }
    }

    fn submit(&mut self) {
        let (user, queue) = (self.dice.pick(&["ann", "bob", "cy"]), self.dice.pick(&LEAVES));
        let priority = self.dice.roll(0, 1) as i32;
        let id = self
            .real
            .submit(App::new(user).queue(queue).priority(priority))
            .expect("no rule refuses it");
        self.plain.apps.push(PlainApp { id, user: user.into(), queue: queue.into(), priority });
    }

    fn ask(&mut self, now: Time) {
        let (dice, nodes) = (&mut self.dice, &self.plain.nodes);
        let size = [("memory", dice.pick(&[1, 1, 2, 3, 5, 9])), ("vcores", dice.roll(0, 2))];
        let mut ask = Ask::many(dice.roll(1, 8), size).priority(dice.roll(0, 1) as i32);
        let node = |dice: &mut Dice| dice.among(nodes.iter()).expect("there are nodes").0.clone();
        ask.nodes.extend(dice.maybe(5, node));
        ask.racks.extend(
            dice.maybe(6, |dice| dice.among(nodes.iter()).expect("there are nodes").1.rack.clone()),
        );
        ask.avoid.extend(dice.maybe(6, node));
        // A preference that relaxes into another partition depends on which is served first.
        let names = ask.nodes.len() + ask.racks.len() > 0;
        ask.strict = names && (self.labels || dice.one_in(3));
        ask.label = dice.maybe(3, |dice| dice.pick(&LABELS).into()).filter(|_| self.labels);
        let locality = match (names, ask.strict || ask.nodes.is_empty()) {
            (false, _) => LocalityLevel::Anywhere,
            (true, true) => LocalityLevel::Racks,
            (true, false) => LocalityLevel::Nodes,
        };
        let app = dice.roll(0, self.plain.apps.len() as u64 - 1) as usize;
        let id = AskId(self.plain.asks.len() as u64);
        self.real.ask(self.plain.apps[app].id, id, ask.clone()).expect("the ask is valid");
        self.plain.asks.push(PlainAsk { app, id, ask, locality, since: now });
    }

    /// Compares one round of grants, and counts them.
    fn compare(&mut self, now: Time) -> usize {
        self.real.schedule(now);
        self.plain.relax(now);
        let mut count = 0;
        for event in self.real.events() {
            let EventKind::Granted(container) = event.kind else { continue };
            let ask = self.plain.asks.iter().position(|ask| ask.id == container.ask);
            let node = self.plain.nodes.iter().position(|(name, _)| *name == container.node);
            let grant =
                Grant { ask: ask.expect("it was asked"), node: node.expect("it was added") };
            let choices = self.plain.choices();
            assert!(
                choices.contains(&grant),
                "at {now:?}, {grant:?} is none of {choices:?}\n{}",
                self.plain
            );
            let ask = &mut self.plain.asks[grant.ask];
            (ask.ask.count, ask.since) = (ask.ask.count - 1, now);
            self.plain.running.push((container.id, grant));
            count += 1;
        }
        assert_eq!(self.plain.choices(), [], "at {now:?}, more could run\n{}", self.plain);
        count
    }
}

impl fmt::Display for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{}", self.config.to_toml(), brief(&self.nodes))?;
        for (at, PlainAsk { app, ask, locality, since, .. }) in self.asks.iter().enumerate() {
            let PlainApp { id, user, queue, priority } = &self.apps[*app];
            let own = self.running.iter().filter(|(_, grant)| grant.ask == at);
            let nodes: Vec<_> = own.map(|(_, grant)| grant.node).collect();
            write!(f, "ask {at} of {id} ({user}, {queue}, priority {priority}) runs on {nodes:?}")?;
            writeln!(f, " and waits for {}, {locality:?} since {since:?}", brief(ask))?;
        }
        Ok(())
    }
}

#[test]
fn the_indexed_allocator_agrees_with_a_plain_one() {
    let (seeds, mut grants) = (chosen(30), 0);
    try_all("agrees_with_a_plain_one", seeds.clone(), |seed| {
        let mut case = Case::new(seed);
        (0..case.dice.roll(2, 6)).for_each(|_| case.submit());
        for round in 0..8 {
            let now = Time::ZERO + Duration::from_secs(round);
            case.real.set_time(now);
            (0..case.dice.roll(0, if round == 0 { 10 } else { 2 })).for_each(|_| case.ask(now));
            for (container, _) in case.plain.running.extract_if(.., |_| case.dice.one_in(4)) {
                case.real.release(container);
            }
            grants += case.compare(now);
        }
    });
    assert!(grants >= (seeds.count() - 1) * 10, "only {grants} grants were compared");
}
