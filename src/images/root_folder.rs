//! A folder that is being filled as a root file system. Every symlink in it is followed as if it were `/`.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use serde::{Deserialize, Serialize};

/// Of a manifest, a config or a list of accounts.
const MAX_DOCUMENT: u64 = 4 << 20;

pub struct RootFolder(OwnedFd);

/// A name in a folder that is open.
pub struct NameInRoot {
    folder: OwnedFd,
    name: OsString,
}

/// A change that makes an unpacked image fit for sandboxes.
#[derive(Serialize, Deserialize)]
pub enum ImageEdit {
    File(String),
    /// Unless the image has its own.
    DefaultFile(String),
    /// Only if the image has the folder that it goes in.
    Setting(String),
    /// A line of `/etc/passwd` or `/etc/group`, unless an account has its name or its id.
    Account(String),
    Symlink(String),
    Folder,
}

impl RootFolder {
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir(path)?;
        Ok(Self(File::open(path)?.into()))
    }

    fn open(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        loop {
            match openat2(&self.0, &Path::new("/").join(path), how) {
                // A rename or a mount anywhere on the host, while a `..` was followed.
                Err(Errno::EAGAIN) => {}
                opened => return opened,
            }
        }
    }

    fn folder(&self, path: &Path) -> nix::Result<OwnedFd> {
        self.open(path, OFlag::O_PATH | OFlag::O_DIRECTORY)
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.open(path.as_ref(), OFlag::O_PATH).is_ok()
    }

    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        Ok(self.open(path.as_ref(), OFlag::O_RDONLY)?.into())
    }

    pub fn document(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        if self.file(path)?.take(MAX_DOCUMENT + 1).read_to_end(&mut content)? as u64 > MAX_DOCUMENT {
            return Err(io::Error::other("it is larger than 4 MiB"));
        }
        Ok(content)
    }

    /// The names in a folder. Anything else has none.
    pub fn names(&self, path: &Path) -> io::Result<Vec<OsString>> {
        let Ok(folder) = self.folder(path) else { return Ok(Vec::new()) };
        fs::read_dir(path_of(&folder))?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// The place of `path`, whose folder must exist.
    pub fn find(&self, path: &Path) -> io::Result<NameInRoot> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        Ok(NameInRoot { folder: self.folder(folder)?, name: name.into() })
    }

    /// As [`Self::find`], but makes the folders on the way. Also returns how many those were.
    pub fn prepare(&self, path: &Path) -> io::Result<(NameInRoot, u64)> {
        let is_missing = |folder: &&Path| self.folder(folder).err() == Some(Errno::ENOENT);
        let missing: Vec<&Path> = path.ancestors().skip(1).take_while(is_missing).collect();
        for folder in missing.iter().rev() {
            fs::create_dir(self.find(folder)?.path()).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => io::Error::other("it lies behind a link that leaves the image"),
                _ => error,
            })?;
        }
        Ok((self.find(path)?, missing.len() as u64))
    }

    pub fn edit(&self, path: &Path, edit: &ImageEdit) -> io::Result<()> {
        let write = |content: &[u8]| self.prepare(path)?.0.create_file()?.write_all(content);
        match edit {
            ImageEdit::DefaultFile(_) if self.has(path) => Ok(()),
            ImageEdit::Setting(_) if self.find(path).is_err() => Ok(()),
            ImageEdit::File(text) | ImageEdit::DefaultFile(text) | ImageEdit::Setting(text) => {
                write(text.as_bytes())
            }
            ImageEdit::Account(line) => {
                let mut accounts = if self.has(path) { self.document(path)? } else { Vec::new() };
                let shares = |other: &str, field| other.split(':').nth(field) == line.split(':').nth(field);
                if String::from_utf8_lossy(&accounts).lines().any(|it| shares(it, 0) || shares(it, 2)) {
                    return Ok(());
                }
                if accounts.last().is_some_and(|last| *last != b'\n') {
                    accounts.push(b'\n');
                }
                write(&[&accounts, line.as_bytes(), b"\n"].concat())
            }
            ImageEdit::Symlink(target) => self.prepare(path)?.0.create_symlink(target.as_ref()),
            ImageEdit::Folder => self.prepare(path)?.0.create_folder(),
        }
    }
}

impl NameInRoot {
    /// Good while this lasts.
    pub fn path(&self) -> PathBuf {
        path_of(&self.folder).join(&self.name)
    }

    pub fn is_folder(&self) -> bool {
        self.path().symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    /// Removes whatever is there, and never what a symlink leads to.
    pub fn clear(&self) -> io::Result<()> {
        match fs::remove_file(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(self.path()),
            done => done,
        }
    }

    /// A new one, so that other hard links keep the old content.
    pub fn create_file(&self) -> io::Result<File> {
        self.clear()?;
        OpenOptions::new().write(true).create_new(true).open(self.path())
    }

    pub fn create_symlink(&self, target: &Path) -> io::Result<()> {
        self.clear()?;
        symlink(target, self.path())
    }

    /// A folder that is there already keeps its content.
    pub fn create_folder(&self) -> io::Result<()> {
        if self.is_folder() {
            return Ok(());
        }
        self.clear()?;
        fs::create_dir(self.path())
    }
}

fn path_of(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}
