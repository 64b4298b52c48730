//! What one live app does: it asks for each task group when its needs are met, gives containers
//! back as tasks end, and asks again for those that it loses.

use std::mem;

use smallvec::smallvec;

use super::agenda::Step;
use super::driver::World;
use super::pool::Pool;
use crate::model::{AppId, AskId, Container, ContainerId, EndCause, HashMap, Resources, Time};
use crate::sim::Happening;
use crate::sim::workload::file::{AppEntry, TaskGroup};

/// The most containers that a group makes room for ahead of their grants.
const EXPECTED: u64 = 256;

/// Ask ids number the task groups, and then the pools.
pub(super) struct Master<'a> {
    /// Its index in the workload.
    pub(super) app: usize,
    id: AppId,
    entry: &'a AppEntry,
    /// The master's own container, and since when.
    container: Option<(ContainerId, Time)>,
    /// Empty until the app starts.
    groups: Vec<Group>,
    pub(super) pools: Vec<Pool<'a>>,
    /// Groups with tasks that have yet to end.
    unfinished: usize,
    /// The groups that hold containers ahead of their needs, by a slow start.
    early: Vec<u32>,
    /// Containers outside pools whose tasks make progress.
    working: u64,
}

#[derive(Default)]
struct Group {
    /// Whether its ask is made or planned.
    released: bool,
    /// Needed groups that have yet to end.
    unmet: u32,
    /// While it has a slow start: the needed groups that have yet to reach their part.
    unready: Option<u32>,
    done: u64,
    /// Containers that were granted, but ran no task to its end.
    wasted: u64,
    /// Since when each container is held.
    containers: HashMap<ContainerId, Time>,
}

/// How many tasks of `needed` must end before `group` is asked for, if it has a slow start.
fn threshold(group: &TaskGroup, needed: &TaskGroup) -> Option<u64> {
    let part = group.slow_start.filter(|_| group.count > 0)?;
    // The margin keeps 0.07 of 100 from being rounded up to 8.
    Some((part * needed.count as f64 - 1e-9).ceil() as u64)
}

fn size(group: &TaskGroup) -> &Resources {
    &group.resources.as_ref().expect("a group outside a pool has a size").0
}

impl<'a> Master<'a> {
    pub(super) fn new(app: usize, id: AppId, entry: &'a AppEntry) -> Self {
        let (groups, pools, early) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            app,
            id,
            entry,
            container: None,
            groups,
            pools,
            unfinished: entry.tasks.len(),
            early,
            working: 0,
        }
    }

    pub(super) fn start(&mut self, world: &mut World<'_>) {
        let tasks = &self.entry.tasks;
        self.groups.resize_with(tasks.len(), Group::default);
        for needed in tasks {
            for &at in &needed.needed_by {
                let group = &mut self.groups[at as usize];
                group.unmet += 1;
                if let Some(threshold) = threshold(&tasks[at as usize], needed) {
                    *group.unready.get_or_insert(0) += u32::from(threshold > 0);
                }
            }
        }
        for at in 0..tasks.len() as u32 {
            self.release_if_ready(at, world);
        }
        self.pools = (0..self.entry.pools.len())
            .map(|at| Pool::new(self.app, self.id, self.entry, at as u32, world))
            .collect();
        if let (true, Some(linger)) = (tasks.is_empty(), self.entry.linger) {
            world.agenda.plan(world.now + linger.duration(), self.id, Step::Finish);
        }
    }

    fn release_if_ready(&mut self, at: u32, world: &mut World<'_>) {
        let group = &mut self.groups[at as usize];
        if (group.unready == Some(0) || group.unmet == 0)
            && !mem::replace(&mut group.released, true)
        {
            let due = world.now + self.entry.tasks[at as usize].after.duration();
            world.agenda.plan(due, self.id, Step::Ask { group: at });
        }
    }

    pub(super) fn ask(&mut self, at: u32, world: &mut World<'_>) {
        let (tasks, group) = (&self.entry.tasks[at as usize], &self.groups[at as usize]);
        if tasks.count == 0 {
            self.progress(at, 0, world);
        } else if let Some(pool) = tasks.pool_index {
            self.pools[pool as usize].add_tasks(at, tasks.count, world);
        } else if let Err(error) =
            world.tell().ask(self.id, AskId(at.into()), tasks.ask(tasks.count + group.wasted))
        {
            world.failed.push((self.id, error));
        } else {
            let outstanding = tasks.count - group.done - group.containers.len() as u64;
            let asked = Happening::Asked { ask: AskId(at.into()), outstanding };
            world.observer.happened(world.now, self.app, asked);
        }
    }

    fn size_of(&self, ask: AskId) -> &'a Resources {
        let (entry, at) = (self.entry, ask.0 as usize);
        match (&entry.master, entry.tasks.get(at)) {
            (Some(master), _) if ask == AskId::MASTER => &master.0,
            (_, Some(tasks)) => size(tasks),
            (_, None) => &entry.pools[at - entry.tasks.len()].resources.0,
        }
    }

    pub(super) fn granted(&mut self, container: &Container, world: &mut World<'_>) {
        let (id, ask) = (container.id, container.ask);
        world.observer.happened(
            world.now,
            self.app,
            Happening::Granted { container, size: self.size_of(ask) },
        );
        if ask == AskId::MASTER {
            self.container = Some((id, world.now));
        } else if let Some(group) = self.groups.get_mut(ask.0 as usize) {
            if group.containers.is_empty() {
                let left = self.entry.tasks[ask.0 as usize].count - group.done;
                group.containers.reserve(left.min(EXPECTED) as usize);
            }
            group.containers.insert(id, world.now);
            if group.unmet == 0 {
                self.run_task(ask.0 as u32, id, world);
            } else if group.containers.len() == 1 {
                self.early.push(ask.0 as u32);
            }
        } else {
            self.pools[ask.0 as usize - self.groups.len()].granted(id, world);
        }
        self.watch(world);
    }

    fn run_task(&mut self, at: u32, container: ContainerId, world: &mut World<'_>) {
        self.working += 1;
        if let Some(duration) = self.entry.tasks[at as usize].duration {
            let step = Step::TasksEnd { group: at, containers: smallvec![container] };
            world.agenda.plan(world.now + duration.duration(), self.id, step);
        }
    }

    fn ended(
        &self,
        container: ContainerId,
        ask: AskId,
        since: Time,
        cause: EndCause,
        world: &mut World<'_>,
    ) {
        let size = self.size_of(ask);
        world.observer.happened(
            world.now,
            self.app,
            Happening::Ended { container, size, since, cause },
        );
        if cause == EndCause::Preempted {
            let lost = world.now - since;
            world.observer.happened(world.now, self.app, Happening::Preempted { size, lost });
        }
    }

    pub(super) fn tasks_end(&mut self, at: u32, containers: &[ContainerId], world: &mut World<'_>) {
        let mut done = 0;
        if self.entry.tasks[at as usize].pool_index.is_none() {
            // Those that were lost meanwhile are ignored.
            world.tell().release_all(containers);
        }
        for &container in containers {
            if let Some(pool) = self.entry.tasks[at as usize].pool_index {
                done += u64::from(self.pools[pool as usize].task_ends(container, at, world));
            } else if let Some(since) = self.groups[at as usize].containers.remove(&container) {
                self.ended(container, AskId(at.into()), since, EndCause::Released, world);
                self.working -= 1;
                done += 1;
            }
        }
        if done > 0 {
            self.progress(at, done, world);
            self.watch(world);
        }
    }

    /// Counts ended tasks, and acts on what they let go ahead.
    fn progress(&mut self, at: u32, ended: u64, world: &mut World<'_>) {
        let tasks = &self.entry.tasks[at as usize];
        let before = self.groups[at as usize].done;
        let done = before + ended;
        self.groups[at as usize].done = done;
        for &next in &tasks.needed_by {
            let threshold = threshold(&self.entry.tasks[next as usize], tasks);
            let group = &mut self.groups[next as usize];
            if let (Some(unready), Some(threshold)) = (&mut group.unready, threshold) {
                *unready -= u32::from(before < threshold && threshold <= done);
            }
            group.unmet -= u32::from(done == tasks.count);
            if group.unmet == 0 {
                for (container, _) in sorted(&group.containers) {
                    self.run_task(next, container, world);
                }
            }
            self.release_if_ready(next, world);
        }
        if done == tasks.count {
            self.groups[at as usize].containers = HashMap::default();
            self.unfinished -= 1;
            if self.unfinished == 0 {
                self.pools.iter_mut().for_each(|pool| pool.close(world));
                let linger = self.entry.linger.unwrap_or_default().duration();
                world.agenda.plan(world.now + linger, self.id, Step::Finish);
            }
        }
    }

    /// The scheduler asks again for a master itself, and the app's tasks run on meanwhile.
    pub(super) fn lost(
        &mut self,
        container: ContainerId,
        ask: AskId,
        cause: EndCause,
        world: &mut World<'_>,
    ) {
        if ask == AskId::MASTER {
            if let Some((_, since)) = self.container.take_if(|(held, _)| *held == container) {
                self.ended(container, ask, since, cause, world);
            }
        } else if let Some(group) = self.groups.get_mut(ask.0 as usize) {
            let Some(since) = group.containers.remove(&container) else { return };
            group.wasted += 1;
            self.working -= u64::from(group.unmet == 0);
            self.ended(container, ask, since, cause, world);
            self.ask(ask.0 as u32, world);
        } else {
            self.pools[ask.0 as usize - self.groups.len()].lost(container, cause, world);
        }
        self.watch(world);
    }

    fn watch(&self, world: &mut World<'_>) {
        if !self.early.is_empty() && world.maybe_stalled.last() != Some(&self.id) {
            world.maybe_stalled.push(self.id);
        }
    }

    /// Early containers can fill the room that the tasks they wait for would need. When nothing
    /// else runs, they go back and their slow start is over, as MapReduce does with its reducers.
    pub(super) fn resolve_stall(&mut self, world: &mut World<'_>) {
        self.early.retain(|&at| self.groups[at as usize].unmet > 0);
        if self.working > 0 || self.pools.iter().any(Pool::is_working) {
            return;
        }
        for at in mem::take(&mut self.early) {
            let (group, ask) = (&mut self.groups[at as usize], AskId(at.into()));
            let containers = sorted(&mem::take(&mut group.containers));
            group.wasted += containers.len() as u64;
            (group.released, group.unready) = (false, None);
            if let Err(error) =
                world.tell().set_outstanding(self.id, ask, self.entry.tasks[at as usize].ask(0))
            {
                world.failed.push((self.id, error));
            }
            world.observer.happened(world.now, self.app, Happening::Asked { ask, outstanding: 0 });
            for (container, since) in containers {
                world.tell().release(container);
                self.ended(container, ask, since, EndCause::Released, world);
            }
        }
    }

    /// Tells the observer of the containers that end with the app.
    pub(super) fn end(&self, world: &mut World<'_>) {
        for (at, group) in self.groups.iter().enumerate() {
            for (container, since) in sorted(&group.containers) {
                self.ended(container, AskId(at as u64), since, EndCause::AppEnded, world);
            }
        }
        self.pools.iter().for_each(|pool| pool.end(world));
        if let Some((container, since)) = self.container {
            self.ended(container, AskId::MASTER, since, EndCause::AppEnded, world);
        }
    }
}

fn sorted(containers: &HashMap<ContainerId, Time>) -> Vec<(ContainerId, Time)> {
    let mut list: Vec<_> = containers.iter().map(|(&id, &since)| (id, since)).collect();
    list.sort_unstable();
    list
}
