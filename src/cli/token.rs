//! `fairweave token`.

use std::io::Write;

use axum::http::Method;
use serde_json::json;

use super::Failure;
use super::output::{Table, harmless};
use super::remote::{RemoteOptions, refusal};
use crate::server::client::escape;
use crate::server::wire::{Holder, Role, Secret, Tokens, word};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: RemoteOptions,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make or replace a user's token, and print its secret
    User {
        user: String,
        /// Their groups, the primary one first
        #[arg(long, value_delimiter = ',')]
        groups: Vec<String>,
        /// The token's name, to give one user several [default: user:USER]
        #[arg(long)]
        name: Option<String>,
    },
    /// Make or replace a node's token, named node:NODE, and print its secret
    Node { node: String },
    /// Make or replace an operator's token, and print its secret
    Operator { name: String },
    /// List the tokens
    List,
    /// Revoke a token by its name
    Revoke { name: String },
}

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<(), Failure> {
    let remote = &arguments.remote;
    let holder = |role, subject: &String, groups: &[String]| Holder {
        role,
        subject: Some(subject.clone()),
        groups: groups.to_vec(),
    };
    let (name, holder) = match &arguments.action {
        Action::User { user, groups, name } => {
            (name.clone().unwrap_or(format!("user:{user}")), holder(Role::User, user, groups))
        }
        Action::Node { node } => (format!("node:{node}"), holder(Role::Node, node, &[])),
        Action::Operator { name } => (name.clone(), holder(Role::Operator, name, &[])),
        Action::List => {
            let mut table = Table::new(["NAME", "ROLE", "SUBJECT", "GROUPS"]);
            for token in remote.get::<Tokens>("/v1/tokens")?.tokens {
                table.row([token.name, word(token.role), token.subject, token.groups.join(",")]);
            }
            return Ok(table.write(out)?);
        }
        Action::Revoke { name } => {
            // The call succeeds either way, and a misspelt name must not pass for a revocation.
            if remote.get::<Tokens>("/v1/tokens")?.tokens.iter().all(|token| token.name != *name) {
                return Err(refusal(format!(
                    "no token is named {name:?}; see `fairweave token list`"
                )));
            }
            return remote.call(Method::DELETE, &path(name), String::new());
        }
    };
    let made: Secret = remote.call(Method::PUT, &path(&name), json!(holder).to_string())?;
    Ok(writeln!(out, "{}", harmless(&made.secret))?)
}

fn path(name: &str) -> String {
    format!("/v1/tokens/{}", escape(name))
}
