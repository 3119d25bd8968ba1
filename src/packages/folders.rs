//! Makes, reads and removes the cache's folders that a sandbox writes.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use crate::store::remove_tree;

pub const STAGING: &str = ".staging-";

pub fn hand_over(folder: &Path, owner: Option<u32>) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    lchown(folder, owner, owner)
}

/// Reads a file that a build may have replaced with anything.
pub fn read_regular(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let found = file.metadata()?;
    if !found.is_file() || found.len() > max_bytes {
        let name = path.file_name().unwrap_or_default().display();
        let limit = max_bytes >> 20;
        return Err(io::Error::other(format!("`{name}` is not a regular file of at most {limit} MiB")));
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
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
