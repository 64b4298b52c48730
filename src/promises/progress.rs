//! Promise 8: no master takes the last place for another app's task, and one is evicted only from an app
//! that is at a standstill.

use super::books::{Books, fits, is_within, sum};
use super::grants::{access, accounts};
use super::{Step, promise};
use crate::model::record::{SavedAsk, SavedContainer};
use crate::model::{AppId, AskId, EndCause, Name, Resources};

pub(super) fn master_runs(books: &Books, app: AppId) -> bool {
    books.saved.containers.values().any(|one| one.app == app && one.ask == AskId::MASTER)
}

fn waiting_tasks(books: &Books, app: AppId) -> impl Iterator<Item = (AskId, &SavedAsk)> {
    let asks = books.saved.asks.range((app, AskId(0))..(app, AskId::MASTER));
    asks.filter(|(_, ask)| !ask.cancelled && ask.granted < ask.ask.count)
        .map(|(key, ask)| (key.1, ask))
}

/// Whether an ask's next grant would fit beside these masters, in a cluster of one partition.
fn fits_beside(
    books: &Books,
    step: &Step<'_>,
    (app, id): (AppId, AskId),
    masters: &[&SavedContainer],
) -> bool {
    let (saved, ask) = (&books.saved, &books.saved.asks[&(app, id)]);
    let usable = |name: &&Name| access(books, step, (app, id), &ask.ask, name).is_some();
    let nodes: Vec<_> = saved.nodes.keys().filter(usable).collect();
    let members = ask.ask.gang.map_or(1, |gang| (ask.ask.count - ask.granted).min(gang.into()));
    let with = |count: u64, counts: &dyn Fn(&SavedContainer) -> bool| -> Resources {
        let held = masters
            .iter()
            .filter(|one| counts(one))
            .map(|one| &saved.asks[&(one.app, one.ask)].ask.size);
        sum(held.chain((0..count).map(|_| &ask.ask.size)))
    };
    let places = |name: &&Name| {
        let holds = |count| {
            fits(
                &with(count, &|one| one.node == **name),
                &saved.nodes[*name].node.size,
                step.config,
            )
        };
        (1..=members).take_while(|&count| holds(count)).count() as u64
    };
    let is_written = |path: &str, name: &str| step.queues[path].max.portion(name).is_some();
    let under = accounts(step, &saved.apps[&app].queue, "").all(|(path, account)| {
        let counts = |one: &SavedContainer| is_within(&saved.apps[&one.app].queue, path);
        // A reported maximum is cut to the partition's total, which is no limit of the queue's.
        let total = &step.status.queues[0].partitions[0].fair_share;
        with(members, &counts).iter().all(|(name, figure)| {
            let max = account.max.get(name);
            figure <= max
                || max == total.get(name) && !is_written(path, name)
                || !step.config.resources.enforces(name)
        })
    });
    under && nodes.iter().map(places).sum::<u64>() >= members
}

pub(super) fn check_master(books: &Books, step: &Step<'_>, new: &SavedContainer) {
    let saved = &books.saved;
    // Of several partitions that an ask may use, a place is kept in only one.
    let plain = step.status.queues[0].partitions.len() == 1 && saved.federation.joined.is_none();
    if new.ask != AskId::MASTER || step.config.hadoop_rules || !plain {
        return;
    }
    let mut masters: Vec<_> =
        saved.containers.values().filter(|one| one.ask == AskId::MASTER).collect();
    let running = masters.len();
    masters.push(new);
    for master in masters[..running].iter().filter(|one| saved.apps[&one.app].ending.is_none()) {
        // Its user's masters may be past the limit by themselves, and then no place would serve it.
        let limit = &step.queues[&saved.apps[&master.app].queue].user_limit;
        if limit.as_ref().is_some_and(|limit| limit.factor.is_some()) {
            continue;
        }
        for (id, _) in waiting_tasks(books, master.app) {
            let fits = |masters| fits_beside(books, step, (master.app, id), masters);
            promise!(
                8,
                !fits(&masters[..running]) || fits(&masters),
                "{}'s master takes the last place for {}'s {id:?}",
                new.app,
                master.app
            );
        }
    }
}

pub(super) fn check_eviction(books: &Books, step: &Step<'_>, app: AppId, cause: EndCause) {
    let tasks =
        books.saved.containers.values().any(|one| one.app == app && one.ask != AskId::MASTER);
    let parts = books.saved.federation.apps.get(&app);
    let elsewhere = || parts.into_iter().flat_map(|parts| parts.remote_asks.values());
    let tasks = tasks || elsewhere().any(|ask| ask.running > 0);
    let waits =
        waiting_tasks(books, app).next().is_some() || elsewhere().any(|ask| ask.wanted() > 0);
    promise!(
        8,
        cause != EndCause::Deadlock || !step.config.hadoop_rules && !tasks && waits,
        "{app} loses a container to a deadlock that it is no part of"
    );
}
