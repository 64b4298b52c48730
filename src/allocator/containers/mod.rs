//! A container's life: its grant or adoption, the order to stop it, and its one end.

mod table;

pub(super) use table::{ContainerSlot, Containers, GangSlot, Roster};

use super::Allocator;
use super::asks::AskSlot;
use super::partitions::PartitionId;
use super::routes::Reach;
use crate::model::record::{Fact, SavedContainer};
use crate::model::{
    AppId, Ask, AskId, CallId, Command, Container, ContainerId, EndCause, Error, EventKind, Name,
    NodeId, NodeState, ResourceNames, Time, Vector, limits,
};
use crate::promises::StepKind;
use crate::protocol::{Answer, AskMode, Outbox, ToHost, ToNode};

/// How many releases are read ahead.
const WARM: usize = 64;

/// Whether the app lost the container through no act or fault of its own.
fn is_loss(cause: EndCause) -> bool {
    use EndCause::{Deadlock, LaunchRefused, NodeLost, Preempted};
    matches!(cause, Preempted | NodeLost | LaunchRefused | Deadlock)
}

impl Allocator {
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
        let slot = self.enrol(ask, node, self.now, gang);
        let container = self.containers.id(slot);
        self.asks[ask].granted += 1;
        self.record_container(slot, out);
        let (state, entry) = (&self.asks[ask], &self.nodes[node]);
        let launch = || Command::Launch {
            container,
            app: self.apps[state.app].id,
            size: state.spec.size.clone(),
            tag: state.tag,
        };
        let command = entry.has_worker.then(|| Box::new(launch()));
        out.nodes.push((
            node,
            ToNode::Launch {
                registration: entry.registration,
                container,
                size: state.size,
                command,
            },
        ));
        let granted =
            Container { id: container, ask: state.id, node: entry.name.clone(), tag: state.tag };
        let (app, claims) = (state.app, !state.claims.is_empty());
        self.tell_inline(app, EventKind::Granted(granted), out);
        if claims {
            self.use_claim(ask, node, out);
        }
    }

    /// Follows up one grant, or a gang of them.
    #[inline]
    pub(super) fn after_grant(&mut self, slot: AskSlot, out: &mut Outbox) {
        self.begin_wait(slot);
        let ask = &mut self.asks[slot];
        if let Some(preferences) =
            ask.preferences.as_mut().filter(|preferences| preferences.reach < Reach::Anywhere)
        {
            preferences.since = self.now;
        }
        let (app, master) = (ask.app, ask.is_master());
        // A last, smaller gang is of another class.
        if ask.pending() < u64::from(ask.batch.max(1)) {
            self.reroute(slot, out);
        } else if ask.claims.len() as u64 <= ask.pending() {
            self.recount(slot);
        } else {
            self.recount(slot);
            self.review_claims(slot, out);
        }
        if master {
            self.master_changed(app, true);
            if self.apps[app].started.is_none() {
                self.start_app(app, out);
            }
            self.reroute_app(app, out);
        }
    }

    /// Enters a container in every book but the node's free room.
    #[inline]
    pub(super) fn enrol(
        &mut self,
        ask: AskSlot,
        node: NodeId,
        started: Time,
        gang: Option<GangSlot>,
    ) -> ContainerSlot {
        let slot = self.containers.insert(ask, node, started, gang);
        let (ask, node) = (&mut self.asks[ask], &mut self.nodes[node]);
        ask.running += 1;
        node.roster.add(slot, &self.containers);
        self.apps[ask.app].roster.add(slot, &self.containers);
        if ask.is_master() {
            node.masters += ask.size;
        }
        let partition = node.partition;
        self.count_in(slot, partition, true);
        slot
    }

    /// Charges a container to a partition, or takes it out.
    #[inline]
    fn count_in(&mut self, slot: ContainerSlot, partition: PartitionId, adds: bool) {
        let container = &self.containers[slot];
        let ask = &self.asks[container.ask];
        if ask.has_estimate {
            let (endings, entry) = (
                &mut self.partitions[partition.index()].endings,
                (ask.expected_end(container.started), slot),
            );
            if adds {
                endings.insert(entry)
            } else {
                endings.remove(&entry)
            };
        }
        let change = if adds { ask.size } else { Vector::ZERO - ask.size };
        let app = ask.app;
        if ask.is_master() {
            self.count_master_room(app, partition, &change);
            self.apps[app].seat_mut(partition).master += change;
            self.reopen_headroom(self.apps[app].queue, partition);
        }
        self.charge(app, partition, &change, !adds);
    }

    /// Takes a list of resources that may have grown. Containers that were granted while a resource
    /// was unknown, and so not enforced, are charged for it from now on.
    pub(super) fn adopt_names(&mut self, names: ResourceNames) {
        let grown = names.len() > self.names.len();
        self.names = names;
        for app in if grown { self.apps.slots() } else { Vec::new() } {
            let resized = |ask: &AskSlot| {
                self.asks[*ask].size != self.names.vector(&self.asks[*ask].spec.size)
            };
            let asks: Vec<_> = self.asks_of(app).into_iter().filter(resized).collect();
            if asks.is_empty() {
                continue;
            }
            let containers = self.containers.listed(&self.apps[app].roster);
            containers.iter().for_each(|&slot| self.count_on_node(slot, false));
            for ask in asks {
                self.withdraw(ask);
                self.count_reservations_of(ask, -1);
                self.asks[ask].size = self.names.vector(&self.asks[ask].spec.size);
                self.count_reservations_of(ask, 1);
            }
            containers.iter().for_each(|&slot| self.count_on_node(slot, true));
            self.stale.routes = true;
        }
        if grown {
            self.restate_masters();
        }
    }

    /// Charges a container to its node and that node's partition, or takes it out.
    fn count_on_node(&mut self, slot: ContainerSlot, adds: bool) {
        let container = self.containers[slot];
        let (ask, node) = (&self.asks[container.ask], &mut self.nodes[container.node]);
        let change = if adds { ask.size } else { Vector::ZERO - ask.size };
        node.free -= change;
        if ask.is_master() {
            node.masters += change;
        }
        let partition = node.partition;
        self.note_freed(container.node);
        self.count_in(slot, partition, adds);
    }

    /// Charges the containers of a relabelled node to its new partition.
    pub(super) fn repartition(&mut self, node: NodeId, to: PartitionId) {
        let from = std::mem::replace(&mut self.nodes[node].partition, to);
        if from != to {
            for claim in self.nodes[node].claims.clone() {
                self.count_reserved(claim, from, -1);
                self.count_reserved(claim, to, 1);
            }
            for slot in self.containers.listed(&self.nodes[node].roster) {
                self.count_in(slot, from, false);
                self.count_in(slot, to, true);
            }
        }
    }

    #[inline]
    fn record_container(&self, slot: ContainerSlot, out: &mut Outbox) {
        self.record(out, || {
            let container = &self.containers[slot];
            let ask = &self.asks[container.ask];
            let first = container
                .gang
                .and_then(|gang| self.containers.iter(self.containers.gang(gang)).next());
            let saved = SavedContainer {
                app: self.apps[ask.app].id,
                ask: ask.id,
                node: self.nodes[container.node].name.clone(),
                started: container.started,
                gang: first.map(|first| self.containers.id(first)),
                stopping: None,
            };
            Fact::Container(self.containers.id(slot), saved)
        });
    }

    pub(super) fn adopt(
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
        let app = self.live_app(app).ok_or(Error::UnknownApp(app))?;
        let node = self
            .node_ids
            .get(name)
            .copied()
            .filter(|&node| self.nodes[node].state != NodeState::Lost);
        let node = node.ok_or_else(|| Error::UnknownNode(name.to_string()))?;
        let known = self.apps[app].asks.get(&id).copied();
        if known.is_some_and(|ask| self.asks[ask].spec.size != spec.size) {
            return Err(Error::Invalid(format!("ask {} is for containers of another size", id.0)));
        } else if let Some(resource) = self.unknown_resource(&spec.size) {
            let nearest = self.suggest_resource(&spec.size);
            return Err(Error::Invalid(format!("no node has any {resource}{nearest}")));
        }
        let size = self.names.vector(&spec.size);
        let used = self
            .partition_ids()
            .fold(size, |sum, id| sum + self.account(crate::model::QueueId::ROOT, id).used);
        let most = used.0.into_iter().max().unwrap_or(0);
        Error::within(
            "the cluster's use of one resource",
            most as usize,
            limits::CLUSTER_TOTAL as usize,
        )?;
        Error::within(
            "running containers",
            limits::CONTAINERS + usize::from(!self.containers.has_room_for(1)),
            limits::CONTAINERS,
        )?;
        self.check_ask_count(app, &spec, AskMode::Once)?;

        let ask = known.unwrap_or_else(|| {
            self.open_ask(app, id, Box::new(Ask { count: 0, ..*spec }), AskMode::Once, out)
        });
        let state = &mut self.asks[ask];
        state.total = state.total.saturating_add(1);
        self.record_ask(ask, out);
        self.take_room(ask, node);
        // It may have taken what a booking counted on.
        let partition = &mut self.partitions[self.nodes[node].partition.index()];
        partition.reopened |= partition.booking.is_some();
        let slot = self.enrol(ask, node, self.now, None);
        self.asks[ask].granted += 1;
        self.record_container(slot, out);
        let (container, registration) = (self.containers.id(slot), self.nodes[node].registration);
        out.nodes.push((node, ToNode::Adopt { registration, container, size }));
        Ok(container)
    }

    /// As [`ToAllocator::Release`](crate::protocol::ToAllocator::Release), without giving up the list.
    pub(crate) fn release(&mut self, now: Time, containers: &[ContainerId], out: &mut Outbox) {
        self.advance(now);
        let first = out.records.len();
        self.take_releases(containers, out);
        self.audit(StepKind::Message, first, out);
    }

    pub(super) fn take_releases(&mut self, containers: &[ContainerId], out: &mut Outbox) {
        if self.is_member() {
            self.forward_releases(containers, out);
        }
        self.stop_released(containers, out);
    }

    pub(super) fn stop_released(&mut self, containers: &[ContainerId], out: &mut Outbox) {
        for chunk in containers.chunks(WARM) {
            if chunk.len() > 1 {
                self.warm(chunk);
            }
            for &container in chunk {
                if let Some(slot) = self.containers.find(container) {
                    self.stop(slot, EndCause::Released, out);
                }
            }
        }
    }

    /// Reads what the ends of these containers will touch. Containers end in no order, so waiting
    /// for memory is most of the cost, and in loops this short the processor waits for many at once.
    fn warm(&self, chunk: &[ContainerId]) {
        let containers = || chunk.iter().filter_map(|&id| self.containers.peek(id));
        let nodes = || containers().filter_map(|container| self.nodes.get(container.node));
        let asks = || containers().filter_map(|container| self.asks.get(container.ask));
        let mut sum = containers().fold(0, |sum, container| sum ^ u64::from(container.node.0));
        sum = nodes().fold(sum, |sum, node| {
            sum ^ node.free[0] as u64 ^ u64::from(node.roster.live ^ node.registration)
        });
        sum = asks()
            .fold(sum, |sum, ask| sum ^ ask.size[0] as u64 ^ ask.total ^ ask.claims.len() as u64);
        sum = nodes().fold(sum, |sum, node| sum ^ node.roster.warm());
        sum =
            asks().filter_map(|ask| self.apps.get(ask.app)).fold(sum, |sum, app| sum ^ app.warm());
        let routes = asks().filter_map(|ask| self.routes.get(*ask.routes.first()?));
        std::hint::black_box(routes.fold(sum, |sum, route| sum ^ route.class));
    }

    /// Ends a container: at once if its node has no worker, or else when the node reports it.
    #[inline]
    pub(super) fn stop(&mut self, slot: ContainerSlot, cause: EndCause, out: &mut Outbox) {
        let Some(state) = self.containers.get(slot).filter(|state| state.stopping.is_none()) else {
            return;
        };
        let (node, container) = (state.node, self.containers.id(slot));
        if self.nodes[node].has_worker {
            self.containers[slot].stopping = Some(cause);
            self.record(out, || Fact::Stopping(container, cause));
            out.nodes.push((node, ToNode::Stop { container, cause }));
        } else {
            out.nodes.push((node, ToNode::Forget { container }));
            if is_loss(cause) {
                self.end_together(&[slot], cause, out)
            } else {
                self.end(slot, cause, out)
            }
        }
    }

    pub(super) fn container_ended(
        &mut self,
        container: ContainerId,
        cause: EndCause,
        out: &mut Outbox,
    ) {
        if let Some(slot) = self.containers.find(container) {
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
            let container = &self.containers[slot];
            let cause = container.stopping.unwrap_or(cause);
            if let Some(gang) = container.gang.filter(|&gang| is_loss(cause) && broken.insert(gang))
            {
                mates.extend(self.containers.iter(self.containers.gang(gang)));
            }
            self.end(slot, cause, out);
        }
        mates.into_iter().for_each(|mate| self.stop(mate, EndCause::GangBroken, out));
    }

    #[inline]
    fn end(&mut self, slot: ContainerSlot, cause: EndCause, out: &mut Outbox) {
        let (state, container) = (self.containers[slot], self.containers.id(slot));
        let (ask, node) = (&mut self.asks[state.ask], &mut self.nodes[state.node]);
        let (app, id, master, partition) = (ask.app, ask.id, ask.is_master(), node.partition);
        ask.running -= 1;
        node.roster.live -= 1;
        node.free += ask.size;
        // No room is offered on such a node, but master limits count what the partition has idle.
        self.stale.masters |= !node.is_running();
        if master {
            node.masters -= ask.size;
        }
        self.partitions[partition.index()].runs.note_end(state.started, self.now, master);
        let (run, longest) =
            (self.now - state.started, &mut self.queues[self.apps[app].queue].longest_task);
        if !master && (run >= longest.0 || self.now > longest.1) {
            *longest = (run, self.now + run);
        }
        self.overdue.ends += 1;
        self.note_freed(state.node);
        self.count_in(slot, partition, false);
        self.containers.remove(slot);
        if state.doomed {
            self.forget_victim(slot);
        }
        self.record(out, || Fact::ContainerEnded(container));

        let owner = &mut self.apps[app];
        owner.roster.live -= 1;
        if owner.ending.is_some() {
            return self.finish_if_empty(app, out);
        }
        if cause != EndCause::Released {
            self.work.preemptions += u64::from(cause == EndCause::Preempted);
            self.tell(app, EventKind::Ended { container, ask: id, cause }, out);
        }
        if master {
            self.master_changed(app, false);
            if is_loss(cause) {
                self.asks[state.ask].total += 1;
                self.begin_wait(state.ask);
                self.record_ask(state.ask, out);
            }
            self.reroute_app(app, out);
        }
        self.forget_if_done(state.ask, out);
    }
}
