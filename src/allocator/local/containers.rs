//! A container's life: its grant or adoption, the order to stop it, and its one end.

use super::Local;
use crate::allocator::apps::AppState;
use crate::allocator::change::Change;
use crate::allocator::cluster::Cluster;
use crate::allocator::containers::{ContainerSlot, GangSlot};
use crate::allocator::ids::{AppSlot, AskSlot, LocalityLevel, PartitionId};
use crate::model::record::{Fact, SavedContainer, UseOf};
use crate::model::{
    AppId, Ask, AskId, CallId, Command, Container, ContainerId, EndCause, Error, EventKind, Name,
    NodeId, NodeState, QueueId, Time, Vector, limits,
};
use crate::protocol::{Answer, AskMode, Outbox, ToHost, ToNode};

/// How many releases are read ahead.
const WARM: usize = 64;

/// Whether the app lost the container through no act or fault of its own.
fn is_loss(cause: EndCause) -> bool {
    use EndCause::{Deadlock, LaunchRefused, NodeLost, Preempted};
    matches!(cause, Preempted | NodeLost | LaunchRefused | Deadlock)
}

impl Local {
    /// Makes a container of room that was already taken from the node, and tells node and app.
    #[inline]
    pub(super) fn grant(
        &mut self,
        ask: AskSlot,
        node: NodeId,
        gang: Option<GangSlot>,
        out: &mut Outbox,
    ) {
        self.work.grants += 1;
        let slot = self.enrol(ask, node, self.cx.now, gang);
        let container = self.containers().id(slot);
        self.cluster.apps.count_grant(ask);
        self.record_container(slot, out);
        let (state, entry) = (&self.asks()[ask], &self.nodes[node]);
        if entry.has_worker {
            let (app, size) = (self.apps[state.app].id, state.spec.size.clone());
            let command = Box::new(Command::Launch { container, app, size, tag: state.tag });
            let (registration, size) = (entry.registration, state.size);
            out.nodes.push((node, ToNode::Launch { registration, container, size, command }));
        }
        let granted =
            Container { id: container, ask: state.id, node: entry.name.clone(), tag: state.tag };
        let (app, reserved) = (state.app, entry.reserved);
        self.tell_inline(app, EventKind::Granted(granted), out);
        if reserved {
            self.use_reservation(ask, node, out);
        }
    }

    /// Follows up one grant, or a gang of them.
    #[inline]
    pub(super) fn after_grant(&mut self, slot: AskSlot, out: &mut Outbox) {
        self.begin_wait(slot);
        let locality = self.locality(slot);
        if locality < LocalityLevel::Anywhere {
            self.cluster.apps.hold_out(slot, locality, self.cluster.cx.now);
        }
        let ask = &self.asks()[slot];
        let (app, master) = (ask.app, ask.is_master());
        // A last, smaller gang is of another class.
        if ask.pending() < u64::from(ask.gang_size.max(1)) {
            self.review_ask(slot, out);
        } else if self.reservations.nodes_of(slot).len() as u64 <= ask.pending() {
            self.recount(slot);
        } else {
            self.recount(slot);
            self.review_reservations(slot, out);
        }
        if master {
            self.master_changed(app, true);
            if self.apps[app].started.is_none() {
                self.start_app(app, out);
            }
            self.review_app(app, out);
        }
    }

    /// Enters a container in every part, except in the node's free room.
    #[inline]
    pub(super) fn enrol(
        &mut self,
        ask: AskSlot,
        node: NodeId,
        started: Time,
        gang: Option<GangSlot>,
    ) -> ContainerSlot {
        let Cluster { apps, nodes, .. } = &mut self.cluster;
        let slot = apps.add_container(ask, node, started, gang);
        nodes.add_container(node, slot, apps.containers());
        if apps.asks()[ask].is_master() {
            nodes.count_masters(node, &apps.asks()[ask].size);
        }
        self.count_in(slot, self.nodes[node].partition, true);
        slot
    }

    /// Charges a container to its app and queues in a partition, or takes it out.
    #[inline]
    pub(crate) fn count_in(&mut self, slot: ContainerSlot, partition: PartitionId, adds: bool) {
        let container = &self.cluster.apps.containers()[slot];
        let ask = &self.cluster.apps.asks()[container.ask];
        if ask.has_estimate {
            self.cluster.nodes.expect_end(
                partition,
                (ask.expected_end(container.started), slot),
                adds,
            );
        }
        let (app, master, change) =
            (ask.app, ask.is_master(), if adds { ask.size } else { Vector::ZERO - ask.size });
        if master {
            self.apply(|cluster| {
                cluster.queues.count_masters(cluster.apps[app].user, partition, &change)
            });
        }
        if self.queues.features().history.is_some() {
            self.age_app(app, partition);
        }
        self.apply(|cluster| cluster.apps.charge(app, partition, &change, master));
        self.charge_queues(app, partition, &change, !adds);
    }

    /// Adds `change` to what an app's user and queues hold. `fell` says that it is negative.
    #[inline]
    pub(super) fn charge_queues(
        &mut self,
        app: AppSlot,
        partition: PartitionId,
        change: &Vector,
        fell: bool,
    ) {
        let AppState { queue, user, user_limited, .. } = self.apps[app];
        if user_limited {
            self.cluster.queues.charge_user(user, partition, change);
        }
        if self.queues.features().history.is_some() {
            let (queues, basis) = self.cluster.queues_mut();
            queues.age(basis, queue, partition, &mut self.unrecorded);
        }
        self.apply(|cluster| cluster.queues.charge(queue, partition, change, fell));
    }

    /// Brings an app's past use up to date, before its use changes.
    fn age_app(&mut self, app: AppSlot, id: PartitionId) {
        let Cluster { cx, nodes, queues, apps, .. } = &mut self.cluster;
        let (partition, half_life) =
            (&nodes.partitions()[id], queues[apps[app].queue].settings.half_life);
        if let Some(history) = apps.age(app, id, &partition.scale, (cx.now, half_life)) {
            self.unrecorded.push(history.fact(UseOf::App(apps[app].id), partition.label.clone()));
        }
    }

    #[inline]
    fn record_container(&self, slot: ContainerSlot, out: &mut Outbox) {
        self.cx.record(out, || {
            let container = &self.containers()[slot];
            let ask = &self.asks()[container.ask];
            let first = container
                .gang
                .and_then(|gang| self.containers().iter(self.containers().gang(gang)).next());
            let saved = SavedContainer {
                app: self.apps[ask.app].id,
                ask: ask.id,
                node: self.nodes[container.node].name.clone(),
                started: container.started,
                gang: first.map(|first| self.containers().id(first)),
                stopping: None,
            };
            Fact::Container(self.containers().id(slot), saved)
        });
    }

    pub(crate) fn adopt(
        &mut self,
        call: CallId,
        (app, id): (AppId, AskId),
        spec: Box<Ask>,
        node: &Name,
        out: &mut Outbox,
    ) {
        let outcome = self.try_adopt((app, id), spec, node, out).map(Answer::Adopted);
        out.host.push(ToHost::Reply { call, outcome });
    }

    fn try_adopt(
        &mut self,
        (app, id): (AppId, AskId),
        spec: Box<Ask>,
        name: &Name,
        out: &mut Outbox,
    ) -> Result<ContainerId, Error> {
        let app = self.apps.live(app).ok_or(Error::UnknownApp(app))?;
        let node = self.nodes.find(name).filter(|&node| self.nodes[node].state != NodeState::Lost);
        let node = node.ok_or_else(|| Error::UnknownNode(name.to_string()))?;
        let known = self.apps[app].asks.get(&id).copied();
        if known.is_some_and(|ask| self.asks()[ask].spec.size != spec.size) {
            return Err(Error::Invalid(format!("ask {} is for containers of another size", id.0)));
        } else if let Some(resource) = self.cx.unknown_resource(&spec.size) {
            let nearest = self.suggest_resource(&spec.size);
            return Err(Error::Invalid(format!("no node has any {resource}{nearest}")));
        }
        let size = self.cx.names.vector(&spec.size);
        let used =
            self.partition_ids().fold(size, |sum, id| sum + self.account(QueueId::ROOT, id).used);
        let most = used.0.into_iter().max().unwrap_or(0);
        Error::within(
            "the cluster's use of one resource",
            most as usize,
            limits::CLUSTER_TOTAL as usize,
        )?;
        Error::within(
            "running containers",
            limits::CONTAINERS + usize::from(!self.containers().has_room_for(1)),
            limits::CONTAINERS,
        )?;
        match known.map(|ask| &self.asks()[ask]) {
            None => self.apps.check_new_ask((app, id), &spec, AskMode::Once)?,
            Some(ask) if ask.is_master() && ask.running > 0 => {
                return Err(Error::Invalid("the app's master runs already".into()));
            }
            Some(_) => {}
        }

        let ask = known.unwrap_or_else(|| {
            self.open_ask(app, id, Box::new(Ask { count: 0, ..*spec }), AskMode::Once, out)
        });
        let is_master = id == AskId::MASTER;
        // An adopted master is the one that the app waited for.
        if !is_master || self.asks()[ask].pending() == 0 {
            self.want_one_more(ask);
        }
        self.record_ask(ask, out);
        self.take_room(ask, node);
        // It may have taken what a gang reservation counted on.
        let partition = self.nodes[node].partition;
        self.wake(
            Change::GangReservation(partition)
                .only_if(self.reservations.gang_reservation(partition).is_some()),
        );
        let slot = self.enrol(ask, node, self.cx.now, None);
        self.cluster.apps.count_grant(ask);
        self.record_container(slot, out);
        let (container, registration) = (self.containers().id(slot), self.nodes[node].registration);
        if self.nodes[node].has_worker {
            out.nodes.push((node, ToNode::Adopt { registration, container, size }));
        }
        if is_master {
            self.detach(app);
            if self.apps[app].started.is_none() {
                self.start_app(app, out);
            }
            self.attach(app, out);
        }
        Ok(container)
    }

    pub(crate) fn stop_released(&mut self, containers: &[ContainerId], out: &mut Outbox) {
        for chunk in containers.chunks(WARM) {
            if chunk.len() > 1 {
                self.warm(chunk);
            }
            for &container in chunk {
                if let Some(slot) = self.containers().find(container) {
                    self.stop(slot, EndCause::Released, out);
                }
            }
        }
    }

    /// Reads what the ends of these containers will touch. Containers end in no order, so waiting
    /// for memory is most of the cost, and in loops this short the processor waits for many at once.
    pub(crate) fn warm(&self, chunk: &[ContainerId]) {
        let containers = || chunk.iter().filter_map(|&id| self.containers().peek(id));
        let nodes = || containers().filter_map(|container| self.nodes.get(container.node));
        let asks = || containers().filter_map(|container| self.asks().get(container.ask));
        let mut sum = containers().fold(0, |sum, container| sum ^ u64::from(container.node.0));
        sum = nodes().fold(sum, |sum, node| {
            sum ^ node.free[0] as u64 ^ u64::from(node.container_list.live ^ node.registration)
        });
        sum = asks()
            .fold(sum, |sum, ask| sum ^ ask.size[0] as u64 ^ ask.total ^ ask.scopes.len() as u64);
        sum = nodes().fold(sum, |sum, node| sum ^ node.container_list.warm());
        sum =
            asks().filter_map(|ask| self.apps.get(ask.app)).fold(sum, |sum, app| sum ^ app.warm());
        let waiting = containers().filter_map(|container| {
            Some(self.waiting.warm(container.ask, self.asks().get(container.ask)?.app))
        });
        std::hint::black_box(waiting.fold(sum, |sum, read| sum ^ read));
    }

    /// Ends a container: at once if its node has no worker, or else when the node reports it.
    #[inline]
    pub(super) fn stop(&mut self, slot: ContainerSlot, cause: EndCause, out: &mut Outbox) {
        let Some(state) = self.containers().get(slot).filter(|state| state.stopping.is_none())
        else {
            return;
        };
        let (node, container) = (state.node, self.containers().id(slot));
        if self.nodes[node].has_worker {
            self.cluster.apps.set_stopping(slot, Some(cause));
            self.cx.record(out, || Fact::Stopping(container, cause));
            out.nodes.push((node, ToNode::Stop { container, cause }));
        } else if is_loss(cause) {
            self.end_together(&[slot], cause, out)
        } else {
            self.end(slot, cause, out)
        }
    }

    pub(crate) fn container_ended(
        &mut self,
        container: ContainerId,
        cause: EndCause,
        out: &mut Outbox,
    ) {
        if let Some(slot) = self.containers().find(container) {
            self.end_together(&[slot], cause, out);
        }
    }

    /// Ends containers that their nodes no longer run, then stops what is left of their gangs.
    #[inline]
    pub(super) fn end_together(
        &mut self,
        slots: &[ContainerSlot],
        cause: EndCause,
        out: &mut Outbox,
    ) {
        let mut mates = Vec::new();
        let mut broken = std::collections::BTreeSet::new();
        for &slot in slots {
            let container = &self.containers()[slot];
            let cause = container.stopping.unwrap_or(cause);
            if let Some(gang) = container.gang.filter(|&gang| is_loss(cause) && broken.insert(gang))
            {
                mates.extend(self.containers().iter(self.containers().gang(gang)));
            }
            self.end(slot, cause, out);
        }
        mates.into_iter().for_each(|mate| self.stop(mate, EndCause::GangBroken, out));
    }

    fn want_one_more(&mut self, ask: AskSlot) {
        let total = self.asks()[ask].total.saturating_add(1);
        self.cluster.apps.set_total(ask, total);
    }

    #[inline]
    fn end(&mut self, slot: ContainerSlot, cause: EndCause, out: &mut Outbox) {
        let (state, container, now) =
            (self.containers()[slot], self.containers().id(slot), self.cx.now);
        let (ask, partition) = (&self.asks()[state.ask], self.nodes[state.node].partition);
        let (app, id, master) = (ask.app, ask.id, ask.is_master());
        self.apply(|Cluster { nodes, apps, .. }| {
            nodes.release(state.node, &apps.asks()[state.ask].size, master, (state.started, now))
        });
        if !master {
            self.cluster.queues.note_run(self.cluster.apps[app].queue, state.started, now);
        }
        self.cluster.reservations.note_end(partition, now);
        self.count_in(slot, partition, false);
        self.cluster.apps.remove_container(slot);
        if state.has_notice {
            self.forget_victim(slot);
        }
        self.cx.record(out, || Fact::ContainerEnded(container));

        if self.apps[app].ending.is_some() {
            return self.finish_if_empty(app, out);
        }
        if cause != EndCause::Released {
            self.work.preemptions += u64::from(cause == EndCause::Preempted);
            self.tell(app, EventKind::Ended { container, ask: id, cause }, out);
        }
        if master {
            self.master_changed(app, false);
            if is_loss(cause) {
                self.want_one_more(state.ask);
                self.begin_wait(state.ask);
                self.record_ask(state.ask, out);
            }
            self.review_app(app, out);
        }
        self.forget_if_done(state.ask, out);
    }
}
