//! What engines that were killed left half made in the state folder.

use std::fs;
use std::path::{Path, PathBuf};

use super::{entries, remove_tree};

/// How the names of drafts start: those of `tempfile`, and the package cache's.
const DRAFTS: [&str; 2] = [".tmp", ".staging-"];

/// Paths that nothing will use again, since no such name is given twice.
#[derive(Debug, Default)]
pub struct Leftovers(Vec<PathBuf>);

impl Leftovers {
    /// No engine may be running on the state folder at `root`.
    pub(super) fn find(root: &Path) -> Self {
        let caches = ["cache", "cache/packages", "cache/packages/answers"];
        let homes = entries(&root.join("workspaces")).flat_map(|caller| entries(&caller));
        let folders =
            caches.map(|name| root.join(name)).into_iter().chain(homes).chain(tree(root.join("cache/tools")));
        let is_draft = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            DRAFTS.iter().any(|start| name.starts_with(start))
        };
        Self(folders.flat_map(|folder| entries(&folder)).filter(is_draft).collect())
    }

    /// Blocks.
    pub fn remove(self) {
        for path in self.0 {
            // Another engine's own sweep may have been first.
            let _ = fs::remove_file(&path).or_else(|_| remove_tree(&path));
        }
    }
}

/// `top` and the folders beneath it, none of which a run has written.
fn tree(top: PathBuf) -> Vec<PathBuf> {
    let mut folders: Vec<_> = entries(&top).filter(|path| path.is_dir()).flat_map(tree).collect();
    folders.push(top);
    folders
}
