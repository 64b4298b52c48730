//! Where an ask may run: the label rule, and what the ask itself names.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::Cluster;
use crate::allocator::apps::Preferences;
use crate::allocator::ids::{AskSlot, LocalityLevel, NodeScope, PartitionId, PartitionMode};
use crate::allocator::index::Sketch;
use crate::model::{LabelExpression, Name, NodeId, Time, Vector};

impl Cluster {
    /// An ask's own label expression, or else its queue's default.
    pub(crate) fn expression_of(&self, slot: AskSlot) -> LabelExpression {
        let (ask, app) = (&self.asks()[slot], &self.apps[self.asks()[slot].app]);
        let default = self.queues[app.queue].settings.default_label.as_ref();
        LabelExpression::of(&app.spec, ask.spec.label.as_ref().or(default))
    }

    /// Looks up what an ask names: nodes, racks and its label expression. `None` if it names nothing.
    pub(crate) fn resolve(&self, slot: AskSlot) -> Option<Box<Preferences>> {
        let (expression, ask) = (self.expression_of(slot), &self.asks()[slot]);
        let spec = &ask.spec;
        if expression.label.is_empty()
            && expression.attributes.is_empty()
            && spec.nodes.is_empty()
            && spec.racks.is_empty()
            && spec.avoid.is_empty()
        {
            return None;
        }
        let ids = |names: &[Name]| sorted(names.iter().filter_map(|name| self.nodes.find(name)));
        let (nodes, avoid) = (ids(&spec.nodes), ids(&spec.avoid));
        let near =
            nodes.iter().filter(|_| !spec.strict).map(|&node| self.nodes[node].spec.rack.clone());
        let racks = sorted(spec.racks.iter().cloned().chain(near));
        let first = match (spec.strict, spec.nodes.is_empty(), spec.racks.is_empty()) {
            (false, false, _) => LocalityLevel::Nodes,
            (false, true, true) => LocalityLevel::Anywhere,
            _ => LocalityLevel::Racks,
        };
        let (locality, since) =
            ask.preferences.as_ref().map_or((first, self.cx.now), |old| (old.locality, old.since));
        Some(Box::new(Preferences { expression, nodes, racks, avoid, locality, since }))
    }

    pub(crate) fn locality(&self, slot: AskSlot) -> LocalityLevel {
        self.asks()[slot]
            .preferences
            .as_ref()
            .map_or(LocalityLevel::Anywhere, |preferences| preferences.locality)
    }

    /// The furthest that an ask will ever reach.
    pub(crate) fn full_locality(&self, slot: AskSlot) -> LocalityLevel {
        if self.asks()[slot].spec.strict { LocalityLevel::Racks } else { LocalityLevel::Anywhere }
    }

    /// The label that an ask requires of any node that it does not name.
    pub(crate) fn label_of(&self, slot: AskSlot) -> &Name {
        // Comparing a `""` reads from a dangling address, which is slow on some processors.
        static NONE: Name = Name::new_inline("");
        let preferences = self.asks()[slot].preferences.as_ref();
        preferences.map_or(&NONE, |preferences| &preferences.expression.label)
    }

    /// The partition modes in which an ask could be served at this locality level.
    pub(crate) fn scopes(
        &self,
        slot: AskSlot,
        locality: LocalityLevel,
    ) -> SmallVec<[NodeScope; 2]> {
        let ask = &self.asks()[slot];
        let settings = &self.queues[self.apps[ask.app].queue].settings;
        let label = self.label_of(slot);
        let may_borrow =
            label.is_empty() && !(self.cx.config.masters_never_borrow && ask.is_master());
        let mut named = SmallVec::<[PartitionId; 4]>::new();
        if let Some(preferences) = &ask.preferences {
            let nodes = preferences.nodes.iter().filter_map(|&node| self.nodes.get(node));
            named.extend(nodes.filter(|node| node.is_running()).map(|node| node.partition));
            let racks = preferences.racks.iter().filter_map(|rack| self.nodes.rack(rack));
            named.extend(
                racks
                    .filter(|_| locality >= LocalityLevel::Racks)
                    .flat_map(|rack| rack.partitions.keys().copied()),
            );
        }
        let mut scopes = SmallVec::new();
        for partition in self.partition_ids() {
            let state = &self.partitions()[partition];
            let (usable, named) = (settings.may_use(&state.label), named.contains(&partition));
            let any = locality == LocalityLevel::Anywhere;
            let own = NodeScope {
                mode: PartitionMode { partition, borrows: false },
                named,
                any: any && state.label == *label,
            };
            let borrowed = NodeScope {
                mode: PartitionMode { partition, borrows: true },
                named: named && !usable,
                any,
            };
            let open = [(own, usable), (borrowed, state.shared && may_borrow)];
            scopes.extend(
                open.into_iter()
                    .filter(|(scope, open)| *open && (scope.named || scope.any))
                    .map(|(scope, _)| scope),
            );
        }
        scopes
    }

    /// Whether an ask may use a node in this scope and at this locality level, room aside.
    pub(crate) fn matches(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        locality: LocalityLevel,
        id: NodeId,
    ) -> bool {
        let Some(node) = self
            .nodes
            .get(id)
            .filter(|node| node.is_running() && node.partition == scope.mode.partition)
        else {
            return false;
        };
        let Some(preferences) = &self.asks()[slot].preferences else { return scope.any };
        let in_racks = || {
            locality >= LocalityLevel::Racks
                && preferences.racks.binary_search(&node.spec.rack).is_ok()
        };
        let named = || preferences.nodes.binary_search(&id).is_ok() || in_racks();
        preferences.avoid.binary_search(&id).is_err()
            && (scope.any && preferences.expression.allows(&node.spec.attributes)
                || scope.named && named())
    }

    /// When an ask will reach further, if it ever does.
    pub(crate) fn relaxes_at(&self, slot: AskSlot) -> Option<Time> {
        let ask = &self.asks()[slot];
        let preferences = ask
            .preferences
            .as_ref()
            .filter(|preferences| preferences.locality < self.full_locality(slot))?;
        let waits = &self.cx.config.locality;
        let wait = if preferences.locality == LocalityLevel::Nodes {
            waits.node_wait
        } else {
            waits.rack_wait
        };
        Some(if ask.immediate { preferences.since } else { preferences.since + wait })
    }

    /// The nodes that an ask names and, at a wide enough locality level, those of its racks. Some may come twice.
    pub(super) fn named_nodes(
        &self,
        slot: AskSlot,
        locality: LocalityLevel,
    ) -> impl Iterator<Item = NodeId> {
        self.asks()[slot].preferences.iter().flat_map(move |preferences| {
            let racks = preferences
                .racks
                .iter()
                .filter(move |_| locality >= LocalityLevel::Racks)
                .filter_map(|rack| self.nodes.rack(rack));
            let nodes = preferences.nodes.iter().filter(|&&node| self.nodes.get(node).is_some());
            nodes.chain(racks.flat_map(|rack| &rack.nodes)).copied()
        })
    }

    /// A label that an ask needs and that its queue may not use.
    pub(super) fn barred_label(&self, slot: AskSlot) -> Option<&str> {
        let ask = &self.asks()[slot];
        let settings = &self.queues[self.apps[ask.app].queue].settings;
        let named = self
            .named_nodes(slot, LocalityLevel::Racks)
            .map(|node| self.nodes[node].spec.label.as_str());
        let mut labels =
            (!ask.spec.strict).then(|| self.label_of(slot).as_str()).into_iter().chain(named);
        labels.find(|label| !settings.may_use(label))
    }

    /// The scopes in which an ask could run on an empty cluster, those that do not borrow first.
    pub(super) fn viable_scopes(&self, slot: AskSlot) -> impl Iterator<Item = NodeScope> + Clone {
        let locality = self.full_locality(slot);
        let mut scopes = self.scopes(slot, locality);
        scopes.sort_by_key(|scope| (scope.mode.borrows, !scope.any));
        scopes.into_iter().filter(move |&scope| {
            self.dead_end(slot, scope, locality).is_none()
                && !self.is_behind_own_masters(slot, scope.mode)
        })
    }

    /// The nodes that an ask may ever use in one scope, the last to be packed first.
    pub(crate) fn nodes_of(&self, slot: AskSlot, scope: NodeScope) -> impl Iterator<Item = NodeId> {
        let locality = self.full_locality(slot);
        let named: BTreeSet<_> =
            self.named_nodes(slot, locality).take_while(|_| !scope.any).collect();
        let all = self.partitions()[scope.mode.partition].nodes.iter().rev().copied();
        let nodes = named.into_iter().chain(all.take_while(move |_| scope.any));
        nodes.filter(move |&node| self.matches(slot, scope, locality, node))
    }

    /// Whether an ask may have a node in this pass, room and reservations aside.
    pub(crate) fn may_use_now(&self, slot: AskSlot, scope: NodeScope, node: NodeId) -> bool {
        self.matches(slot, scope, self.locality(slot), node)
            && self.cx.offered.as_ref().is_none_or(|offered| offered.binary_search(&node).is_ok())
    }

    /// The best unreserved candidate that `accept` takes. It has at least `free`.
    pub(crate) fn search(
        &self,
        slot: AskSlot,
        scope: NodeScope,
        free: &Vector,
        accept: impl Fn(NodeId) -> bool,
        visits: &mut u64,
    ) -> Option<NodeId> {
        let accept = |node| {
            self.nodes.get(node).is_some_and(|entry| free.fits(&entry.free) && !entry.reserved)
                && self.may_use_now(slot, scope, node)
                && accept(node)
        };
        let partition = &self.partitions()[scope.mode.partition];
        let (open, sketch) = (&partition.open, Sketch::of(free));
        let best = |nodes: &[NodeId], visits: &mut u64| {
            *visits += nodes.len() as u64;
            let roomy = nodes.iter().copied().filter(|&node| self.nodes.may_have(node, &sketch));
            let rank =
                |node| self.nodes[node].rank(self.cx.config.packing, &partition.best_fit.scarcity);
            roomy
                .filter(|&node| accept(node))
                .map(|node| (rank(node), node))
                .min_by_key(|&(rank, _)| rank)
        };
        let indexed = |within: &dyn Fn(NodeId) -> bool, visits: &mut u64| {
            let accept = |node| within(NodeId(node)) && accept(NodeId(node));
            let bit = partition.common_sizes.bit(&sketch);
            open.search(|room| room.may_hold(&sketch, bit), accept, PATIENCE, visits).map(NodeId)
        };
        if let Some(preferences) = self.asks()[slot].preferences.as_ref().filter(|_| scope.named) {
            if let Some((_, node)) = best(&preferences.nodes, visits) {
                return Some(node);
            }
            let racks =
                preferences.racks.iter().filter(|_| preferences.locality >= LocalityLevel::Racks);
            let racks: SmallVec<[_; 4]> = racks.filter_map(|rack| self.nodes.rack(rack)).collect();
            let found = if racks.iter().all(|rack| rack.nodes.len() <= SMALL_RACK) {
                let found = racks.iter().filter_map(|rack| best(&rack.nodes, visits));
                found.min_by_key(|&(rank, _)| rank).map(|(_, node)| node)
            } else {
                indexed(
                    &|node| preferences.racks.binary_search(&self.nodes[node].spec.rack).is_ok(),
                    visits,
                )
            };
            if found.is_some() {
                return found;
            }
        }
        match &self.cx.offered {
            _ if !scope.any => None,
            Some(offered) if offered.len() <= SMALL_RACK => {
                best(offered, visits).map(|(_, node)| node)
            }
            _ => indexed(&|_| true, visits),
        }
    }
}

/// How many index entries are read in search of a better node once one that fits is found. It
/// bounds the search when many nodes rank well and are short of the wrong resource.
pub(crate) const PATIENCE: usize = 16;

/// A rack with more nodes than this is searched through the index, not one by one.
const SMALL_RACK: usize = 128;

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
