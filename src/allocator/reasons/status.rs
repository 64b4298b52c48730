//! Reports what the allocator holds. Nothing here is kept: it is all made when it is read.

use super::Reasons;
use crate::allocator::cluster::Obstacle;
use crate::allocator::ids::{Admission, AppSlot, AskSlot, PartitionId, PartitionMode};
use crate::model::status::{
    AppStatus, NodeStatus, PartitionStatus, QueueLoad, QueueStatus, Status, WaitingAsk,
};
use crate::model::{Name, NodeId, QueueId, ReasonCode, Resources, Vector};

impl Reasons<'_> {
    /// Steady shares must be fresh too.
    pub(crate) fn status(&self) -> Status {
        let queues = self.queue_statuses();
        let mut nodes: Vec<_> =
            self.nodes.iter().filter_map(|(id, _)| self.node_status(id)).collect();
        nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let mut apps: Vec<_> = self.apps.iter().map(|(app, _)| self.describe_app(app)).collect();
        apps.sort_unstable_by_key(|app| app.id);
        Status { queues, nodes, apps }
    }

    /// Steady shares must be fresh too.
    pub(crate) fn queue_statuses(&self) -> Vec<QueueStatus> {
        let mut statuses = Vec::new();
        let mut stack = vec![QueueId::ROOT];
        while let Some(id) = stack.pop() {
            statuses.push(self.describe_queue(id));
            let mut children: Vec<_> = self.queues[id].children().collect();
            children.sort_unstable_by(|&a, &b| self.queues[b].path.cmp(&self.queues[a].path));
            stack.extend(children);
        }
        statuses
    }

    /// The size of the running nodes, and the load of root and of the `most` declared queues nearest to it.
    pub(crate) fn loads(&self, most: usize) -> (Resources, Vec<QueueLoad>) {
        let (mut order, mut loads) = (vec![QueueId::ROOT], Vec::new());
        while let Some(&id) = order.get(loads.len()) {
            let queue = &self.queues[id];
            let declared = queue.children().take_while(|&child| !self.queues[child].dynamic);
            order.extend(declared.take(most + 1 - order.len()));
            let accounts = || queue.accounts.iter();
            loads.push(QueueLoad {
                path: queue.path.clone(),
                apps: queue.apps,
                waiting_asks: accounts().map(|account| u64::from(account.waiting_asks)).sum(),
                used: self.cx.names.resources(&queue.used()),
            });
        }
        (self.cx.names.resources(&self.partitions().total()), loads)
    }

    fn describe_queue(&self, id: QueueId) -> QueueStatus {
        let queue = &self.queues[id];
        let partition = |partition| {
            let account = self.account(id, partition);
            let quotas = self.lineage(id).map(|above| self.account(above, partition).max);
            let max = quotas
                .fold(self.queues.ceiling(self.basis(), id, partition), |most, quota| {
                    most.least(&quota)
                });
            PartitionStatus {
                label: self.partitions()[partition].label.to_string(),
                used: self.cx.names.resources(&account.used),
                fair_share: self.cx.names.resources(&account.share),
                steady_share: self.cx.names.resources(&account.steady_share),
                guarantee: self.cx.names.resources(&account.bounds.guarantee),
                max: self.cx.names.resources(&max),
            }
        };
        let mut partitions: Vec<_> = self.partition_ids().map(partition).collect();
        partitions.sort_unstable_by(|a, b| a.label.cmp(&b.label));
        QueueStatus {
            path: queue.path.to_string(),
            policy: queue.policy().as_str().into(),
            leaf: queue.leaf,
            apps: queue.apps,
            runnable_apps: queue.runnable,
            used: self.cx.names.resources(&queue.used()),
            partitions,
        }
    }

    pub(crate) fn node_status(&self, id: NodeId) -> Option<NodeStatus> {
        let node = self.nodes.get(id)?;
        let claimants =
            self.reservations.on(id).iter().map(|reservation| &self.asks()[reservation.ask]);
        Some(NodeStatus {
            name: node.name.to_string(),
            rack: node.spec.rack.to_string(),
            label: node.spec.label.to_string(),
            state: node.state,
            size: node.spec.size.clone(),
            used: self.cx.names.resources(&node.used()),
            containers: node.container_list.live.into(),
            reserved_for: claimants.map(|ask| (self.apps[ask.app].id, ask.id)).collect(),
        })
    }

    /// The code of [`AppStatus::reason`] and the queue whose limit it is, without making text.
    pub(crate) fn wait_code(&self, app: AppSlot) -> Option<(ReasonCode, Name)> {
        let obstacle = match self.apps[app].admission {
            Admission::Held(holder) => Obstacle::Held(holder),
            _ => self.obstacle(self.waiting_asks(app).min_by_key(|&ask| self.asks()[ask].key())?),
        };
        Some((
            obstacle.code(),
            self.queues[obstacle.queue().unwrap_or(self.apps[app].queue)].path.clone(),
        ))
    }

    /// What is idle in the partitions that an app has used or waited in, as far as its maximums and its
    /// user's limit let it take that.
    pub(crate) fn headroom(&self, slot: AppSlot) -> Resources {
        let app = &self.apps[slot];
        let room_in = |partition| {
            let settings = &self.queues[app.queue].settings;
            let borrows = !settings.may_use(&self.partitions()[partition].label);
            let mode = PartitionMode { partition, borrows };
            let under =
                self.lineage(app.queue).map(|id| self.queues.headroom(self.basis(), id, mode));
            let user =
                self.queues.user_ceiling(self.basis(), app.user, partition).filter(|_| !borrows);
            let user = user.map(|user| {
                (user.limit - self.users()[app.user].account(partition).used)
                    .greatest(&self.cx.unenforced)
            });
            let idle = self.queues.idle(self.basis(), partition);
            under.chain(user).fold(idle, |room, limit| room.least(&limit)).greatest(&Vector::ZERO)
        };
        let rooms = app.app_partitions.iter().map(|used| room_in(used.partition));
        let room = rooms
            .reduce(|sum, room| sum + room)
            .unwrap_or_else(|| room_in(PartitionId::UNLABELLED));
        let overall = self.lineage(app.queue).filter_map(|id| self.queues[id].overall.as_deref());
        let room = overall.fold(room, |room, all| room.least(&(all.quota - all.used)));
        self.cx.names.resources(&room.greatest(&Vector::ZERO))
    }

    /// In no order.
    fn waiting_asks(&self, app: AppSlot) -> impl Iterator<Item = AskSlot> {
        let app = &self.apps[app];
        app.asks
            .values()
            .copied()
            .filter(|&ask| app.ending.is_none() && self.asks()[ask].pending() > 0)
    }

    pub(crate) fn describe_app(&self, slot: AppSlot) -> AppStatus {
        let app = &self.apps[slot];
        let mut asks: Vec<_> = self.waiting_asks(slot).collect();
        asks.sort_unstable_by_key(|&ask| self.asks()[ask].key());
        let describe = |&slot: &AskSlot| {
            let ask = &self.asks()[slot];
            WaitingAsk {
                id: ask.id,
                size: ask.spec.size.clone(),
                label: self.label_of(slot).to_string(),
                pending: ask.pending(),
                reason: self.explain(slot, self.obstacle(slot)),
                sub_cluster: None,
            }
        };
        let waiting: Vec<_> = asks.iter().map(describe).collect();
        let tasks = app.asks.values().map(|&ask| &self.asks()[ask]).filter(|ask| !ask.is_master());
        AppStatus {
            id: app.id,
            name: app.spec.name.to_string(),
            user: app.spec.user.to_string(),
            queue: self.queues[app.queue].path.to_string(),
            priority: app.priority,
            submitted: app.submitted,
            started: app.started,
            used: self.cx.names.resources(
                &app.app_partitions
                    .iter()
                    .fold(Vector::ZERO, |sum, app_partition| sum + app_partition.used),
            ),
            running: tasks.map(|ask| u64::from(ask.running)).sum(),
            pending: asks
                .iter()
                .map(|&ask| &self.asks()[ask])
                .filter(|ask| !ask.is_master())
                .fold(0, |sum, ask| sum.saturating_add(ask.pending())),
            reason: match app.admission {
                Admission::Held(holder) => Some(self.explain_hold(slot, holder)),
                _ => waiting.first().map(|ask| ask.reason.clone()),
            },
            waiting,
            home: None,
        }
    }
}
