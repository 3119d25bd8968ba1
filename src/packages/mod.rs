//! Third-party packages: what may be asked for, how it is installed, and where it is kept.
//!
//! A workspace records a [`Lock`] for each package manager. An environment is the read-only folder that a lock
//! describes: it is shared through the cache, and can be made again, exactly, from the lock alone.

mod cache;
mod contents;
mod eviction;
mod layout;
mod links;
mod needs;
mod popular;
mod requirement;
mod staging;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use cache::{Cache, Damage, Environment};
pub use layout::{Job, add_installer_hints};
pub use needs::{Guesses, Needs};
pub use popular::import_name;
pub use requirement::Requirement;
pub use staging::{BASE, Staging};

use crate::error::{Context, Result};
use crate::policy::Policy;
use crate::runtime::Kind;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Pip,
    Npm,
    Go,
}

impl Manager {
    pub const ALL: [Self; 3] = [Self::Pip, Self::Npm, Self::Go];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|manager| name.trim().eq_ignore_ascii_case(&manager.to_string()))
    }

    pub fn runtime(self) -> Kind {
        Kind::ALL[self as usize]
    }
}

impl From<Kind> for Manager {
    fn from(kind: Kind) -> Self {
        Self::ALL[kind as usize]
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["pip", "npm", "go"][*self as usize])
    }
}

/// What came of installing a sample package, short of a fault.
#[derive(Debug, Serialize, Deserialize)]
pub enum Trial {
    /// The package, with its version.
    Installed(String),
    /// Why the registry gave no answer.
    Unreachable(String),
    /// Why no installer was started.
    Untried(String),
}

/// A workspace's `packages.json`.
pub type Locks = BTreeMap<Manager, std::sync::Arc<Lock>>;

/// One manager's packages, at exact versions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lock {
    /// What was asked for.
    pub requested: Vec<Requirement>,
    /// What that brought in, each with its version.
    pub installed: Vec<Requirement>,
    /// The manager's own lock files, by name.
    pub files: BTreeMap<String, String>,
    /// The only caller that may use it, since packages' own code built it.
    pub built_for: Option<String>,
    /// The digest of the lock that it was made from.
    extends: String,
    #[serde(skip)]
    digest: std::sync::OnceLock<String>,
}

impl Lock {
    /// Equal for locks that describe the same environment.
    ///
    /// It covers all that was ever asked for, since a package can pass for another in `installed`, or change
    /// another's files and then have its own removed. So a package reaches only those who asked for it.
    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| hash(self))
    }

    /// Whether it was resolved from nothing, so that no earlier request had a say in its versions.
    pub fn is_first(&self) -> bool {
        self.extends == Self::default().digest()
    }

    /// The start of the lock that adding `new` comes to.
    pub fn extended(&self, new: &[Requirement], built_for: Option<String>) -> Self {
        Self {
            requested: self.requested_with(new),
            built_for,
            extends: self.digest().into(),
            ..Self::default()
        }
    }

    /// What is requested, with `new` in place of anything of the same name.
    pub fn requested_with(&self, new: &[Requirement]) -> Vec<Requirement> {
        let kept = self.requested.iter().filter(|old| new.iter().all(|new| new.name != old.name));
        let mut all: Vec<Requirement> = kept.chain(new).cloned().collect();
        all.sort();
        all.dedup();
        all
    }
}

pub fn preloads(policy: &Policy) -> Result<Vec<Requirement>> {
    let parse = |text: &String| {
        Requirement::try_from(text.clone()).cannot(|| format!("preload for policy `{}`", policy.name))
    };
    let mut preloads = policy.packages.preload.iter().map(parse).collect::<Result<Vec<_>>>()?;
    // The same set in any order is one environment.
    preloads.sort();
    Ok(preloads)
}

pub fn hash(value: &impl Serialize) -> String {
    blake3::hash(&serde_json::to_vec(value).expect("plain data")).to_hex()[..32].into()
}
