//! `[callers.NAME]`: what one user, group or token gets in place of the defaults.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::Size;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CallerRule {
    /// A user's name or id.
    pub user: Option<User>,
    /// A group's name or id. Each member has a quota of its own.
    pub group: Option<Group>,
    /// A token's name, in which `*` is any text.
    pub token: Option<String>,
    /// Replaces the top-level `policies`.
    pub policies: Option<Vec<String>>,
    /// Replaces the top-level `default_policy`.
    pub default_policy: Option<String>,
    /// Replaces the top-level `tools`.
    pub tools: Option<Vec<String>>,
    /// Bounds on each caller that the rule matches. By default there are none.
    pub quota: Quota,
    /// Whether the caller may use the agent, which spends the operator's key. Default: true.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub agent: Option<bool>,
    /// Sees every caller's runs and history, and manages their workspaces, sessions and tokens.
    pub admin: bool,
    /// Sees every caller's metrics, and nothing else of theirs.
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
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// Runs at once.
    pub concurrent: Option<NonZeroUsize>,
    /// The number of workspaces.
    pub workspaces: Option<usize>,
    /// Lowers `limits.memory` of every policy.
    pub memory: Option<Size>,
    /// Lowers `limits.disk` of every policy. It applies to each workspace.
    pub disk: Option<Size>,
}

#[derive(Deserialize, JsonSchema)]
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

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "NameOrId")]
pub struct User(pub u32);

impl TryFrom<NameOrId> for User {
    type Error = String;

    fn try_from(account: NameOrId) -> Result<Self, String> {
        account.id("user", |name| Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw())).map(Self)
    }
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "NameOrId")]
pub struct Group(pub u32);

impl TryFrom<NameOrId> for Group {
    type Error = String;

    fn try_from(account: NameOrId) -> Result<Self, String> {
        account.id("group", |name| Some(nix::unistd::Group::from_name(name).ok()??.gid.as_raw())).map(Self)
    }
}
