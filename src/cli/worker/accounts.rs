//! Whose jobs a worker takes, and the account that each runs as.

use nix::unistd::{User, geteuid};

use crate::cli::Failure;
use crate::cli::remote::refusal;

pub(super) struct Accounts {
    /// Empty for all but root.
    users: Vec<String>,
    pub(super) is_root: bool,
    /// The worker's, unless it has no name.
    pub(super) own: Option<User>,
}

impl Accounts {
    pub(super) fn new(users: &[String]) -> Result<Self, Failure> {
        let own = User::from_uid(geteuid()).ok().flatten();
        let mut accounts = Self { users: users.into(), is_root: geteuid().is_root(), own };
        if let Some(odd) = users.iter().find(|user| ["", "*"].contains(&user.as_str())) {
            return Err(refusal(format!("--users takes names, and {odd:?} is none")));
        } else if accounts.is_root {
            users.iter().try_for_each(|user| accounts.of(user).map(drop)).map_err(refusal)?;
        } else if users.is_empty() {
            let own = accounts
                .own
                .as_ref()
                .ok_or_else(|| refusal("this account has no name; give --users"));
            accounts.users.push(own?.name.clone());
        }
        Ok(accounts)
    }

    /// Whether it may run jobs as accounts other than its own.
    pub(super) fn switches(&self) -> bool {
        self.is_root && self.users != ["root"]
    }

    /// Whether jobs of other users run as the worker's account.
    pub(super) fn is_shared(&self) -> bool {
        !self.is_root
            && self.users.iter().any(|user| self.own.as_ref().is_none_or(|own| own.name != *user))
    }

    /// What tells the service whose jobs to send.
    pub(super) fn attribute(&self) -> String {
        if self.users.is_empty() { "*".into() } else { self.users.join(",") }
    }

    /// The account to change to for a user's job, or `None` to keep the worker's own.
    pub(super) fn of(&self, user: &str) -> Result<Option<User>, String> {
        let is_named = self.users.iter().any(|named| named == user);
        let barred = || format!("this worker does not run the jobs of {user}; see its --users");
        if !self.is_root || is_named && user == "root" {
            return if is_named { Ok(None) } else { Err(barred()) };
        }
        let account =
            User::from_name(user).map_err(|why| format!("cannot look up {user}: {why}"))?;
        let account = account.ok_or_else(|| format!("this machine has no account named {user}"))?;
        let is_allowed = is_named || self.users.is_empty() && !account.uid.is_root();
        if is_allowed { Ok(Some(account)) } else { Err(barred()) }
    }
}
