//! Users' groups, from the output of `getent group` and, if it is added, of `getent passwd`.

use std::sync::Arc;

use super::format::lines;
use crate::config::{Diagnostic, Diagnostics, Source};
use crate::model::{Error, HashMap, Name, limits};
use crate::sim::workload::file::AppEntry;
use crate::sim::workload::span_within;

/// Each user takes some twenty times the text of their name.
const FILE_BYTES: usize = 32 << 20;
/// Groups given to apps, summed. Each app holds its own list.
const MEMBERSHIPS: usize = 200_000_000;

/// By user, the primary group first.
pub(super) struct Groups(HashMap<Name, Vec<Name>>);

impl Groups {
    pub(super) fn parse(
        source: &Arc<Source>,
        warnings: &mut Diagnostics,
    ) -> Result<Self, Diagnostic> {
        if source.text.len() > FILE_BYTES {
            let message = format!("{} is past the limit of {} MiB", source.name, FILE_BYTES >> 20);
            return Err(Diagnostic::error(None, message));
        }
        let mut members: HashMap<Name, Vec<Name>> = HashMap::default();
        let mut by_id: HashMap<&str, Name> = HashMap::default();
        let mut primary_ids: HashMap<&str, &str> = HashMap::default();
        let mut odd = Vec::new();
        for line in lines(&source.text).filter(|line| !line.starts_with('#')) {
            match line.splitn(8, ':').map(str::trim).collect::<Vec<_>>()[..] {
                [group, _, id, users] if !group.is_empty() => {
                    let place = || source.at(span_within(&source.text, line));
                    Error::check_text("a group's name", group)
                        .map_err(|why| Diagnostic::error(place(), why.to_string()))?;
                    let group = Name::new(group);
                    by_id.insert(id, group.clone());
                    for user in users.split(',').map(str::trim).filter(|user| !user.is_empty()) {
                        members.entry(user.into()).or_default().push(group.clone());
                    }
                }
                [user, _, _, id, _, _, _] => drop(primary_ids.insert(user, id)),
                _ => odd.push(line),
            }
        }
        let expected = "expected `group:x:id:user,user`, as `getent group` prints";
        if by_id.is_empty() {
            return Err(Diagnostic::error(source.at(0..0), format!("no groups: {expected}")));
        }
        if let Some(first) = odd.first() {
            let message = format!("{} lines skipped: {expected}", odd.len());
            warnings
                .push(Diagnostic::warning(source.at(span_within(&source.text, first)), message));
        }
        // Without a passwd line, a group with the user's name is the primary one, as most systems have it.
        let mut primary: HashMap<&str, &Name> =
            by_id.values().map(|name| (name.as_str(), name)).collect();
        primary.extend(primary_ids.iter().filter_map(|(&user, id)| Some((user, by_id.get(id)?))));
        for (user, group) in primary {
            let groups = members.entry(user.into()).or_default();
            groups.retain(|other| other != group);
            groups.insert(0, group.clone());
        }
        if members.values().any(|groups| groups.len() > limits::LIST) {
            let message = format!("a user's groups are past the limit of {}", limits::LIST);
            return Err(Diagnostic::error(source.at(0..0), message));
        }
        Ok(Self(members))
    }

    pub(super) fn apply(&self, apps: &mut [AppEntry]) -> Result<(), Diagnostic> {
        let total: usize = apps.iter().filter_map(|app| self.0.get(app.user())).map(Vec::len).sum();
        if total > MEMBERSHIPS {
            let message = format!("the groups of all apps are past the limit of {MEMBERSHIPS}");
            return Err(
                Diagnostic::error(None, message).with_fix("keep only those that the config names")
            );
        }
        for app in apps {
            if let Some(groups) = self.0.get(app.user()) {
                app.groups = groups.as_slice().into();
            }
        }
        Ok(())
    }
}
