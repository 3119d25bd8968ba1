//! One folder of installed packages.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::lock::Lock;

/// In an environment that may not be on the disk yet. It names the boot whose page cache has the rest, so a
/// call need not wait for the sync, and what a power cut tore is never used.
pub(super) const UNSYNCED: &str = "unsynced";

/// Safe from trimming until dropped.
#[derive(Debug)]
pub struct Environment {
    pub folder: PathBuf,
    pub lock: Arc<Lock>,
    pub(super) in_use: File,
    /// One that was installed again has the same folder, which older sandboxes do not see.
    pub(super) inode: u64,
}

impl PartialEq for Environment {
    fn eq(&self, other: &Self) -> bool {
        self.folder == other.folder && self.inode == other.inode
    }
}

impl Environment {
    /// Makes it outlast a power cut. Blocks.
    pub fn sync(&self) -> io::Result<()> {
        nix::unistd::syncfs(&self.in_use)?;
        unless_missing(fs::remove_file(self.folder.join(UNSYNCED)))
    }
}

pub(super) fn unless_missing(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
