//! Reads and replaces files beneath a folder whose content a run controls.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, renameat};
use nix::sys::stat::{Mode, mkdirat};

use super::walk::path_of;

/// The kernel gives up on a symlink's `..` when anything on the host is renamed meanwhile.
const MAX_ATTEMPTS: usize = 16;

/// Every path given to it is relative, and is resolved without leaving it.
pub struct Folder {
    fd: OwnedFd,
    /// Whom new files belong to, if not to us.
    owner: Option<u32>,
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Folder {
    /// `path` must hold no symlink.
    pub fn open(path: &Path, owner: Option<u32>) -> nix::Result<Self> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        Ok(Self { fd: openat2(AT_FDCWD, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?, owner })
    }

    pub fn subfolder(&self, path: &Path) -> io::Result<Self> {
        Ok(Self { fd: self.find(path, OFlag::O_DIRECTORY)?.into(), owner: self.owner })
    }

    /// Opens a regular file to read it.
    pub fn read(&self, path: &Path) -> io::Result<File> {
        // Found first without being opened, which a FIFO's other end would notice.
        let found = self.find(path, OFlag::empty())?;
        regular(found.metadata()?)?;
        // A run's lease on the file would otherwise hold us up.
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(found.as_fd()))
    }

    /// The regular file that a write to `path` would replace, if any.
    pub fn replaced(&self, path: &Path) -> io::Result<Option<Metadata>> {
        match self.find(path, OFlag::O_NOFOLLOW) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => regular(found?.metadata()?).map(Some),
        }
    }

    /// How many of the folders on the way to `path` do not exist yet.
    pub fn missing_parents(&self, path: &Path) -> usize {
        path.ancestors().skip(1).take_while(|folder| self.subfolder(folder).is_err()).count()
    }

    /// Renames `file`, which is at `staged` on the same file system, to `path`, making its folders.
    /// It gets the mode of the file that it replaces, or else `mode`.
    pub fn put(&self, file: &File, staged: &Path, path: &Path, mode: u32) -> io::Result<()> {
        let replaced = self.replaced(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        let mode = replaced.as_ref().map_or(mode, MetadataExt::mode);
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
        if self.owner.is_some() {
            fchown(file, self.owner, self.owner)?;
        }
        // A power cut must not leave an empty file where a good one was.
        if replaced.is_some() {
            file.sync_data()?;
        }
        Ok(renameat(AT_FDCWD, staged, self.make_folders(parent)?, name)?)
    }

    fn make_folders(&self, path: &Path) -> io::Result<Self> {
        let mut folder = self.subfolder(Path::new(""))?;
        let mut so_far = PathBuf::new();
        for name in path {
            let made = match mkdirat(&folder, name, Mode::from_bits_truncate(0o755)) {
                Err(Errno::EEXIST) => false,
                other => other.map(|()| true)?,
            };
            so_far.push(name);
            folder = self.subfolder(&so_far)?;
            if made && self.owner.is_some() {
                chown(path_of(folder.as_fd()), self.owner, self.owner)?;
            }
        }
        Ok(folder)
    }

    fn find(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        let path = if path.as_os_str().as_bytes().is_empty() { Path::new(".") } else { path };
        let how = OpenHow::new()
            .flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let mut attempts = std::iter::repeat_with(|| openat2(&self.fd, path, how)).take(MAX_ATTEMPTS);
        match attempts.find(|opened| !matches!(opened, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN)) {
            Err(Errno::EXDEV) => Err(io::Error::other("a symlink on the way is absolute or leads outside")),
            opened => Ok(opened?.into()),
        }
    }
}

fn regular(found: Metadata) -> io::Result<Metadata> {
    let (kind, what) = match found.mode() & libc::S_IFMT {
        libc::S_IFREG => return Ok(found),
        libc::S_IFDIR => (ErrorKind::IsADirectory, "a folder"),
        libc::S_IFLNK => (ErrorKind::InvalidInput, "a symlink"),
        libc::S_IFIFO => (ErrorKind::InvalidInput, "a FIFO"),
        _ => (ErrorKind::InvalidInput, "a socket or device"),
    };
    Err(io::Error::new(kind, format!("it is {what}, not a regular file")))
}
