//! Which machine stands for which node name. Each driver keeps one of these.

use crate::model::{CallId, Error, HashMap, Name, NodeId, limits};

/// Node names and their ids. An id is reused only after its machine has said that it is vacant, so
/// the allocator always hears of a removal before it hears of the name again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Directory {
    ids: HashMap<Name, NodeId>,
    /// By id: the name, and the last call that registered it.
    entries: Vec<Option<(Name, CallId)>>,
    free: Vec<NodeId>,
}

impl Directory {
    pub(crate) fn find(&self, name: &str) -> Result<NodeId, Error> {
        self.ids.get(name).copied().ok_or_else(|| Error::UnknownNode(name.into()))
    }

    /// In the order of their ids.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.iter().flatten().map(|(name, _)| name)
    }

    /// The machine to which `call`, a registration, must go.
    pub(crate) fn register(&mut self, name: &Name, call: CallId) -> Result<NodeId, Error> {
        let id = match self.ids.get(name) {
            Some(&id) => id,
            None => {
                Error::within("nodes", self.ids.len() + 1, limits::NODES)?;
                let id = self.free.pop().unwrap_or_else(|| {
                    self.entries.push(None);
                    NodeId(self.entries.len() as u32 - 1)
                });
                self.ids.insert(name.clone(), id);
                id
            }
        };
        self.entries[id.index()] = Some((name.clone(), call));
        Ok(id)
    }

    /// Takes note of [`ToHost::Vacant`](crate::protocol::ToHost::Vacant).
    pub(crate) fn vacate(&mut self, node: NodeId, register: CallId) {
        if let Some((name, _)) = self.entries[node.index()].take_if(|(_, last)| *last == register) {
            self.ids.remove(&name);
            self.free.push(node);
        }
    }
}
