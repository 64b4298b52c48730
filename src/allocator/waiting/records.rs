//! Records where apps and queues stand in their turns, so that a restart changes nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Waiting;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{AppSlot, PartitionId};
use crate::model::record::{Fact, Saved, UseOf};
use crate::model::{HashMap, Name, QueueId, Time};

/// More changes than this are recorded only once in each [`INTERVAL`].
const FEW: usize = 16;
const INTERVAL: Duration = Duration::from_secs(1);

/// Whose turns have changed since they were last recorded.
#[derive(Clone, Default)]
pub(super) struct Unrecorded {
    pub(super) apps: BTreeSet<(AppSlot, PartitionId)>,
    pub(super) queues: BTreeSet<(QueueId, PartitionId)>,
    recorded: Time,
}

impl Waiting {
    /// When the records that were put off are due.
    pub(crate) fn turns_due(&self) -> Option<Time> {
        let Unrecorded { apps, queues, recorded } = &self.unrecorded;
        (apps.len() + queues.len() > FEW).then(|| *recorded + INTERVAL)
    }

    /// Gives the records that are due.
    pub(crate) fn record_turns(&mut self, cluster: &Cluster, facts: &mut Vec<Fact>) {
        let Unrecorded { apps, queues, recorded } = &self.unrecorded;
        if apps.len() + queues.len() > FEW && cluster.cx.now < *recorded + INTERVAL {
            return;
        }
        let next = Unrecorded { recorded: cluster.cx.now, ..Unrecorded::default() };
        let Unrecorded { apps, queues, .. } = std::mem::replace(&mut self.unrecorded, next);
        let fact = |of, partition, turns| {
            Fact::Turns(of, cluster.partitions()[partition].label.clone(), Some(Box::new(turns)))
        };
        facts.extend(apps.into_iter().filter_map(|(slot, partition)| {
            let (app, entry) = (cluster.apps.get(slot)?, self.app(slot).entry(partition)?);
            Some(fact(UseOf::App(app.id), partition, entry.standing.save(None)))
        }));
        for (id, partition) in queues {
            let Some(queue) = self.queues.get_mut(id) else { continue };
            let entry = &mut queue.entries[partition.index()];
            entry.is_recorded = true;
            let turns = entry.standing.save(Some(&entry.clock));
            facts.push(fact(UseOf::Queue(cluster.queues[id].path.clone()), partition, turns));
        }
    }

    /// Gives the records that drop the turns of a queue which is about to go.
    pub(crate) fn forget_turns(&self, cluster: &Cluster, id: QueueId, facts: &mut Vec<Fact>) {
        for partition in self.partition_ids().filter(|&at| self.entry(id, at).is_recorded) {
            let label = cluster.partitions()[partition].label.clone();
            facts.push(Fact::Turns(UseOf::Queue(cluster.queues[id].path.clone()), label, None));
        }
    }

    /// Each is taken to have held, since its record, what it held then. Gives the records that drop the
    /// turns of whatever has gone.
    pub(crate) fn restore_turns(
        &mut self,
        cluster: &Cluster,
        saved: &Saved,
        facts: &mut Vec<Fact>,
    ) {
        let paths = cluster.queues.iter().map(|(id, queue)| (&queue.path, id));
        let paths: HashMap<&Name, _> = paths.collect();
        for ((of, label), turns) in &saved.turns {
            let mut restore = || {
                let partition = cluster.partitions().find(label)?;
                match of {
                    UseOf::Queue(path) => {
                        let entry = self.entry_mut(*paths.get(path)?, partition);
                        (entry.clock, entry.is_recorded) = (entry.standing.restore(turns), true);
                    }
                    UseOf::App(id) => {
                        let slot =
                            cluster.apps.find(*id).filter(|&app| !cluster.apps[app].grouped)?;
                        let order = self.app_mut(slot);
                        order.follow(&cluster.apps[slot]);
                        let mut entries = order.entries.iter_mut();
                        entries.find(|entry| entry.partition == partition)?.standing.restore(turns);
                    }
                }
                Some(())
            };
            if restore().is_none() {
                facts.push(Fact::Turns(of.clone(), label.clone(), None));
            }
        }
    }
}
