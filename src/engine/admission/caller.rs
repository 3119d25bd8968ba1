//! Who is calling.

use crate::config::{CallerRule, Config};
use crate::protocol::Terms;

#[derive(Debug, Clone)]
pub struct Caller {
    /// Names its workspaces and its history.
    pub name: String,
    identity: Identity,
    /// Choices that whoever connected has fixed for every call.
    pub pinned: Terms,
}

#[derive(Debug, Clone)]
enum Identity {
    User { uid: u32, groups: Vec<u32> },
    Token(String),
}

impl Caller {
    pub fn user(uid: u32, groups: Vec<u32>) -> Self {
        Self {
            name: format!("uid-{uid}"),
            identity: Identity::User { uid, groups },
            pinned: Terms::default(),
        }
    }

    pub fn token(name: &str) -> Self {
        Self {
            name: format!("token-{name}"),
            identity: Identity::Token(name.into()),
            pinned: Terms::default(),
        }
    }

    pub fn myself() -> Self {
        Self::user(nix::unistd::geteuid().as_raw(), Vec::new())
    }

    /// Root, or the user that the engine runs as.
    pub fn is_operator(&self) -> bool {
        matches!(self.identity, Identity::User { uid, .. } if uid == 0 || uid == nix::unistd::geteuid().as_raw())
    }

    /// A user's own rule comes before a group's, and then the first by name.
    pub(super) fn rule<'a>(&self, config: &'a Config) -> Option<&'a CallerRule> {
        let rules = || config.callers.values();
        match &self.identity {
            Identity::Token(name) => rules().find(|rule| rule.token.as_ref() == Some(name)),
            Identity::User { uid, groups } => {
                let by_user = rules().find(|rule| rule.user.is_some_and(|user| user.0 == *uid));
                by_user.or_else(|| {
                    rules().find(|rule| rule.group.is_some_and(|group| groups.contains(&group.0)))
                })
            }
        }
    }
}
