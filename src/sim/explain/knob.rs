//! The settings that a search can raise, and how each file format spells their values.

use super::entrance::Entrance;
use crate::config::{Amount, Config, Dialect, Portion, Queue, lineage};
use crate::model::{Figures, MEMORY, Name, Node, Reason, Resources};

/// The most that a count of apps, containers or nodes is raised by.
const MOST: u64 = 1 << 14;

/// What can be raised against a reason. Each is raised by a number of notches, from 1.
#[derive(Clone)]
pub(super) enum Knob {
    /// These four count up from the limit.
    RunningApps(u64),
    UserRunningApps(u64),
    Apps(u64),
    ClusterApps(u64),
    /// These three count up in hundredths or whole percents, from the present value.
    MasterShare(u64),
    UserMinPercent(u64),
    MaxPercent(Name, u64),
    /// In tenths.
    UserFactor(u64),
    /// Counts the containers that fit on top of what is used.
    Max(Name, Figures),
    MaxAllocation(Resources),
    ClusterMaxAllocation(Resources),
    Label(Name),
    /// Capacity gives a queue none of a label that its settings do not mention.
    LabelMax(Name),
    Nodes(Node),
    Entrance(Entrance),
}

impl Knob {
    pub(super) fn notches(&self) -> u64 {
        match self {
            Self::MasterShare(now) | Self::UserMinPercent(now) | Self::MaxPercent(_, now) => {
                100_u64.saturating_sub(*now)
            }
            Self::MaxAllocation(_)
            | Self::ClusterMaxAllocation(_)
            | Self::Label(_)
            | Self::LabelMax(_)
            | Self::Entrance(_) => 1,
            _ => MOST,
        }
    }

    /// Whether it is a value for the setting that its reason names.
    pub(super) fn is_value(&self) -> bool {
        match self {
            Self::Nodes(_) => false,
            Self::Entrance(entrance) => entrance.is_value(),
            _ => true,
        }
    }

    /// Sets it in a config. Returns the value as that config's file would have it, or else what
    /// to do.
    pub(super) fn turn(
        &self,
        notch: u64,
        config: &mut Config,
        reason: &Reason,
        user: &str,
    ) -> String {
        let count = |slot: &mut Option<u64>, from: &u64| slot.insert(from + notch).to_string();
        match self {
            Self::UserRunningApps(from) => match config.users_max_running_apps.get_mut(user) {
                Some(own) => {
                    *own = from + notch;
                    own.to_string()
                }
                None => count(&mut config.user_max_running_apps, from),
            },
            Self::ClusterApps(from) => count(&mut config.max_apps, from),
            Self::ClusterMaxAllocation(size) => {
                size.iter().for_each(|(name, n)| config.resources.maximum.set(name, n));
                size.iter().map(|(_, amount)| amount.to_string()).collect()
            }
            Self::LabelMax(label) => {
                let leaf = reason.queue.as_deref().unwrap_or_default();
                // Once any queue names a label, the capacities of it must add up.
                let first = !config.root.partitions.contains_key(label);
                let mut value = String::from(if first {
                    "100, with the label's capacity at 100"
                } else {
                    "100"
                });
                for path in lineage(leaf).skip(1) {
                    let Some(queue) = settings_of(config, path) else { continue };
                    if !queue.partitions.contains_key(label) {
                        let limits = queue.partitions.entry(label.clone()).or_default();
                        limits.max.all = Some(Portion::PercentOfParent(100.0));
                        limits.guarantee.all = limits.max.all.filter(|_| first);
                        if path != leaf {
                            value += &format!(", and the same for {path}");
                        }
                    }
                }
                value
            }
            Self::Nodes(node) => {
                let label = Some(&node.label).filter(|label| !label.is_empty());
                let label = label.map(|label| format!(" with the label {label:?}"));
                let nodes = if notch == 1 { "node" } else { "nodes" };
                format!("add {notch} {nodes} of {}{}", node.size, label.unwrap_or_default())
            }
            Self::Entrance(entrance) => entrance.open(config, reason, user).unwrap_or_default(),
            _ => {
                let dialect = config.dialect;
                let queue = settings_of(config, reason.queue.as_deref().unwrap_or_default());
                queue.and_then(|queue| self.turn_in(queue, notch, dialect)).unwrap_or_default()
            }
        }
    }

    fn turn_in(&self, queue: &mut Queue, notch: u64, dialect: Dialect) -> Option<String> {
        let set = |slot: &mut f64, value: f64| {
            *slot = value;
            value.to_string()
        };
        Some(match self {
            Self::RunningApps(from) => queue.max_running_apps.insert(from + notch).to_string(),
            Self::Apps(from) => queue.max_apps.insert(from + notch).to_string(),
            Self::MasterShare(from) => {
                set(&mut queue.master_limit.as_mut()?.share, (from + notch) as f64 / 100.0)
            }
            Self::UserMinPercent(from) => {
                set(&mut queue.user_limit.as_mut()?.min_percent, (from + notch) as f64)
            }
            Self::UserFactor(from) => {
                set(queue.user_limit.as_mut()?.factor.as_mut()?, (from + notch) as f64 / 10.0)
            }
            Self::MaxPercent(label, from) => match max_of(queue, label).all.as_mut()? {
                Portion::PercentOfParent(percent) if dialect == Dialect::Native => {
                    format!("\"{}% of parent\"", set(percent, (from + notch) as f64))
                }
                Portion::PercentOfParent(percent) | Portion::PercentOfCluster(percent) => {
                    let percent = set(percent, (from + notch) as f64);
                    match dialect {
                        Dialect::Native => format!("\"{percent}%\""),
                        Dialect::Fair => format!("{percent}%"),
                        Dialect::Capacity => percent,
                    }
                }
                Portion::Absolute(_) | Portion::Weight(_) => return None,
            },
            Self::Max(label, Figures { limit, used, asked }) => {
                let needed = |name| used.get(name).saturating_add(asked.get(name) * notch);
                let max: Resources =
                    limit.iter().map(|(name, now)| (name, now.max(needed(name)))).collect();
                *max_of(queue, label) = max.clone().into();
                spell(&max, dialect, true)
            }
            Self::MaxAllocation(size) => {
                size.iter().for_each(|(name, amount)| queue.max_allocation.set(name, amount));
                spell(&queue.max_allocation, dialect, false)
            }
            Self::Label(label) => {
                let labels = queue.labels.get_or_insert_default();
                labels.push(label.clone());
                if dialect == Dialect::Native { format!("{labels:?}") } else { labels.join(",") }
            }
            _ => return None,
        })
    }
}

fn max_of<'a>(queue: &'a mut Queue, label: &Name) -> &'a mut Amount {
    match label.as_str() {
        "" => &mut queue.max,
        _ => &mut queue.partitions.entry(label.clone()).or_default().max,
    }
}

/// Resources as a config's file has them. Capacity puts those of a queue in brackets.
fn spell(amounts: &Resources, dialect: Dialect, of_queue: bool) -> String {
    let pair = |(name, amount): (&str, u64)| match (dialect, name) {
        (Dialect::Native, _) => format!("{} = {amount}", crate::config::toml_path(&[name])),
        (Dialect::Capacity, MEMORY) if of_queue => format!("{MEMORY}={amount}"),
        (_, MEMORY) => format!("memory-mb={amount}"),
        _ => format!("{name}={amount}"),
    };
    let pairs: Vec<_> = amounts.iter().map(pair).collect();
    match dialect {
        Dialect::Native => format!("{{ {} }}", pairs.join(", ")),
        Dialect::Capacity if of_queue => format!("[{}]", pairs.join(",")),
        _ => pairs.join(","),
    }
}

/// Where a queue's settings are written, which is a template if the queue is made on demand.
pub(super) fn settings_of<'a>(config: &'a mut Config, path: &str) -> Option<&'a mut Queue> {
    let mut steps = path.split('.').skip(1).peekable();
    let mut queue = &mut config.root;
    while let Some(name) = steps.next() {
        queue = if queue.children.contains_key(name) {
            queue.children.get_mut(name)?
        } else if queue.presets.contains_key(name) {
            queue.presets.get_mut(name)?
        } else if steps.peek().is_none() {
            queue.other_queues.as_deref_mut()?
        } else if queue.nests && queue.other_parents.is_none() {
            queue
        } else {
            queue.other_parents.as_deref_mut()?
        };
    }
    Some(queue)
}
