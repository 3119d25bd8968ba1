//! `[callers.NAME]`: what one user, group or token gets in place of the defaults.

use std::num::NonZeroUsize;

use serde::Deserialize;

use crate::policy::Size;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CallerRule {
    pub user: Option<User>,
    pub group: Option<Group>,
    /// A token's name, in which `*` is any text.
    pub token: Option<String>,
    pub policies: Option<Vec<String>>,
    pub default_policy: Option<String>,
    /// The MCP tools that it is offered, in place of the config's `tools`.
    pub tools: Option<Vec<String>>,
    pub quota: Quota,
    /// Whether it may use the agent, and so the operator's key.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub agent: Option<bool>,
    /// Sees every caller's runs and history, and manages their workspaces, sessions and tokens.
    pub admin: bool,
    /// Sees every caller's metrics.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub metrics: bool,
}

impl CallerRule {
    pub fn names_one(&self) -> bool {
        [self.user.is_some(), self.group.is_some(), self.token.is_some()].iter().filter(|is| **is).count()
            == 1
    }
}

/// Bounds on each matching user, beneath those of its policies.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    pub concurrent: Option<NonZeroUsize>,
    pub workspaces: Option<usize>,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a name or a numeric id")]
enum NameOrId {
    Id(u32),
    Name(String),
}

impl NameOrId {
    fn id(self, kind: &str, look_up: impl Fn(&str) -> Option<u32>) -> Result<u32, String> {
        match self {
            Self::Id(id) => Ok(id),
            Self::Name(name) => look_up(&name)
                .or(name.parse().ok())
                .ok_or_else(|| format!("there is no {kind} named `{name}`")),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "NameOrId")]
pub struct User(pub u32);

impl TryFrom<NameOrId> for User {
    type Error = String;

    fn try_from(account: NameOrId) -> Result<Self, String> {
        account.id("user", |name| Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw())).map(Self)
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "NameOrId")]
pub struct Group(pub u32);

impl TryFrom<NameOrId> for Group {
    type Error = String;

    fn try_from(account: NameOrId) -> Result<Self, String> {
        account.id("group", |name| Some(nix::unistd::Group::from_name(name).ok()??.gid.as_raw())).map(Self)
    }
}
