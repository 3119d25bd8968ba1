//! Makes and removes the cache's folders that a sandbox writes.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use crate::store::remove_tree;

pub const STAGING: &str = ".staging-";

pub fn hand_over(folder: &Path, owner: Option<u32>) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    lchown(folder, owner, owner)
}

/// Makes a staging folder. No trim removes it while the returned file is open.
pub fn new_folder(parent: &Path) -> io::Result<(PathBuf, File)> {
    let folder = tempfile::Builder::new().prefix(STAGING).tempdir_in(parent)?.keep();
    let held = File::open(&folder)?;
    held.lock_shared()?;
    Ok((folder, held))
}

/// A tree that was renamed before its removal, so that no one finds half of it under its old name.
pub struct Trash {
    bin: PathBuf,
    _held: File,
}

impl Trash {
    pub fn take(folder: &Path) -> io::Result<Self> {
        // Moving a folder needs the right to write it, which a build may have taken away.
        hand_over(folder, None)?;
        let (bin, held) = new_folder(folder.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
        fs::rename(folder, bin.join("trash"))?;
        Ok(Self { bin, _held: held })
    }

    pub fn remove(self) -> io::Result<()> {
        Ok(remove_tree(&self.bin)?)
    }
}

/// Removes a folder that a sandbox has written. Blocks.
pub fn remove(folder: &Path) -> io::Result<()> {
    Trash::take(folder)?.remove()
}
