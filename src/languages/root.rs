//! Where a program is, in the root file system that a run sees: the host's, or an image's.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::{Mode, fstat};

/// The folders of a run's `PATH` that follow our own, unless an image names others.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";

#[derive(Debug, Clone, PartialEq)]
pub struct SystemRoot {
    /// On the host.
    folder: PathBuf,
    search: String,
    image: Option<String>,
}

impl SystemRoot {
    pub fn host() -> Self {
        Self { folder: "/".into(), search: SYSTEM_PATH.into(), image: None }
    }

    /// `search` is the image's `PATH`, if it sets one.
    pub fn of_image(name: &str, folder: PathBuf, search: Option<&str>) -> Self {
        Self { folder, search: search.unwrap_or(SYSTEM_PATH).into(), image: Some(name.into()) }
    }

    /// The image's name, or `None` for the host.
    pub fn image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    /// Its folder on the host, which differs between any two roots.
    pub fn id(&self) -> &Path {
        &self.folder
    }

    /// The path by which a run starts `program`, which is a name on its `PATH` or an absolute path.
    pub fn find(&self, program: &str) -> Option<PathBuf> {
        let folders = self.search.split(':').filter(|folder| folder.starts_with('/'));
        folders.map(|folder| Path::new(folder).join(program)).find(|path| self.is_program(path))
    }

    fn is_program(&self, path: &Path) -> bool {
        let file = self.open(path).and_then(fstat);
        file.is_ok_and(|file| file.st_mode & libc::S_IFMT == libc::S_IFREG && file.st_mode & 0o111 != 0)
    }

    /// No symlink leads out of the root.
    fn open(&self, path: &Path) -> nix::Result<OwnedFd> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let root = open(&self.folder, flags, Mode::empty())?;
        loop {
            match openat2(&root, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT)) {
                // A rename or a mount anywhere on the host, while a `..` was followed.
                Err(nix::errno::Errno::EAGAIN) => {}
                opened => return opened,
            }
        }
    }
}
