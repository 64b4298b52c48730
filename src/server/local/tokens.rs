//! Tokens. Only the digest of a secret is kept; secrets are random, so it needs no salt.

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
        self.0.journal.ledger().tokens.values().any(|token| token.holder == Holder::Operator)
    }

    /// Makes or replaces an operator's token, and returns its secret. That operator can make all
    /// other tokens over HTTP.
    pub async fn operator_token(&self, name: &str) -> Result<String, Error> {
        let secret = new_secret()?;
        self.admit_operator(name, &secret).await?;
        Ok(secret)
    }

    pub(crate) async fn admit_operator(&self, name: &str, secret: &str) -> Result<(), Error> {
        let _turn = self.0.operating.lock().await;
        self.0.admit(name, Holder::Operator, secret).await
    }
}

impl Local {
    pub(super) fn identify(&self, secret: &str) -> Result<Identity, Problem> {
        let (digest, ledger) = (fingerprint(secret), self.journal.ledger());
        let known = ledger.digests.get(&digest).map(|name| identity(name, &ledger.tokens[name]));
        known.ok_or_else(|| Fault::Unauthorized.because("the token is unknown or revoked"))
    }

    pub(super) fn tokens(&self, who: &Identity) -> Result<Tokens, Problem> {
        who.check_operator()?;
        let ledger = self.journal.ledger();
        Ok(Tokens { tokens: ledger.tokens.iter().map(|(name, own)| identity(name, own)).collect() })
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
        self.check_current(&who)?;
        self.admit(&name, holder, &secret).await?;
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
        self.check_current(&who)?;
        if self.journal.ledger().tokens.contains_key(&*name) {
            tracing::info!(?name, token = ?who.name, "revoking a token");
            self.store(vec![Entry::Revoked(name.into())]).await?;
        }
        Ok(())
    }

    /// A call that was slow to arrive must not outlast its token.
    fn check_current(&self, who: &Identity) -> Result<(), Problem> {
        let ledger = self.journal.ledger();
        let current = ledger.tokens.get(&*who.name).map(|token| identity(&who.name, token));
        who.check(current.as_ref() == Some(who), "it has been revoked")
    }

    async fn admit(&self, name: &str, holder: Holder, secret: &str) -> Result<(), Error> {
        Error::check_name("a token's name", name)?;
        {
            let tokens = &self.journal.ledger().tokens;
            let count = tokens.len() + usize::from(!tokens.contains_key(name));
            Error::within("tokens", count, limits::TOKENS)?;
        }
        let token = Token { digest: fingerprint(secret), holder, made: self.engine.now() };
        self.store(vec![Entry::Token(name.into(), Box::new(token))]).await
    }
}

/// So an operator is always left, and a lost reply locks nobody out.
fn check_other(who: &Identity, name: &str) -> Result<(), Problem> {
    let why = "a token cannot replace or revoke itself; make another operator's token and use that";
    if who.name == name { Err(Fault::Refused.because(why)) } else { Ok(()) }
}

fn identity(name: &str, token: &Token) -> Identity {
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
    }
}

pub(crate) fn new_secret() -> Result<String, Error> {
    let failed = |_| Error::Failed("the system gives no random numbers".into());
    let bytes: [u8; 32] = generate(&SystemRandom::new()).map_err(failed)?.expose();
    Ok(format!("fw_{}", hex(&bytes)))
}

fn fingerprint(secret: &str) -> String {
    hex(digest(&SHA256, secret.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
