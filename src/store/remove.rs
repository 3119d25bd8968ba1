//! Deletes a tree that a run made, however deep or locked.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, renameat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Folder;
use super::walk::{Visitor, WalkEntry, walk};

/// Deletes the folder at `path`, whose own entries must be ours and not a run's. Blocks.
pub fn remove_tree(path: &Path) -> nix::Result<()> {
    let top = Folder::open(path, None)?;
    loop {
        let mut remover = Remover { top: top.as_fd(), progressed: false };
        walk(top.as_fd(), &mut remover)?;
        match unlinkat(AT_FDCWD, path, UnlinkatFlags::RemoveDir) {
            Err(Errno::ENOTEMPTY) if remover.progressed => {}
            done => return done,
        }
    }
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
