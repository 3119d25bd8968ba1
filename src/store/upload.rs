//! A file on its way into a workspace. It has no name until it is whole, so an interruption leaves nothing.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use nix::fcntl::{AT_FDCWD, AtFlags};

use super::walk::path_of;
use super::{Allowance, FileStamp, Lease, Usage, lock_folder};

/// Whether a write may go ahead, given the file that it would replace.
pub type Precondition = Box<dyn Fn(Option<FileStamp>) -> bool + Send>;

/// All its methods block. One that lacks room fails as its [`Allowance`] does.
pub struct Upload {
    pub workspace: Lease,
    pub path: PathBuf,
    pub size: u64,
    pub precondition: Option<Precondition>,
    file: File,
    allowance: Allowance,
    /// What the file that it replaces takes.
    freed: u64,
    new_inodes: u64,
}

impl Upload {
    /// Fails at once if there is no room for the `announced` size.
    pub fn begin(workspace: Lease, path: &Path, allowance: Allowance, announced: u64) -> io::Result<Self> {
        let folder = workspace.folder()?;
        let replaced = folder.replaced(path)?;
        let new_inodes = if replaced.is_some() { 0 } else { 1 + folder.missing_parents(path) as u64 };
        let freed = replaced.filter(|file| file.nlink() == 1).map_or(0, |file| file.blocks() * 512);
        let file =
            File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(workspace.home())?;
        let path = path.into();
        let upload =
            Self { workspace, path, size: 0, precondition: None, file, allowance, freed, new_inodes };
        upload.check_room(announced)?;
        allowance.check_floor(upload.workspace.home(), announced)?;
        Ok(upload)
    }

    /// Puts the file in place, with `mode` if it is new. `None` if the precondition does not hold.
    pub fn commit(&self, mode: u32) -> io::Result<Option<FileStamp>> {
        self.check_room(0)?;
        let home = self.workspace.home();
        // Only a rename can replace a file, so it first gets a name where no run can see it.
        let source = path_of(self.file.as_fd());
        let link = |name: &Path| {
            Ok(nix::unistd::linkat(AT_FDCWD, &source, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
        };
        let staged = tempfile::Builder::new().make_in(home, link)?;
        let folder = self.workspace.folder()?;
        folder.prepare(&self.file, &self.path, mode)?;

        // No engine's write may come between the check and the rename.
        let turn = lock_folder(home)?;
        let replaced = folder.replaced(&self.path)?;
        if self.precondition.as_ref().is_some_and(|holds| !holds(replaced.as_ref().map(FileStamp::of))) {
            return Ok(None);
        }
        folder.place(staged.path(), &self.path)?;
        drop(turn);

        let stat = nix::sys::stat::fstat(&self.file)?;
        self.workspace.changes.exclude(&stat);
        let bytes = (stat.st_blocks as u64 * 512).saturating_sub(self.freed);
        self.workspace.assume_growth(Usage { bytes, inodes: self.new_inodes });
        Ok(Some(FileStamp::of(&self.file.metadata()?)))
    }

    fn check_room(&self, to_come: u64) -> io::Result<()> {
        let arriving = self.workspace.arriving.load(Ordering::Relaxed).saturating_add(to_come);
        let growth = Usage { bytes: arriving.saturating_sub(self.freed), inodes: self.new_inodes };
        self.allowance.check_growth(&self.workspace, growth)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    /// Writes all the pieces. One large write costs the kernel less than several small ones.
    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        let count = pieces.iter().map(|piece| piece.len() as u64).sum();
        self.size += count;
        self.workspace.arriving.fetch_add(count, Ordering::Relaxed);
        self.check_room(0)?;
        self.allowance.check_floor(self.workspace.home(), count)?;
        let mut rest = &mut pieces.to_vec()[..];
        IoSlice::advance_slices(&mut rest, 0);
        while !rest.is_empty() {
            let written = self.file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(count as usize)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.workspace.arriving.fetch_sub(self.size, Ordering::Relaxed);
    }
}
