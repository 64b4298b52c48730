//! What passes between a node and its worker: commands out, heartbeats in, and silence.

use super::{NodeMachine, Standing};
use crate::model::{Command, ContainerId, EndCause, Time};
use crate::protocol::{Outbox, ToAllocator, ToHost};

impl NodeMachine {
    /// The commands that the worker has not acknowledged, with their numbers.
    pub(crate) fn commands(&self) -> impl Iterator<Item = (u64, &Command)> {
        (self.acknowledged() + 1..).zip(&self.commands)
    }

    fn acknowledged(&self) -> u64 {
        self.issued - self.commands.len() as u64
    }

    /// Issues a command and returns its number, which is 0 if the host takes no commands.
    pub(super) fn command(&mut self, command: Command, out: &mut Outbox) -> u64 {
        if !self.issues_commands {
            return 0;
        }
        self.issued += 1;
        self.commands.push_back(command.clone());
        out.host.push(ToHost::Command { node: self.id, number: self.issued, command });
        self.issued
    }

    /// A number that was never issued comes from before a restart, and says nothing.
    fn acknowledge(&mut self, number: u64) {
        if number <= self.issued {
            self.commands.drain(..number.saturating_sub(self.acknowledged()) as usize);
        }
    }

    pub(super) fn stop(&mut self, container: ContainerId, cause: EndCause, out: &mut Outbox) {
        if let Some(running) = self.containers.get_mut(container)
            && running.stopping.is_none()
        {
            running.stopping = Some(cause);
            self.command(Command::Stop { container }, out);
        }
    }

    pub(super) fn heartbeat(
        &mut self,
        now: Time,
        healthy: bool,
        acknowledged: u64,
        exited: Vec<ContainerId>,
        running: Option<Vec<ContainerId>>,
        out: &mut Outbox,
    ) {
        let Some(was_healthy) = self.standing.as_ref().map(|standing| standing.healthy) else {
            return;
        };
        self.heard = now;
        self.acknowledge(acknowledged);
        if self.has_worker {
            exited.into_iter().for_each(|container| self.end(container, out));
            running.into_iter().for_each(|running| self.reconcile(running, out));
        } else if !exited.is_empty() || running.is_some() {
            out.allocator.push(ToAllocator::Exited { node: self.id, exited, running });
        }
        if self.live && healthy == was_healthy {
            return;
        }
        let Some(before) = self.standing.as_deref() else { return };
        let standing = Standing { healthy, ..before.clone() };
        if self.live {
            self.report(None, &standing, true, out);
            self.standing = Some(Box::new(standing));
        } else {
            self.propose(None, standing, true, out);
        }
    }

    fn end(&mut self, container: ContainerId, out: &mut Outbox) {
        if let Some(running) = self.containers.remove(container) {
            // It ran, so its launch was carried out, and commands are carried out in order.
            self.acknowledge(running.launch);
            let cause = running.stopping.unwrap_or(EndCause::Exited);
            out.allocator.push(ToAllocator::Ended { container, cause });
        }
    }

    /// Ends the containers that should run and do not, and stops those that run and should not.
    fn reconcile(&mut self, mut running: Vec<ContainerId>, out: &mut Outbox) {
        running.sort_unstable();
        running.dedup();
        let acknowledged = self.acknowledged();
        for container in self.containers.ids(|known| known.launch <= acknowledged) {
            if running.binary_search(&container).is_err() {
                self.end(container, out);
            }
        }
        running.retain(|&container| !self.containers.contains(container));
        if running.is_empty() {
            return;
        }
        let stopped = self.commands.iter().filter_map(|command| match command {
            Command::Stop { container } => Some(*container),
            Command::Launch { .. } => None,
        });
        let mut stopped: Vec<_> = stopped.collect();
        stopped.sort_unstable();
        for container in running.into_iter().filter(|stray| stopped.binary_search(stray).is_err()) {
            self.command(Command::Stop { container }, out);
        }
    }

    /// The allocator ends the containers. A worker that comes back is first told to stop them.
    pub(super) fn lose(&mut self, out: &mut Outbox) {
        self.live = false;
        for container in self.containers.ids(|running| running.stopping.is_none()) {
            self.command(Command::Stop { container }, out);
        }
        self.containers.clear();
        if let Some(standing) = &self.standing {
            self.report(None, standing, false, out);
        }
    }
}
