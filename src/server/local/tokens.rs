//! Tokens. Only the digest of a secret is kept; secrets are random, so it needs no salt.

use std::collections::BTreeMap;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};

use super::{Local, Service};
use crate::model::{self, Error, Name};
use crate::server::limits;
use crate::server::wire::{self, Fault, Identity, Problem, Role, Secret, Tokens};
use crate::store::entry::{Entry, Holder, Token};

impl Service {
    /// Whether an operator has a token. A new store has none, and then nobody can call.
    pub fn has_operator(&self) -> bool {
        self.0.with_tokens(|all| all.values().any(|token| token.holder == Holder::Operator))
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
        self.0.admit(name, Holder::Operator, secret, replaced).await
    }
}

impl Local {
    pub(super) async fn identify(&self, secret: &str) -> Result<Identity, Problem> {
        if let Some(commons) = &self.commons {
            return commons.keyring.identify(secret).await;
        }
        let (digest, ledger) = (fingerprint(secret), self.journal.ledger());
        let known = ledger.digests.get(&digest).map(|name| identity(name, &ledger.tokens[name]));
        known.ok_or_else(unknown_token)
    }

    pub(super) async fn tokens(&self, who: &Identity) -> Result<Tokens, Problem> {
        who.check_operator()?;
        self.check_current(who).await?;
        let tokens =
            self.with_tokens(|all| all.iter().map(|(name, own)| identity(name, own)).collect());
        Ok(Tokens { tokens })
    }

    pub(super) async fn issue(
        self: Arc<Self>,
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
        let (secret, _turn) = (new_secret()?, self.operating.lock().await);
        self.check_current(&who).await?;
        self.admit(&name, holder, &secret, true).await?;
        tracing::info!(?name, role = ?own.role, token = ?who.name, "made a token");
        Ok(Secret { secret })
    }

    pub(super) async fn revoke(
        self: Arc<Self>,
        who: Identity,
        name: String,
    ) -> Result<(), Problem> {
        who.check_operator()?;
        check_other(&who, &name)?;
        let _turn = self.operating.lock().await;
        self.check_current(&who).await?;
        if self.with_tokens(|all| all.contains_key(&*name)) || self.commons.is_some() {
            tracing::info!(?name, token = ?who.name, "revoking a token");
            self.put_token(&name, None, true).await?;
        }
        Ok(())
    }

    /// A call that was slow to arrive must not outlast its token.
    async fn check_current(&self, who: &Identity) -> Result<(), Problem> {
        if let Some(commons) = &self.commons {
            commons.keyring.refresh().await?;
        }
        let current =
            self.with_tokens(|all| all.get(&*who.name).map(|own| identity(&who.name, own)));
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
        let token = Token { digest: fingerprint(secret), holder, made: self.engine.now() };
        self.put_token(name, Some(token), replaced).await
    }

    fn with_tokens<T>(&self, read: impl FnOnce(&BTreeMap<Name, Token>) -> T) -> T {
        match &self.commons {
            Some(commons) => read(&commons.keyring.keys().tokens),
            None => read(&self.journal.ledger().tokens),
        }
    }

    async fn put_token(
        &self,
        name: &str,
        token: Option<Token>,
        replaced: bool,
    ) -> Result<bool, Error> {
        let entry = match (&self.commons, token) {
            (Some(commons), token) => return commons.keyring.put(name, token, replaced).await,
            (None, Some(token)) => Entry::Token(name.into(), Box::new(token)),
            (None, None) => Entry::Revoked(name.into()),
        };
        self.store(vec![entry]).await.map(|()| true)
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
