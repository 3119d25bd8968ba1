//! Who is calling.

use wildmatch::WildMatch;

use crate::config::{CallerRule, Config};
use crate::protocol::Terms;

#[derive(Debug, Clone)]
pub struct Caller {
    /// Names its workspaces and its history.
    pub name: String,
    identity: Identity,
    /// Choices that whoever connected has fixed for every call.
    pub pinned: Terms,
    /// Its pinned workspace is one user's, and the caller's other workspaces are other users'.
    pub is_end_user: bool,
}

#[derive(Debug, Clone)]
enum Identity {
    User { uid: u32, groups: Vec<u32> },
    Token(String),
}

impl Caller {
    fn new(name: String, identity: Identity) -> Self {
        Self { name, identity, pinned: Terms::default(), is_end_user: false }
    }

    pub fn user(uid: u32, groups: Vec<u32>) -> Self {
        Self::new(format!("uid-{uid}"), Identity::User { uid, groups })
    }

    pub fn token(name: &str) -> Self {
        Self::new(format!("token-{name}"), Identity::Token(name.into()))
    }

    pub fn myself() -> Self {
        Self::user(nix::unistd::geteuid().as_raw(), Vec::new())
    }

    /// Root, or the user that the engine runs as.
    pub fn is_operator(&self) -> bool {
        matches!(self.identity, Identity::User { uid, .. } if uid == 0 || uid == nix::unistd::geteuid().as_raw())
    }

    /// A caller's own rule comes before that of a group or a pattern, and then the first by name.
    pub(super) fn rule<'a>(&self, config: &'a Config) -> Option<&'a CallerRule> {
        let rules = || config.callers.values();
        match &self.identity {
            Identity::Token(name) => {
                let matches = |pattern: &String| WildMatch::new(pattern).matches(name);
                let by_name = rules().find(|rule| rule.token.as_ref() == Some(name));
                by_name.or_else(|| rules().find(|rule| rule.token.as_ref().is_some_and(matches)))
            }
            Identity::User { uid, groups } => {
                let by_user = rules().find(|rule| rule.user.is_some_and(|user| user.0 == *uid));
                by_user.or_else(|| {
                    rules().find(|rule| rule.group.is_some_and(|group| groups.contains(&group.0)))
                })
            }
        }
    }
}
