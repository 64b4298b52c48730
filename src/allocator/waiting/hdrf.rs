//! Hierarchical DRF (Bhattacharya et al., SoCC 2013).
//!
//! Plain DRF in a tree lets one child's use of a resource that nobody else wants make its parent
//! look served, which starves its siblings. Here a parent's use is the sum of its children's, with
//! those that can still grow scaled down to the neediest, and exhausted resources left out.
//!
//! A child is scaled by the neediest level over its own. So a parent keeps the sum of each child's use over
//! its level, and a grant changes one term of that sum in each queue above it.

use std::array::from_fn;
use std::collections::BTreeMap;

use super::Waiting;
use crate::allocator::cluster::Cluster;
use crate::allocator::ids::{PartitionId, PartitionMode};
use crate::allocator::index::{Entry, Position, Summary, Tournament};
use crate::model::QueueId;
use crate::model::limits::RESOURCE_KINDS;

/// Parts of the partition's total.
type Parts = [f64; RESOURCE_KINDS];

/// What can still be handed out in a partition.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Outlook {
    /// Of the partition mode that is being served.
    side: usize,
    /// The classes that cannot be granted.
    closed: u64,
    exhausted: [bool; RESOURCE_KINDS],
}

/// The use of some children of one queue.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sums {
    held: Parts,
    /// Each child's use over its level. A child at level zero counts for nothing.
    per_level: Parts,
}

impl Summary for Sums {
    const EMPTY: Self = Self { held: [0.0; RESOURCE_KINDS], per_level: [0.0; RESOURCE_KINDS] };

    #[inline]
    fn merge(self, other: Self) -> Self {
        Self {
            held: from_fn(|at| self.held[at] + other.held[at]),
            per_level: from_fn(|at| self.per_level[at] + other.per_level[at]),
        }
    }
}

/// One queue in one partition.
#[derive(Clone, Default)]
pub(super) struct Weighing {
    /// Its dominant share as an `hdrf` parent sees it.
    pub(super) share: f64,
    /// The classes that are ready in it for each partition mode, as its parent knows them, and its place there.
    classes: [u64; 2],
    position: Position,
    /// Its children by level. Those with the same classes stand together, since all of them can grow or none.
    children: BTreeMap<[u64; 2], Tournament<u64, Sums>>,
}

impl Weighing {
    fn adjusted_use(&self, outlook: &Outlook) -> Parts {
        let (mut fixed, mut growing, mut neediest) = (Sums::EMPTY, Sums::EMPTY, u64::MAX);
        for (classes, children) in &self.children {
            if classes[outlook.side] & !outlook.closed == 0 {
                fixed = fixed.merge(children.top().summary);
            } else {
                growing = growing.merge(children.top().summary);
                neediest = neediest.min(children.top().key);
            }
        }
        let neediest = if neediest == u64::MAX { 0.0 } else { f64::from_bits(neediest) };
        from_fn(|at| fixed.held[at] + growing.per_level[at] * neediest)
    }
}

fn held_by(cluster: &Cluster, id: QueueId, partition: PartitionId) -> Parts {
    let (used, scale) =
        (&cluster.account(id, partition).used, &cluster.partitions()[partition].scale);
    let estimate = cluster.queues.estimate((id, partition), used, None);
    let (scale, used) = estimate.map_or((scale, *used), |whole| (whole.scale, whole.used));
    from_fn(|at| scale.part(&used, at))
}

impl Waiting {
    /// Brings the keys of the children of `hdrf` queues in line with what can now be handed out.
    pub(super) fn follow_outlook(&mut self, cluster: &Cluster, mode: PartitionMode) {
        let (id, side) = (mode.partition, mode.side());
        let idle = cluster.queues.idle(cluster.basis(), id).greatest(&cluster.cx.unenforced);
        let classes = &self.partitions[id.index()].classes[side];
        let (mut closed, mut least_asked) = (classes.hidden, [u64::MAX; RESOURCE_KINDS]);
        for (bit, class) in classes.list.iter().enumerate() {
            closed |= u64::from(!class.size.fits(&idle)) << bit;
            if class.candidates > 0 {
                // Less one, so that a figure of zero is the greatest.
                least_asked = from_fn(|at| least_asked[at].min((class.size[at] - 1) as u64));
            }
        }
        let exhausted = from_fn(|at| idle[at] <= (least_asked[at] as i64).max(0));
        let ready = &self.entry(QueueId::ROOT, id).ready[side];
        // On a full cluster the last outlook stays, as it will mostly be the next one too.
        if ready.children.top().summary.classes & !ready.hidden & !closed == 0 {
            return;
        }
        let new = Outlook { side, closed, exhausted };
        let old = std::mem::replace(&mut self.partitions[id.index()].outlook, new);
        if old == new {
            return;
        }
        let differs = |at: usize| old.exhausted[at] != new.exhausted[at];
        let affected =
            |sums: &Sums| (0..RESOURCE_KINDS).any(|at| differs(at) && sums.held[at] > 0.0);
        let mut stale = Vec::from_iter(self.parents.iter().copied());
        for &parent in self.parents.iter().filter(|_| old.exhausted != new.exhausted) {
            let groups =
                self.entry(parent, id).weighing.iter().flat_map(|own| own.children.values());
            stale.extend(groups.flat_map(|children| children.matching(affected)).map(QueueId));
        }
        stale.into_iter().for_each(|queue| self.touch_queue(queue, id));
        self.publish(cluster);
    }

    /// Works out a queue's adjusted use from its children's, and enters it in its parent's.
    pub(super) fn weigh(&mut self, cluster: &Cluster, id: QueueId, partition: PartitionId) {
        let (queue, outlook) = (&cluster.queues[id], self.partitions[partition.index()].outlook);
        let entry = self.entry_mut(id, partition);
        let classes = entry
            .ready
            .each_ref()
            .map(|ready| ready.children.top().summary.classes & !ready.hidden);
        let weighing = entry.weighing.get_or_insert_default();
        let held = if queue.leaf || classes[outlook.side] & !outlook.closed == 0 {
            held_by(cluster, id, partition)
        } else {
            weighing.adjusted_use(&outlook)
        };
        let counted: Parts = from_fn(|at| if outlook.exhausted[at] { 0.0 } else { held[at] });
        weighing.share =
            counted.into_iter().fold(0.0, |most, part| if part > most { part } else { most });
        let level = weighing.share / queue.weight.max(f64::MIN_POSITIVE);
        let inverse = if level > 0.0 { level.recip() } else { 0.0 };
        let summary = Sums { held, per_level: counted.map(|part| part * inverse) };
        let item = Entry { key: level.min(f64::MAX).to_bits(), summary, item: id.0 };
        self.set_term(id, partition, Some((classes, item)));
    }

    /// Replaces a queue's term in its parent's sums.
    pub(super) fn set_term(
        &mut self,
        id: QueueId,
        partition: PartitionId,
        term: Option<([u64; 2], Entry<u64, Sums>)>,
    ) {
        let Some(parent) = self.queues[id].parent else { return };
        let pair = self.queues.pair_mut(id, parent);
        let [child, parent] =
            pair.map(|queue| queue.entries[partition.index()].weighing.get_or_insert_default());
        if term.as_ref().is_none_or(|(classes, _)| *classes != child.classes)
            && let Some(old) = parent.children.get_mut(&child.classes)
        {
            old.remove(&mut child.position);
            if old.top().key == u64::MAX {
                parent.children.remove(&child.classes);
            }
        }
        if let Some((classes, item)) = term {
            child.classes = classes;
            parent.children.entry(classes).or_default().put(&mut child.position, item);
        }
    }

    /// For the checker, on a published order: works out a queue's adjusted use from all that is below it, and
    /// asserts that the sums gave the same. Also gives its level, if it can grow.
    pub(crate) fn assert_weighed(
        &self,
        cluster: &Cluster,
        id: QueueId,
        partition: PartitionId,
    ) -> (Parts, Option<f64>) {
        let (queue, entry) = (&cluster.queues[id], self.entry(id, partition));
        let Outlook { side, closed, exhausted } = self.partitions[partition.index()].outlook;
        let ready = &entry.ready[side];
        let grows = ready.children.top().summary.classes & !ready.hidden & !closed != 0;
        let children: Vec<_> =
            queue.children().map(|child| self.assert_weighed(cluster, child, partition)).collect();
        let neediest = children.iter().filter_map(|child| child.1).fold(f64::INFINITY, f64::min);
        let factor =
            |level: Option<f64>| level.filter(|&own| own > 0.0).map_or(1.0, |own| neediest / own);
        let parts = match grows && !queue.leaf {
            true => {
                from_fn(|at| children.iter().map(|(parts, level)| parts[at] * factor(*level)).sum())
            }
            false => held_by(cluster, id, partition),
        };
        let share = (0..RESOURCE_KINDS)
            .filter(|&at| !exhausted[at])
            .map(|at| parts[at])
            .fold(0.0, f64::max);
        let kept = entry.weighing.as_ref().map_or(0.0, |weighing| weighing.share);
        let agrees = id == QueueId::ROOT || (kept - share).abs() <= 1e-9 * share.max(1.0);
        assert!(agrees, "{} is weighed at {kept}, not {share}", queue.path);
        (parts, grows.then(|| share / queue.weight.max(f64::MIN_POSITIVE)))
    }
}
