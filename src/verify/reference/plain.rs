//! The plain allocator. It keeps only lists, and for each grant sums, sorts and scans them afresh.
//! It shares no code with the real one, and takes only the guarantees and maximums from it.

use std::time::Duration;

use crate::config::{Config, Packing, PolicyName, Queue};
use crate::model::status::QueueStatus;
use crate::model::{AppId, Ask, AskId, ContainerId, Name, Node, Resources, Time};

/// Memory and vcores.
type Pair = [f64; 2];
/// Lower goes first.
type Rank = [f64; 4];

/// Ranks that differ by less are ties, and either may go first.
const CLOSE: f64 = 1e-6;

pub(super) struct Plain {
    pub(super) config: Config,
    pub(super) queues: Vec<QueueStatus>,
    pub(super) nodes: Vec<(Name, Node)>,
    pub(super) apps: Vec<PlainApp>,
    /// Oldest first.
    pub(super) asks: Vec<PlainAsk>,
    pub(super) running: Vec<(ContainerId, Grant)>,
}

pub(super) struct PlainApp {
    pub(super) id: AppId,
    pub(super) user: Name,
    pub(super) queue: String,
    pub(super) priority: i32,
}

pub(super) struct PlainAsk {
    pub(super) app: usize,
    pub(super) id: AskId,
    /// Its count is what it still waits for.
    pub(super) ask: Ask,
    pub(super) locality: LocalityLevel,
    /// When it took that locality, or was last served.
    pub(super) since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum LocalityLevel {
    Nodes,
    Racks,
    Anywhere,
}

/// Places in `asks` and `nodes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Grant {
    pub(super) ask: usize,
    pub(super) node: usize,
}

fn pair(amount: &Resources) -> Pair {
    [amount.get("memory") as f64, amount.get("vcores") as f64]
}

fn sum(pairs: impl IntoIterator<Item = Pair>) -> Pair {
    pairs.into_iter().fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]])
}

fn fits(amount: Pair, room: Pair) -> bool {
    amount[0] <= room[0] && amount[1] <= room[1]
}

fn within(path: &str, queue: &str) -> bool {
    path == queue || path.starts_with(&format!("{queue}."))
}

/// Those with the lowest rank.
fn best(mut grants: Vec<Grant>, rank: impl Fn(Grant) -> Rank) -> Vec<Grant> {
    for at in 0..4 {
        let least = grants.iter().map(|&grant| rank(grant)[at]).fold(f64::INFINITY, f64::min);
        grants.retain(|&grant| rank(grant)[at] <= least + CLOSE);
    }
    grants
}

impl Plain {
    /// Every grant that may come next. Partitions are served in any order, and borrowers last.
    pub(super) fn choices(&self) -> Vec<Grant> {
        for borrows in [false, true] {
            let labels = self.queues[0].partitions.iter().map(|partition| &partition.label);
            let choices: Vec<_> =
                labels.flat_map(|label| self.choices_in(label, borrows)).collect();
            if !choices.is_empty() {
                return choices;
            }
        }
        Vec::new()
    }

    fn choices_in(&self, label: &str, borrows: bool) -> Vec<Grant> {
        let possible = self.all_pairs().filter(|&grant| {
            let (ask, node) = (&self.asks[grant.ask], &self.nodes[grant.node].1);
            let then = sum([self.used(|one| one.node == grant.node), pair(&ask.ask.size)]);
            ask.ask.count > 0
                && node.label == label
                && self.matches(grant, ask.locality, borrows)
                && fits(then, pair(&node.size))
                && (borrows || self.under_maximums(grant, true) && self.under_user_limit(grant))
        });
        self.descend("root", label, possible.collect())
    }

    fn all_pairs(&self) -> impl Iterator<Item = Grant> {
        (0..self.asks.len())
            .flat_map(|ask| (0..self.nodes.len()).map(move |node| Grant { ask, node }))
    }

    /// Narrows the possible grants below a queue to those of its most deserving child.
    fn descend(&self, path: &str, label: &str, grants: Vec<Grant>) -> Vec<Grant> {
        if self.settings(path).children.is_empty() {
            let grants = best(grants, |grant| self.app_rank(grant, label));
            let of_app =
                |app| grants.iter().copied().filter(move |grant| self.asks[grant.ask].app == app);
            let by_ask = |grant: Grant| {
                [-f64::from(self.asks[grant.ask].ask.priority), grant.ask as f64, 0.0, 0.0]
            };
            let first =
                |app| best(best(of_app(app).collect(), by_ask), |grant| self.node_rank(grant));
            return (0..self.apps.len()).flat_map(first).collect();
        }
        let children: Vec<_> =
            self.settings(path).children.keys().map(|name| format!("{path}.{name}")).collect();
        let child = |grant| {
            children
                .iter()
                .find(|child| within(&self.app(grant).queue, child))
                .expect("it is below")
        };
        let grants = best(grants, |grant| self.queue_rank(path, child(grant), label));
        let below =
            |one: &String| grants.iter().copied().filter(|&grant| child(grant) == one).collect();
        children.iter().flat_map(|one| self.descend(one, label, below(one))).collect()
    }

    fn queue_rank(&self, parent: &str, path: &str, label: &str) -> Rank {
        let (settings, used) = (self.settings(path), self.held(path, label, |_| true));
        let guarantee = self.bounds(path, label).0;
        let parts = |amount| self.parts(amount, label);
        let larger = |amount| usize::from(parts(amount)[1] > parts(amount)[0]);
        let dominant = |amount| parts(amount)[larger(amount)];
        let at = match self.policy(parent) {
            PolicyName::Fifo => {
                let place = self.queues.iter().position(|queue| queue.path == path);
                return [-f64::from(settings.priority), place.unwrap_or(0) as f64, 0.0, 0.0];
            }
            PolicyName::Capacity => {
                let unowed = dominant(guarantee) == 0.0;
                let fill = dominant(used) / if unowed { 1.0 } else { dominant(guarantee) };
                let by_priority = f64::from(self.settings(parent).order_by_priority);
                let (full, priority) = (f64::from(fill >= 1.0), f64::from(settings.priority));
                return [f64::from(unowed), full * by_priority, -priority * by_priority, fill];
            }
            PolicyName::Fair | PolicyName::FairActive => 0,
            _ => larger(if used == [0.0; 2] { guarantee } else { used }),
        };
        let owed = guarantee[at].min(used[at] + self.pending(path)[at]);
        if used[at] < owed {
            [0.0, used[at] / owed, 0.0, 0.0]
        } else if settings.weight > 0.0 {
            [1.0, parts(used)[at] / settings.weight, 0.0, 0.0]
        } else {
            [2.0, parts(used)[at], 0.0, 0.0]
        }
    }

    fn app_rank(&self, grant: Grant, label: &str) -> Rank {
        let app = self.app(grant);
        let parts = self.parts(self.held(&app.queue, label, |other| other.id == app.id), label);
        match self.policy(&app.queue) {
            PolicyName::Fifo => [-f64::from(app.priority), app.id.0 as f64, 0.0, 0.0],
            PolicyName::Fair | PolicyName::FairActive => [parts[0], 0.0, 0.0, 0.0],
            _ => [parts[0].max(parts[1]), 0.0, 0.0, 0.0],
        }
    }

    /// The nearest, then the emptiest. Packing is compared with a scan in its own tests.
    fn node_rank(&self, grant: Grant) -> Rank {
        let (used, size) =
            (self.used(|one| one.node == grant.node), pair(&self.nodes[grant.node].1.size));
        let full = (used[0] / size[0]).max(used[1] / size[1]);
        let packs = self.config.packing == Packing::Pack;
        let (ask, label) = (&self.asks[grant.ask], &self.nodes[grant.node].1.label);
        // Where a queue may go by right, a name is not a way to borrow.
        let borrowed = !self.matches(grant, ask.locality, false) && self.may_use(grant, label);
        let distance = if borrowed { LocalityLevel::Anywhere } else { self.distance(grant) };
        [f64::from(distance as u8), if packs { 0.0 } else { full }, 0.0, 0.0]
    }

    /// The narrowest locality that takes in the node.
    fn distance(&self, grant: Grant) -> LocalityLevel {
        let (ask, (name, node)) = (&self.asks[grant.ask].ask, &self.nodes[grant.node]);
        let beside = |(other, its): &(Name, Node)| {
            !ask.strict && ask.nodes.contains(other) && its.rack == node.rack
        };
        if ask.nodes.contains(name) {
            LocalityLevel::Nodes
        } else if ask.racks.contains(&node.rack) || self.nodes.iter().any(beside) {
            LocalityLevel::Racks
        } else {
            LocalityLevel::Anywhere
        }
    }

    /// Whether the ask's label and locality allow the node.
    fn matches(&self, grant: Grant, locality: LocalityLevel, borrows: bool) -> bool {
        let (ask, (name, node)) = (&self.asks[grant.ask].ask, &self.nodes[grant.node]);
        let label = ask.label.clone().unwrap_or_default();
        let named =
            self.distance(grant) < LocalityLevel::Anywhere && self.distance(grant) <= locality;
        let (any, usable) =
            (locality == LocalityLevel::Anywhere && !ask.strict, self.may_use(grant, &node.label));
        let allowed = if borrows {
            label.is_empty()
                && self.config.shared_labels.contains(&node.label)
                && (any || named && !usable)
        } else {
            usable && (named || any && label == node.label)
        };
        allowed && !ask.avoid.contains(name)
    }

    fn may_use(&self, grant: Grant, label: &Name) -> bool {
        let listed = &self.settings(&self.app(grant).queue).labels;
        label.is_empty() || listed.as_ref().is_none_or(|labels| labels.contains(label))
    }

    /// With `now` false, as on an empty cluster.
    fn under_maximums(&self, grant: Grant, now: bool) -> bool {
        let (label, size) = (&self.nodes[grant.node].1.label, pair(&self.asks[grant.ask].ask.size));
        let mut above =
            self.queues.iter().filter(|queue| within(&self.app(grant).queue, &queue.path));
        above.all(|queue| {
            fits(
                sum([self.held(&queue.path, label, |_| now), size]),
                self.bounds(&queue.path, label).1,
            )
        })
    }

    fn under_user_limit(&self, grant: Grant) -> bool {
        let (app, label) = (self.app(grant), &self.nodes[grant.node].1.label);
        let Some(rule) = &self.settings(&app.queue).user_limit else { return true };
        let ranked = |amount| {
            let [a, b] = self.parts(amount, label);
            [a.max(b), a.min(b)]
        };
        let greater = |a, b| if ranked(a) >= ranked(b) { a } else { b };
        let times =
            |amount: Pair, factor: f64| amount.map(|figure| (figure * factor - 1e-9).ceil());
        let waiting =
            self.waiting().map(|ask| &self.apps[ask.app]).filter(|other| other.queue == app.queue);
        let active: std::collections::BTreeSet<_> = waiting.map(|other| &other.user).collect();

        let (guarantee, max) = self.bounds(&app.queue, label);
        let consumed = times(self.total(label), ranked(self.held(&app.queue, label, |_| true))[0]);
        let even = times(
            self.held(&app.queue, label, |other| active.contains(&other.user)),
            1.0 / active.len() as f64,
        );
        let shared = greater(even, times(greater(consumed, guarantee), rule.min_percent / 100.0));
        let most = rule
            .factor
            .filter(|_| guarantee != [0.0; 2])
            .map_or(max, |factor| times(guarantee, factor));
        let held = ranked(self.held(&app.queue, label, |other| other.user == app.user));
        held <= ranked(shared) && held <= ranked(most)
    }

    /// The asks that wait, and could run on an empty cluster.
    fn waiting(&self) -> impl Iterator<Item = &PlainAsk> {
        let could_run = |grant: Grant| {
            let own = self.matches(grant, LocalityLevel::Anywhere, false)
                && self.under_maximums(grant, false);
            (own || self.matches(grant, LocalityLevel::Anywhere, true))
                && fits(pair(&self.asks[grant.ask].ask.size), pair(&self.nodes[grant.node].1.size))
        };
        let waits = move |&(ask, state): &(usize, &PlainAsk)| {
            state.ask.count > 0 && (0..self.nodes.len()).any(|node| could_run(Grant { ask, node }))
        };
        self.asks.iter().enumerate().filter(waits).map(|(_, ask)| ask)
    }

    /// What a queue waits for in the unlabelled partition, the only one with guarantees here.
    fn pending(&self, path: &str) -> Pair {
        let unlabelled = |ask: &Ask| {
            let named = |(name, node): &(Name, Node)| {
                ask.nodes.contains(name) || ask.racks.contains(&node.rack)
            };
            let mut nodes = self.nodes.iter().filter(|(_, node)| node.label.is_empty());
            if ask.strict { nodes.any(named) } else { ask.label.is_none() }
        };
        let own = self
            .waiting()
            .filter(|ask| within(&self.apps[ask.app].queue, path) && unlabelled(&ask.ask));
        sum(own.map(|ask| pair(&ask.ask.size).map(|figure| figure * ask.ask.count as f64)))
    }

    /// Lets each ask that has held out for long enough reach one step further.
    pub(super) fn relax(&mut self, now: Time) {
        let waits = self.config.locality;
        for ask in self.asks.iter_mut().filter(|ask| !ask.ask.strict) {
            match ask.locality {
                _ if waits.node_wait == Duration::ZERO => ask.locality = LocalityLevel::Anywhere,
                LocalityLevel::Nodes if ask.since + waits.node_wait <= now => {
                    (ask.locality, ask.since) = (LocalityLevel::Racks, now)
                }
                LocalityLevel::Racks if ask.since + waits.rack_wait <= now => {
                    ask.locality = LocalityLevel::Anywhere
                }
                _ => {}
            }
        }
    }

    fn app(&self, grant: Grant) -> &PlainApp {
        &self.apps[self.asks[grant.ask].app]
    }

    fn settings(&self, path: &str) -> &Queue {
        self.config.declared(path).expect("every queue is declared")
    }

    fn policy(&self, path: &str) -> &PolicyName {
        self.settings(path).policy.as_ref().expect("every queue has one")
    }

    /// A queue's guarantee and maximum.
    fn bounds(&self, path: &str, label: &str) -> (Pair, Pair) {
        let queue = self.queues.iter().find(|queue| queue.path == path).expect("it exists");
        let own =
            queue.partitions.iter().find(|partition| partition.label == label).expect("it exists");
        (pair(&own.guarantee), pair(&own.max))
    }

    fn total(&self, label: &str) -> Pair {
        sum(self
            .nodes
            .iter()
            .filter(|(_, node)| node.label == label)
            .map(|(_, node)| pair(&node.size)))
    }

    fn parts(&self, amount: Pair, label: &str) -> Pair {
        let total = self.total(label);
        [amount[0] / total[0], amount[1] / total[1]]
    }

    fn used(&self, counts: impl Fn(Grant) -> bool) -> Pair {
        let counted = self.running.iter().filter(|&&(_, grant)| counts(grant));
        sum(counted.map(|(_, grant)| pair(&self.asks[grant.ask].ask.size)))
    }

    /// What some of the apps in or below a queue hold in a partition.
    fn held(&self, path: &str, label: &str, counts: impl Fn(&PlainApp) -> bool) -> Pair {
        self.used(|one| {
            self.nodes[one.node].1.label == label
                && within(&self.app(one).queue, path)
                && counts(self.app(one))
        })
    }
}
