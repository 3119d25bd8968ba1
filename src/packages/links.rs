//! Shares one environment's files with another folder, without copying them. No run may be able to change either
//! tree meanwhile, and every function here blocks.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fchmod, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use super::folders::{hand_over, remove};
use crate::store::is_folder;

const FOLDER_MODE: Mode = Mode::from_bits_truncate(0o755);

/// Makes `to`, with symlinks to the files of `from`, which an installer sees, read-only, at `inside`.
///
/// With hard links, a package that has a file of the same name could be written into the shared one.
pub fn lend(from: &Path, to: &Path, inside: &Path, owner: Option<u32>) -> io::Result<()> {
    fs::create_dir(to)?;
    hand_over(to, owner)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        let inside = inside.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            lend(&entry.path(), &target, &inside, owner)?;
        } else {
            symlink(inside, target)?;
        }
    }
    Ok(())
}

/// Turns what is left of [`lend`]'s symlinks into hard links.
pub fn settle(from: &Path, to: &Path, inside: &Path) -> io::Result<()> {
    if !to.symlink_metadata().is_ok_and(|file| file.is_dir()) {
        return Ok(());
    }
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        let inside = inside.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            settle(&entry.path(), &target, &inside)?;
        } else if target.read_link().is_ok_and(|link| link == inside) {
            fs::remove_file(&target)?;
            fs::hard_link(entry.path(), target)?;
        }
    }
    Ok(())
}

/// Makes `to` hold what `from` does, by hard links.
pub fn mirror(from: &Path, to: &Path, owner: Option<u32>) -> io::Result<()> {
    remove_others(from, to)?;
    fill(from, to, owner, &|_| false)
}

/// Removes from `to` what is not in `from`.
fn remove_others(from: &Path, to: &Path) -> io::Result<()> {
    for old in to.read_dir()?.collect::<io::Result<Vec<_>>>()? {
        let source = from.join(old.file_name());
        match (old.metadata()?, source.symlink_metadata()) {
            (ours, Ok(theirs)) if ours.is_dir() && theirs.is_dir() => remove_others(&source, &old.path())?,
            (ours, Ok(theirs)) if ours.ino() == theirs.ino() => {}
            (ours, _) if ours.is_dir() => remove(&old.path())?,
            _ => fs::remove_file(old.path())?,
        }
    }
    Ok(())
}

/// Gives `to` a hard link to each file of `from` whose name it lacks. `is_left_out` gets paths from the top, and a
/// folder that it empties is left out too. No symlink is followed.
pub fn fill(
    from: &Path,
    to: &Path,
    owner: Option<u32>,
    is_left_out: &dyn Fn(&Path) -> bool,
) -> io::Result<()> {
    let mut filler = Filler { owner, is_left_out, path: PathBuf::new() };
    filler.entries(Dir::from_fd(open(AT_FDCWD, from)?)?, open(AT_FDCWD, to)?.as_fd()).map(drop)
}

fn open(parent: BorrowedFd, name: &(impl NixPath + ?Sized)) -> nix::Result<OwnedFd> {
    openat(parent, name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

/// It goes by descriptors, since looking up two long paths costs more than a link does.
struct Filler<'a> {
    owner: Option<u32>,
    is_left_out: &'a dyn Fn(&Path) -> bool,
    path: PathBuf,
}

impl Filler<'_> {
    /// Returns whether it left anything out.
    fn entries(&mut self, mut from: Dir, to: BorrowedFd) -> io::Result<bool> {
        let mut has_left_out = false;
        for entry in from.iter().collect::<nix::Result<Vec<_>>>()? {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let is_folder = match entry.file_type() {
                Some(kind) => kind == Type::Directory,
                None => fstatat(&from, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|stat| is_folder(&stat)),
            };
            self.path.push(OsStr::from_bytes(name.to_bytes()));
            if (self.is_left_out)(&self.path) {
                has_left_out = true;
            } else if is_folder {
                has_left_out |= self.folder(from.as_fd(), to, name)?;
            } else {
                match linkat(&from, name, to, name, AtFlags::empty()) {
                    // A new environment's marker goes once it has been synced.
                    Err(Errno::EEXIST | Errno::ENOENT) => {}
                    linked => linked?,
                }
            }
            self.path.pop();
        }
        Ok(has_left_out)
    }

    fn folder(&mut self, from: BorrowedFd, to: BorrowedFd, name: &CStr) -> io::Result<bool> {
        let is_new = match mkdirat(to, name, FOLDER_MODE) {
            Err(Errno::EEXIST) => false,
            made => made.map(|()| true)?,
        };
        let inner = match open(to, name) {
            Err(Errno::ENOTDIR | Errno::ELOOP) => return Ok(false),
            inner => inner?,
        };
        if is_new {
            // Whatever the umask.
            fchmod(&inner, FOLDER_MODE)?;
            self.owner.map_or(Ok(()), |owner| fchown(&inner, Some(owner), Some(owner)))?;
        }
        let has_left_out = self.entries(Dir::from_fd(open(from, name)?)?, inner.as_fd())?;
        if is_new && has_left_out {
            // Python would take an empty one for a package. This fails for any other.
            let _ = unlinkat(to, name, UnlinkatFlags::RemoveDir);
        }
        Ok(has_left_out)
    }
}
