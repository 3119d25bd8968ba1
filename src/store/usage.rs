//! Measures a tree that a run made, and may still be changing.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Folder;
use super::walk::{Visitor, WalkEntry, is_folder, walk};

/// An amount of a file system.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub inodes: u64,
}

impl Usage {
    /// What is free on the file system of `path`. One with no inode count has plenty.
    pub fn free_at(path: &Path) -> nix::Result<Self> {
        let disk = nix::sys::statvfs::statvfs(path)?;
        let inodes = if disk.files() == 0 { u64::MAX } else { disk.files_available() };
        Ok(Self { bytes: disk.blocks_available() * disk.fragment_size(), inodes })
    }

    /// What the content of the folder at `path` takes.
    pub fn of(path: &Path) -> nix::Result<Self> {
        let mut tally = UsageCounter::default();
        walk(Folder::open(path, None)?.as_fd(), &mut tally)?;
        Ok(tally.total)
    }

    pub fn exceeds(self, limit: Self) -> bool {
        self.bytes > limit.bytes || self.inodes > limit.inodes
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(other.bytes),
            inodes: self.inodes.saturating_add(other.inodes),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            inodes: self.inodes.saturating_sub(other.inodes),
        }
    }
}

#[derive(Default)]
struct UsageCounter {
    total: Usage,
    linked: HashSet<u64>,
}

impl Visitor for UsageCounter {
    fn visit(&mut self, found: &WalkEntry) -> nix::Result<bool> {
        let stat = found.stat()?;
        let first_link = is_folder(&stat) || stat.st_nlink == 1 || self.linked.insert(stat.st_ino);
        let bytes = if first_link { stat.st_blocks as u64 * 512 } else { 0 };
        self.total = self.total.plus(Usage { bytes, inodes: 1 });
        Ok(is_folder(&stat))
    }

    /// What cannot be measured counts as too many files.
    fn too_deep(&mut self, _: &WalkEntry) -> nix::Result<()> {
        self.total.inodes = u64::MAX;
        Ok(())
    }
}
