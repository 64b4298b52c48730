//! What stands behind the HTTP routes. A backend decides who may do what, and does it.

use std::pin::Pin;

use super::wire::*;

pub(crate) type Answer<'a, T> = Pin<Box<dyn Future<Output = Result<T, Problem>> + Send + 'a>>;

/// One method for each call. Any may be repeated, and its future dropped at any point.
pub(crate) trait Backend: Send + Sync + 'static {
    /// Fails if calls cannot be served.
    fn health(&self) -> Result<(), Problem>;
    fn identify<'a>(&'a self, secret: &'a str) -> Answer<'a, Identity>;

    fn submit(&self, who: Identity, app: Submission) -> Answer<'_, Submitted>;
    fn allocate(&self, who: Identity, call: Allocate) -> Answer<'_, Allocated>;
    fn finish(&self, who: Identity, app: u64) -> Answer<'_, ()>;
    fn kill(&self, who: Identity, app: u64) -> Answer<'_, ()>;
    fn move_app(&self, who: Identity, app: u64, to: Move) -> Answer<'_, ()>;

    fn register(&self, who: Identity, node: String, as_: Registration) -> Answer<'_, ()>;
    fn heartbeat(&self, who: Identity, node: String, heartbeat: Heartbeat) -> Answer<'_, Orders>;
    fn change_node(&self, who: Identity, node: String, change: NodeChange) -> Answer<'_, ()>;
    fn remove_node(&self, who: Identity, node: String) -> Answer<'_, ()>;

    fn cluster(&self, who: Identity) -> Answer<'_, Cluster>;
    fn nodes(&self, who: Identity, filter: NodeFilter) -> Answer<'_, Nodes>;
    fn apps(&self, who: Identity, filter: AppFilter) -> Answer<'_, Apps>;
    fn app(&self, who: Identity, app: u64) -> Answer<'_, AppView>;
    fn containers(&self, who: Identity, app: u64) -> Answer<'_, Containers>;
    fn forget(&self, who: Identity, sub_cluster: String) -> Answer<'_, ()>;

    fn config(&self, who: Identity) -> Answer<'_, ConfigFiles>;
    fn check_config(&self, who: Identity, files: ConfigFiles) -> Answer<'_, Verdict>;
    fn reload(&self, who: Identity, files: ConfigFiles) -> Answer<'_, Verdict>;

    fn tokens(&self, who: Identity) -> Answer<'_, Tokens>;
    fn issue(&self, who: Identity, name: String, holder: Holder) -> Answer<'_, Secret>;
    fn revoke(&self, who: Identity, name: String) -> Answer<'_, ()>;
}
