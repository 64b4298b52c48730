//! Each queue's keys. Weights stay weights, so the result holds as the cluster grows.

use std::collections::BTreeMap;

use super::{Converter, PLENTY};
use crate::config::{Acl, Diagnostic, PolicyName, Portion, Queue, ROOT};
use crate::model::{MEMORY, Name, VCORES};

const ON_DEMAND: &str = "auto-queue-creation-v2";
/// The greatest weight that Capacity takes.
const MOST_WEIGHT: f64 = 10_000.0;

/// The tightest maximum of a queue and those above it, by resource.
type Ceiling = BTreeMap<Name, Portion>;

/// A queue, and what its place in the tree gives it.
struct Position<'a> {
    /// What its keys start with: its path, or a template's prefix.
    key: &'a str,
    /// What to call it in a note.
    shown: &'a str,
    weight: f64,
    above: &'a Ceiling,
}

impl Converter<'_> {
    pub(super) fn tree(&mut self) -> Result<(), Diagnostic> {
        let root = &self.config.root;
        if root.max != Default::default() {
            self.changes_in(ROOT, "a maximum is dropped: Capacity's root has the whole cluster");
        }
        self.settings(ROOT, ROOT, root);
        let memory = self.cluster.map(|cluster| cluster.total.get(MEMORY) as f64);
        let whole = |name: &Name| (name.clone(), Portion::PercentOfCluster(100.0));
        self.children(
            ROOT,
            root,
            &self.config.resources.declared.iter().map(whole).collect(),
            memory,
        )?;
        let open = |acl: &Option<Acl>| *acl == Some(Acl::Everybody);
        if !open(&root.submit_acl) || !open(&root.admin_acl) {
            self.set_in_site("yarn.acl.enable", true);
            self.changes("`yarn.acl.enable` is on for the queues' ACLs, and so for the apps' too");
        }
        self.changes(
            "a master limit is now a part of what the queue could grow to, not of its fair share, \
             and never holds back a queue's first app",
        );
        Ok(())
    }

    /// `memory` is the parent's share with every queue busy, if the cluster is known.
    fn children(
        &mut self,
        path: &str,
        parent: &Queue,
        ceiling: &Ceiling,
        memory: Option<f64>,
    ) -> Result<(), Diagnostic> {
        let names: Vec<_> = parent.children.keys().map(Name::as_str).collect();
        if let Some(name) =
            names.iter().find(|name| name.contains([',', '\n']) || name.contains("${"))
        {
            let error = Diagnostic::error(None, format!("Capacity cannot name a queue {name:?}"));
            return Err(error.with_fix(format!("rename it in {path}")));
        }
        if !names.is_empty() {
            self.set(format!("{path}.queues"), names.join(","));
        }
        let weights = weights(parent, memory);
        let sum: f64 = weights.iter().sum();
        let scale = (MOST_WEIGHT / weights.iter().copied().fold(0.0, f64::max)).min(1.0);
        self.templates(path, parent, ceiling, scale);
        for ((name, child), weight) in parent.children.iter().zip(weights) {
            let path = format!("{path}.{name}");
            let position =
                Position { key: &path, shown: &path, weight: weight * scale, above: ceiling };
            let ceiling = self.queue(&position, child);
            if child.is_parent() {
                let memory =
                    memory.map(|memory| if sum > 0.0 { memory * weight / sum } else { 0.0 });
                self.children(&path, child, &ceiling, memory)?;
            }
        }
        Ok(())
    }

    fn templates(&mut self, path: &str, parent: &Queue, ceiling: &Ceiling, scale: f64) {
        self.set(format!("{path}.{ON_DEMAND}.enabled"), true);
        let (Some(leaf), Some(middle)) = (&parent.other_queues, &parent.other_parents) else {
            // A parent with no children needs the switch above to stay one.
            return self.set(format!("{path}.{ON_DEMAND}.max-queues"), 0);
        };
        self.set(format!("{path}.{ON_DEMAND}.max-queues"), PLENTY);
        let shown = &format!("{path}.*");
        let key = |kind| format!("{path}.{ON_DEMAND}.{kind}-template");
        self.queue(&Position { key: &key("leaf"), shown, weight: scale, above: ceiling }, leaf);
        let position = Position { key: &key("parent"), shown, weight: scale, above: ceiling };
        self.queue(&position, middle);
        if let Some(leaf) = &middle.other_queues {
            // This key also reaches below declared children, so it must hold no maximum of its own.
            self.settings(&format!("{shown}.{ON_DEMAND}.leaf-template"), shown, leaf);
        }
    }

    fn queue(&mut self, position: &Position<'_>, queue: &Queue) -> Ceiling {
        let Position { key, shown, weight, .. } = *position;
        self.set(format!("{key}.capacity"), format!("{}w", figure(weight)));
        if queue.guarantee != Default::default() {
            self.changes_in(
                shown,
                match self.cluster {
                    Some(_) => "a minimum has become part of the weight, for this cluster's memory",
                    None => "a minimum is dropped; give --nodes to fold it into the weight",
                },
            );
        }
        if weight == 0.0 {
            self.changes_in(shown, "a weight of 0 now leaves the queue without any guarantee");
        }
        let ceiling = self.maximum(position, queue);
        self.settings(key, shown, queue);
        ceiling
    }

    /// Fair's percentages are of the cluster, and Capacity's of the parent's maximum.
    fn maximum(&mut self, position: &Position<'_>, queue: &Queue) -> Ceiling {
        let Position { key, shown, above, .. } = *position;
        let (mut ceiling, mut parts) = (above.clone(), Vec::new());
        for (name, limit) in &mut ceiling {
            let total = self.cluster.map(|cluster| cluster.total.get(name) as f64);
            let least = match queue.guarantee.portion(name) {
                Some(Portion::Absolute(least)) => least,
                _ => 0,
            };
            let inner = match (queue.max.portion(name), *limit, total) {
                (Some(Portion::PercentOfCluster(100.0)), ..) => None,
                (Some(Portion::PercentOfCluster(percent)), Portion::Absolute(_), Some(total)) => {
                    Some(Portion::Absolute((total * percent / 100.0) as u64))
                }
                (inner, ..) => inner,
            };
            let mut part = "100%".into();
            match (inner, *limit) {
                (Some(Portion::Absolute(0) | Portion::PercentOfCluster(0.0)), _) if least == 0 => {
                    if name == MEMORY || name == VCORES {
                        self.changes_in(shown, "a maximum of zero has become a stopped queue");
                        self.set(format!("{key}.state"), "STOPPED");
                        return above.clone();
                    }
                    self.changes_in(shown, "a maximum of zero in a further resource is dropped");
                }
                (Some(Portion::Absolute(most)), outer) => {
                    let outer = if let Portion::Absolute(outer) = outer { outer } else { u64::MAX };
                    let most = most.max(least).min(outer).min(i32::MAX as u64);
                    (*limit, part) = (Portion::Absolute(most), most.to_string());
                }
                (Some(Portion::PercentOfCluster(inner)), Portion::PercentOfCluster(outer)) => {
                    part = format!("{}%", figure(100.0 * inner.min(outer) / outer));
                    *limit = Portion::PercentOfCluster(inner.min(outer));
                }
                (Some(_), _) => self.changes_in(
                    shown,
                    "a maximum in percent, below an absolute one, is dropped; give --nodes to keep it",
                ),
                (None, _) => {}
            }
            parts.push((name.clone(), part));
        }
        if parts.iter().any(|(_, part)| part != "100%") {
            let parts: Vec<_> = parts.iter().map(|(name, part)| format!("{name}={part}")).collect();
            self.set(format!("{key}.maximum-capacity"), format!("[{}]", parts.join(",")));
        }
        ceiling
    }

    /// Empty if it has none. Capacity allows nothing of a resource that is left out.
    fn max_allocation(&self, queue: &Queue) -> String {
        let part = |name: &Name| {
            let most = queue.max_allocation.stated(name).unwrap_or(i32::MAX as u64);
            format!("{}={most}", if name == MEMORY { "memory-mb" } else { name })
        };
        let names =
            self.config.resources.declared.iter().filter(|_| !queue.max_allocation.is_empty());
        names.map(part).collect::<Vec<_>>().join(",")
    }

    fn settings(&mut self, key: &str, shown: &str, queue: &Queue) {
        let policy = queue.policy.as_ref().unwrap_or(&self.config.default_policy);
        if matches!(policy, PolicyName::Fair | PolicyName::FairActive) {
            self.changes(
                "`fair` compared memory alone; queues and apps now compare their dominant resource",
            );
        }
        if matches!(policy, PolicyName::Hdrf | PolicyName::Custom(_)) {
            self.changes_in(shown, "a policy that is not Hadoop's is dropped");
        }
        let sizes = self.max_allocation(queue);
        let mut set = |setting: &str, value: String| self.set(format!("{key}.{setting}"), value);
        if let Some(apps) = queue.max_running_apps {
            set("max-parallel-apps", apps.to_string());
        }
        if !sizes.is_empty() {
            set("maximum-allocation", sizes);
        }
        let acls = [
            ("acl_submit_applications", &queue.submit_acl),
            ("acl_administer_queue", &queue.admin_acl),
        ];
        for (setting, acl) in acls {
            match acl {
                Some(Acl::Everybody) => set(setting, "*".into()),
                Some(Acl::Only { users, groups }) => {
                    set(setting, format!("{} {}", users.join(","), groups.join(",")))
                }
                None => {}
            }
        }
        if queue.preemption.preemptable == Some(false) {
            set("disable_preemption", true.to_string());
        }
        if queue.is_parent() {
            return;
        }
        set("ordering-policy", if *policy == PolicyName::Fifo { "fifo" } else { "fair" }.into());
        if queue.size_based_weight && *policy != PolicyName::Fifo {
            set("ordering-policy.fair.enable-size-based-weight", true.to_string());
        }
        // Fair lets one user fill a queue, and the queue pass its guarantee.
        set("user-limit-factor", "-1".into());
        set("minimum-user-limit-percent", "100".into());
        set(
            "maximum-am-resource-percent",
            figure(queue.master_limit.map_or(1.0, |limit| limit.share)),
        );
    }
}

/// To the six decimals that Capacity's floats can hold, and never with an exponent.
fn figure(number: f64) -> String {
    ((number * 1e6).round() / 1e6).to_string()
}

/// The children's weights, each raised as far as it takes for its share to cover its minimum.
fn weights(parent: &Queue, memory: Option<f64>) -> Vec<f64> {
    let demands = parent.children.values().map(|child| match child.guarantee.portion(MEMORY) {
        Some(Portion::Absolute(least)) => (child.weight, least as f64),
        _ => (child.weight, 0.0),
    });
    let demands: Vec<_> = demands.collect();
    let sum: f64 = demands.iter().map(|(weight, _)| weight).sum();
    let Some(memory) = memory.filter(|&memory| memory > 0.0) else {
        return demands.iter().map(|&(weight, _)| weight).collect();
    };
    // The memory that a weight of 1 stands for. Unlike a minimum, a weight also divides what idle
    // queues leave, so minimums may squeeze the others only so far.
    let even = memory / sum;
    let (mut low, mut high) = (even / 4.0, even);
    for _ in 0..64 {
        let unit = f64::midpoint(low, high);
        let taken: f64 = demands.iter().map(|(weight, least)| least.max(weight * unit)).sum();
        *(if taken > memory { &mut high } else { &mut low }) = unit;
    }
    let unit = if sum > 0.0 { high } else { memory };
    demands.iter().map(|&(weight, least)| weight.max(least / unit)).collect()
}
