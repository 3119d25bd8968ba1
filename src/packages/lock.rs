//! The exact description of an environment.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::languages::{Manager, Requirement};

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

pub fn hash(value: &impl Serialize) -> String {
    blake3::hash(&serde_json::to_vec(value).expect("plain data")).to_hex()[..32].into()
}
