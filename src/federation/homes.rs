//! Picks the sub-cluster that a new app is submitted to.

use super::split::apportion;
use crate::config::placement::DeclaredTree;
use crate::config::{Config, Home, ROOT};
use crate::model::federation::{MemberList, NodeLocator, PartitionReport, Peer};
use crate::model::{App, Error, LabelExpression, Name, Resources, SubClusterState};

/// Loads this close to the least count as equal, or all the apps between two heartbeats would go to
/// one home.
const LOAD_MARGIN: f64 = 0.05;

/// What a router knows when it picks a home.
pub(crate) struct Choice<'a> {
    pub(crate) config: &'a Config,
    pub(crate) member_list: &'a MemberList,
    pub(crate) locator: &'a dyn NodeLocator,
    /// Differs from one submission to the next.
    pub(crate) turn: u64,
}

impl<'a> Choice<'a> {
    /// The home for an app that would like to be `near` these nodes or racks, and whether it has a
    /// node for the app's master, which runs nowhere else.
    pub(crate) fn home(&self, app: &App, near: &[Name]) -> Result<(&'a Peer, bool), Error> {
        let queue = self.queue_of(app);
        let route = self.config.routing.of(&queue);
        let weight = |member: &Peer| route.for_homes(&member.info.name);
        let open =
            |member: &&Peer| member.state == SubClusterState::Running && weight(member) > 0.0;
        let mut members: Vec<_> = self.member_list.members.iter().filter(open).collect();
        let label = self.master_label(app, &queue);
        let holds = |member: &Peer| {
            let rooms = &member.info.report.rooms;
            app.master
                .as_ref()
                .is_none_or(|size| rooms.iter().any(|room| self.takes(room, &label, size)))
        };
        let suits = members.iter().any(|member| holds(member));
        members.retain(|member| !suits || holds(member));
        match route.home {
            Home::Weighted => {}
            Home::LeastLoaded => {
                let load = |member: &&Peer| member.info.report.load;
                let least = members.iter().map(load).fold(f64::INFINITY, f64::min);
                members.retain(|member| load(member) <= least + LOAD_MARGIN);
            }
            Home::Locality => {
                let places = |name: &Name| match self.locator.node(name) {
                    Some(holder) => vec![holder],
                    None => self.locator.rack(name),
                };
                let votes: Vec<_> = near.iter().flat_map(places).collect();
                let count =
                    |member: &&Peer| votes.iter().filter(|&&name| member.info.name == name).count();
                let most = members.iter().map(count).max();
                members.retain(|member| Some(count(member)) == most);
            }
        }
        let weights: Vec<_> = members.iter().map(|member| weight(member)).collect();
        let at = apportion(1, &weights, self.turn).into_iter().position(|share| share == 1);
        at.map(|at| (members[at], suits)).ok_or(Error::NoSubCluster(queue.into()))
    }

    /// Where the placement rules would put the app. The home has the last word, and any refusal.
    fn queue_of(&self, app: &App) -> Name {
        if self.config.routing.queues.is_empty() && app.master.is_none() {
            return ROOT.into();
        }
        let placed = self.config.place(app, &DeclaredTree::new(&self.config.root));
        placed.map_or(ROOT.into(), |placement| placement.path)
    }

    fn master_label(&self, app: &App, path: &str) -> Name {
        let mut steps = path.split('.').skip(1);
        let line = std::iter::successors(Some(&self.config.root), |queue| {
            queue.children.get(steps.next()?)
        });
        let text = app
            .master_label
            .as_ref()
            .or(line.filter_map(|queue| queue.default_label.as_ref()).last());
        text.and_then(|text| LabelExpression::parse(text).ok()).unwrap_or_default().label
    }

    fn takes(&self, room: &PartitionReport, label: &str, size: &Resources) -> bool {
        self.config.opens(&room.label, label) && self.config.places(size, &room.largest) > 0
    }
}

impl Config {
    /// Whether an ask for any node with the label `wanted` may use the nodes with this one.
    pub(crate) fn opens(&self, label: &Name, wanted: &str) -> bool {
        label == wanted || wanted.is_empty() && self.shared_labels.contains(label)
    }

    /// How many of `size` fit in `room`, by the resources that are enforced.
    pub(crate) fn places(&self, size: &Resources, room: &Resources) -> u64 {
        let needs = size.iter().filter(|&(name, need)| need > 0 && self.resources.enforces(name));
        needs.map(|(name, need)| room.get(name) / need).min().unwrap_or(u32::MAX.into())
    }
}
