//! An installed runtime, and how a sandbox sees it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layout::{Tree, command_path};
use crate::paths::is_system_path;
use crate::sandbox::{Entry, Owner};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// The real binary, past any shim, venv or symlink.
    pub program: PathBuf,
    pub version: String,
    /// Its libraries and standard library: where it looks for each, and the real path.
    pub(super) needs: Vec<(PathBuf, PathBuf)>,
    /// Folders among those that hold the host's own packages, which runs do not see.
    pub(super) hidden: Vec<PathBuf>,
    /// Folders that its language knows by name.
    pub(super) named_folders: BTreeMap<String, PathBuf>,
    pub(super) owner: (u32, u32),
    /// Of `program`, when it was probed.
    pub(super) stamp: Stamp,
    pub(super) fingerprint: String,
}

/// Changes when a file is replaced or rewritten.
pub type Stamp = (u64, i64, i64, u64);

pub fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec(), file.size()))
}

impl Runtime {
    /// The host paths that it runs from.
    pub fn host_paths(&self) -> impl Iterator<Item = &Path> {
        self.needs.iter().map(|(_, real)| real.as_path()).chain([self.program.as_path()])
    }

    pub(super) fn is_current(&self) -> bool {
        stamp(&self.program) == Some(self.stamp)
    }

    /// Differs between any two builds.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    pub(super) fn folder(&self, name: &str) -> PathBuf {
        self.named_folders.get(name).cloned().unwrap_or_default()
    }

    /// Adds its view, and its commands in `/sandbox/bin`.
    pub fn show(&self, commands: &[&str], tree: &mut Tree) {
        let bind = |real: &Path| Entry::common(real, Owner::User(self.owner.0, self.owner.1));
        // A lone binary can go anywhere, and so need not tell where the host keeps it.
        if let [name] = commands
            && self.needs.is_empty()
            && self.named_folders.is_empty()
        {
            tree.insert(command_path(name), bind(&self.program));
            return;
        }
        let mut shown: Vec<&Path> = Vec::new();
        let needs = self.needs.iter().map(|(sought, real)| (sought, real));
        for (sought, real) in needs.chain([(&self.program, &self.program)]) {
            if !is_system_path(sought) && !shown.iter().any(|folder| sought.starts_with(folder)) {
                tree.insert(sought.into(), bind(real));
                shown.push(sought);
            }
        }
        for folder in self.hidden.iter().filter(|folder| !is_system_path(folder)) {
            tree.insert(folder.into(), Entry::EmptyFolder);
        }
        for name in commands {
            tree.insert(command_path(name), Entry::Symlink(self.program.clone().into()));
        }
    }
}
