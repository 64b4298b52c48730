//! A config's declared queues as a [`LiveTree`], to check rules before any app is placed.

use super::{LiveQueue, LiveTree};
use crate::config::{Queue, ROOT};
use crate::model::{HashMap, Name};

/// Its queues' settings are their own, not settled.
pub(crate) struct DeclaredTree<'a> {
    by_path: HashMap<Name, &'a Queue>,
    by_name: HashMap<Name, Vec<Name>>,
}

impl<'a> DeclaredTree<'a> {
    pub(crate) fn new(root: &'a Queue) -> Self {
        let mut tree = Self { by_path: HashMap::default(), by_name: HashMap::default() };
        tree.add(&ROOT.into(), ROOT.into(), root);
        tree
    }

    fn add(&mut self, name: &Name, path: Name, queue: &'a Queue) {
        self.by_name.entry(name.clone()).or_default().push(path.clone());
        for (name, child) in &queue.children {
            self.add(name, format!("{path}.{name}").into(), child);
        }
        self.by_path.insert(path, queue);
    }
}

impl LiveTree for DeclaredTree<'_> {
    fn queue(&self, path: &str) -> Option<LiveQueue<'_>> {
        let settings = *self.by_path.get(path)?;
        let leaf = path != ROOT && !settings.is_parent();
        Some(LiveQueue { settings, leaf, dynamic: false, children: settings.children.len() })
    }

    fn named(&self, name: &str) -> Vec<Name> {
        self.by_name.get(name).into_iter().flatten().take(2).cloned().collect()
    }
}
