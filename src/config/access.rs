//! Who may submit to a queue, and at which priority.

use super::{Config, Queue, Setting};
use crate::model::{App, Reason, ReasonCode};

impl Config {
    /// Refuses an app that no ACL admits. `queues` are the leaf at `path` and all above it, in any
    /// order.
    pub(crate) fn admits<'a>(
        &self,
        app: &App,
        path: &str,
        queues: impl IntoIterator<Item = &'a Queue>,
    ) -> Result<(), Box<Reason>> {
        let mut guarded = false;
        for queue in queues {
            let mut lists = queue.submit_acl.iter().chain(&queue.admin_acl);
            if lists.any(|list| list.admits(&app.user, &app.groups)) {
                return Ok(());
            }
            guarded |= queue.submit_acl.is_some();
        }
        if self.ignore_acls || !guarded {
            return Ok(());
        }
        let text = format!("no ACL of {path} or of a queue above it admits {:?}", app.user);
        Err(self.denied(text, path, Setting::SubmitAcl { queue: path }))
    }

    /// The priority at which an app runs in the leaf at `path`, unless its user may not use it.
    pub(crate) fn priority(&self, app: &App, path: &str, leaf: &Queue) -> Result<i32, Box<Reason>> {
        let acls = if self.ignore_acls { &[][..] } else { &leaf.priority_acls };
        let widest = acls.iter().rfind(|acl| acl.who.admits(&app.user, &app.groups));
        let default = widest.map_or(leaf.default_app_priority, |acl| acl.default);
        let priority = app.priority.unwrap_or(default).min(self.max_priority.unwrap_or(i32::MAX));
        if acls.is_empty() || widest.is_some_and(|acl| priority <= acl.max) {
            return Ok(priority);
        }
        let text = format!("{:?} may not use priority {priority} in {path}", app.user);
        Err(self.denied(text, path, Setting::PriorityAcl { queue: path }))
    }

    fn denied(&self, text: String, path: &str, setting: Setting<'_>) -> Box<Reason> {
        let reason = Reason::lasting(ReasonCode::AccessDenied, text).in_queue(path);
        Box::new(reason.with_key(self.key(setting)))
    }
}
