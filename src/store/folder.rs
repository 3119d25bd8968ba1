//! Reads and replaces files beneath a folder whose content a run controls.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlinkat, renameat};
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

/// Differs once a file is written or replaced, as far as the clock's ticks can tell. No run can set a ctime.
#[derive(Clone, Copy, PartialEq)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl FileStamp {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), size: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl std::fmt::Display for FileStamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { inode, size, changed: (seconds, nanoseconds) } = self;
        write!(f, "{inode:x}-{size:x}-{seconds:x}-{nanoseconds:x}")
    }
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

    /// Readies `file` to be placed at `path`. It gets the mode of the file that it replaces, or else `mode`.
    pub fn prepare(&self, file: &File, path: &Path, mode: u32) -> io::Result<()> {
        let replaced = self.replaced(path)?;
        let mode = replaced.as_ref().map_or(mode, MetadataExt::mode);
        file.set_permissions(Permissions::from_mode(mode & 0o777))?;
        if self.owner.is_some() {
            fchown(file, self.owner, self.owner)?;
        }
        // A power cut must not leave an empty file where a good one was.
        if replaced.is_some() {
            file.sync_data()?;
        }
        Ok(())
    }

    /// Renames `staged`, which is on the same file system, to `path`, making its folders.
    pub fn place(&self, staged: &Path, path: &Path) -> io::Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        Ok(renameat(AT_FDCWD, staged, self.make_folders(parent)?, name)?)
    }

    /// Makes a symlink, in place of any other symlink or file at `path`. `staging` is on the same file system.
    pub fn put_symlink(&self, target: &Path, path: &Path, staging: &Path) -> io::Result<()> {
        let staged = tempfile::Builder::new().make_in(staging, |name| symlink(target, name))?;
        if self.owner.is_some() {
            lchown(staged.path(), self.owner, self.owner)?;
        }
        self.place(staged.path(), path)
    }

    pub fn read_symlink(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(readlinkat(self.find(path, OFlag::O_NOFOLLOW)?, "")?.into())
    }

    pub fn make_folders(&self, path: &Path) -> io::Result<Self> {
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

    pub(super) fn find(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        let path = if path.as_os_str().as_bytes().is_empty() { Path::new(".") } else { path };
        let how = OpenHow::new()
            .flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let mut attempts = std::iter::repeat_with(|| openat2(&self.fd, path, how)).take(MAX_ATTEMPTS);
        match attempts.find(|opened| !matches!(opened, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN)) {
            Err(Errno::EXDEV) => Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "a symlink on the way is absolute or leads outside",
            )),
            opened => Ok(opened?.into()),
        }
    }
}

pub(super) fn regular(found: Metadata) -> io::Result<Metadata> {
    let (kind, what) = match found.mode() & libc::S_IFMT {
        libc::S_IFREG => return Ok(found),
        libc::S_IFDIR => (ErrorKind::IsADirectory, "a folder"),
        libc::S_IFLNK => (ErrorKind::InvalidInput, "a symlink"),
        libc::S_IFIFO => (ErrorKind::InvalidInput, "a FIFO"),
        _ => (ErrorKind::InvalidInput, "a socket or device"),
    };
    Err(io::Error::new(kind, format!("it is {what}, not a regular file")))
}
