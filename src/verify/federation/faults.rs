//! One seed's run: a config, a workload and faults. Each turn has dice of its own, so that any can
//! be left out.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::fleet::{Fleet, LOST_AFTER, NAMES};
use super::site::BEAT;
use super::tenants::Deed;
use crate::config::{Config, Home, Route};
use crate::federation::Choice;
use crate::model::{App, AppId, Ask, AskId, ContainerId, EndCause, Name, QueueName};
use crate::protocol::AskMode;
use crate::verify::dice::Dice;
use crate::verify::generate::{ERASERS, LEAVES, Mix, NODES};
use crate::verify::seeds::{chosen, shrink, try_all};

const MOST_TURNS: u64 = 80;

impl Fleet {
    pub(super) fn submit(&mut self, at: usize, app: App) -> Option<AppId> {
        let mut id = None;
        self.call(at, |home| {
            id = home.submit(app).ok();
            id.map(Deed::Submitted)
        });
        id
    }

    pub(super) fn ask(&mut self, app: AppId, id: AskId, ask: Ask, mode: AskMode) {
        self.call(self.home(app), |home| {
            let outcome = match mode {
                AskMode::Outstanding => home.set_outstanding(app, id, ask.clone()),
                AskMode::Once => home.ask_once(app, id, ask.clone()),
                _ => home.ask(app, id, ask.clone()),
            };
            outcome.ok().map(|()| Deed::Asked(app, id, Box::new(ask), mode))
        });
    }

    pub(super) fn cancel(&mut self, app: AppId, id: AskId) {
        self.call(self.home(app), |home| {
            home.cancel(app, id).ok().map(|()| Deed::Cancelled(app, id))
        });
    }

    pub(super) fn release(&mut self, app: AppId, id: ContainerId) {
        self.call(self.home(app), |home| {
            home.release(id);
            Some(Deed::Released(app, id))
        });
    }

    pub(super) fn end(&mut self, app: AppId, kill: bool) {
        self.trace(|| format!("{app} is ended"));
        self.reach(self.home(app)).map(|home| if kill { home.kill(app) } else { home.finish(app) });
    }

    /// The containers that apps hold, apart from masters.
    pub(super) fn tasks(&self) -> Vec<(AppId, ContainerId)> {
        let held = self.tenants.apps.iter().flat_map(|(&app, own)| {
            own.held.iter().filter(|&(_, &ask)| ask != AskId::MASTER).map(move |(&id, _)| (app, id))
        });
        held.collect()
    }

    fn work(&mut self, turn: u64, mix: &Mix, dice: &mut Dice) {
        let app = dice.among(self.tenants.apps.keys().copied());
        let Some(app) = app.filter(|_| !dice.one_in(2 + 2 * self.tenants.apps.len() as u64)) else {
            return self.route(turn, mix, dice);
        };
        let known = dice.among(self.tenants.apps[&app].asks.iter());
        match (dice.roll(0, 19), known.map(|(&id, own)| (id, own.ask.clone(), own.mode))) {
            (0..=2, Some((id, ask, AskMode::Total))) => {
                self.ask(
                    app,
                    id,
                    Ask { count: ask.count + dice.roll(0, 4), ..ask },
                    AskMode::Total,
                );
            }
            (0..=5, Some((id, ask, AskMode::Outstanding))) => {
                self.ask(app, id, Ask { count: dice.roll(0, 8), ..ask }, AskMode::Outstanding);
            }
            (6 | 7, Some((id, ..))) => self.cancel(app, id),
            (8..=11, _) => {
                let tasks = self.tasks().into_iter().filter(|_| dice.one_in(3));
                tasks.for_each(|(app, id)| self.release(app, id));
            }
            (12, _) => self.end(app, dice.one_in(2)),
            (13, _) => {
                let to = dice.pick(&LEAVES);
                let moved =
                    self.reach(self.home(app)).map(|home| home.move_app(app, QueueName::path(to)));
                self.trace(|| format!("{app} is moved to {to}: {moved:?}"));
            }
            _ => {
                let mode = dice.pick(&[AskMode::Total, AskMode::Outstanding, AskMode::Once]);
                self.ask(app, AskId(turn), mix.ask(dice), mode);
            }
        }
    }

    /// Submits an app as a router does.
    fn route(&mut self, turn: u64, mix: &Mix, dice: &mut Dice) {
        let (app, near) = (mix.app(dice), [Name::new(mix.node_name(dice))]);
        let choice = Choice {
            config: &self.config,
            member_list: &self.snapshot.0,
            locator: &*self.snapshot.1,
            turn,
        };
        let home = choice.home(&app, &near).ok();
        if let Some(at) =
            home.and_then(|home| NAMES.iter().position(|&name| home.0.info.name == name))
        {
            self.trace(|| format!("{} gets {app:?}", NAMES[at]));
            self.submit(at, app);
        }
    }

    fn change_node(&mut self, index: usize, change: u64, mix: &Mix, dice: &mut Dice) {
        let (at, name, node) = (index % self.members.len(), NODES[index], mix.node(dice));
        let holder = self.members.iter().position(|member| member.saved.nodes.contains_key(name));
        let any = |dice: &mut Dice| dice.roll(0, self.members.len() as u64 - 1) as usize;
        let at = if change > 3 { any(dice) } else { holder.unwrap_or(at) };
        self.trace(|| format!("{} has change {change} to {name}: {node:?}", NAMES[at]));
        match change {
            0 => self.remove_node(at, name),
            1 => drop(self.reach(at).map(|scheduler| scheduler.drain_node(name, dice.one_in(2)))),
            2 => drop(self.reach(at).map(|scheduler| scheduler.relabel_node(name, &node.label))),
            _ => self.add_node(at, name, node),
        }
    }

    fn fault(&mut self, dice: &mut Dice) {
        let at = dice.roll(0, self.members.len() as u64 - 1) as usize;
        let (kind, until) = (dice.roll(0, 19), self.now + BEAT * dice.pick(&[0, 1, 3, 6, 10, 14]));
        self.trace(|| format!("{} has fault {kind} until {until:?}", NAMES[at]));
        let troubles = &mut self.members[at].troubles;
        match kind {
            0..=2 => self.crash(at, until),
            3..=5 => troubles.doomed = Some(until),
            6..=9 => troubles.asleep = until,
            10..=12 => troubles.deaf = until,
            13..=16 => troubles.store = (until, dice.pick(&[1, 1, 3, 8])),
            17 | 18 => {
                self.members.iter_mut().for_each(|member| member.troubles.store = (until, 1))
            }
            _ => self.wipe(at, until),
        }
    }
}

fn config(mix: &Mix, members: usize, dice: &mut Dice) -> Config {
    let route = |dice: &mut Dice| {
        let route = Route::new(dice.pick(&[Home::Weighted, Home::LeastLoaded, Home::Locality]));
        let weighed = &NAMES[..if dice.one_in(3) { members } else { 0 }];
        weighed.iter().zip(0..).fold(route, |route, (name, at)| {
            route.weight(name, dice.roll(u64::from(at == 0), 3) as f64)
        })
    };
    let mut config = mix.config(dice);
    (config.routing.default, config.routing.lost_after) = (route(dice), LOST_AFTER);
    if mix.limits {
        config.users_max_running_apps.extend(dice.maybe(4, |dice| ("ann".into(), dice.roll(1, 3))));
        config.root.max_running_apps = dice.maybe(4, |dice| dice.roll(1, 4));
    }
    if let Some(queue) =
        config.root.children.get_mut("a").filter(|queue| queue.user_limit.is_some())
    {
        queue.guarantee = [("memory", dice.roll(1, 6))].into();
    }
    config.routing.queues.extend(dice.maybe(3, |dice| ("root.p".into(), route(dice))));
    config
}

/// Numbers from [`MOST_TURNS`] on leave out a setting, not a turn, and the last the links' faults.
fn play(seed: u64, skipped: &BTreeSet<u64>, trace: bool) -> Fleet {
    let dice = &mut Dice::new(seed, u64::MAX);
    let erased = skipped.range(MOST_TURNS..).fold(0, |bits, at| bits | 1 << (at - MOST_TURNS));
    let mix = Mix { nodes: dice.roll(3, 5) as usize, grain: 1, erased, ..Mix::new(dice) };
    let members = dice.pick(&[2, 2, 3, 3, 4]);
    let (checked, links) = (seed.is_multiple_of(8), Dice::new(seed, u64::MAX - 1));
    let mut fleet = Fleet::new(config(&mix, members, dice), members, checked, links);
    fleet.trace = trace;
    fleet.trace(|| fleet.config.to_toml());
    (0..mix.nodes).for_each(|index| fleet.change_node(index, 3, &mix, dice));
    fleet.pass(dice.seconds(0, 2));
    let mishaps = dice.pick(&[None, Some(3), Some(6), Some(20)]);
    let mishaps = mishaps.filter(|_| erased >> ERASERS.len() == 0);
    let (faults, reloads) = (dice.pick(&[0, 2, 6]), dice.one_in(3));
    for turn in (0..dice.roll(10, MOST_TURNS)).filter(|turn| !skipped.contains(turn)) {
        let dice = &mut Dice::new(seed, turn);
        fleet.mishaps = mishaps;
        match dice.roll(0, 39) {
            0 => fleet.lull(),
            1 | 2 => {
                let index = dice.roll(0, mix.nodes as u64 - 1) as usize;
                fleet.change_node(index, dice.roll(0, 5), &mix, dice);
            }
            3 if reloads => {
                fleet.config = Arc::new(config(&mix, members, dice));
                fleet.reloads += 1;
                fleet.trace(|| fleet.config.to_toml());
            }
            kind if (4..4 + faults).contains(&kind) => {
                fleet.fault(dice);
                // The nodes look for another member, once theirs may have been fenced.
                if dice.one_in(4) {
                    fleet.pass(LOST_AFTER + BEAT);
                    (0..mix.nodes).for_each(|index| fleet.change_node(index, 4, &mix, dice));
                }
            }
            _ => fleet.work(turn, &mix, dice),
        }
        fleet.pass(Duration::from_millis(dice.pick(&[0, 0, 250, 250, 250, 500, 1000, 2000])));
    }
    fleet.drain();
    fleet
}

#[test]
fn a_federation_keeps_its_promises() {
    let (seeds, whole) = (chosen(200), BTreeSet::new());
    if seeds.end - seeds.start == 1 {
        shrink(MOST_TURNS + ERASERS.len() as u64 + 1, |skipped, trace| {
            play(seeds.start, skipped, trace);
        });
    }
    let (mut ends, mut fences, mut contested, mut starts) = (HashSet::new(), 0, 0, 0);
    let mut ceded = 0;
    try_all("a_federation_keeps", seeds.clone(), |seed| {
        let fleet = play(seed, &whole, false);
        if seed % 16 == 1 {
            let same = fleet.tenants.granted == play(seed, &whole, false).tenants.granted;
            assert!(same, "promise 7 is broken: the same inputs give other outputs");
        }
        ceded += fleet.ceded;
        starts += fleet.maximums.contested_starts;
        ends.extend(fleet.tenants.ends);
        (fences, contested) = (fences + fleet.fences, contested + fleet.maximums.contested);
    });
    println!("{fences} fences, {contested} grants under a shared maximum, ends abroad: {ends:?}");
    if seeds.end - seeds.start >= 200 {
        assert!(ceded > 0, "no member returns to find a node taken");
        assert!(starts > 0, "no app starts under a limit that several homes share");
        assert!(fences > 0 && contested > 0, "the seeds miss a fence or a shared maximum");
        assert!(ends.contains(&EndCause::Preempted) && ends.contains(&EndCause::NodeLost));
    }
}

/// In this seed a home restarts under `hadoop_rules`, and gets an app before it has read any report.
#[test]
fn a_restarted_home_keeps_a_cap_on_apps() {
    play(7480, &BTreeSet::new(), false);
}
