//! Apps: their arrival, their place in a queue, their events and their end.

use smallvec::SmallVec;

use super::Allocator;
use super::accounts::Pending;
use super::admission::Admission;
use super::asks::AskSlot;
use super::containers::Roster;
use super::history::History;
use super::index::{Slot, Tournament, slot_type};
use super::partitions::PartitionId;
use super::users::UserSlot;
use super::virtual_time::Standing;
use crate::model::record::{Fact, SavedApp};
use crate::model::{
    App, AppEnd, AppId, AskId, ContainerId, EndCause, Error, Event, EventKind, HashMap, QueueId,
    Time, Vector,
};
use crate::protocol::{AskMode, NewApp, Outbox, ToHost, ToQueue};

slot_type!(AppSlot);

/// The fields that every grant touches come first.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct AppState {
    pub(super) id: AppId,
    pub(super) last_event: u64,
    pub(super) queue: QueueId,
    /// The queue that delivers its events.
    home: QueueId,
    pub(super) user: UserSlot,
    pub(super) priority: i32,
    /// Whether its leaf has a user limit.
    pub(super) user_limited: bool,
    /// Whether it waits in its user's [group](super::priorities).
    pub(super) grouped: bool,
    /// Whether its leaf has yet to learn of a change.
    pub(super) stale: bool,
    pub(super) paused: bool,
    /// Set while its last containers stop.
    pub(super) ending: Option<AppEnd>,
    pub(super) roster: Roster,
    /// One for each partition in which it has held or waited for anything.
    pub(super) seats: SmallVec<[Seat; 1]>,
    /// Its tag also says whether the slab's entry is taken, so every look-up reads it.
    pub(super) started: Option<Time>,

    pub(super) admission: Admission,
    /// Its place in line at a limit on running apps: at first its id.
    pub(super) turn: AppId,
    /// Whether it came with a higher priority than another app of its user in the leaf.
    pub(super) urgent: bool,
    /// Whether it has ever asked for a task.
    pub(super) has_asked: bool,
    /// What it counts for against its leaf's master limit.
    pub(super) master_charge: Option<(PartitionId, Box<Vector>)>,
    /// How many nodes it has reserved.
    pub(super) reserved: usize,
    pub(super) asks: HashMap<AskId, AskSlot>,
    pub(super) submitted: Time,
    pub(super) spec: Box<App>,
}

/// One app in one partition.
#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Seat {
    pub(super) used: Vector,
    pub(super) partition: PartitionId,
    /// Whether `reserved` is more than nothing.
    pub(super) reserves: bool,
    /// Those that wait, in line or parked.
    pub(super) waiting_asks: u32,
    /// For each lane, the part of the partition that its next grant is; zero if that must be worked out.
    pub(super) steps: [f32; 2],
    /// With its leaf or, if it is grouped, with its user.
    pub(super) standing: Standing,
    /// Its routes that are ready, for each lane.
    pub(super) routes: [Tournament<u128, u64>; 2],
    /// What it has reserved nodes for.
    pub(super) reserved: Vector,
    /// What its master holds.
    pub(super) master: Vector,
    pub(super) pending: Pending,
    pub(super) history: History,
}

impl AppState {
    /// Reads the memory that a grant or an end will touch.
    #[inline]
    pub(super) fn warm(&self) -> u64 {
        let seat = self.seats.first().map_or(0, |seat| {
            seat.used[0] as u64
                ^ seat.standing.level.to_bits()
                ^ seat.used[7] as u64
                ^ seat.routes[0].top().summary
                ^ seat.routes[1].top().summary
        });
        self.last_event ^ self.roster.warm() ^ seat
    }

    #[inline]
    pub(super) fn seat(&self, partition: PartitionId) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.partition == partition)
    }

    #[inline]
    pub(super) fn seat_mut(&mut self, partition: PartitionId) -> &mut Seat {
        let at = self.seats.iter().position(|seat| seat.partition == partition);
        let at = at.unwrap_or_else(|| self.add_seat(partition));
        &mut self.seats[at]
    }

    #[cold]
    fn add_seat(&mut self, partition: PartitionId) -> usize {
        self.seats.push(Seat { partition, ..Seat::default() });
        self.seats.len() - 1
    }
}

impl Allocator {
    /// The app, unless it has ended or is ending.
    pub(super) fn live_app(&self, id: AppId) -> Option<AppSlot> {
        self.app_slots.get(&id).copied().filter(|&app| self.apps[app].ending.is_none())
    }

    /// An app's asks, in the order in which they are served.
    pub(super) fn asks_of(&self, app: AppSlot) -> Vec<AskSlot> {
        let mut asks: Vec<_> = self.apps[app].asks.values().copied().collect();
        asks.sort_unstable_by_key(|&ask| self.asks[ask].key());
        asks
    }

    pub(super) fn add_app(&mut self, new: NewApp, out: &mut Outbox) {
        let (id, home) = (new.id, new.queue);
        if self.is_remote(id) {
            let app = self.insert_app(new);
            self.apps[app].started = Some(self.now);
            self.record_app(app, out);
            self.attach(app, out);
            return self.remote_app_arrived(id, out);
        }
        let outcome = self.check_caps(&new.app.user, new.queue, None).map_err(Box::new);
        let accepted = outcome.is_ok();
        out.queues.push((home, ToQueue::Decided { app: id, outcome }));
        if accepted {
            let master = new.app.master_ask();
            let app = self.insert_app(new);
            self.record_app(app, out);
            if let Some(ask) = master {
                self.open_ask(app, AskId::MASTER, Box::new(ask), AskMode::Total, out);
            }
            self.attach(app, out);
        }
    }

    /// Adds an app that is not yet in its queue.
    pub(super) fn insert_app(&mut self, new: NewApp) -> AppSlot {
        let NewApp { id, queue, app, submitted } = new;
        let slot = self.apps.insert(AppState {
            id,
            last_event: 0,
            queue,
            home: queue,
            user: UserSlot::new(u32::MAX),
            priority: app.priority.unwrap_or(0),
            user_limited: false,
            grouped: false,
            stale: false,
            paused: self.is_remote(id) && !self.is_in_touch(),
            ending: None,
            roster: Roster::default(),
            seats: SmallVec::new(),
            admission: Admission::Detached,
            turn: id,
            urgent: false,
            has_asked: false,
            master_charge: None,
            reserved: 0,
            asks: HashMap::default(),
            submitted,
            started: None,
            spec: Box::new(app),
        });
        self.app_slots.insert(id, slot);
        slot
    }

    /// Puts an app in its queue, with all that it holds and asks for.
    pub(super) fn attach(&mut self, app: AppSlot, out: &mut Outbox) {
        self.enter_queue(app);
        self.admit(app, out);
    }

    pub(super) fn enter_queue(&mut self, app: AppSlot) {
        self.join_user(app);
        self.join_group(app);
        self.count_app(app, 1);
    }

    /// Takes an app out of its queue. It keeps its containers, asks and claims.
    pub(super) fn detach(&mut self, app: AppSlot) {
        self.asks_of(app).into_iter().for_each(|ask| self.withdraw(ask));
        self.publish_app(app);
        self.leave_group(app);
        self.revoke_admission(app);
        self.count_app(app, -1);
        self.leave_user(app);
    }

    /// Adds an app and what it holds to its queues, or with `-1` takes them out.
    fn count_app(&mut self, app: AppSlot, sign: i64) {
        // What a leaf could grow to, and so its master limit, depends on who holds what.
        self.stale.masters |= !self.apps[app].seats.is_empty();
        for at in 0..self.apps[app].seats.len() {
            let Seat { partition, used, master, reserved, .. } = self.apps[app].seats[at];
            self.count_reserved_in_queues(
                app,
                partition,
                &Vector::from_fn(|at| sign * reserved[at]),
            );
            self.count_master_room(app, partition, &Vector::from_fn(|at| sign * master[at]));
            self.charge_queues(app, partition, &Vector::from_fn(|at| sign * used[at]), sign < 0);
        }
        self.change_lineage(self.apps[app].queue, |own| {
            own.apps = own.apps.strict_add_signed(sign)
        });
    }

    pub(super) fn move_app(
        &mut self,
        id: AppId,
        to: QueueId,
        out: &mut Outbox,
    ) -> Result<(), Error> {
        let app = self.live_app(id).ok_or(Error::UnknownApp(id))?;
        let from = self.apps[app].queue;
        if from == to {
            return Ok(());
        }
        if !self.is_remote(id) {
            self.check_caps(&self.apps[app].spec.user.clone(), to, Some(from))?;
            self.check_move(app, to)?;
        }
        self.spare_distant_around(app, out);
        self.detach(app);
        self.apps[app].queue = to;
        self.restart_standings(app);
        self.record_app(app, out);
        self.tell(app, EventKind::Moved { queue: self.queues[to].path.to_string() }, out);
        self.attach(app, out);
        self.tell_hosts(app, out);
        self.admit_held(from, &self.apps[app].spec.user.clone(), out);
        Ok(())
    }

    pub(super) fn pause(&mut self, id: AppId, paused: bool, out: &mut Outbox) {
        if let Some(app) = self.live_app(id).filter(|&app| self.apps[app].paused != paused) {
            self.apps[app].paused = paused;
            self.reroute_app(app, out);
        }
    }

    pub(super) fn start_app(&mut self, app: AppSlot, out: &mut Outbox) {
        self.apps[app].started = Some(self.now);
        self.record_app(app, out);
        self.tell(app, EventKind::Started, out);
    }

    pub(super) fn end_app(&mut self, id: AppId, end: AppEnd, out: &mut Outbox) {
        let Some(app) = self.live_app(id) else { return };
        self.apps[app].ending = Some(end);
        self.end_silence(app);
        self.reroute_app(app, out);
        let containers = self.containers.listed(&self.apps[app].roster);
        if containers.is_empty() && !self.has_hosts(app) {
            return self.finish_if_empty(app, out);
        }
        self.record_app(app, out);
        self.tell_hosts(app, out);
        containers.into_iter().for_each(|container| self.stop(container, EndCause::AppEnded, out));
    }

    /// Removes an ending app once its last container has ended, in every sub-cluster.
    pub(super) fn finish_if_empty(&mut self, slot: AppSlot, out: &mut Outbox) {
        let empty = |_: &AppEnd| self.apps[slot].roster.live == 0 && !self.has_hosts(slot);
        let Some(end) = self.apps[slot].ending.filter(empty) else { return };
        self.detach(slot);
        self.asks_of(slot).into_iter().for_each(|ask| self.discard_ask(ask));
        self.tell(slot, EventKind::Finished(end), out);
        let app = self.apps.remove(slot);
        self.app_slots.remove(&app.id);
        self.federation.books.apps.remove(&app.id);
        self.admit_held(app.queue, &app.spec.user, out);
    }

    /// Sends an app its next event.
    pub(super) fn tell(&mut self, app: AppSlot, kind: EventKind, out: &mut Outbox) {
        self.tell_inline(app, kind, out);
    }

    /// The same, for a grant. Passing its event through memory stalls the processor.
    #[inline(always)]
    pub(super) fn tell_inline(&mut self, app: AppSlot, kind: EventKind, out: &mut Outbox) {
        let app = &mut self.apps[app];
        app.last_event += 1;
        let (home, event) = (app.home, Event { app: app.id, number: app.last_event, kind });
        self.record(out, || Fact::Event(event.clone()));
        if self.is_remote(event.app) {
            self.tell_home(event.app, event.kind.clone(), out);
        } else if let EventKind::Notice { container, .. } | EventKind::Spared { container } =
            event.kind
            && let Some(ask) = self.ask_of_container(container)
        {
            out.host.push(ToHost::AskOfNotice { app: event.app, number: event.number, ask });
        }
        out.queues.push((home, ToQueue::Event(event)));
    }

    /// Whether it runs here or in another sub-cluster.
    #[cold]
    fn ask_of_container(&self, id: ContainerId) -> Option<AskId> {
        let away = self.federation.books.containers.get(&id).map(|away| away.ask);
        away.or_else(|| Some(self.asks[self.containers[self.containers.find(id)?].ask].id))
    }

    fn record_app(&self, app: AppSlot, out: &mut Outbox) {
        let AppState { id, queue, submitted, started, ending, ref spec, .. } = self.apps[app];
        let queue = self.queues[queue].path.clone();
        self.record(out, || {
            Fact::App(
                id,
                Box::new(SavedApp { app: (**spec).clone(), queue, submitted, started, ending }),
            )
        });
    }
}
