//! What the allocator tells the rest of its federation at each beat.

use crate::allocator::Allocator;
use crate::allocator::partitions::PartitionId;
use crate::model::federation::{Report, Room};
use crate::model::{Name, NodeId, NodeState, QueueId, Vector};

impl Allocator {
    pub(super) fn report(&mut self) -> Report {
        let (mut asked, mut waiting) = (Vector::ZERO, 0_u64);
        for (_, ask) in self.asks.iter().filter(|(_, ask)| !ask.routes.is_empty()) {
            asked = (asked + ask.size.times(ask.pending())).least(&Vector::UNLIMITED);
            waiting = waiting.saturating_add(ask.pending());
        }
        let (mut total, mut used) = (Vector::ZERO, Vector::ZERO);
        for id in self.partition_ids() {
            total += self.partitions[id.index()].total;
            used += self.account(QueueId::ROOT, id).used;
        }
        let counted = (0..self.names.len()).filter(|&at| total[at] > 0 && self.unenforced[at] == 0);
        let load =
            counted.map(|at| (used[at] + asked[at]) as f64 / total[at] as f64).reduce(f64::max);
        let changed = !std::mem::replace(&mut self.federation.roll_reported, true);
        let (app_groups, app_quotas) = self.report_apps();
        self.refresh_bounds();
        Report {
            epoch: self.containers.epoch,
            nodes: self.partitions.iter().map(|own| own.nodes.len() as u64).sum(),
            apps: self.app_slots.keys().filter(|&&app| !self.is_remote(app)).count() as u64,
            waiting,
            load: load.unwrap_or(f64::MAX),
            rooms: self.partition_ids().filter_map(|id| self.room(id)).collect(),
            quotas: self.report_quotas(),
            usage: self.report_usage(),
            users: self.report_users(),
            app_groups,
            app_quotas,
            app_bids: self.app_bids(),
            roll: changed.then(|| self.roll()),
        }
    }

    fn room(&self, id: PartitionId) -> Option<Room> {
        let own = &self.partitions[id.index()];
        let largest = own.kinds.keys().map(|&(room, _)| room).reduce(|a, b| a.greatest(&b))?;
        let (mut free, mut spot) = (Vector::ZERO, Vector::ZERO);
        for node in own.open.matching(|room| *room != crate::allocator::index::Summary::EMPTY) {
            let left = self.nodes[NodeId(node)].free.greatest(&Vector::ZERO);
            (free, spot) = ((free + left).least(&Vector::UNLIMITED), spot.greatest(&left));
        }
        let named = |amount| self.names.resources(amount);
        Some(Room {
            label: own.label.clone(),
            total: named(&own.total),
            used: named(&self.account(QueueId::ROOT, id).used),
            free: named(&free),
            spot: named(&spot),
            largest: named(&largest),
        })
    }

    /// The running nodes of each label in each sub-cluster, as last reported.
    pub(in crate::allocator) fn federation_rooms(&self) -> impl Iterator<Item = &Room> {
        let members = self.federation.view.iter().flat_map(|view| view.member_list.present());
        members.flat_map(|member| &member.info.report.rooms)
    }

    /// A lost node is left out, so that no ask is sent after it.
    fn roll(&self) -> Vec<(Name, Name)> {
        let nodes = self.nodes.iter().filter(|(_, node)| node.state != NodeState::Lost);
        nodes.map(|(_, node)| (node.name.clone(), node.spec.rack.clone())).collect()
    }
}
