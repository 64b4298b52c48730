//! The federation's tokens. Each process checks calls against a copy, which it compares with the
//! state store every second, and before it calls a secret unknown.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::consult;
use crate::federation::StateStore;
use crate::model::{Error, HashMap, Name};
use crate::server::common::{TokenTable, fingerprint, identity, unknown_token};
use crate::server::wire::{Identity, Problem};
use crate::store::entry::Token;

/// A [`Token`] by its name.
const TOKENS: &str = "tokens";
/// It is written after each change, so that a look reads one small row.
const STAMP: (&str, &str) = ("numbers", "tokens");

/// The time between looks, and the least of it however many unknown secrets come.
const LOOKS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(20));
/// Looks after which all is read even so: a writer may have died before its stamp.
const FULL_READS: u32 = 300;
/// An older copy is not relied on. So no revocation takes longer.
const SHELF_LIFE: Duration = Duration::from_secs(10);
/// How long a call waits for a look.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Keyring {
    state: Arc<dyn StateStore>,
    /// With the instant at which the last look began.
    copies: watch::Receiver<(Instant, Arc<Keys>)>,
    wanted: Arc<Notify>,
}

#[derive(Default)]
struct Keys {
    stamp: Option<u64>,
    tokens: BTreeMap<Name, Token>,
    digests: HashMap<String, Name>,
}

impl Keyring {
    /// It blocks until it has read the store once.
    pub(super) fn start(state: Arc<dyn StateStore>) -> io::Result<Self> {
        let (shown, copies) = watch::channel((Instant::now(), Arc::new(read(&*state)?)));
        let wanted = Arc::new(Notify::new());
        tokio::spawn(follow(state.clone(), shown, wanted.clone()));
        Ok(Self { state, copies, wanted })
    }

    fn keys(&self) -> Arc<Keys> {
        self.copies.borrow().1.clone()
    }

    pub(crate) fn check_age(&self) -> Result<(), Error> {
        if self.copies.borrow().0.elapsed() < SHELF_LIFE { Ok(()) } else { Err(stale()) }
    }

    pub(crate) async fn identify(&self, secret: &str) -> Result<Identity, Problem> {
        let digest = fingerprint(secret);
        let find = || {
            let keys = self.keys();
            keys.digests.get(&digest).map(|name| identity(name, &keys.tokens[name]))
        };
        if let Some(known) = self.check_age().ok().and_then(|()| find()) {
            return Ok(known);
        }
        self.refresh().await?;
        find().ok_or_else(unknown_token)
    }
}

impl TokenTable for Keyring {
    fn with_tokens<T>(&self, read: impl FnOnce(&BTreeMap<Name, Token>) -> T) -> T {
        read(&self.keys().tokens)
    }

    async fn refresh(&self) -> Result<(), Error> {
        let (now, mut copies) = (Instant::now(), self.copies.clone());
        self.wanted.notify_one();
        let looked = timeout(PATIENCE, copies.wait_for(|(began, _)| *began > now)).await;
        looked.ok().and_then(Result::ok).map(drop).ok_or_else(stale)
    }

    async fn put(&self, name: &str, token: Option<Token>, replaced: bool) -> Result<bool, Error> {
        let name = name.to_owned();
        let stored = consult(&self.state, move |state| {
            let value = token.as_ref().map(serde_json::to_vec).transpose()?;
            loop {
                let old = state.get(TOKENS, &name)?.map(|row| row.version);
                let kept = old.is_some() && !replaced;
                if kept || state.swap(TOKENS, &name, old, value.as_deref())?.is_some() {
                    return state.update(STAMP, |_| Ok(())).map(|_| !kept);
                }
            }
        });
        let stored = stored.await?;
        // It is stored, whether or not this copy can show that yet.
        let _ = self.refresh().await;
        Ok(stored)
    }
}

fn stale() -> Error {
    crate::federation::unreachable(io::Error::other("the tokens cannot be read"))
}

fn stamp(state: &dyn StateStore) -> io::Result<Option<u64>> {
    Ok(state.get(STAMP.0, STAMP.1)?.map(|row| row.version))
}

fn read(state: &dyn StateStore) -> io::Result<Keys> {
    let mut keys = Keys { stamp: stamp(state)?, ..Keys::default() };
    for row in state.list(TOKENS)? {
        let (name, token): (_, Token) = (Name::new(&row.key), row.read()?);
        keys.digests.insert(token.digest.clone(), name.clone());
        keys.tokens.insert(name, token);
    }
    Ok(keys)
}

/// Ends when the keyring is dropped.
async fn follow(
    state: Arc<dyn StateStore>,
    shown: watch::Sender<(Instant, Arc<Keys>)>,
    wanted: Arc<Notify>,
) {
    let mut looks = 0;
    while !shown.is_closed() {
        let _ = timeout(LOOKS.0, wanted.notified()).await;
        looks = (looks + 1) % FULL_READS;
        let (began, old) = (Instant::now(), shown.borrow().1.clone());
        let look = consult(&state, move |state| {
            if looks > 0 && stamp(state)? == old.stamp {
                Ok(old)
            } else {
                read(state).map(Arc::new)
            }
        });
        match look.await {
            Ok(keys) => drop(shown.send_replace((began, keys))),
            Err(error) => tracing::debug!(%error, "cannot read the tokens"),
        }
        sleep(LOOKS.1).await;
    }
}
