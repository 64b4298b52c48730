//! What stands behind the HTTP routes. A backend decides who may do what, and does it.

use std::pin::Pin;
use std::sync::Arc;

use tokio::task::JoinSet;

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
    fn job(&self, who: Identity, app: u64, query: JobQuery) -> Answer<'_, JobView>;
    fn forget(&self, who: Identity, sub_cluster: String) -> Answer<'_, ()>;

    fn config(&self, who: Identity) -> Answer<'_, ConfigFiles>;
    fn check_config(&self, who: Identity, files: ConfigFiles) -> Answer<'_, Verdict>;
    fn reload(&self, who: Identity, files: ConfigFiles) -> Answer<'_, Verdict>;

    fn tokens(&self, who: Identity) -> Answer<'_, Tokens>;
    fn issue(&self, who: Identity, name: String, holder: Holder) -> Answer<'_, Secret>;
    fn revoke(&self, who: Identity, name: String) -> Answer<'_, ()>;
    fn confirm(&self, who: Identity, name: String) -> Answer<'_, ()>;
    fn backup(&self, who: Identity) -> Answer<'_, Vec<u8>>;
}

/// Revokes a token, and kills the apps of a user who then has none.
pub(super) async fn revoke_and_kill(
    backend: Arc<dyn Backend>,
    who: Identity,
    name: String,
) -> Result<(), Problem> {
    let tokens = backend.tokens(who.clone()).await?.tokens;
    let users = || tokens.iter().filter(|token| token.role == Role::User);
    let is_last = |last: &&Identity| users().filter(|it| it.subject == last.subject).count() == 1;
    let Some(user) = users().find(|token| token.name == name).filter(is_last) else {
        return backend.revoke(who, name).await;
    };
    // It goes on if the caller hangs up, since a repeat of the call would find no token, and so no user.
    let user = user.subject.clone();
    to_the_end(async move {
        backend.revoke(who.clone(), name).await?;
        kill_all(&backend, &who, &user).await
    })
    .await
}

/// Runs a call of several steps to its end, even if its client hangs up.
pub(super) fn to_the_end<'a, T: Send + 'static>(
    work: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Answer<'a, T> {
    Box::pin(async { tokio::spawn(work).await.map_err(|error| Fault::Unavailable.because(error))? })
}

async fn kill_all(backend: &Arc<dyn Backend>, who: &Identity, user: &str) -> Result<(), Problem> {
    let live = AppFilter { live: Some(true), user: Some(user.into()), ..AppFilter::default() };
    let mut from = Some(0);
    while from.is_some() {
        let page = backend.apps(who.clone(), AppFilter { from, ..live.clone() }).await?;
        let kill = |app: &AppView| {
            let (backend, who, app) = (backend.clone(), who.clone(), app.app);
            async move { backend.kill(who, app).await }
        };
        let kills: JoinSet<_> = page.apps.iter().map(kill).collect();
        let gone = |problem: &Problem| problem.error == Fault::NotFound;
        let mut failures = kills.join_all().await.into_iter().filter_map(Result::err);
        failures.find(|problem| !gone(problem)).map_or(Ok(()), Err)?;
        from = page.next;
    }
    Ok(())
}
