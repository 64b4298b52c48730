//! Finds the values that would admit an app by trying them on copies of the scheduler. Nothing is
//! worked out from a limit's formula, so apps that are ahead in line are allowed for.

use serde::Serialize;

use super::Subject;
use crate::Scheduler;
use crate::config::{Amount, Config, Dialect, Portion, Queue, Setting};
use crate::model::status::NodeStatus;
use crate::model::{
    AskId, Error, EventKind, Figures, MEMORY, Name, Node, Reason, ReasonCode, Resources,
};

/// Raising one limit can reveal the next. The search gives up after this many.
const ROUNDS: usize = 8;
/// The most that a count of apps, containers or nodes is raised by.
const MOST: u64 = 1 << 14;

/// One change to the config or the cluster.
#[derive(Serialize)]
pub(crate) struct Remedy {
    /// As the config's file spells it; `None` for more nodes.
    pub(crate) setting: Option<String>,
    pub(crate) value: String,
}

/// What can be raised against a reason. Each is raised by a number of notches, from 1.
#[derive(Clone)]
enum Knob {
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
}

struct Search<'a> {
    scheduler: &'a Scheduler,
    subject: &'a Subject,
    user: &'a str,
    nodes: Vec<NodeStatus>,
    /// The reason that each answers, the knob, and its notch.
    turned: Vec<(Reason, Knob, u64)>,
}

/// Changes under which a trial admitted the app; none if the search failed.
pub(super) fn find(
    scheduler: &mut Scheduler,
    subject: &Subject,
    user: &str,
    reason: &Reason,
) -> Vec<Remedy> {
    let nodes = scheduler.status().nodes;
    let mut search = Search { scheduler, subject, user, nodes, turned: Vec::new() };
    let mut reason = reason.clone();
    for _ in 0..ROUNDS {
        match search.clear(&reason) {
            Some(Some(next)) => reason = next,
            Some(None) => return search.remedies(),
            None => break,
        }
    }
    Vec::new()
}

/// Whether two reasons yield to the same knob.
fn same_limit(a: &Reason, b: &Reason) -> bool {
    let group = |reason: &Reason| match reason.code {
        ReasonCode::Reserved | ReasonCode::Gang | ReasonCode::Preempting | ReasonCode::NoRoom => {
            (None, None)
        }
        _ => (reason.queue.clone(), reason.key.clone()),
    };
    group(a) == group(b)
}

impl Search<'_> {
    /// Raises the knob of a reason until that reason is gone, and returns the next, if there is one.
    fn clear(&mut self, reason: &Reason) -> Option<Option<Reason>> {
        let known = self.turned.iter().position(|(own, ..)| same_limit(own, reason));
        if known.is_none() {
            self.turned.push((reason.clone(), self.knob(reason)?, 0));
        }
        let at = known.unwrap_or(self.turned.len() - 1);
        let (mut low, last) = (self.turned[at].2, self.turned[at].1.notches());
        let mut attempt = |notch| {
            self.turned[at].2 = notch;
            self.trial().ok().filter(|next| !next.as_ref().is_some_and(|n| same_limit(n, reason)))
        };
        let mut stride = 1;
        let (mut high, mut next) = loop {
            let notch = (low < last).then(|| last.min(low + stride))?;
            match attempt(notch) {
                Some(next) => break (notch, next),
                None => (low, stride) = (notch, stride * 2),
            }
        };
        while high - low > 1 {
            let notch = low.midpoint(high);
            match attempt(notch) {
                Some(found) => (high, next) = (notch, found),
                None => low = notch,
            }
        }
        self.turned[at].2 = high;
        Some(next)
    }

    /// What still holds the app back with every knob turned; `None` if it gets a container.
    fn trial(&self) -> Result<Option<Reason>, Error> {
        let mut copy = self.scheduler.clone();
        let mut config = Config::clone(copy.config());
        for (reason, knob, notch) in &self.turned {
            knob.turn(*notch, &mut config, reason, self.user);
            if let Knob::Nodes(node) = knob {
                (1..=*notch)
                    .try_for_each(|n| copy.add_node(&format!("(new {n})"), node.clone()))?;
            }
        }
        copy.reload(config)?;
        let id = match self.subject {
            Subject::Waiting(id) => *id,
            Subject::Rejected(app, asks) => match copy.submit(crate::App::clone(app)) {
                Ok(id) => {
                    (0..).zip(asks).try_for_each(|(n, ask)| copy.ask(id, AskId(n), ask.clone()))?;
                    copy.schedule(copy.now());
                    let refused = copy.events().find_map(|event| match event.kind {
                        EventKind::Refused { reason, .. } if event.app == id => Some(*reason),
                        _ => None,
                    });
                    // To be accepted and then wait for ever is no remedy.
                    return Ok(
                        refused.or_else(|| copy.explain(id).filter(|why| !why.waiting_helps))
                    );
                }
                Err(Error::Refused(reason)) => return Ok(Some(*reason)),
                Err(other) => return Err(other),
            },
        };
        copy.schedule(copy.now());
        let granted = copy
            .events()
            .any(|event| event.app == id && matches!(event.kind, EventKind::Granted(_)));
        Ok(if granted { None } else { copy.explain(id) })
    }

    fn knob(&self, reason: &Reason) -> Option<Knob> {
        use ReasonCode::*;
        let mut config = Config::clone(self.scheduler.config());
        let is = |setting| reason.key == Some(self.scheduler.config().key(setting));
        let queue = reason.queue.as_deref().unwrap_or_default();
        let own = settings_of(&mut config, queue).cloned().unwrap_or_default();
        let figures = reason.figures.as_ref();
        let apps = figures.map(|figures| figures.limit.get("apps"));
        let labels = || self.nodes.iter().map(|node| node.label.as_str());
        Some(match reason.code {
            QueueRunningApps => Knob::RunningApps(apps?),
            UserRunningApps => Knob::UserRunningApps(apps?),
            AppCap if is(Setting::ClusterMaxApps) => Knob::ClusterApps(apps?),
            AppCap => Knob::Apps(apps?),
            MasterLimit | UserMasterLimit => {
                Knob::MasterShare((own.master_limit?.share * 100.0 + 1e-4) as u64)
            }
            UserLimit if is(Setting::UserLimitFactor { queue }) => {
                Knob::UserFactor((own.user_limit?.factor? * 10.0 + 1e-4) as u64)
            }
            UserLimit => Knob::UserMinPercent(own.user_limit?.min_percent as u64),
            QueueMax => {
                let mut labels: Vec<_> = [""].into_iter().chain(labels()).collect();
                labels.dedup();
                let label = labels.into_iter().find(|&label| is(Setting::Max { queue, label }))?;
                let in_percent =
                    config.dialect == Dialect::Capacity && own.guarantee.each.is_empty();
                if in_percent && !label.is_empty() && !own.partitions.contains_key(label) {
                    return Some(Knob::LabelMax(label.into()));
                }
                let max = own.partitions.get(label).map_or(&own.max, |limits| &limits.max);
                match max.all.filter(|_| max.each.is_empty()) {
                    Some(Portion::PercentOfParent(now) | Portion::PercentOfCluster(now)) => {
                        Knob::MaxPercent(label.into(), now as u64)
                    }
                    _ => Knob::Max(label.into(), figures?.clone()),
                }
            }
            AboveMaxAllocation if is(Setting::MaxAllocation { queue }) => {
                Knob::MaxAllocation(self.max_allocation(&mut config, queue, figures?))
            }
            AboveMaxAllocation => {
                let most = self.largest_container(figures?);
                let named = figures?.asked.iter().map(|(name, _)| (name, most.get(name)));
                Knob::ClusterMaxAllocation(named.collect())
            }
            LabelAccess => Knob::Label(self.named_node(reason)?.label.as_str().into()),
            NoRoom | Gang | Reserved | Preempting | TooLarge => {
                let node = self.named_node(reason).or_else(|| self.largest(str::is_empty))?;
                let mut size = node.size.clone();
                if reason.code == TooLarge {
                    grow(&mut size, &figures?.asked);
                }
                Knob::Nodes(Node::new(size).label(&node.label))
            }
            _ => return None,
        })
    }

    /// The most of each resource that the app asks for in one container. A refusal names only one.
    fn largest_container(&self, refused: &Figures) -> Resources {
        let mut most = refused.asked.clone();
        if let Subject::Rejected(app, asks) = self.subject {
            let sizes = app.master.iter().chain(asks.iter().map(|ask| &ask.size));
            sizes.for_each(|size| grow(&mut most, size));
        }
        most
    }

    /// A queue's largest container, raised for the app. It names every resource, since Hadoop
    /// allows none of one that the setting leaves out.
    fn max_allocation(&self, config: &mut Config, queue: &str, refused: &Figures) -> Resources {
        let mut max = config.resources.maximum.clone();
        for path in lineage(queue) {
            if let Some(own) = settings_of(config, path) {
                own.max_allocation.iter().for_each(|(name, amount)| max.set(name, amount));
            }
        }
        let mut raised = max.clone();
        for (name, amount) in self.largest_container(refused).iter() {
            if max.stated(name).is_some_and(|limit| limit < amount) {
                raised.set(name, amount);
            }
        }
        if config.dialect == Dialect::Capacity {
            for (name, _) in self.nodes.iter().flat_map(|node| node.size.iter()) {
                raised.set(name, raised.stated(name).unwrap_or(i32::MAX as u64));
            }
        }
        raised
    }

    /// The largest node with the label that a reason quotes.
    fn named_node(&self, reason: &Reason) -> Option<&NodeStatus> {
        self.largest(|label| !label.is_empty() && reason.text.contains(&format!("{label:?}")))
    }

    fn largest(&self, label: impl Fn(&str) -> bool) -> Option<&NodeStatus> {
        let nodes = self.nodes.iter().filter(|node| label(&node.label));
        nodes.max_by_key(|node| node.size.iter().map(|(_, amount)| amount).sum::<u64>())
    }

    fn remedies(&self) -> Vec<Remedy> {
        let mut config = Config::clone(self.scheduler.config());
        let remedy = |(reason, knob, notch): &(Reason, Knob, u64)| Remedy {
            setting: reason.key.clone().filter(|_| !matches!(knob, Knob::Nodes(_))),
            value: knob.turn(*notch, &mut config, reason, self.user),
        };
        self.turned.iter().map(remedy).collect()
    }
}

impl Knob {
    fn notches(&self) -> u64 {
        match self {
            Self::MasterShare(now) | Self::UserMinPercent(now) | Self::MaxPercent(_, now) => {
                100_u64.saturating_sub(*now)
            }
            Self::MaxAllocation(_)
            | Self::ClusterMaxAllocation(_)
            | Self::Label(_)
            | Self::LabelMax(_) => 1,
            _ => MOST,
        }
    }

    /// Sets it in a config, and returns the value as that config's file would have it.
    fn turn(&self, notch: u64, config: &mut Config, reason: &Reason, user: &str) -> String {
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
                format!("{notch} {nodes} of {}{}", node.size, label.unwrap_or_default())
            }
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

fn grow(size: &mut Resources, least: &Resources) {
    least.iter().for_each(|(name, amount)| size.set(name, amount.max(size.get(name))));
}

/// The paths from root down to a queue.
fn lineage(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('.').map(move |(end, _)| &path[..end]).chain([path])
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
fn settings_of<'a>(config: &'a mut Config, path: &str) -> Option<&'a mut Queue> {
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
