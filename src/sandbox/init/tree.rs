//! Creates and mounts things in a sandbox's file tree.
//!
//! Every path is walked by descriptor without following symlinks, since a view may hold whatever an earlier run left
//! there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::symlinkat;

use crate::sandbox::plan::Entry;
use crate::sys::mount;

const FOLDER: Mode = Mode::from_bits_truncate(0o755);

pub struct TreeWriter<'a> {
    root: OwnedFd,
    is_root_ours: bool,
    /// Each mount so far, and whether it is ours to create names in.
    mounts: Vec<(&'a Path, bool)>,
    /// The folders on the way to the last entry, since the next is likely beside it.
    open: Vec<(&'a Path, OwnedFd)>,
}

impl<'a> TreeWriter<'a> {
    /// Names are created in `root` itself only if it `is_root_ours`.
    pub fn new(root: OwnedFd, is_root_ours: bool) -> Self {
        Self { root, is_root_ours, mounts: Vec::new(), open: Vec::new() }
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Adds an entry that takes no mount.
    pub fn write(&mut self, path: &'a Path, entry: &Entry) -> io::Result<()> {
        match entry {
            Entry::File(content) | Entry::Program(content) => {
                let (parent, name) = self.parent(path)?;
                let mode = if matches!(entry, Entry::Program(_)) { 0o755 } else { 0o644 };
                create(parent, name, mode)?.write_all(content)
            }
            Entry::Symlink(to) => self.link(path, to.as_ref()),
            Entry::MountPoint => self.reach(path, true).map(drop),
            Entry::Bind(_) | Entry::Scratch | Entry::EmptyFolder | Entry::EmptyFile => {
                Err(Errno::EINVAL.into())
            }
        }
    }

    pub fn attach(&mut self, tree: BorrowedFd, path: &'a Path, ours: bool) -> io::Result<()> {
        let point = self.reach(path, is_folder(tree)?)?;
        mount::attach(tree, point.as_fd())?;
        self.mounts.push((path, ours));
        self.open.retain(|(open, _)| !is_within(open, path));
        Ok(())
    }

    pub fn link(&mut self, path: &'a Path, to: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        Ok(symlinkat(to, parent, name)?)
    }

    /// Opens `path` in the new tree, making it and its parents if they are missing.
    pub fn reach(&mut self, path: &'a Path, as_folder: bool) -> io::Result<OwnedFd> {
        let ours = self.is_ours(path);
        let (parent, name) = self.open_parent(path)?;
        let made = match (ours, as_folder) {
            (false, _) => Ok(()),
            (_, true) => mkdirat(parent, name, FOLDER),
            (_, false) => mknodat(parent, name, SFlag::S_IFREG, Mode::empty(), 0),
        };
        made.or_else(|errno| if errno == Errno::EEXIST { Ok(()) } else { Err(errno) })?;
        Ok(find(parent, name)?)
    }

    /// Nothing is ever created in a host's folder.
    pub fn is_ours(&self, path: &Path) -> bool {
        self.mounts
            .iter()
            .rfind(|(mount, _)| is_within(path, mount))
            .map_or(self.is_root_ours, |(_, ours)| *ours)
    }

    /// The folder in which to create `path`, and the name there.
    pub fn parent(&mut self, path: &'a Path) -> io::Result<(BorrowedFd<'_>, &'a Path)> {
        if self.is_ours(path) { self.open_parent(path) } else { Err(Errno::ENOENT.into()) }
    }

    fn open_parent(&mut self, path: &'a Path) -> io::Result<(BorrowedFd<'_>, &'a Path)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        if folder.parent().is_none() {
            return Ok((self.root.as_fd(), name.as_ref()));
        }
        if !self.open.iter().any(|(open, _)| open.as_os_str() == folder) {
            let opened = self.reach(folder, true)?;
            self.open.push((folder, opened));
        }
        self.open.retain(|(open, _)| is_within(folder, open));
        Ok((self.open.last().expect("opened above").1.as_fd(), name.as_ref()))
    }
}

/// `Path::starts_with` for a plan's paths, which are normal. It is many times as quick.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let rest = path.as_os_str().as_bytes().strip_prefix(folder.as_os_str().as_bytes());
    matches!(rest, Some([] | [b'/', ..]))
}

pub fn find(from: BorrowedFd, path: &Path) -> nix::Result<OwnedFd> {
    openat2(
        from,
        path,
        OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    )
}

pub fn create(parent: BorrowedFd, name: &Path, mode: u32) -> nix::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    openat(parent, name, flags, Mode::from_bits_truncate(mode)).map(File::from)
}

pub fn folder(parent: BorrowedFd, name: &str) -> nix::Result<OwnedFd> {
    mkdirat(parent, name, FOLDER)?;
    find(parent, name.as_ref())
}

pub fn is_folder(fd: impl AsFd) -> nix::Result<bool> {
    Ok(fstat(fd)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
}
