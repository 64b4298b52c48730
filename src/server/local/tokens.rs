//! Tokens. Only the digest of a secret is kept; secrets are random, so it needs no salt.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use tokio::sync::{Mutex, MutexGuard};

use super::{Local, Service};
use crate::model::{self, Error, Name};
use crate::server::federated::Keyring;
use crate::server::limits;
use crate::server::wire::{self, Fault, Identity, Problem, Role, Secret, Tokens};
use crate::store::entry::{Entry, Holder, Token};
use crate::store::journal::wall_clock;

/// Where the tokens are kept.
#[derive(Clone, Copy)]
pub(in crate::server) struct TokenStore<'a>(Place<'a>);

#[derive(Clone, Copy)]
enum Place<'a> {
    Own(&'a Local),
    /// With the lock at which this process's changes take turns.
    Shared(&'a Keyring, &'a Mutex<()>),
}

impl Service {
    /// Whether an operator has a token. A new store has none, and then nobody can call.
    pub fn has_operator(&self) -> bool {
        let token_store = self.0.token_store();
        token_store.with_tokens(|all| all.values().any(|token| token.holder == Holder::Operator))
    }

    /// Makes or replaces an operator's token, and returns its secret. That operator can make all
    /// other tokens over HTTP.
    pub async fn operator_token(&self, name: &str) -> Result<String, Error> {
        let secret = new_secret()?;
        self.admit_operator(name, &secret, true).await?;
        Ok(secret)
    }

    /// False if the token is not to be `replaced`, and another member has made it meanwhile.
    pub(crate) async fn admit_operator(
        &self,
        name: &str,
        secret: &str,
        replaced: bool,
    ) -> Result<bool, Error> {
        let _turn = self.0.operating.lock().await;
        self.0.token_store().admit(name, Holder::Operator, secret, replaced).await
    }
}

impl Local {
    pub(super) async fn identify(&self, secret: &str) -> Result<Identity, Problem> {
        if let Some(context) = &self.context {
            return context.keyring.identify(secret).await;
        }
        let (digest, ledger) = (fingerprint(secret), self.journal.ledger());
        let known = ledger.digests.get(&digest).map(|name| identity(name, &ledger.tokens[name]));
        known.ok_or_else(unknown_token)
    }

    pub(super) fn token_store(&self) -> TokenStore<'_> {
        match &self.context {
            Some(context) => TokenStore::shared(&context.keyring, &self.operating),
            None => TokenStore(Place::Own(self)),
        }
    }
}

impl<'a> TokenStore<'a> {
    pub(in crate::server) fn shared(keyring: &'a Keyring, turns: &'a Mutex<()>) -> Self {
        Self(Place::Shared(keyring, turns))
    }

    pub(in crate::server) async fn tokens(self, who: &Identity) -> Result<Tokens, Problem> {
        who.check_operator()?;
        self.check_current(who).await?;
        let tokens =
            self.with_tokens(|all| all.iter().map(|(name, own)| identity(name, own)).collect());
        Ok(Tokens { tokens })
    }

    pub(in crate::server) async fn issue(
        self,
        who: Identity,
        name: String,
        own: wire::Holder,
    ) -> Result<Secret, Problem> {
        who.check_operator()?;
        check_other(&who, &name)?;
        let subject = Name::new(own.subject.as_ref().unwrap_or(&name));
        Error::check_name("a token's subject", &subject)?;
        Error::within("groups of a user", own.groups.len(), model::limits::LIST)?;
        own.groups.iter().try_for_each(|group| Error::check_name("a group's name", group))?;
        let holder = match own.role {
            Role::User => Holder::User(subject, own.groups.iter().map(Name::new).collect()),
            _ if !own.groups.is_empty() => Err(Fault::Refused.because("only a user has groups"))?,
            Role::Node => Holder::Node(subject),
            Role::Operator => Holder::Operator,
        };
        let (secret, _turn) = (new_secret()?, self.turn().await);
        self.check_current(&who).await?;
        self.admit(&name, holder, &secret, true).await?;
        tracing::info!(?name, role = ?own.role, token = ?who.name, "made a token");
        Ok(Secret { secret })
    }

    pub(in crate::server) async fn revoke(
        self,
        who: Identity,
        name: String,
    ) -> Result<(), Problem> {
        who.check_operator()?;
        check_other(&who, &name)?;
        let _turn = self.turn().await;
        self.check_current(&who).await?;
        if self.with_tokens(|all| all.contains_key(&*name)) || matches!(self.0, Place::Shared(..)) {
            tracing::info!(?name, token = ?who.name, "revoking a token");
            self.put_token(&name, None, true).await?;
        }
        Ok(())
    }

    async fn turn(self) -> MutexGuard<'a, ()> {
        match self.0 {
            Place::Own(own) => own.operating.lock().await,
            Place::Shared(_, turns) => turns.lock().await,
        }
    }

    /// A call that was slow to arrive must not outlast its token.
    async fn check_current(&self, who: &Identity) -> Result<(), Problem> {
        if let Place::Shared(keyring, _) = self.0 {
            keyring.refresh().await?;
        }
        let current =
            self.with_tokens(|all| all.get(&*who.name).map(|own| identity(&who.name, own)));
        let current = current.map(|own| Identity { secret: who.secret.clone(), ..own });
        who.check(current.as_ref() == Some(who), "it has been revoked")
    }

    async fn admit(
        &self,
        name: &str,
        holder: Holder,
        secret: &str,
        replaced: bool,
    ) -> Result<bool, Error> {
        Error::check_name("a token's name", name)?;
        let count = self.with_tokens(|all| all.len() + usize::from(!all.contains_key(name)));
        Error::within("tokens", count, limits::TOKENS)?;
        let made = if let Place::Own(own) = self.0 { own.engine.now() } else { wall_clock() };
        let token = Token { digest: fingerprint(secret), holder, made };
        self.put_token(name, Some(token), replaced).await
    }

    fn with_tokens<T>(&self, read: impl FnOnce(&BTreeMap<Name, Token>) -> T) -> T {
        match self.0 {
            Place::Shared(keyring, _) => read(&keyring.keys().tokens),
            Place::Own(own) => read(&own.journal.ledger().tokens),
        }
    }

    async fn put_token(
        &self,
        name: &str,
        token: Option<Token>,
        replaced: bool,
    ) -> Result<bool, Error> {
        let (own, entry) = match (self.0, token) {
            (Place::Shared(keyring, _), token) => return keyring.put(name, token, replaced).await,
            (Place::Own(own), Some(token)) => (own, Entry::Token(name.into(), Box::new(token))),
            (Place::Own(own), None) => (own, Entry::Revoked(name.into())),
        };
        own.store(vec![entry]).await.map(|()| true)
    }
}

/// So an operator is always left, and a lost reply locks nobody out.
fn check_other(who: &Identity, name: &str) -> Result<(), Problem> {
    let why = "a token cannot replace or revoke itself; make another operator's token and use that";
    if who.name == name { Err(Fault::Refused.because(why)) } else { Ok(()) }
}

pub(crate) fn unknown_token() -> Problem {
    Fault::Unauthorized.because("the token is unknown or revoked")
}

pub(crate) fn identity(name: &str, token: &Token) -> Identity {
    let (role, subject, groups) = match &token.holder {
        Holder::Operator => (Role::Operator, name, &[][..]),
        Holder::Node(node) => (Role::Node, node.as_str(), &[][..]),
        Holder::User(user, groups) if groups.is_empty() => {
            (Role::User, user.as_str(), std::slice::from_ref(user))
        }
        Holder::User(user, groups) => (Role::User, user.as_str(), &groups[..]),
    };
    let groups = groups.iter().map(Name::to_string).collect();
    Identity {
        name: name.into(),
        role,
        subject: subject.into(),
        groups,
        made: token.made.as_millis(),
        secret: Default::default(),
    }
}

pub(crate) fn new_secret() -> Result<String, Error> {
    let failed = |_| Error::Failed("the system gives no random numbers".into());
    let bytes: [u8; 32] = generate(&SystemRandom::new()).map_err(failed)?.expose();
    Ok(format!("fw_{}", hex(&bytes)))
}

pub(crate) fn fingerprint(secret: &str) -> String {
    hex(digest(&SHA256, secret.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
