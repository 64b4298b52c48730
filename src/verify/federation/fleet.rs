//! The members of a federation, and all that lies between them. As in an engine, nothing leaves a
//! member before its records are stored.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use super::maximums::Maximums;
use super::site::{BEAT, Site};
use super::store::Flaky;
use super::tenants::{Deed, Tenants};
use crate::config::Config;
use crate::federation::{MemoryState, NodeLists, Table};
use crate::model::federation::{MemberList, MessageBatch, Report, View};
use crate::model::record::Saved;
use crate::model::{AppId, Time};
use crate::node::Heartbeat;
use crate::protocol::Signal;
use crate::scheduler::{Scheduler, Setup};
use crate::verify::dice::Dice;

pub(super) const NAMES: [&str; 4] = ["east", "west", "north", "south"];
pub(super) const LOST_AFTER: Duration = Duration::from_secs(8);
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Fleet {
    pub(super) now: Time,
    pub(super) members: Vec<Member>,
    /// The federation's config, which each member takes up at a beat.
    pub(super) config: Arc<Config>,
    /// What a router last saw.
    pub(super) snapshot: (MemberList, Arc<Table>),
    pub(super) tenants: Tenants,
    pub(super) maximums: Maximums,
    /// One batch in this many is lost, one is repeated and one is late; so is one step of a beat.
    pub(super) mishaps: Option<u64>,
    pub(super) fences: u64,
    pub(super) reloads: u64,
    /// How many nodes a member has found taken on its return.
    pub(super) ceded: u64,
    pub(super) trace: bool,
    /// Whether each member checks its own promises too, which takes most of the time.
    checked: bool,
    state: MemoryState,
    batches: Vec<(Time, MessageBatch)>,
    dice: Dice,
}

#[derive(Default)]
pub(super) struct Member {
    /// `None` from a crash until the restart.
    pub(super) site: Option<Site>,
    pub(super) saved: Saved,
    pub(super) config: Arc<Config>,
    pub(super) troubles: Troubles,
    /// The incarnation in which it last made sure of its nodes.
    pub(super) settled: Option<u64>,
    /// Whether it was fenced after it last read a view.
    pub(super) outdated: bool,
    /// What its apps will know at the next commit.
    deeds: Vec<Deed>,
    /// Whether it has had input since its last pass.
    busy: bool,
    next_beat: Time,
    stage: Stage,
    node_lists: NodeLists,
    locator: Arc<Table>,
}

/// Each lasts until its time.
#[derive(Default)]
pub(super) struct Troubles {
    /// It is paused or, with no site, down.
    pub(super) asleep: Time,
    /// No batch reaches it.
    pub(super) deaf: Time,
    /// With the odds that a call to the state store fails.
    pub(super) store: (Time, u64),
    /// It crashes between its next pass and the commit, and is down until this time.
    pub(super) doomed: Option<Time>,
}

/// How far a beat has come, with the moment at which its report was made or its view read.
#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "there is one for each member")]
enum Stage {
    #[default]
    Idle,
    Reported(Report, u64),
    Read(View, u64),
}

impl Member {
    pub(super) fn number(&self) -> u32 {
        self.saved.federation.joined.as_ref().map_or(0, |&(_, number)| number)
    }
}

impl Fleet {
    pub(super) fn new(config: Config, members: usize, checked: bool, dice: Dice) -> Self {
        let config = Arc::new(config);
        let member = |_| Member { config: config.clone(), ..Member::default() };
        let mut fleet = Self {
            now: Time::ZERO,
            members: (0..members).map(member).collect(),
            config,
            snapshot: Default::default(),
            tenants: Tenants::default(),
            maximums: Maximums::new(members),
            mishaps: None,
            fences: 0,
            reloads: 0,
            ceded: 0,
            trace: false,
            checked,
            state: MemoryState::default(),
            batches: Vec::new(),
            dice,
        };
        fleet.pass(BEAT * 2);
        fleet
    }

    pub(super) fn trace(&self, line: impl FnOnce() -> String) {
        if self.trace {
            println!("{:6.2} {}", self.now.as_secs_f64(), line());
        }
    }

    pub(super) fn home(&self, app: AppId) -> usize {
        let home = self.members.iter().position(|member| member.number() == app.home());
        home.expect("a known app has a home")
    }

    /// A member's scheduler, for a call; `None` if it is down or paused.
    pub(super) fn reach(&mut self, at: usize) -> Option<&mut Scheduler> {
        let Member { site, troubles, deeds, busy, .. } = &mut self.members[at];
        let scheduler = &mut site.as_mut().filter(|_| troubles.asleep <= self.now)?.scheduler;
        scheduler.set_time(self.now);
        deeds.extend(scheduler.events().map(Deed::Heard));
        *busy = true;
        Some(scheduler)
    }

    /// Makes an app's call at its home. It is answered, and so counts, once it is stored.
    pub(super) fn call(&mut self, at: usize, call: impl FnOnce(&mut Scheduler) -> Option<Deed>) {
        if let Some(deed) = self.reach(at).and_then(call) {
            self.trace(|| format!("{} takes {deed:?}", NAMES[at]));
            self.members[at].deeds.push(deed);
        }
    }

    pub(super) fn crash(&mut self, at: usize, until: Time) {
        self.trace(|| format!("{} crashes", NAMES[at]));
        let Member { saved, config, troubles, outdated, .. } = take(&mut self.members[at]);
        let troubles = Troubles { asleep: until, doomed: None, ..troubles };
        self.members[at] = Member { saved, config, troubles, outdated, ..Member::default() };
    }

    /// A crash that takes the member's store with it.
    pub(super) fn wipe(&mut self, at: usize, until: Time) {
        self.crash(at, until);
        self.tenants.forget(self.members[at].number());
        self.members[at].saved = Saved::default();
        // The new store may be the one that fences the old.
        self.fences += 1;
    }

    pub(super) fn pass(&mut self, time: Duration) {
        for _ in 0..time.div_duration_f64(TICK) as u64 {
            self.tick();
        }
    }

    pub(super) fn tick(&mut self) {
        self.now = self.now + TICK;
        let (count, first) = (self.members.len(), self.dice.roll(0, 11) as usize);
        for at in (first..first + count).map(|at| at % count) {
            if self.members[at].troubles.asleep <= self.now && self.start(at) {
                self.deliver(at);
                self.beat(at);
                self.commit(at);
            }
        }
        self.maximums.check_quotas(&self.members, &self.config, self.now);
        self.check_nodes();
    }

    fn mishap(&mut self) -> bool {
        self.mishaps.is_some_and(|odds| self.dice.one_in(odds))
    }

    pub(super) fn store(&mut self, at: usize) -> Flaky {
        let (until, odds) = self.members[at].troubles.store;
        let dice = Dice::new(self.dice.roll(0, 1 << 40), 0);
        Flaky::new(&self.state, (self.now < until).then_some(odds), dice)
    }

    /// Restarts a member that is down. False if it still is.
    fn start(&mut self, at: usize) -> bool {
        if self.members[at].site.is_none() {
            let (store, member) = (self.store(at), &mut self.members[at]);
            let setup = Setup::new(member.config.clone()).records();
            let setup = if self.checked { setup.check_promises() } else { setup };
            member.site = Site::start(&store, NAMES[at], setup, &member.saved, self.now).ok();
            member.busy = true;
            self.commit(at);
        }
        self.members[at].site.is_some()
    }

    fn deliver(&mut self, at: usize) {
        let (now, number) = (self.now, self.members[at].number());
        let due = self.batches.extract_if(.., |(due, batch)| *due <= now && batch.to == number);
        for (_, batch) in due.collect::<Vec<_>>() {
            if self.members[at].troubles.deaf <= now {
                if !batch.messages.is_empty() {
                    self.trace(|| format!("{} gets {batch:?}", NAMES[at]));
                }
                self.reach(at).expect("it is awake").signal(Signal::MessageBatch(batch));
            }
        }
    }

    /// Goes on with a member's beat, which may stall between any two steps.
    fn beat(&mut self, at: usize) {
        while self.members[at].site.is_some() && !self.mishap() {
            match take(&mut self.members[at].stage) {
                Stage::Idle if self.now < self.members[at].next_beat => return,
                Stage::Idle => {
                    self.hear_workers(at);
                    self.members[at].next_beat = self.now + BEAT;
                    let report = self.reach(at).expect("it is awake").sub_cluster_heartbeat();
                    self.members[at].stage = Stage::Reported(report, self.maximums.moment());
                    self.commit(at);
                }
                Stage::Reported(report, made) => self.publish(at, report, made),
                Stage::Read(view, read) => {
                    // The books must judge an app by the view under which it was let in.
                    if self.reach(at).is_some() && !self.members[at].deeds.is_empty() {
                        self.commit(at);
                    }
                    let Some(scheduler) = self.reach(at) else { return };
                    scheduler.signal(Signal::View(view));
                    self.members[at].site.iter_mut().for_each(|site| site.viewed = true);
                    self.maximums.viewed(at, read, self.members[at].config.clone());
                    self.follow_config(at);
                }
            }
        }
    }

    fn publish(&mut self, at: usize, report: Report, made: u64) {
        let (store, member) = (self.store(at), &mut self.members[at]);
        let site = member.site.as_mut().expect("it is up");
        let view = site.publish(&store, report, self.now).ok();
        view.iter().for_each(|_| self.maximums.published(at, made));
        let number = member.number();
        let incarnation = |view: &View| {
            view.member_list.numbered(number).expect("it has published").info.incarnation
        };
        if let Some(view) = view.filter(|view| self.settle_nodes(at, incarnation(view))) {
            let member = &mut self.members[at];
            member.outdated = false;
            let (view, read) =
                (View { locator: member.locator.clone(), ..view }, self.maximums.moment());
            if let Ok(Some(tables)) = member.node_lists.follow(&store, &view.member_list) {
                member.locator = Arc::new(Table::stack(tables));
            }
            self.snapshot = (view.member_list.clone(), member.locator.clone());
            member.stage = Stage::Read(view, read);
        }
        for name in store.written.into_inner().iter().filter(|&name| name != NAMES[at]) {
            self.trace(|| format!("{} fences {name}", NAMES[at]));
            let fenced = NAMES.iter().position(|other| other == name).expect("it is a member");
            self.maximums.hide_all(fenced, &self.members[fenced].saved);
            self.members[fenced].outdated = true;
            self.fences += 1;
        }
    }

    fn follow_config(&mut self, at: usize) {
        let config = self.config.clone();
        if !Arc::ptr_eq(&config, &self.members[at].config)
            && self.reach(at).expect("it is awake").reload(config.clone()).is_ok()
        {
            self.trace(|| format!("{} reloads", NAMES[at]));
            // What it did under the old config is stored before the new one is.
            self.commit(at);
            if self.members[at].site.is_some() {
                self.maximums.hide_all(at, &self.members[at].saved);
                self.members[at].config = config;
            }
        }
    }

    /// Each worker has carried out all of its commands.
    fn hear_workers(&mut self, at: usize) {
        let Member { site, saved, .. } = &mut self.members[at];
        let scheduler = &mut site.as_mut().expect("it is up").scheduler;
        scheduler.set_time(self.now);
        for (name, _) in saved.nodes.iter().filter(|(_, own)| own.node.worker.is_some()) {
            let Ok(commands) = scheduler.commands(name) else { continue };
            let own = saved.containers.iter().filter(|(_, own)| own.node == *name);
            let stopped = own.filter(|(_, own)| own.stopping.is_some()).map(|(&id, _)| id);
            let heard = commands.last().map_or(0, |&(number, _)| number);
            let heartbeat = Heartbeat::new().acknowledge(heard).exited(stopped);
            scheduler.heartbeat(name, heartbeat).expect("the node is known");
        }
    }

    /// Makes a pass if one is due, stores its records, and only then lets anything out.
    pub(super) fn commit(&mut self, at: usize) {
        let (now, member) = (self.now, &mut self.members[at]);
        let Some(Site { scheduler, .. }) = &mut member.site else { return };
        if !take(&mut member.busy) && scheduler.deadline().is_none_or(|due| due > now) {
            return;
        }
        scheduler.schedule(now);
        member.deeds.extend(scheduler.events().map(Deed::Heard));
        let (records, batches) = (scheduler.take_records(), scheduler.take_batches());
        if let Some(until) = member.troubles.doomed {
            return self.crash(at, until);
        }
        for record in records {
            self.tenants.overhear(self.members[at].number(), &record.0);
            self.maximums.store(at, record, &mut self.members, &self.config);
        }
        for deed in take(&mut self.members[at].deeds) {
            if let Deed::Heard(event) = &deed {
                // A remote app's events are numbered again at its home.
                if event.app.home() != self.members[at].number() {
                    continue;
                }
                self.trace(|| format!("{} tells {event:?}", NAMES[at]));
            }
            self.tenants.note(deed, self.fences > 0);
        }
        batches.into_iter().for_each(|batch| self.post(batch));
    }

    fn post(&mut self, batch: MessageBatch) {
        for _ in 0..1 + u8::from(self.mishap()) {
            let delay = if self.mishap() { TICK * self.dice.roll(1, 16) as u32 } else { TICK };
            if !self.mishap() {
                self.batches.push((self.now + delay, batch.clone()));
            }
        }
    }
}
