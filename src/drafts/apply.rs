//! Writes a draft's changes to the host's folder.
//!
//! Each file is replaced in one step, and the draft keeps everything until the host's disk has it. So after a kill, the
//! files that were done are no longer changes, and the next `apply` does the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, fchownat, geteuid, symlinkat, syncfs, unlinkat};

use super::changes::{FileChange, Hold};
use super::layer::{Layer, STAGED, Touched};
use super::tree::{FileTree, Node, NodeKind, is_folder, set_mode};
use crate::store::{make_private, path_of};

/// For more files than this, flushing the whole disk once is quicker.
const MAX_FLUSHED_SINGLY: usize = 128;

/// Applies `changes`, and returns why for each path that it could not.
pub fn apply(layer: &Layer, changes: &[&FileChange]) -> io::Result<BTreeMap<PathBuf, io::Error>> {
    let parts = changes.iter().flat_map(|change| change.parts().map(|part| (part, change.is_implied)));
    let mut parts = Vec::from_iter(parts);
    parts.sort_by_key(|(part, _)| &part.path);
    let writer = HostWriter { layer, flushes_each: parts.len() <= MAX_FLUSHED_SINGLY };
    let mut failed = BTreeMap::new();
    let mut attempt = |part: &Touched, work: &dyn Fn() -> io::Result<()>| {
        if !failed.contains_key(&part.path)
            && let Err(error) = work()
        {
            failed.insert(part.path.clone(), error);
        }
    };
    for (part, is_implied) in parts.iter().rev().filter(|(part, _)| must_be_removed(part)) {
        attempt(part, &|| match writer.remove(part) {
            // It holds what was not chosen.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => match is_implied {
                true => Ok(()),
                false => {
                    Err(io::Error::other("the host's folder holds files that stay; move them out first"))
                }
            },
            done => done,
        });
    }
    for (part, node) in parts.iter().filter_map(|(part, _)| Some((part, part.draft?))) {
        attempt(part, &|| writer.write(part, &node));
    }
    // Last, since a folder's mode may forbid writing to it.
    for (part, node) in
        parts.iter().rev().filter_map(|(part, _)| Some((part, part.draft.filter(Node::is_folder)?)))
    {
        attempt(part, &|| writer.set_folder_mode(&part.path, node.mode));
    }
    writer.flush(parts.iter().filter_map(|(part, _)| part.path.parent()).collect())?;
    Ok(failed)
}

/// Copies the host's side of each conflict to a new folder in `store`. `None` if there is nothing to copy.
pub fn back_up(layer: &Layer, changes: &[&FileChange], store: &Path) -> io::Result<Option<PathBuf>> {
    let parts = changes.iter().filter(|it| it.hold == Some(Hold::Conflict)).flat_map(|it| it.parts());
    let files = Vec::from_iter(parts.filter_map(|it| Some((&it.path, it.host.filter(Node::has_content)?))));
    if files.is_empty() {
        return Ok(None);
    }
    make_private(store)?;
    let backup = tempfile::Builder::new().prefix("").tempdir_in(store)?;
    for (path, node) in files {
        let copy = backup.path().join(path);
        std::fs::create_dir_all(copy.parent().unwrap_or(store))?;
        create_copy(&layer.host, path, &node, AT_FDCWD, &copy)?;
    }
    syncfs(File::open(store)?)?;
    Ok(Some(backup.keep()))
}

/// Copies a file or symlink of `tree` to `name` in `folder`. Returns the new file, unless it is a symlink.
fn create_copy(
    tree: &FileTree,
    path: &Path,
    node: &Node,
    folder: BorrowedFd,
    name: &Path,
) -> io::Result<Option<File>> {
    let mut content = tree.content(path, node)?;
    if node.kind == NodeKind::Symlink {
        let mut target = Vec::new();
        content.read_to_end(&mut target)?;
        symlinkat(OsStr::from_bytes(&target), folder, name)?;
        return Ok(None);
    }
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let mut file = File::from(openat(folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
    io::copy(&mut content, &mut file)?;
    file.set_permissions(Permissions::from_mode(node.mode))?;
    Ok(Some(file))
}

/// A file or symlink takes another's place by a rename.
fn must_be_removed(part: &Touched) -> bool {
    part.host.is_some() && (part.draft.is_none() || is_folder(part.host) != is_folder(part.draft))
}

struct HostWriter<'a> {
    layer: &'a Layer,
    flushes_each: bool,
}

impl HostWriter<'_> {
    fn in_parent(
        &self,
        path: &Path,
        work: impl FnOnce(BorrowedFd, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        self.layer.host.in_parent(path, 0o300, |folder, name| Ok(work(folder, name)))?
    }

    fn remove(&self, part: &Touched) -> io::Result<()> {
        self.in_parent(&part.path, |folder, name| {
            if is_folder(part.host) {
                // An apply that was killed may have left it.
                let _ = unlinkat(self.layer.host.folder(&part.path)?, STAGED, UnlinkatFlags::NoRemoveDir);
                return Ok(unlinkat(folder, name, UnlinkatFlags::RemoveDir)?);
            }
            expect(folder, name, part.host)?;
            Ok(unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?)
        })
    }

    fn write(&self, part: &Touched, node: &Node) -> io::Result<()> {
        self.in_parent(&part.path, |folder, name| {
            if node.is_folder() && is_folder(part.host) {
                return Ok(());
            }
            if node.is_folder() {
                mkdirat(folder, name, Mode::from_bits_truncate(node.mode | 0o700))?;
                return Ok(set_owner(folder, name, ".".as_ref())?);
            }
            let unstage = || unlinkat(folder, STAGED, UnlinkatFlags::NoRemoveDir);
            let _ = unstage();
            let replaced = part.host.filter(|_| !must_be_removed(part));
            let place = || {
                self.stage(folder, &part.path, node)?;
                set_owner(folder, STAGED.as_ref(), if replaced.is_some() { name } else { ".".as_ref() })?;
                expect(folder, name, replaced)?;
                io::Result::Ok(renameat(folder, STAGED, folder, name)?)
            };
            place().inspect_err(|_| _ = unstage())
        })
    }

    fn stage(&self, folder: BorrowedFd, path: &Path, node: &Node) -> io::Result<()> {
        match create_copy(&self.layer.upper, path, node, folder, STAGED.as_ref())? {
            Some(file) if self.flushes_each => file.sync_all(),
            _ => Ok(()),
        }
    }

    fn set_folder_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        let folder = self.layer.host.folder(path)?;
        set_mode(folder.as_fd(), fstat(&folder)?.st_mode & 0o7000 | mode)
    }

    fn flush(&self, folders: BTreeSet<&Path>) -> io::Result<()> {
        let top = File::open(path_of(self.layer.host.top()))?;
        if !self.flushes_each {
            return Ok(syncfs(&top)?);
        }
        // The others are gone, or not ours to read.
        let found = folders.iter().filter_map(|path| self.layer.host.folder(path).ok());
        found
            .filter_map(|folder| File::open(path_of(folder.as_fd())).ok())
            .chain([top])
            .try_for_each(|it| it.sync_all())
    }
}

/// The last look at a host's file before it goes. Removing another name of it has changed its ctime.
fn expect(folder: BorrowedFd, name: &OsStr, seen: Option<Node>) -> io::Result<()> {
    let found = Node::at(folder, name)?;
    let is_same = |(found, seen): (Node, Node)| Node { changed: seen.changed, ..found } == seen;
    if found == seen || found.zip(seen).is_some_and(is_same) {
        return Ok(());
    }
    Err(io::Error::other("it has just changed on the host"))
}

/// Root gives a new file to the owner of the file that it replaces, or of its folder.
fn set_owner(folder: BorrowedFd, name: &OsStr, like: &OsStr) -> Result<(), Errno> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let like = fstatat(folder, like, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    fchownat(folder, name, Some(like.st_uid.into()), Some(like.st_gid.into()), AtFlags::AT_SYMLINK_NOFOLLOW)
}
