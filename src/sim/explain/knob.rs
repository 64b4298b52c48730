//! The changes that a search can try, and how each file format spells their values.

use super::entrance::Entrance;
use crate::config::{
    Config, Diagnostics, Dialect, Portion, Queue, Setting, lineage, toml_path, toml_string,
};
use crate::model::{Figures, MEMORY, Name, Node, Reason, Resources};

/// The most that a count of apps, containers or nodes is raised by.
const MOST: u64 = 1 << 14;

/// What can be raised against a reason. Each is raised by a number of steps, from 1. A `key` is a
/// setting's TOML key, as [`Config::with`] takes it.
#[derive(Clone)]
pub(super) enum Knob {
    /// Counts up from the present value.
    Count {
        key: String,
        from: u64,
    },
    /// Counts up in tenths.
    Factor {
        key: String,
        from: u64,
    },
    /// Counts up in hundredths, to 100.
    Hundredths {
        key: String,
        from: u64,
        of: Whole,
    },
    /// Counts the containers that fit on top of what is used.
    Max {
        key: String,
        figures: Figures,
    },
    MaxAllocation {
        key: String,
        size: Resources,
    },
    ClusterMaxAllocation(Resources),
    Labels {
        key: String,
        labels: Vec<Name>,
    },
    /// Capacity gives a queue none of a label that its settings do not mention.
    LabelMax(Name),
    Nodes(Node),
    Entrance(Entrance),
}

/// What a number of hundredths is a part of, which decides how it is written.
#[derive(Clone, Copy)]
pub(super) enum Whole {
    One,
    Hundred,
    Cluster,
    Parent,
}

impl Knob {
    /// The most steps that it can be raised by.
    pub(super) fn steps(&self) -> u64 {
        match self {
            Self::Count { .. } | Self::Factor { .. } | Self::Max { .. } | Self::Nodes(_) => MOST,
            Self::Hundredths { from, .. } => 100_u64.saturating_sub(*from),
            _ => 1,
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
        steps: u64,
        config: &mut Config,
        reason: &Reason,
        user: &str,
    ) -> Result<String, Diagnostics> {
        let dialect = config.dialect;
        let mut set = |key: &str, spelling: &dyn Fn(Dialect) -> String| {
            config.set(key, &spelling(Dialect::Native)).map(|()| spelling(dialect))
        };
        Ok(match self {
            Self::Count { key, from } => set(key, &|_| (from + steps).to_string())?,
            Self::Factor { key, from } => {
                set(key, &|_| ((from + steps) as f64 / 10.0).to_string())?
            }
            Self::Hundredths { key, from, of } => {
                set(key, &|dialect| of.spell(from + steps, dialect))?
            }
            Self::Max { key, figures: Figures { limit, used, asked } } => {
                let needed = |name| used.get(name).saturating_add(asked.get(name) * steps);
                let max = limit.iter().map(|(name, now)| (name, now.max(needed(name)))).collect();
                set(key, &|dialect| spell(&max, dialect, true))?
            }
            Self::MaxAllocation { key, size } => set(key, &|dialect| spell(size, dialect, false))?,
            Self::Labels { key, labels } => set(key, &|dialect| match dialect {
                Dialect::Native => {
                    let quoted: Vec<_> = labels.iter().map(|label| toml_string(label)).collect();
                    format!("[{}]", quoted.join(", "))
                }
                _ => labels.join(","),
            })?,
            Self::ClusterMaxAllocation(size) => {
                for (resource, amount) in size.iter() {
                    let key = config.toml_key(Setting::ClusterMaxAllocation { resource });
                    config.set(&key, &amount.to_string())?;
                }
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
                let nodes = if steps == 1 { "node" } else { "nodes" };
                format!("add {steps} {nodes} of {}{}", node.size, label.unwrap_or_default())
            }
            Self::Entrance(entrance) => entrance.open(config, reason, user).unwrap_or_default(),
        })
    }
}

impl Whole {
    fn spell(self, hundredths: u64, dialect: Dialect) -> String {
        match (self, dialect) {
            (Self::One, _) => (hundredths as f64 / 100.0).to_string(),
            (Self::Hundred, _) | (_, Dialect::Capacity) => hundredths.to_string(),
            (_, Dialect::Fair) => format!("{hundredths}%"),
            (Self::Cluster, Dialect::Native) => format!("\"{hundredths}%\""),
            (Self::Parent, Dialect::Native) => format!("\"{hundredths}% of parent\""),
        }
    }
}

/// Resources as a config's file has them. Capacity puts those of a queue in brackets.
fn spell(amounts: &Resources, dialect: Dialect, of_queue: bool) -> String {
    let pair = |(name, amount): (&str, u64)| match (dialect, name) {
        (Dialect::Native, _) => format!("{} = {amount}", toml_path(&[name])),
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
