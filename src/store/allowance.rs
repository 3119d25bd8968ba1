//! The room that a write from outside a run may take.

use std::io;
use std::path::Path;

use super::{Usage, Workspace};

/// The limit that a write would pass.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NoRoom {
    Bytes,
    Inodes,
    /// The host's disk would fall below its floor.
    Floor,
    /// For a file outside the workspace.
    FileSize,
    /// A session's folders in memory.
    Temporary,
}

impl std::fmt::Display for NoRoom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Bytes => "the workspace would pass its limit on disk space",
            Self::Inodes => "the workspace would pass its limit on files",
            Self::Floor => "the host's disk is nearly full",
            Self::FileSize => "the file would be larger than the limit on disk space",
            Self::Temporary => "the session's temporary folders are full",
        })
    }
}

impl std::error::Error for NoRoom {}

/// Its checks block, and fail with a [`NoRoom`] inside their error.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Of the whole workspace.
    pub limit: Usage,
    /// The bytes to leave free on the host's disk.
    pub floor: u64,
}

impl Allowance {
    /// A write that adds nothing is always allowed, so that a full workspace can be made smaller.
    pub fn check_growth(self, workspace: &Workspace, growth: Usage) -> io::Result<()> {
        if self.check_sum(workspace.estimate(), growth).is_ok() {
            return Ok(());
        }
        self.check_sum(workspace.measure().map_err(io::Error::other)?, growth)
    }

    pub fn check_sum(self, held: Usage, growth: Usage) -> io::Result<()> {
        let after = held.plus(growth);
        if growth.bytes > 0 && after.bytes > self.limit.bytes {
            return Err(io::Error::other(NoRoom::Bytes));
        }
        if growth.inodes > 0 && after.inodes > self.limit.inodes {
            return Err(io::Error::other(NoRoom::Inodes));
        }
        Ok(())
    }

    /// For `bytes` more on the disk that has `path`.
    pub fn check_floor(self, path: &Path, bytes: u64) -> io::Result<()> {
        if Usage::free_at(path)?.bytes < self.floor.saturating_add(bytes) {
            return Err(io::Error::other(NoRoom::Floor));
        }
        Ok(())
    }
}
