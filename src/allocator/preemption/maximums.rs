//! Victims that make room under a maximum, not on the claimant's node. They are called *distant*.

use super::plan::{Plan, Terms, loss_of};
use super::shares::short_of;
use crate::allocator::cluster::Cluster;
use crate::allocator::containers::ContainerSlot;
use crate::allocator::ids::{AppSlot, AskSlot, PartitionMode};
use crate::model::{QueueId, Vector};

/// The lowest of an app's queues whose maximum will leave no room for `size`.
pub(super) fn full_queue(
    cluster: &Cluster,
    app: AppSlot,
    size: &Vector,
    plan: &Plan,
) -> Option<QueueId> {
    cluster.lineage(cluster.apps[app].queue).find(|&id| {
        let held = |partition| plan.will_hold_in(cluster, id, partition);
        !size.fits(&cluster.queues.headroom_beside(
            cluster.basis(),
            id,
            PartitionMode::own(plan.partition),
            held,
        ))
    })
}

/// The tasks that could make room under the maximum in an ask's way, the first to go last.
pub(super) fn distant_victims(
    cluster: &Cluster,
    slot: AskSlot,
    plan: &Plan,
    terms: &impl Terms,
) -> Vec<ContainerSlot> {
    let ask = &cluster.asks()[slot];
    let Some(full) = full_queue(cluster, ask.app, &ask.size.times(ask.step()), plan) else {
        return Vec::new();
    };
    let mut victims = Vec::new();
    if terms.is_for_guarantee() && cluster.queues[full].overall.is_some() {
        let below =
            cluster.apps.iter().filter(|(_, app)| cluster.lineage(app.queue).any(|id| id == full));
        victims.extend(below.flat_map(|(_, app)| cluster.containers().iter(&app.container_list)));
        victims.retain(|&one| {
            cluster.nodes[cluster.containers()[one].node].partition != plan.partition
        });
        victims.sort_by_key(|&one| cluster.containers()[one].started);
    }
    victims.extend(plan.seeds.iter().rev());
    victims.retain(|&one| {
        cluster.containers().get(one).is_some_and(|container| {
            !container.has_notice
                && container.stopping.is_none()
                && !cluster.asks()[container.ask].is_master()
        })
    });
    victims
}

/// Whether evicting a container would make room under `full`, and is allowed.
pub(super) fn may_lose_under(
    cluster: &Cluster,
    full: QueueId,
    victim: ContainerSlot,
    slot: AskSlot,
    plan: &Plan,
    terms: &impl Terms,
) -> bool {
    let ((app, loss), ask) = (loss_of(cluster, victim), &cluster.asks()[slot]);
    let (leaf, claiming) = (cluster.apps[app].queue, cluster.apps[ask.app].queue);
    let partition = cluster.nodes[cluster.containers()[victim].node].partition;
    if app == ask.app || !cluster.lineage(leaf).any(|id| id == full) {
        return false;
    } else if partition == plan.partition {
        return terms.may_lose(cluster, plan, ask.app, app, &loss);
    }
    // Shares in two partitions do not compare, so only guarantees count.
    let is_owed = |id, partition, without: &Vector, size: &Vector| {
        let held = plan.will_hold_in(cluster, id, partition) - *without;
        short_of(&held, &cluster.account(id, partition).bounds.guarantee, size)
    };
    let mut apart =
        cluster.lineage(leaf).take_while(|&id| !cluster.lineage(claiming).any(|above| above == id));
    leaf != claiming
        && cluster.queues[leaf].settings.preemption.preemptable != Some(false)
        && is_owed(claiming, plan.partition, &Vector::ZERO, &ask.size)
        && !apart.any(|id| is_owed(id, partition, &loss, &loss))
}
