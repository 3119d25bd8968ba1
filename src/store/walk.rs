//! Walks a tree that a run made, and may still be changing. No symlink is followed.

use std::ffi::{CStr, OsStr};
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};

use super::generated::is_generated;

/// Each level holds descriptors open, so the walk goes no deeper.
pub const MAX_DEPTH: usize = 256;

/// A name in a folder.
pub struct WalkEntry<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a CStr,
    /// From where the walk began.
    pub path: &'a Path,
}

pub trait Visitor {
    /// The owner's rights that it needs on a folder.
    const NEEDS: u32 = 0o500;

    /// True to go into this folder. An error ends the walk, unless it means that the entry has changed.
    fn visit(&mut self, found: &WalkEntry) -> nix::Result<bool>;

    /// Before a folder's entries are read.
    fn enter(&mut self, _folder: BorrowedFd) {}

    /// After them.
    fn leave(&mut self, _found: &WalkEntry) -> nix::Result<()> {
        Ok(())
    }

    /// In place of them, past [`MAX_DEPTH`].
    fn too_deep(&mut self, _found: &WalkEntry) -> nix::Result<()> {
        Ok(())
    }
}

impl WalkEntry<'_> {
    /// For a folder: whether a tool has filled it.
    pub fn is_generated(&self) -> bool {
        is_generated(self.path, self.folder, OsStr::from_bytes(self.name.to_bytes()).as_ref())
    }

    pub fn stat(&self) -> nix::Result<FileStat> {
        fstatat(self.folder, self.name, AtFlags::AT_SYMLINK_NOFOLLOW)
    }
}

pub fn is_folder(stat: &FileStat) -> bool {
    stat.st_mode & libc::S_IFMT == libc::S_IFDIR
}

/// A path that names exactly what `fd` holds, for calls that take no descriptor.
pub fn path_of(fd: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Visits everything beneath `top`.
pub fn walk<V: Visitor>(top: BorrowedFd, visitor: &mut V) -> nix::Result<()> {
    unlocked(top, V::NEEDS, || entries(top, &mut PathBuf::new(), 0, visitor))
}

/// A run must not hide its files by locking their owner out, so a file or folder is opened up for a moment.
pub fn unlocked<T>(held: BorrowedFd, needs: u32, work: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    if needs == 0 {
        return work();
    }
    let mode = fstat(held)?.st_mode & 0o7777;
    let locked = mode & needs != needs && !nix::unistd::geteuid().is_root();
    let set_mode = |mode| fs::set_permissions(path_of(held), Permissions::from_mode(mode));
    let opened_up = locked && set_mode(mode | needs).is_ok();
    let done = work();
    if opened_up {
        set_mode(mode).map_err(|_| Errno::EPERM)?;
    }
    done
}

fn entries<V: Visitor>(
    folder: BorrowedFd,
    path: &mut PathBuf,
    depth: usize,
    visitor: &mut V,
) -> nix::Result<()> {
    visitor.enter(folder);
    for listed in Dir::openat(folder, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())? {
        let listed = listed?;
        let name = listed.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        path.push(OsStr::from_bytes(name.to_bytes()));
        let visited = entry(folder, name, path, depth, visitor);
        path.pop();
        match visited {
            // The run removed or replaced it meanwhile.
            Err(Errno::ENOENT | Errno::ELOOP | Errno::ENOTDIR | Errno::EAGAIN | Errno::EACCES) => {}
            other => other?,
        }
    }
    Ok(())
}

fn entry<V: Visitor>(
    folder: BorrowedFd,
    name: &CStr,
    path: &mut PathBuf,
    depth: usize,
    visitor: &mut V,
) -> nix::Result<()> {
    if !visitor.visit(&WalkEntry { folder, name, path })? {
        return Ok(());
    }
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    let inner = openat2(folder, name, how)?;
    unlocked(inner.as_fd(), V::NEEDS, || {
        if depth < MAX_DEPTH {
            entries(inner.as_fd(), path, depth + 1, visitor)
        } else {
            visitor.too_deep(&WalkEntry { folder, name, path })
        }
    })?;
    visitor.leave(&WalkEntry { folder, name, path })
}
