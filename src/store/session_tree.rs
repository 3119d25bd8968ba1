//! Reads, lists and replaces files anywhere in a session, with the session's own rights.
//!
//! Only the session resolves a name. We use each descriptor that it opens as it is, and open nothing through one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, readlinkat};
use nix::sys::stat::{Mode, fstat};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, PROC_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use super::folder::regular;
use super::generated::is_generated;
use super::listing::MAX_PAGE_BYTES;
use super::walk::path_of;
use super::{
    Allowance, FileKind, FileStamp, Lease, NoRoom, Page, Precondition, Scope, Usage, fresh_id, lock_folder,
};
use crate::sandbox::SessionFs;

/// As in the kernel.
const MAX_SYMLINKS: usize = 40;

/// The session's code can slow down each answer, and a page takes hundreds.
pub(super) const PAGE_TIMEOUT: Duration = Duration::from_secs(20);

/// All its methods block, and take absolute paths inside the sandbox.
pub struct SessionTree {
    pub fs: SessionFs,
    /// Unless the policy keeps none.
    pub workspace: Option<Lease>,
    /// Where the session sees it.
    pub workspace_at: &'static Path,
}

/// The paths that a listing has still to visit.
#[derive(Default)]
struct Unvisited {
    paths: BTreeSet<PathBuf>,
    /// The least of those that there was no room for. The page must end before it.
    dropped: Option<PathBuf>,
}

/// A file that a write replaces.
struct Replaced {
    metadata: Metadata,
    /// `None` for a program that is running, which only a rename can replace.
    writer: Option<File>,
}

impl SessionTree {
    /// Opens a regular file to read it.
    pub fn read(&self, path: &Path) -> io::Result<File> {
        // Found first without being opened, which a FIFO's other end would notice.
        regular(self.open(path, OFlag::O_PATH)?.metadata()?)?;
        let file = self.open(path, OFlag::O_RDONLY)?;
        regular(file.metadata()?).map(|_| file)
    }

    /// At most `most` entries beneath the folder `top`, starting at the path `from`.
    pub fn list(&self, top: &Path, scope: Scope, from: &Path, most: usize) -> io::Result<Page> {
        let deadline = Instant::now() + PAGE_TIMEOUT;
        let mut page = Page::default();
        let mut bytes = 0;
        // Paths sort by their parts, so taking the least each time walks the tree depth first.
        let mut pending = Unvisited::default();
        self.add_children(top, Path::new(""), from, most, &mut pending)?;
        while let Some(path) = pending.paths.pop_first() {
            if pending.dropped.as_ref().is_some_and(|dropped| path > *dropped) {
                break;
            }
            let is_listed = *path >= *from;
            if is_listed && (page.entries.len() >= most || bytes > MAX_PAGE_BYTES) {
                return Ok(Page { next: Some(path), ..page });
            }
            if Instant::now() > deadline {
                return Err(io::Error::new(ErrorKind::TimedOut, "the session answers too slowly"));
            }
            let Some(found) = unless_refused(self.open(&top.join(&path), OFlag::O_PATH | OFlag::O_NOFOLLOW))?
            else {
                continue;
            };
            let metadata = found.metadata()?;
            if metadata.is_dir() && scope == Scope::Own && is_generated(&path, found.as_fd(), ".".as_ref()) {
                page.unopened.insert(path.clone());
            } else if metadata.is_dir() && scope != Scope::Children && !is_in_proc(&found)? {
                unless_refused(self.add_children(top, &path, from, most, &mut pending))?;
            }
            if is_listed {
                bytes += path.as_os_str().len();
                page.entries.insert(path, (FileKind::of(metadata.mode()), metadata.len()));
            }
        }
        Ok(Page { next: pending.dropped, ..page })
    }

    fn add_children(
        &self,
        top: &Path,
        folder: &Path,
        from: &Path,
        most: usize,
        Unvisited { paths: pending, dropped }: &mut Unvisited,
    ) -> io::Result<()> {
        let opened = self.open(&top.join(folder), OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        for entry in Dir::from_fd(opened.into())? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let path = folder.join(name);
            if name != "." && name != ".." && (*path >= *from || from.starts_with(&path)) {
                pending.insert(path);
            }
            if pending.len() > most + 1 {
                *dropped = pending.pop_last().into_iter().chain(dropped.take()).min();
            }
        }
        Ok(())
    }

    /// Makes or replaces a file, and its folders. A symlink is followed. False if the precondition does not hold.
    pub fn write(
        &self,
        path: &Path,
        content: &[u8],
        precondition: Option<Precondition>,
        allowance: Allowance,
    ) -> io::Result<bool> {
        let path = self.follow_symlinks(path)?;
        let folder = path.parent().filter(|_| path.file_name().is_some()).ok_or(Errno::EISDIR)?;
        let (nearest, missing) = self.nearest_existing(&path)?;
        let old = if missing == 0 { Some(regular(nearest.metadata()?)?) } else { None };
        let freed = old.as_ref().filter(|old| old.nlink() == 1).map_or(0, |old| old.blocks() * 512);
        let growth = Usage { bytes: (content.len() as u64).saturating_sub(freed), inodes: missing as u64 };
        let workspace = self.workspace_of(&nearest)?;
        if let Some(workspace) = workspace {
            allowance.check_growth(workspace, growth)?;
        } else if content.len() as u64 > allowance.limit.bytes {
            return Err(io::Error::other(NoRoom::FileSize));
        }
        let is_in_memory = is_in_memory(&nearest)?;
        if workspace.is_some() || !is_in_memory {
            allowance.check_floor(&path_of(nearest.as_fd()), content.len() as u64)?;
        }

        let write = || {
            let old = old.map(|metadata| self.open_to_replace(&path, metadata)).transpose()?;
            self.make_folders(folder, missing.saturating_sub(1))?;
            self.put(&path, content, old, precondition)
        };
        let written = write().map_err(|error| match error.kind() {
            ErrorKind::StorageFull if is_in_memory && workspace.is_none() => {
                io::Error::other(NoRoom::Temporary)
            }
            _ => error,
        })?;
        if let Some((workspace, file)) = workspace.zip(written.as_ref()) {
            workspace.changes.exclude(&fstat(file)?);
            workspace.assume_growth(growth);
        }
        Ok(written.is_some())
    }

    /// A rename would also replace a file that the session may not write.
    fn open_to_replace(&self, path: &Path, metadata: Metadata) -> io::Result<Replaced> {
        match self.open(path, OFlag::O_WRONLY | OFlag::O_NOFOLLOW) {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                Ok(Replaced { metadata, writer: None })
            }
            opened => Ok(Replaced { metadata, writer: Some(opened?) }),
        }
    }

    /// By a rename if that can be done, and else in place. Returns the file, unless the precondition does not hold.
    fn put(
        &self,
        path: &Path,
        content: &[u8],
        old: Option<Replaced>,
        precondition: Option<Precondition>,
    ) -> io::Result<Option<File>> {
        let draft = self.draft(path, content, old.as_ref().map(|old| &old.metadata));
        // No write from outside the session may come between the check and ours.
        let _turn = self.workspace.as_ref().map(|workspace| lock_folder(workspace.home())).transpose()?;
        if let Some(holds) = precondition {
            let now =
                unless_refused(self.open(path, OFlag::O_PATH))?.map(|file| file.metadata()).transpose()?;
            if !holds(now.as_ref().map(FileStamp::of)) {
                return Ok(None);
            }
        }
        match (draft.and_then(|draft| draft.rename(path)), old.and_then(|old| old.writer)) {
            // The file is a view of its own, or is another user's, or its folder cannot be written.
            (Err(error), Some(writer)) if forbids_rename(&error) => {
                overwrite(&writer, content).map(|()| Some(writer))
            }
            (renamed, _) => renamed.map(Some),
        }
    }

    fn draft(&self, path: &Path, content: &[u8], old: Option<&Metadata>) -> io::Result<FileDraft<'_>> {
        let path = path.with_file_name(format!(".sandboxd-{:016x}", fresh_id()));
        let mode = Mode::from_bits_truncate(if old.is_some() { 0o600 } else { 0o644 });
        let file = self.fs.open(&path, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, mode)?.into();
        let draft = FileDraft { fs: &self.fs, path: Some(path), file };
        (&draft.file).write_all(content)?;
        if let Some(old) = old {
            let new = draft.file.metadata()?;
            if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
                return Err(Errno::EPERM.into());
            }
            draft.file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
            // A power cut must not leave an empty file where a good one was.
            draft.file.sync_data()?;
        }
        Ok(draft)
    }

    /// Where a write to `path` lands.
    pub(super) fn follow_symlinks(&self, path: &Path) -> io::Result<PathBuf> {
        let mut path = path.to_owned();
        for _ in 0..MAX_SYMLINKS {
            let found = match self.open(&path, OFlag::O_PATH | OFlag::O_NOFOLLOW) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(path),
                opened => opened?,
            };
            // Its links would be read with our rights.
            if is_in_proc(&found)? {
                return Err(io::Error::other("it is in /proc, which only the session's code can write"));
            }
            if !found.metadata()?.is_symlink() {
                return Ok(path);
            }
            path.pop();
            path.push(readlinkat(&found, "")?);
        }
        Err(Errno::ELOOP.into())
    }

    /// What is at `path`, or else at the nearest folder above it, and how many parts that leaves missing.
    pub(super) fn nearest_existing(&self, path: &Path) -> io::Result<(File, usize)> {
        for (missing, above) in path.ancestors().enumerate() {
            match self.open(above, OFlag::O_PATH) {
                // Where it leads is not known until the folders before it exist.
                Err(error) if error.kind() == ErrorKind::NotFound && above.file_name().is_some() => {}
                opened => return Ok((opened?, missing)),
            }
        }
        Err(Errno::ENOENT.into())
    }

    /// Makes `folder`, and those above it up to `count` in all.
    pub(super) fn make_folders(&self, folder: &Path, count: usize) -> io::Result<()> {
        for folder in Vec::from_iter(folder.ancestors().take(count)).into_iter().rev() {
            match self.fs.mkdir(folder, Mode::from_bits_truncate(0o755)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// The workspace, if `found` is in it, by whichever path it was reached.
    fn workspace_of(&self, found: &File) -> io::Result<Option<&Lease>> {
        let Some(workspace) = &self.workspace else { return Ok(None) };
        // The kernel gives the path as the session sees it.
        let is_inside = path_of(found.as_fd()).read_link()?.starts_with(self.workspace_at);
        Ok(is_inside.then_some(workspace))
    }

    pub(super) fn open(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        self.fs.open(path, flags, Mode::empty()).map(File::from)
    }
}

/// A new file beside the one that it is to replace. It is deleted if it is dropped first.
struct FileDraft<'a> {
    fs: &'a SessionFs,
    path: Option<PathBuf>,
    file: File,
}

impl FileDraft<'_> {
    fn rename(mut self, to: &Path) -> io::Result<File> {
        let file = self.file.try_clone()?;
        self.fs.rename(self.path.as_ref().expect("it is renamed once"), to)?;
        self.path = None;
        Ok(file)
    }
}

impl Drop for FileDraft<'_> {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            // The session may have ended, or removed it.
            let _ = self.fs.unlink(path);
        }
    }
}

fn forbids_rename(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy
    )
}

/// The part that makes the file longer goes first, so that a full disk leaves the old content.
fn overwrite(file: &File, content: &[u8]) -> io::Result<()> {
    let old_size = regular(file.metadata()?)?.len();
    let (head, tail) = content.split_at(content.len().min(old_size as usize));
    if let Err(error) = file.write_all_at(tail, old_size) {
        return file.set_len(old_size).and(Err(error));
    }
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64)
}

/// An overlay keeps its writes in the session's memory too.
pub(super) fn is_in_memory(found: &File) -> io::Result<bool> {
    Ok([TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC].contains(&fstatfs(found)?.filesystem_type()))
}

pub(super) fn is_in_proc(found: &File) -> io::Result<bool> {
    Ok(fstatfs(found)?.filesystem_type() == PROC_SUPER_MAGIC)
}

/// `None` if the kernel refused the session's call. It is still an error if the session gave no answer.
pub(super) fn unless_refused<T>(done: io::Result<T>) -> io::Result<Option<T>> {
    match done {
        Err(error) if error.raw_os_error().is_some() => Ok(None),
        other => other.map(Some),
    }
}
