//! Shares one environment's files with another folder, without copying them. No run may be able to change either
//! tree meanwhile, and every function here blocks.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use super::environment::unless_missing;
use super::folders::{hand_over, remove};

/// Fills `to` with symlinks to the files of `from`, which an installer sees, read-only, at `inside`.
///
/// With hard links, a package that has a file of the same name could be written into the shared one.
pub fn lend(from: &Path, to: &Path, inside: &Path, owner: Option<u32>) -> io::Result<()> {
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        let inside = inside.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
            hand_over(&target, owner)?;
            lend(&entry.path(), &target, &inside, owner)?;
        } else {
            symlink(inside, target)?;
        }
    }
    Ok(())
}

/// Turns what is left of [`lend`]'s symlinks into hard links.
pub fn settle(from: &Path, to: &Path, inside: &Path) -> io::Result<()> {
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        let inside = inside.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            if target.symlink_metadata().is_ok_and(|file| file.is_dir()) {
                settle(&entry.path(), &target, &inside)?;
            }
        } else if target.read_link().is_ok_and(|link| link == inside) {
            fs::remove_file(&target)?;
            fs::hard_link(entry.path(), target)?;
        }
    }
    Ok(())
}

/// Makes `to` hold what `from` does, by hard links.
pub fn mirror(from: &Path, to: &Path, owner: Option<u32>) -> io::Result<()> {
    for old in to.read_dir()?.collect::<io::Result<Vec<_>>>()? {
        match (old.metadata()?, from.join(old.file_name()).symlink_metadata()) {
            (ours, Ok(theirs)) if ours.is_dir() && theirs.is_dir() || ours.ino() == theirs.ino() => {}
            (ours, _) if ours.is_dir() => remove(&old.path())?,
            _ => fs::remove_file(old.path())?,
        }
    }
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        let is_there = target.symlink_metadata().is_ok();
        if entry.file_type()?.is_dir() {
            if !is_there {
                fs::create_dir(&target)?;
                hand_over(&target, owner)?;
            }
            mirror(&entry.path(), &target, owner)?;
        } else if !is_there {
            // A new environment's marker goes once it has been synced.
            unless_missing(fs::hard_link(entry.path(), target))?;
        }
    }
    Ok(())
}
