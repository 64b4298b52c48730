//! Hierarchical DRF (Bhattacharya et al., SoCC 2013).
//!
//! Plain DRF in a tree lets one child's use of a resource that nobody else wants make its parent
//! look served, which starves its siblings. Here a parent's use is the sum of its children's, with
//! those that can still grow scaled down to the neediest, and exhausted resources left out.
//!
//! One grant can change the standing of any queue, so this reads every busy queue for each.

use super::Waiting;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::PartitionMode;
use crate::model::QueueId;
use crate::model::limits::RESOURCE_KINDS;

/// Parts of the partition's total.
pub(crate) type Parts = [f64; RESOURCE_KINDS];

/// What can still be handed out.
pub(crate) struct Outlook {
    /// Classes that may yet be granted.
    classes: u64,
    exhausted: [bool; RESOURCE_KINDS],
}

impl Outlook {
    pub(crate) fn dominant(&self, parts: &Parts) -> f64 {
        parts
            .iter()
            .zip(self.exhausted)
            .filter(|(_, exhausted)| !exhausted)
            .fold(0.0, |most, (&part, _)| part.max(most))
    }
}

impl Waiting {
    /// Brings the keys of the children of `hdrf` queues up to date.
    pub(super) fn weigh_hierarchy(&mut self, cluster: &Cluster, mode: PartitionMode) {
        let idle =
            cluster.queues.idle(cluster.basis(), mode.partition).greatest(&cluster.cx.unenforced);
        let classes = &self.partitions[mode.partition.index()].classes[mode.side()];
        let too_large =
            classes.list.iter().enumerate().filter(|(_, class)| !class.size.fits(&idle));
        let least_asked = |at| {
            let asked = classes
                .list
                .iter()
                .filter(|class| class.candidates > 0)
                .map(|class| class.size[at]);
            asked.filter(|&figure| figure > 0).min().unwrap_or(1)
        };
        let outlook = Outlook {
            classes: too_large.fold(!classes.hidden, |open, (bit, _)| open & !(1 << bit)),
            exhausted: std::array::from_fn(|at| idle[at] < least_asked(at)),
        };
        self.weigh(cluster, QueueId::ROOT, mode, &outlook);
        self.publish(cluster);
    }

    /// Returns a queue's adjusted use, and whether it can still grow.
    pub(crate) fn weigh(
        &mut self,
        cluster: &Cluster,
        id: QueueId,
        mode: PartitionMode,
        outlook: &Outlook,
    ) -> (Parts, bool) {
        self.visited += 1;
        let queue = &cluster.queues[id];
        let account = &queue.accounts[mode.partition.index()];
        let ready = &self.entry(id, mode.partition).ready[mode.side()];
        let grows = ready.children.top().summary.classes & !ready.hidden & outlook.classes != 0;
        let scale = &cluster.partitions()[mode.partition].scale;
        let estimate = cluster.queues.estimate((id, mode.partition), &account.used, None);
        let (scale, used) =
            estimate.map_or((scale, account.used), |estimate| (estimate.scale, estimate.used));
        let mut parts: Parts = std::array::from_fn(|at| scale.part(&used, at));
        if grows && !queue.leaf {
            let children: Vec<_> = queue.children().collect();
            let weighed = |child| {
                let (parts, grows) = self.weigh(cluster, child, mode, outlook);
                (
                    parts,
                    grows.then(|| {
                        outlook.dominant(&parts)
                            / cluster.queues[child].settings.weight.max(f64::MIN_POSITIVE)
                    }),
                )
            };
            let children: Vec<_> = children.into_iter().map(weighed).collect();
            let neediest =
                children.iter().filter_map(|(_, level)| *level).fold(f64::INFINITY, f64::min);
            let factor = |level: Option<f64>| {
                level.filter(|&level| level > neediest).map_or(1.0, |level| neediest / level)
            };
            parts = std::array::from_fn(|at| {
                children.iter().map(|(parts, level)| parts[at] * factor(*level)).sum()
            });
        }
        let share = outlook.dominant(&parts);
        if std::mem::replace(&mut self.entry_mut(id, mode.partition).hierarchical_share, share)
            != share
        {
            self.touch_queue(id, mode.partition);
        }
        (parts, grows)
    }
}
