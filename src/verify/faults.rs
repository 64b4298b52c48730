//! One seed's run: calls and faults in turn, with any part of the mail delivered between them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::dice::Dice;
use super::generate::{LEAVES, Mix, NODES};
use super::world::{Message, Party, Watch, World};
use crate::config::{PolicyName, QueueChange};
use crate::model::{AppEnd, AppId, Ask, QueueName};
use crate::protocol::{AppCall, AskMode, Envelope, NodeCall, ToAllocator, ToNode, ToQueue, ToRoot};

/// The most turns of any seed.
pub(super) const MOST_TURNS: u64 = 120;

struct Run {
    world: World,
    mix: Mix,
    dice: Dice,
    /// Messages that were delivered, and may come again.
    echoes: Vec<Envelope>,
}

/// Plays a seed without its `skipped` turns. Each turn has dice of its own, so the others stay much
/// as they were. Numbers from [`MOST_TURNS`] on stand for kinds of setting to leave out.
pub(super) fn play(seed: u64, skipped: &BTreeSet<u64>, watch: Watch) -> World {
    let mut dice = Dice::new(seed, u64::MAX);
    let erased = skipped.range(MOST_TURNS..).map(|turn| 1 << (turn - MOST_TURNS)).sum();
    let mix = Mix { erased, ..Mix::new(&mut dice) };
    let turns = if dice.one_in(100) { MOST_TURNS } else { dice.roll(12, 26) };
    let world = World::new(mix.config(&mut dice), watch);
    // Those who are slow in this seed, as one in so many turns.
    let lateness = dice.pick(&[1, 2, 4, 20]);
    let mut run = Run { world, mix, dice, echoes: Vec::new() };
    for turn in (0..turns).filter(|turn| !skipped.contains(turn)) {
        run.dice = Dice::new(seed, turn);
        match NODES[..mix.nodes].get(turn as usize) {
            Some(name) => run.world.add_node(name, mix.node(&mut run.dice)),
            None => run.act(),
        }
        if run.dice.one_in(lateness) {
            run.deliver_some();
        } else {
            run.settle();
        }
    }
    run.world.calm_down();
    run.world
}

impl Run {
    fn act(&mut self) {
        let Some(app) = self.app() else { return self.submit() };
        match self.dice.roll(0, 99) {
            0..14 => self.submit(),
            14..38 => self.ask(app),
            38..44 => self.ask_again(app),
            44..54 => self.release(),
            54..68 => self.pass_time(),
            68..76 => self.disturb_app(app),
            76..86 => self.disturb_node(),
            86..92 => self.disturb_worker(),
            92..96 => self.reload(),
            96..98 => self.rebuild(),
            _ => self.offer(),
        }
    }

    /// A live app or, now and then, one that has finished.
    fn app(&mut self) -> Option<AppId> {
        if self.dice.one_in(20) {
            return self.dice.among(self.world.host.apps.keys().copied());
        }
        self.dice.among(self.world.host.live_apps())
    }

    fn submit(&mut self) {
        self.world.submit(self.mix.app(&mut self.dice));
        if self.dice.one_in(3) {
            return;
        }
        let known = self.world.host.apps.len();
        self.settle();
        if let Some(&app) = self.world.host.apps.keys().nth(known) {
            self.ask(app);
        }
    }

    fn ask(&mut self, app: AppId) {
        use AskMode::{Now, Once, Outstanding, Total};
        let (ask, id) = (self.mix.ask(&mut self.dice), self.world.host.new_ask());
        self.world.ask(
            app,
            id,
            ask.clone(),
            self.dice.pick(&[Total, Total, Total, Outstanding, Once, Now]),
        );
        // More sizes than there are classes.
        if self.mix.grain > 1 && id.0 < 8 {
            for memory in 1..=70 {
                let (id, size) = (self.world.host.new_ask(), [("memory", memory), ("vcores", 1)]);
                self.world.ask(app, id, Ask { count: 1, size: size.into(), ..ask.clone() }, Once);
            }
        }
    }

    /// Repeats, recounts or cancels an ask.
    fn ask_again(&mut self, app: AppId) {
        let known = self.dice.among(self.world.tenant(app).asks.iter());
        let Some((id, (ask, mode))) = known.map(|(&id, sent)| (id, sent.clone())) else { return };
        match self.dice.roll(0, 4) {
            0 => self.world.tell(app, AppCall::Cancel { id, forget: false }),
            1 => {
                self.world.tenant(app).asks.remove(&id);
                self.world.tell(app, AppCall::Cancel { id, forget: true });
            }
            2 => self.world.ask(app, id, ask, mode),
            _ => self.world.ask(app, id, Ask { count: self.dice.roll(0, 9), ..ask }, mode),
        }
    }

    fn release(&mut self) {
        let count = self.dice.roll(1, 3);
        let chosen = (0..count).filter_map(|_| self.dice.among(self.world.host.containers()));
        let chosen: Vec<_> = chosen.map(|(id, _)| id).collect();
        self.echoes.push(Envelope::Allocator(ToAllocator::Release(chosen.clone())));
        self.world.release(chosen);
    }

    fn pass_time(&mut self) {
        self.world.now = self.world.now + self.dice.seconds(1, 4);
        for name in NODES {
            if self.world.host.workers.get(name).is_none_or(|worker| !worker.silent) {
                self.world.beat(name, self.dice.one_in(4));
            }
        }
    }

    fn disturb_app(&mut self, app: AppId) {
        let (world, dice) = (&mut self.world, &mut self.dice);
        match dice.roll(0, 8) {
            0 => world.tell(app, AppCall::End { call: None, end: AppEnd::Done }),
            1 => {
                world.tenant(app).ended = true;
                world.call_root(|call| ToRoot::Kill { call, app });
            }
            2..6 => world.call_root(|call| ToRoot::Move {
                call,
                app,
                to: QueueName::path(dice.pick(&LEAVES)),
            }),
            6 | 7 => {
                let paused = !world.tenant(app).paused;
                world.pause(app, paused);
            }
            _ => {
                let (call, id) = (world.host.call(), world.host.new_ask());
                world.host.calls.insert(call, Some((app, id)));
                let (ask, node) =
                    (Box::new(Ask::one(self.mix.size(dice))), self.mix.node_name(dice).into());
                world.tell(app, AppCall::Adopt { call, id, ask, node });
            }
        }
    }

    fn disturb_node(&mut self) {
        let (world, dice, mix) = (&mut self.world, &mut self.dice, &self.mix);
        let name = mix.node_name(dice);
        match dice.roll(0, 9) {
            0..3 => world.add_node(name, mix.node(dice)),
            3 | 4 => {
                world.call_node(name, |call| NodeCall::Resize { call, size: mix.node_size(dice) })
            }
            5 | 6 => world
                .call_node(name, |call| NodeCall::Relabel { call, label: mix.label(dice).into() }),
            7 => world.call_node(name, |call| NodeCall::Drain { call, draining: !dice.one_in(3) }),
            _ => {
                world.call_node(name, |call| NodeCall::Remove { call });
                if dice.one_in(2) {
                    world.add_node(mix.node_name(dice), mix.node(dice));
                }
            }
        }
    }

    fn disturb_worker(&mut self) {
        let name = self.mix.node_name(&mut self.dice);
        let Some(worker) = self.world.host.workers.get_mut(name) else { return self.pass_time() };
        match self.dice.roll(0, 5) {
            0 | 1 if !worker.silent => {
                worker.silent = true;
                return (0..2).for_each(|_| self.pass_time());
            }
            2 => worker.unhealthy ^= true,
            3 => {
                let exited = self.dice.among(worker.running.iter().copied());
                worker.running.retain(|&container| Some(container) != exited);
                // An exit that is not reported is found by reconciling.
                worker.exited.extend(exited.filter(|_| !self.dice.one_in(3)));
            }
            _ => worker.silent = false,
        }
        self.world.beat(name, self.dice.one_in(2));
    }

    fn reload(&mut self) {
        let (dice, mix) = (&mut self.dice, &self.mix);
        let change = match dice.roll(0, 7) {
            0 => QueueChange::Weight(dice.pick(&[0.0, 1.0, 5.0])),
            1 => QueueChange::Guarantee(mix.guarantee(dice)),
            2 => QueueChange::Max(mix.max(dice)),
            choice => {
                let mut config = mix.config(dice);
                if choice == 3 {
                    config.root.policy = Some(PolicyName::Custom("unregistered".into()));
                }
                return self
                    .world
                    .call_root(|call| ToRoot::Reload { call, config: Arc::new(config) });
            }
        };
        let (queue, change) = (QueueName::path(dice.pick(&LEAVES)), Box::new(change));
        self.world.call_root(|call| ToRoot::Change { call, queue, change });
    }

    fn rebuild(&mut self) {
        self.echoes
            .retain(|envelope| matches!(envelope, Envelope::Allocator(ToAllocator::Release(_))));
        if self.world.log.len().is_multiple_of(2) {
            self.world.lose_batch();
            // The host takes back what the records say it holds, so it must not release that again.
            self.echoes.clear();
        }
        let other = self.dice.maybe(4, |dice| Arc::new(self.mix.config(dice)));
        // Another config is refused if it makes a parent of a leaf that has apps.
        if other.is_none_or(|config| self.world.rebuild(config).is_err()) {
            self.world.rebuild(self.world.config.clone()).expect("the records restore");
        }
    }

    fn offer(&mut self) {
        let names = NODES.iter().filter(|_| self.dice.one_in(2));
        let offered: Vec<_> =
            names.filter_map(|name| self.world.machines.directory.find(name).ok()).collect();
        self.release();
        self.world.pass_on(&offered);
    }

    fn settle(&mut self) {
        self.world.settle(|senders| self.dice.roll(0, senders as u64 - 1) as usize);
        self.world.check_agreement();
        if self.dice.one_in(16) {
            self.world.check_against_fresh_start(&self.world.status());
        }
    }

    /// Takes a few steps in any order, while one sender may stall.
    fn deliver_some(&mut self) {
        let stalled =
            self.dice.among(self.world.wires.keys().copied()).filter(|_| self.dice.one_in(2));
        self.world.batching = self.dice.one_in(3);
        for _ in 0..self.dice.roll(0, 16) {
            match self.dice.roll(0, 19) {
                0..4 if self.world.wants_pass() => self.world.pass(),
                4 | 5 => self.world.store(),
                6 | 7 => self
                    .world
                    .machines
                    .due(self.world.now)
                    .into_iter()
                    .for_each(|tick| self.world.send(tick)),
                8 => self
                    .dice
                    .among(self.echoes.iter())
                    .cloned()
                    .into_iter()
                    .for_each(|echo| self.world.send(echo)),
                _ => {
                    let senders =
                        self.world.wires.keys().copied().filter(|&from| Some(from) != stalled);
                    self.dice.among(senders).into_iter().for_each(|from| self.deliver(from));
                }
            }
        }
    }

    /// Delivers a message, and may arrange for it to come again.
    fn deliver(&mut self, from: Party) {
        let mut twin = None;
        if let Some(Message::Envelope(envelope)) = self.world.wires[&from].front() {
            match envelope {
                Envelope::Allocator(ToAllocator::Ended { .. })
                | Envelope::Node(_, ToNode::Stop { .. }) => {
                    self.echoes.push(envelope.clone());
                }
                Envelope::Node(_, ToNode::Launch { .. } | ToNode::Adopt { .. })
                | Envelope::Queue(_, ToQueue::Decided { .. } | ToQueue::Define(_))
                | Envelope::Allocator(ToAllocator::EndApp { .. } | ToAllocator::Cancel { .. })
                | Envelope::Root(ToRoot::Gone(_)) => {
                    twin = self.dice.maybe(4, |_| envelope.clone())
                }
                _ => {}
            }
        }
        self.world.deliver(from);
        twin.into_iter().for_each(|envelope| self.world.send(envelope));
    }
}
