//! Renames the queues that apps ask for.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::format_smolstr;

use crate::config::{Diagnostic, Diagnostics};
use crate::sim::workload::file::AppEntry;

/// New names, by old path without `root.`.
#[derive(Clone, Debug, Default)]
pub(super) struct QueueMap(BTreeMap<String, String>);

fn below_root(path: &str) -> &str {
    path.strip_prefix("root.").unwrap_or(path)
}

impl QueueMap {
    pub(super) fn insert(&mut self, old: &str, new: &str) {
        self.0.insert(below_root(old.trim()).into(), new.trim().into());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn apply(&self, apps: &mut [AppEntry], warnings: &mut Diagnostics) {
        let mut unused: BTreeSet<_> = self.0.keys().filter(|old| *old != "*").collect();
        for app in apps.iter_mut().filter(|_| !self.is_empty()) {
            let path = below_root(app.queue());
            let cuts = [path.len()].into_iter().chain(path.rmatch_indices('.').map(|(at, _)| at));
            let parents = cuts.map(|at| path.split_at(at));
            let found = parents
                .chain([("*", "")])
                .find_map(|(old, rest)| Some((self.0.get_key_value(old)?, rest)));
            if let Some(((old, new), rest)) = found {
                unused.remove(old);
                let renamed = format_smolstr!("{new}{rest}");
                app.queue = Some(renamed);
            }
        }
        for old in unused {
            let message = format!("the queue map renames {old:?}, which no app asks for");
            warnings.push(Diagnostic::warning(None, message));
        }
    }
}
