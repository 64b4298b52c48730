//! Says a Fair config in Capacity's keys, and names what those cannot say.
//!
//! Wherever Capacity's default differs from what Fair does, the key is written out.

mod queues;
mod rules;
mod text;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use text::{new_file, with_settings};

use crate::config::{Config, Diagnostic, Reservations};
use crate::model::{MEMORY, Resources, VCORES};

const PREFIX: &str = "yarn.scheduler.capacity";
const SCHEDULER: &str =
    "org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacityScheduler";
/// Stands in for Fair's lack of a cap on apps and on queues.
const PLENTY: u32 = 1_000_000;

/// The cluster that the config is for, which lets absolute amounts become Capacity's shares.
pub(crate) struct Cluster {
    pub(crate) total: Resources,
    pub(crate) nodes: usize,
}

/// Hadoop's keys and values, in the order in which they are written.
pub(crate) type Settings = Vec<(String, String)>;

/// The result of a conversion.
#[derive(Default)]
pub(crate) struct Converted {
    /// For `capacity-scheduler.xml`.
    pub(crate) scheduler: Settings,
    /// To set in `yarn-site.xml`.
    pub(crate) site: Settings,
    /// Each change of behaviour, and the queues that it touches, if it is not all of them.
    pub(crate) changes: BTreeMap<&'static str, BTreeSet<String>>,
}

/// Converts a config that the Fair reader made.
pub(crate) fn to_capacity(
    config: &Config,
    cluster: Option<&Cluster>,
) -> Result<Converted, Diagnostic> {
    let mut converter = Converter { config, cluster, out: Converted::default() };
    converter.defaults();
    converter.allocation();
    converter.preemption();
    converter.locality();
    converter.rules();
    converter.tree()?;
    Ok(converter.out)
}

struct Converter<'a> {
    config: &'a Config,
    cluster: Option<&'a Cluster>,
    out: Converted,
}

impl Converter<'_> {
    fn set(&mut self, key: impl AsRef<str>, value: impl ToString) {
        self.out.scheduler.push((format!("{PREFIX}.{}", key.as_ref()), value.to_string()));
    }

    fn set_in_site(&mut self, key: &str, value: impl ToString) {
        self.out.site.push((key.into(), value.to_string()));
    }

    fn changes(&mut self, change: &'static str) {
        self.out.changes.entry(change).or_default();
    }

    fn changes_in(&mut self, path: &str, change: &'static str) {
        self.out.changes.entry(change).or_default().insert(path.into());
    }

    fn defaults(&mut self) {
        self.set_in_site("yarn.resourcemanager.scheduler.class", SCHEDULER);
        // Only outside the legacy mode may weights stand beside absolute maximums.
        self.set("legacy-queue-mode.enabled", false);
        // Fair keeps nodes within their vcores under every policy; the default calculator does not.
        self.set(
            "resource-calculator",
            "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        );
        self.set("maximum-applications", PLENTY);
        self.set("global-queue-max-application", PLENTY);
        if let Some(apps) = self.config.user_max_running_apps {
            self.set("user.max-parallel-apps", apps);
        }
        for (user, apps) in &self.config.users_max_running_apps {
            self.set(format!("user.{user}.max-parallel-apps"), apps);
        }
        if self.config.reservations.per_app != Reservations::default().per_app {
            self.changes("`reservable-nodes` is dropped: Capacity has no such cap");
        }
    }

    fn allocation(&mut self) {
        let rules = &self.config.resources;
        for (name, suffix) in [(MEMORY, "mb"), (VCORES, "vcores")] {
            let (least, step) = (rules.minimum.get(name), rules.increment.get(name).max(1));
            // Capacity has one figure for both, and the smaller keeps more sizes as they were.
            let unit = if least == 0 { step } else { least.min(step) };
            let unit = unit.min(rules.maximum.stated(name).unwrap_or(unit)).max(1);
            self.set_in_site(&format!("yarn.scheduler.minimum-allocation-{suffix}"), unit);
            if unit != step || (least != unit && least != 0) {
                self.changes(
                    "some containers change size: Capacity rounds to multiples of its minimum \
                     allocation, which is now the smaller of Fair's minimum and increment",
                );
            }
        }
    }

    fn preemption(&mut self) {
        let idle = self.config.idle_preemption().is_some();
        let preemption = self.config.preemption.as_ref().filter(|_| !idle);
        self.set_in_site("yarn.resourcemanager.scheduler.monitor.enable", preemption.is_some());
        let Some(preemption) = preemption else { return };
        let key = "yarn.resourcemanager.monitor.capacity.preemption.max_wait_before_kill";
        self.set_in_site(key, preemption.notice.as_millis());
        self.changes(
            "preemption's timeouts and thresholds are dropped: every queue claims its guarantee at \
             once, however full the cluster, and the apps of one leaf no longer evict each other",
        );
        if !preemption.masters {
            self.changes("masters can be preempted, though only as a last resort");
        }
    }

    fn locality(&mut self) {
        let wait = self.config.locality;
        if (wait.node_wait + wait.rack_wait).is_zero() {
            self.set("node-locality-delay", -1);
            return;
        }
        let Some(cluster) = self.cluster else {
            return self.changes(
                "locality waits fall back to Capacity's 40 missed heartbeats; give --nodes to \
                 convert them",
            );
        };
        // At the default pace, every node offers itself once a second.
        let misses =
            |wait: std::time::Duration| (wait.as_secs_f64() * cluster.nodes as f64).ceil() as i32;
        self.set("node-locality-delay", misses(wait.node_wait));
        self.set("rack-locality-additional-delay", misses(wait.rack_wait));
    }
}
