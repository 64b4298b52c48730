//! Adds up the statuses of sub-clusters.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::{Diagnostics, is_suggestion};
use crate::model::status::{PartitionStatus, QueueStatus, Status};

/// Each status comes with its sub-cluster's number. A remote app is counted only at its home.
pub(super) fn add_up(parts: &[(u32, Arc<Status>)]) -> Status {
    let (mut whole, mut queues) = (Status::default(), BTreeMap::new());
    let steps = |path: &str| path.split('.').map(String::from).collect::<Vec<_>>();
    for (number, part) in parts {
        for queue in &part.queues {
            let known = queues.entry(steps(&queue.path)).and_modify(|sum| add_queue(sum, queue));
            known.or_insert_with(|| queue.clone());
        }
        whole.nodes.extend_from_slice(&part.nodes);
        let (home_apps, remote_apps): (Vec<_>, Vec<_>) =
            part.apps.iter().partition(|app| app.id.home() == *number);
        whole.apps.extend(home_apps.into_iter().cloned());
        for path in remote_apps.iter().map(|remote_app| steps(&remote_app.queue)) {
            for depth in 1..=path.len() {
                if let Some(queue) = queues.get_mut(&path[..depth]) {
                    (queue.apps, queue.runnable_apps) = (queue.apps - 1, queue.runnable_apps - 1);
                }
            }
        }
    }
    whole.queues = queues.into_values().collect();
    whole.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    whole.apps.sort_by_key(|app| (app.submitted, app.id));
    whole
}

/// Those that every part has, each with a nearest name if any part knows one.
pub(super) fn common_warnings(parts: &[Diagnostics]) -> Diagnostics {
    let mut common = Diagnostics::default();
    for first in parts.iter().take(1).flat_map(Diagnostics::iter) {
        let same = |part| Diagnostics::iter(part).find(|other| other.message == first.message);
        let all: Option<Vec<_>> = parts.iter().map(same).collect();
        let best = all.into_iter().flatten().max_by_key(|one| is_suggestion(one.fix.as_deref()));
        best.into_iter().for_each(|warning| common.push(warning.clone()));
    }
    common
}

fn add_queue(sum: &mut QueueStatus, more: &QueueStatus) {
    (sum.apps, sum.runnable_apps) = (sum.apps + more.apps, sum.runnable_apps + more.runnable_apps);
    sum.used.add(&more.used, 1);
    for more in &more.partitions {
        match sum.partitions.binary_search_by(|partition| partition.label.cmp(&more.label)) {
            Ok(at) => {
                let PartitionStatus { used, fair_share, steady_share, guarantee, max, .. } =
                    &mut sum.partitions[at];
                used.add(&more.used, 1);
                fair_share.add(&more.fair_share, 1);
                steady_share.add(&more.steady_share, 1);
                guarantee.add(&more.guarantee, 1);
                max.add(&more.max, 1);
            }
            Err(at) => sum.partitions.insert(at, more.clone()),
        }
    }
}
