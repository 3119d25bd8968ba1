//! An overlay's upper layer, read beside the host's folder and edited while it is not in use.
//!
//! See "whiteouts and opaque directories" in the kernel's `filesystems/overlayfs.rst`.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat, renameat2};
use nix::sys::stat::{Mode, SFlag, fstat, mknodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::tree::{FileTree, Node, NodeKind, is_folder, names_in, open_folder, set_mode};
use crate::store::{MAX_DEPTH, path_of, remove_tree, unlocked};
use crate::sys::fd;

const OPAQUE: &CStr = c"user.overlay.opaque";

/// Under this name `apply` writes a file, before it renames that into place.
pub const STAGED: &str = ".sandboxd-apply";

/// A path that the draft has touched.
#[derive(Debug, Clone)]
pub struct Touched {
    pub path: PathBuf,
    pub host: Option<Node>,
    pub draft: Option<Node>,
    /// Nothing that the host has beneath it shows through.
    pub covers: bool,
    /// The draft has removed or replaced a folder above it.
    pub is_covered: bool,
}

/// What an upper layer has at a path.
#[derive(PartialEq)]
enum InUpper {
    Absent,
    /// A folder that the host's shows through.
    Merged,
    /// A file, a whiteout or an opaque folder, there or above.
    Covering,
}

pub struct Layer {
    pub host: FileTree,
    pub upper: FileTree,
    /// A folder on the upper layer's disk, for what is being made or removed.
    staging: PathBuf,
}

impl Layer {
    pub fn open(host: &Path, upper: &Path, staging: &Path) -> nix::Result<Self> {
        Ok(Self { host: FileTree::host(host)?, upper: FileTree::upper(upper)?, staging: staging.into() })
    }

    /// Visits each touched path in order, a folder before its entries. `visit` says whether to go into it.
    pub fn walk(&self, visit: &mut dyn FnMut(&Touched) -> bool) -> nix::Result<()> {
        let folders =
            FolderPair { upper: Some(self.upper.top()), host: Some(self.host.top()), is_covered: false };
        folders.walk(Path::new(""), visit)
    }

    /// The tree that a sandbox gets `path` from.
    pub fn source_of(&self, path: &Path) -> &FileTree {
        if self.has_touched(path) { &self.upper } else { &self.host }
    }

    /// Whether the draft has a say in what is at `path`.
    pub fn has_touched(&self, path: &Path) -> bool {
        self.look_up(path) != InUpper::Absent
    }

    /// Whether the folder at `path` hides what the host has in it.
    pub fn is_covered(&self, path: &Path) -> bool {
        self.look_up(path) == InUpper::Covering
    }

    fn look_up(&self, path: &Path) -> InUpper {
        let mut reached = None;
        for name in path {
            let folder = reached.as_ref().map_or(self.upper.top(), AsFd::as_fd);
            match unlocked(folder, 0o100, || open_folder(folder, name)) {
                Ok(inner) if !is_opaque(inner.as_fd()) => reached = Some(inner),
                Ok(_) | Err(Errno::ENOTDIR) => return InUpper::Covering,
                Err(_) => return InUpper::Absent,
            }
        }
        InUpper::Merged
    }

    /// Takes `path` out of the draft, so that the host's shows again. Each step leaves the rest as it was.
    pub fn forget(&self, path: &Path) -> io::Result<()> {
        self.forget_all([path])
    }

    /// As [`Self::forget`] for each, with one look at the folders above those that are side by side.
    pub fn forget_all<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
        let mut uncovered = HashSet::new();
        for path in paths {
            if uncovered.contains(&path.parent()) || self.uncover(path)? {
                uncovered.insert(path.parent());
                self.take_out(path)?;
            }
        }
        Ok(())
    }

    /// Lets the host show through the folders above `path`. False if the draft has nothing there to forget.
    fn uncover(&self, path: &Path) -> io::Result<bool> {
        let is_covered = path.parent().is_some_and(|parent| self.is_covered(parent));
        for parent in parents_of(path).filter(|_| is_covered) {
            match self.upper.node(parent)?.map(|node| node.kind) {
                Some(NodeKind::Folder) => self.make_transparent(parent)?,
                Some(NodeKind::Whiteout) if is_folder(self.host.node(parent)?) => {
                    self.restore_folder(parent)?
                }
                // The draft does not have it, or has a file in place of its folder.
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    fn take_out(&self, path: &Path) -> io::Result<()> {
        match self
            .upper
            .in_parent(path, 0o300, |folder, name| unlinkat(folder, name, UnlinkatFlags::NoRemoveDir))
        {
            Err(Errno::ENOENT) => Ok(()),
            Err(Errno::EISDIR) => {
                let bin = tempfile::tempdir_in(&self.staging)?.keep();
                // A folder that moves to another must be writable itself.
                set_mode(self.upper.folder(path)?.as_fd(), 0o700)?;
                self.upper.in_parent(path, 0o300, |folder, name| {
                    renameat(folder, name, AT_FDCWD, &bin.join("old"))
                })?;
                Ok(remove_tree(&bin)?)
            }
            done => Ok(done?),
        }
    }

    /// Gives an opaque folder a whiteout for each name that it hides, so that one can be taken away.
    fn make_transparent(&self, path: &Path) -> io::Result<()> {
        let folder = self.upper.folder(path)?;
        let folder = folder.as_fd();
        if is_opaque(folder) {
            unlocked(folder, 0o700, || {
                self.host.names(path).iter().try_for_each(|name| cover(folder, name))?;
                fd::set_attribute(&path_of(folder), OPAQUE, None)
            })?;
        }
        Ok(())
    }

    /// Replaces the whiteout of a folder with a folder of whiteouts.
    fn restore_folder(&self, path: &Path) -> io::Result<()> {
        let staging = tempfile::tempdir_in(&self.staging)?;
        let staged = staging.path().join("new");
        std::fs::create_dir(&staged)?;
        let folder = open_folder(AT_FDCWD, staged.as_os_str())?;
        self.host.names(path).iter().try_for_each(|name| cover(folder.as_fd(), name))?;
        self.give_away(&staged)?;
        self.upper.in_parent(path, 0o300, |parent, name| {
            renameat2(AT_FDCWD, &staged, parent, name, RenameFlags::RENAME_EXCHANGE)
        })?;
        set_mode(folder.as_fd(), self.host.node(path)?.map_or(0o755, |node| node.mode))
    }

    /// Puts a file of ours into the draft, in a folder that the host has.
    pub fn put(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let staging = tempfile::tempdir_in(&self.staging)?;
        let staged = staging.path().join("new");
        let place = |path: &Path| {
            self.give_away(&staged)?;
            io::Result::Ok(
                self.upper.in_parent(path, 0o300, |to, name| renameat(AT_FDCWD, &staged, to, name))?,
            )
        };
        for parent in parents_of(path) {
            if self.upper.node(parent)?.is_none() {
                std::fs::create_dir(&staged)?;
                place(parent)?;
            }
        }
        std::fs::write(&staged, content)?;
        place(path)
    }

    /// Under root, what is in a layer belongs to the payload's user.
    fn give_away(&self, path: &Path) -> io::Result<()> {
        let top = fstat(self.upper.top())?;
        std::os::unix::fs::lchown(path, Some(top.st_uid), Some(top.st_gid))
    }
}

/// From the top down.
fn parents_of(path: &Path) -> impl Iterator<Item = &Path> {
    Vec::from_iter(path.ancestors().skip(1)).into_iter().rev().skip(1)
}

fn is_opaque(folder: BorrowedFd) -> bool {
    unlocked(folder, 0o400, || fd::attribute(&path_of(folder), OPAQUE)).is_ok_and(|value| value == b"y")
}

/// Keeps the host's `name` from showing through an upper `folder`.
fn cover(folder: BorrowedFd, name: &OsStr) -> nix::Result<()> {
    match Node::at(folder, name)? {
        None => mknodat(folder, name, SFlag::S_IFCHR, Mode::empty(), 0),
        Some(node) if node.is_folder() => {
            let inner = open_folder(folder, name)?;
            unlocked(inner.as_fd(), 0o200, || fd::set_attribute(&path_of(inner.as_fd()), OPAQUE, Some(b"y")))
        }
        Some(_) => Ok(()),
    }
}

/// The same folder on both sides, where they have it.
struct FolderPair<'a> {
    upper: Option<BorrowedFd<'a>>,
    host: Option<BorrowedFd<'a>>,
    is_covered: bool,
}

impl FolderPair<'_> {
    fn walk(&self, path: &Path, visit: &mut dyn FnMut(&Touched) -> bool) -> nix::Result<()> {
        let mut entries = || {
            let mut names = BTreeSet::new();
            for folder in self.upper.into_iter().chain(self.host.filter(|_| self.is_covered)) {
                names.extend(names_in(folder)?);
            }
            for name in names.iter().filter(|name| *name != STAGED) {
                match self.entry(path.join(name), name, visit) {
                    // A run, or someone on the host, has changed it meanwhile. Or the host's folder is not ours to read.
                    Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => {}
                    other => other?,
                }
            }
            Ok(())
        };
        match self.upper {
            Some(upper) => unlocked(upper, 0o500, entries),
            None => entries(),
        }
    }

    fn entry(&self, path: PathBuf, name: &OsStr, visit: &mut dyn FnMut(&Touched) -> bool) -> nix::Result<()> {
        let node = |folder: Option<BorrowedFd>| folder.map_or(Ok(None), |folder| Node::at(folder, name));
        let host = node(self.host)?;
        let mut draft = node(self.upper)?.filter(|node| node.kind != NodeKind::Whiteout);
        let is_too_deep = path.components().count() > MAX_DEPTH;
        if let Some(node) = draft.as_mut().filter(|_| is_too_deep) {
            node.kind = NodeKind::Special;
        }
        let open = |folder: Option<BorrowedFd>, node| {
            folder
                .filter(|_| is_folder(node) && !is_too_deep)
                .map(|folder| open_folder(folder, name))
                .transpose()
        };
        let inner_upper = open(self.upper, draft)?;
        let inner_host = open(self.host, host)?;
        let upper = inner_upper.as_ref().map(AsFd::as_fd);
        let covers = self.is_covered || upper.is_none_or(is_opaque);
        let touched = Touched { path, host, draft, covers, is_covered: self.is_covered };
        if visit(&touched) && (upper.is_some() || inner_host.is_some()) {
            let host = inner_host.as_ref().map(AsFd::as_fd);
            FolderPair { upper, host, is_covered: covers }.walk(&touched.path, visit)?;
        }
        Ok(())
    }
}
