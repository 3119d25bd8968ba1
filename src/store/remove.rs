//! Deletes a tree that a run made, however deep or locked.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, renameat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Folder;
use super::walk::{Visitor, WalkEntry, walk};

/// Each pass reaches deeper into a tree. Only a run that keeps filling it needs more.
const MAX_PASSES: usize = 1 << 16;

/// Deletes the folder at `path`, whose own entries must be ours and not a run's. Blocks.
pub fn remove_tree(path: &Path) -> nix::Result<()> {
    remove_folder(&Folder::open(path, None)?, || unlinkat(AT_FDCWD, path, UnlinkatFlags::RemoveDir))
}

#[cfg(feature = "http")]
impl Folder {
    /// Deletes what is at `path`, and never what a symlink there leads to. A folder must be empty, unless `recursive`.
    pub fn remove(&self, path: &Path, recursive: bool) -> std::io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EBUSY)?;
        let parent = self.subfolder(parent)?;
        match unlinkat(&parent, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => {}
            done => return Ok(done?),
        }
        let unlink = || unlinkat(&parent, name, UnlinkatFlags::RemoveDir);
        if !recursive {
            return Ok(unlink()?);
        }
        let flags = nix::fcntl::OFlag::O_DIRECTORY | nix::fcntl::OFlag::O_NOFOLLOW;
        Ok(remove_folder(&parent.find(name.as_ref(), flags)?, unlink)?)
    }
}

/// Empties `top` until it can be unlinked.
fn remove_folder(top: &impl AsFd, unlink: impl Fn() -> nix::Result<()>) -> nix::Result<()> {
    for _ in 0..MAX_PASSES {
        let mut remover = Remover { top: top.as_fd(), progressed: false };
        walk(top.as_fd(), &mut remover)?;
        match unlink() {
            Err(Errno::ENOTEMPTY) if remover.progressed => {}
            done => return done,
        }
    }
    Err(Errno::ENOTEMPTY)
}

struct Remover<'a> {
    top: BorrowedFd<'a>,
    progressed: bool,
}

impl Remover<'_> {
    fn unlink(&mut self, found: &WalkEntry, how: UnlinkatFlags) -> nix::Result<()> {
        unlinkat(found.folder, found.name, how).inspect(|()| self.progressed = true)
    }
}

impl Visitor for Remover<'_> {
    const NEEDS: u32 = 0o700;

    fn visit(&mut self, found: &WalkEntry) -> nix::Result<bool> {
        match self.unlink(found, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => Ok(true),
            done => done.map(|()| false),
        }
    }

    fn leave(&mut self, found: &WalkEntry) -> nix::Result<()> {
        match self.unlink(found, UnlinkatFlags::RemoveDir) {
            // The next pass tries again.
            Err(Errno::ENOTEMPTY) => Ok(()),
            done => done,
        }
    }

    /// Moves it to the top, where the next pass can reach further into it.
    fn too_deep(&mut self, found: &WalkEntry) -> nix::Result<()> {
        renameat(found.folder, found.name, self.top, &*format!("deep-{}", found.stat()?.st_ino))
    }
}
