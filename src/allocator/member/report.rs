//! What the allocator tells the rest of its federation at each heartbeat.

use super::SubCluster;
use super::maximums::Waits;
use crate::allocator::ids::PartitionId;
use crate::allocator::index::Summary;
use crate::allocator::queues::UserState;
use crate::model::federation::{PartitionReport, Report, Usage, UserUsage};
use crate::model::{Name, NodeId, NodeState, QueueId, Vector};
use crate::policy::Ordering;

impl SubCluster<'_> {
    pub(super) fn report(&mut self) -> Report {
        let (mut asked, mut waiting) = (Vector::ZERO, 0_u64);
        for (_, ask) in self.local.asks().iter().filter(|(_, ask)| !ask.scopes.is_empty()) {
            asked = (asked + ask.size.times(ask.pending())).least(&Vector::UNLIMITED);
            waiting = waiting.saturating_add(ask.pending());
        }
        let (mut total, mut used) = (Vector::ZERO, Vector::ZERO);
        for id in self.local.partition_ids() {
            total += self.local.partitions()[id].total;
            used += self.local.account(QueueId::ROOT, id).used;
        }
        let counted = (0..self.local.cx.names.len())
            .filter(|&at| total[at] > 0 && self.local.cx.unenforced[at] == 0);
        let load =
            counted.map(|at| (used[at] + asked[at]) as f64 / total[at] as f64).reduce(f64::max);
        let version = Some(self.local.nodes.version());
        let changed = std::mem::replace(&mut self.member.listed_nodes, version) != version;
        let (app_groups, app_quotas) = self.report_apps();
        self.local.refresh_bounds();
        Report {
            epoch: self.local.containers().epoch,
            nodes: self
                .local
                .partitions()
                .iter()
                .map(|partition| partition.nodes.len() as u64)
                .sum(),
            apps: self.local.apps.iter().filter(|(_, app)| !self.local.cx.is_remote(app.id)).count()
                as u64,
            waiting,
            load: load.unwrap_or(f64::MAX),
            rooms: self.local.partition_ids().filter_map(|id| self.room(id)).collect(),
            quotas: self.report_quotas(),
            usage: self.report_usage(),
            users: self.report_users(),
            app_groups,
            app_quotas,
            app_bids: self.app_bids(),
            deadlock: self.member.deadlock.report(),
            node_list: changed.then(|| self.node_list()),
        }
    }

    fn room(&self, id: PartitionId) -> Option<PartitionReport> {
        let partition = &self.local.partitions()[id];
        let largest =
            partition.kinds.keys().map(|&(room, _)| room).reduce(|a, b| a.greatest(&b))?;
        let (mut free, mut spot) = (Vector::ZERO, Vector::ZERO);
        for node in partition.open.matching(|room| *room != Summary::EMPTY) {
            let left = self.local.nodes[NodeId(node)].free.greatest(&Vector::ZERO);
            (free, spot) = ((free + left).least(&Vector::UNLIMITED), spot.greatest(&left));
        }
        let named = |amount| self.local.cx.names.resources(amount);
        Some(PartitionReport {
            label: partition.label.clone(),
            total: named(&partition.total),
            used: named(&self.local.account(QueueId::ROOT, id).used),
            free: named(&free),
            spot: named(&spot),
            largest: named(&largest),
        })
    }

    /// A lost node is left out, so that no ask is sent after it.
    fn node_list(&self) -> Vec<(Name, Name)> {
        let nodes = self.local.nodes.iter().filter(|(_, node)| node.state != NodeState::Lost);
        nodes.map(|(_, node)| (node.name.clone(), node.spec.rack.clone())).collect()
    }
}
impl SubCluster<'_> {
    /// For a report: the queues that hold or wait for anything.
    fn report_usage(&self) -> Vec<Usage> {
        let mut waits = Waits::default();
        for (_, ask) in self.local.asks().iter() {
            let queues_by_mode = ask.scopes.iter().map(|scope| scope.mode);
            for mode in queues_by_mode.filter(|mode| !mode.borrows) {
                for queue in self.local.lineage(self.local.apps[ask.app].queue) {
                    waits.entry((queue, mode.partition)).or_default().add(ask);
                }
            }
        }
        let queues = self.local.queues.iter().filter(|(_, queue)| queue.apps > 0);
        let accounts = queues
            .flat_map(|(id, _)| self.local.partition_ids().map(move |partition| (id, partition)));
        let usage = |(queue, partition)| {
            let (account, wait) =
                (self.local.account(queue, partition), waits.get(&(queue, partition)));
            let room = (account.bounds.ceiling - account.used).greatest(&Vector::ZERO);
            let state = &self.local.queues[queue];
            let all = self.local.queues.whole(partition).and_then(|whole| whole.bounds(state));
            let bounds = all.unwrap_or(&account.bounds);
            let by_guarantee =
                matches!(self.local.queues[state.parent?].ordering, Ordering::Capacity { .. });
            let named = |amount: Option<Vector>| {
                amount.map(|amount| self.local.cx.names.resources(&amount)).unwrap_or_default()
            };
            (wait.is_some() || !account.used.is_zero()).then(|| Usage {
                queue: state.path.clone(),
                label: self.local.partitions()[partition].label.clone(),
                used: named(Some(account.used)),
                wanted: named(wait.map(|wait| wait.asked.least(&room))),
                unit: named(wait.map(|wait| wait.unit)),
                weight: if by_guarantee { bounds.fraction } else { state.weight },
                guarantee: named(Some(bounds.guarantee).filter(|amount| !amount.is_zero())),
                max: named(Some(bounds.max)),
            })
        };
        accounts.filter_map(usage).collect()
    }

    /// For a report: those who hold or wait for anything under a user limit.
    fn report_users(&self) -> Vec<UserUsage> {
        let limited =
            |user: &&UserState| self.local.queues[user.leaf].settings.user_limit.is_some();
        let usage = |user: &UserState| {
            let used = self.local.partition_ids().map(|id| (id, &user.account(id).used));
            let used = used.filter(|(_, used)| !used.is_zero()).map(|(id, used)| {
                (self.local.partitions()[id].label.clone(), self.local.cx.names.resources(used))
            });
            UserUsage {
                queue: self.local.queues[user.leaf].path.clone(),
                user: user.name.clone(),
                active: user.is_active(),
                used: used.collect(),
            }
        };
        let all = self.local.users().iter().map(|(_, user)| user).filter(limited).map(usage);
        all.filter(|usage| usage.active || !usage.used.is_empty()).collect()
    }
}
