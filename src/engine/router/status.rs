//! Adds up the statuses of sub-clusters.

use std::sync::Arc;

use crate::config::{Diagnostics, is_suggestion};
use crate::model::status::{QueueStatus, Status};

/// Each status comes with its sub-cluster's number. A remote app is counted only at its home.
pub(super) fn add_up(parts: &[(u32, Arc<Status>)]) -> Status {
    let (mut whole, mut queues) = (Status::default(), Vec::new());
    for (number, part) in parts {
        queues.extend(part.queues_at_home(|app| app.home() != *number));
        whole.nodes.extend_from_slice(&part.nodes);
        whole.apps.extend(part.apps.iter().filter(|app| app.id.home() == *number).cloned());
    }
    whole.queues = QueueStatus::merge(queues);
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
