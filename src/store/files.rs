//! File operations that all parts of the store share.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// Waits for an exclusive lock on a folder, which is held until the result is dropped. Blocks.
pub fn lock_folder(folder: &Path) -> io::Result<fs::File> {
    let file = fs::File::open(folder)?;
    file.lock().map(|()| file)
}

/// Makes a folder, and its missing parents, for this user alone.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The paths in a folder. One that cannot be read has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Readers see the old content or the new. If `durable`, so they do after a power cut.
pub fn write_atomically(path: &Path, content: &[u8], durable: bool) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    file.write_all(content)?;
    if durable {
        file.as_file().sync_all()?;
    }
    Ok(file.persist(path).map(drop)?)
}
