//! Reads a folder by descriptor, without following a symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use serde::{Deserialize, Serialize};

use crate::store::{path_of, unlocked};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeKind {
    File,
    Symlink,
    Folder,
    /// How an upper layer says that the host's file is deleted.
    Whiteout,
    /// A FIFO, a socket or a device.
    Special,
}

/// What `lstat` says of a name.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub kind: NodeKind,
    /// Without setuid and its like.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// The ctime, in nanoseconds.
    pub changed: i64,
}

impl Node {
    fn of(stat: &FileStat) -> Self {
        let kind = match stat.st_mode & libc::S_IFMT {
            libc::S_IFREG => NodeKind::File,
            libc::S_IFLNK => NodeKind::Symlink,
            libc::S_IFDIR => NodeKind::Folder,
            libc::S_IFCHR if stat.st_rdev == 0 => NodeKind::Whiteout,
            _ => NodeKind::Special,
        };
        let changed = stat.st_ctime.saturating_mul(1_000_000_000).saturating_add(stat.st_ctime_nsec);
        Self { kind, mode: stat.st_mode & 0o777, size: stat.st_size as u64, inode: stat.st_ino, changed }
    }

    pub fn at(folder: BorrowedFd, name: &OsStr) -> nix::Result<Option<Self>> {
        match fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => Ok(None),
            found => Ok(Some(Self::of(&found?))),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == NodeKind::Folder
    }

    pub fn has_content(&self) -> bool {
        matches!(self.kind, NodeKind::File | NodeKind::Symlink)
    }

    /// Whether only their contents could differ.
    pub fn resembles(&self, other: &Self) -> bool {
        self.has_content() && (self.kind, self.mode, self.size) == (other.kind, other.mode, other.size)
    }
}

pub fn is_folder(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.is_folder())
}

/// The top of a host's folder, or of an upper layer.
pub struct FileTree {
    top: OwnedFd,
    /// A sandbox may have locked its owner out of a file, which is then opened up for a moment.
    is_upper: bool,
}

impl FileTree {
    pub fn host(path: &Path) -> nix::Result<Self> {
        Ok(Self { top: open_folder(AT_FDCWD, path.as_os_str())?, is_upper: false })
    }

    pub fn upper(path: &Path) -> nix::Result<Self> {
        Ok(Self { is_upper: true, ..Self::host(path)? })
    }

    pub fn top(&self) -> BorrowedFd<'_> {
        self.top.as_fd()
    }

    /// Runs `work` on the folder that holds `path`, and the name there. The owner has the rights `needs` meanwhile.
    pub fn in_parent<T>(
        &self,
        path: &Path,
        needs: u32,
        work: impl FnOnce(BorrowedFd, &OsStr) -> nix::Result<T>,
    ) -> nix::Result<T> {
        if let Some((parent, name)) = split(path) {
            let how = OpenHow::new()
                .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
                .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
            match openat2(self.top(), parent, how) {
                Ok(folder) => return self.descend(folder.as_fd(), name, needs, work),
                Err(Errno::ENOENT) => return Err(Errno::ENOENT),
                // A locked folder, a symlink or a very long path takes a step for each name.
                Err(_) => {}
            }
        }
        self.descend(self.top(), path, needs, work)
    }

    fn descend<T>(
        &self,
        folder: BorrowedFd,
        path: &Path,
        needs: u32,
        work: impl FnOnce(BorrowedFd, &OsStr) -> nix::Result<T>,
    ) -> nix::Result<T> {
        let mut parts = path.components();
        let Some(Component::Normal(name)) = parts.next() else { return Err(Errno::EINVAL) };
        let rest = parts.as_path();
        let to_search = if self.is_upper { 0o100 } else { 0 };
        if rest.as_os_str().is_empty() {
            return unlocked(folder, to_search | needs, || work(folder, name));
        }
        let inner = unlocked(folder, to_search, || open_folder(folder, name))?;
        self.descend(inner.as_fd(), rest, needs, work)
    }

    /// `None` also if something on the way is no folder.
    pub fn node(&self, path: &Path) -> nix::Result<Option<Node>> {
        match self.in_parent(path, 0, Node::at) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
            found => found,
        }
    }

    /// Whether the last thing done to it was a rename or a change of mode, and not a write.
    pub fn was_moved(&self, path: &Path) -> bool {
        let found =
            self.in_parent(path, 0, |folder, name| fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW));
        found.is_ok_and(|it| (it.st_ctime, it.st_ctime_nsec) != (it.st_mtime, it.st_mtime_nsec))
    }

    pub fn folder(&self, path: &Path) -> nix::Result<OwnedFd> {
        self.in_parent(path, 0, open_folder)
    }

    /// The names in the folder at `path`. Anything else has none.
    pub fn names(&self, path: &Path) -> Vec<OsString> {
        let needs = if self.is_upper { 0o500 } else { 0 };
        let list = |folder: OwnedFd| unlocked(folder.as_fd(), needs, || names_in(folder.as_fd()));
        self.folder(path).and_then(list).unwrap_or_default()
    }

    /// Fails for anything but a regular file.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        // Found first without being opened, which a FIFO would wait at.
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let found = self.in_parent(path, 0, |folder, name| openat(folder, name, flags, Mode::empty()))?;
        if Node::of(&fstat(&found)?).kind != NodeKind::File {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let needs = if self.is_upper { 0o400 } else { 0 };
        unlocked(found.as_fd(), needs, || Ok(File::open(path_of(found.as_fd()))))?
    }

    /// A file's bytes, or a symlink's target.
    pub fn content(&self, path: &Path, node: &Node) -> io::Result<Box<dyn Read>> {
        if node.kind == NodeKind::Symlink {
            let target = self.in_parent(path, 0, |folder, name| readlinkat(folder, name))?;
            return Ok(Box::new(io::Cursor::new(target.into_vec())));
        }
        Ok(Box::new(self.open(path)?.take(node.size)))
    }

    /// The start of a regular file, if there is one.
    pub fn read(&self, path: &Path, max: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path).and_then(|file| file.take(max).read_to_end(&mut bytes)).ok().map(|_| bytes)
    }

    /// The hash of its content, if that can be read.
    pub fn digest(&self, path: &Path, node: &Node) -> Option<String> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(self.content(path, node).ok()?).ok()?;
        Some(hasher.finalize().to_hex()[..32].to_owned())
    }
}

/// The folder and the last name of a path that has both, and only plain names.
fn split(path: &Path) -> Option<(&Path, &Path)> {
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    let parent = path.parent().filter(|parent| is_plain && !parent.as_os_str().is_empty())?;
    Some((parent, path.file_name()?.as_ref()))
}

pub fn open_folder(parent: BorrowedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(parent, name, flags, Mode::empty())
}

pub fn names_in(folder: BorrowedFd) -> nix::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::openat(folder, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())? {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name != "." && name != ".." {
            names.push(name);
        }
    }
    Ok(names)
}

/// For a descriptor that was opened only as a path.
pub fn set_mode(file: BorrowedFd, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(path_of(file), std::os::unix::fs::PermissionsExt::from_mode(mode))
}
