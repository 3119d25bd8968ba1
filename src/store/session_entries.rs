//! Describes, moves and removes a session's files, and writes them in place, with the session's own rights.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, listxattr};

use super::folder::regular;
use super::session_tree::{PAGE_TIMEOUT, SessionTree, is_in_memory, is_in_proc, unless_refused};
use super::walk::path_of;
use super::{Allowance, NoRoom};
use crate::paths::normalize;

const MAX_ENTRIES: usize = 50_000;

/// Of the names of a file's attributes together, and of each value.
const MAX_ATTRIBUTE_BYTES: usize = 4096;

/// Extended attributes, by their names without a common prefix.
pub type Attributes = BTreeMap<String, String>;

pub struct EntryFacts {
    pub path: PathBuf,
    /// Of a symlink itself.
    pub metadata: Metadata,
    /// It belongs to the session's user.
    pub is_own: bool,
    /// Where a symlink leads, and what is there.
    pub target: Option<(PathBuf, Option<Metadata>)>,
    pub attributes: Attributes,
}

/// A file that is written in place. Its methods block.
pub struct EntryWriter {
    file: File,
    written: u64,
    allowance: Allowance,
    is_in_memory: bool,
}

impl SessionTree {
    /// With the attributes whose names start with `prefix`.
    pub fn describe(&self, path: &Path, prefix: &str) -> io::Result<EntryFacts> {
        let found = self.open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
        let metadata = found.metadata()?;
        let is_own = metadata.uid() == self.fs.owner();
        let mut facts =
            EntryFacts { path: path.into(), metadata, is_own, target: None, attributes: Attributes::new() };
        if is_in_proc(&found)? {
            return Ok(facts);
        }
        if facts.metadata.is_symlink() {
            let target = self.follow_symlinks(path).map_or_else(|_| path.into(), |target| normalize(&target));
            let there = unless_refused(self.open(path, OFlag::O_PATH))?;
            facts.target = Some((target, there.map(|there| there.metadata()).transpose()?));
            return Ok(facts);
        }
        let names = attribute_names(&found, prefix);
        // Only a file that the session can read gives up its values.
        if !names.is_empty()
            && let Ok(file) = self.open(path, OFlag::O_RDONLY | OFlag::O_NOFOLLOW)
        {
            let mut value = [0; MAX_ATTRIBUTE_BYTES];
            for name in names {
                if let Ok(length) = fgetxattr(&file, &name, &mut value[..]) {
                    let text = String::from_utf8_lossy(&value[..length]);
                    facts.attributes.insert(name[prefix.len()..].into(), text.into());
                }
            }
        }
        Ok(facts)
    }

    /// All that is beneath `top`, down to `depth` levels, with each folder before what it holds.
    pub fn describe_beneath(&self, top: &Path, depth: usize, prefix: &str) -> io::Result<Vec<EntryFacts>> {
        let deadline = Instant::now() + PAGE_TIMEOUT;
        let mut entries = Vec::new();
        let mut pending = Vec::from_iter(self.names(top)?.iter().rev().map(|name| (top.join(name), 1)));
        while let Some((path, level)) = pending.pop() {
            if Instant::now() > deadline {
                return Err(io::Error::new(ErrorKind::TimedOut, "the session answers too slowly"));
            }
            let Some(facts) = unless_refused(self.describe(&path, prefix))? else { continue };
            if facts.metadata.is_dir() && level < depth {
                let names = self.names(&path).or_else(|error| match error.kind() {
                    ErrorKind::InvalidInput => Err(error),
                    _ => Ok(Vec::new()),
                })?;
                pending.extend(names.iter().rev().map(|name| (path.join(name), level + 1)));
            }
            entries.push(facts);
            if entries.len() + pending.len() > MAX_ENTRIES {
                return Err(too_many_entries());
            }
        }
        Ok(entries)
    }

    pub fn open_folder(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)
    }

    /// The names in a folder, each with what it is.
    pub fn children(&self, folder: &Path) -> io::Result<Vec<(OsString, Metadata)>> {
        let describe = |name: OsString| {
            let found = self.open(&folder.join(&name), OFlag::O_PATH | OFlag::O_NOFOLLOW).ok()?;
            Some((name, found.metadata().ok()?))
        };
        Ok(self.names(folder)?.into_iter().filter_map(describe).collect())
    }

    /// In order.
    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::from_fd(self.open_folder(folder)?.into())? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                names.push(name.to_owned());
            }
            if names.len() > MAX_ENTRIES {
                return Err(too_many_entries());
            }
        }
        names.sort();
        Ok(names)
    }

    /// Makes a folder, and those above it. False if it was there.
    pub fn make_folder(&self, path: &Path) -> io::Result<bool> {
        let (nearest, missing) = self.nearest_existing(path)?;
        if !nearest.metadata()?.is_dir() {
            return Err(Errno::ENOTDIR.into());
        }
        self.make_folders(path, missing).map(|()| missing > 0)
    }

    /// Makes the folders above `to`.
    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.open(from, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
        self.make_folder(to.parent().ok_or(Errno::EISDIR)?)?;
        self.fs.rename(from, to)
    }

    /// Makes or empties a file, and makes its folders. Its attributes with this `prefix` become the given ones.
    pub fn create(
        &self,
        path: &Path,
        (prefix, attributes): (&str, &Attributes),
        allowance: Allowance,
    ) -> io::Result<EntryWriter> {
        let (nearest, missing) = self.nearest_existing(path)?;
        if missing == 0 {
            regular(nearest.metadata()?)?;
        }
        self.make_folders(path.parent().ok_or(Errno::EISDIR)?, missing.saturating_sub(1))?;
        let file = File::from(self.fs.open(
            path,
            OFlag::O_WRONLY | OFlag::O_CREAT,
            Mode::S_IRUSR | Mode::S_IWUSR,
        )?);
        if missing > 0 {
            file.set_permissions(Permissions::from_mode(0o644))?;
        }
        for name in attribute_names(&file, prefix) {
            fremovexattr(&file, &name)?;
        }
        for (name, value) in attributes {
            fsetxattr(&file, format!("{prefix}{name}"), value.as_bytes(), XattrFlags::empty())?;
        }
        if missing == 0 {
            file.set_len(0)?;
        }
        Ok(EntryWriter { is_in_memory: is_in_memory(&file)?, file, written: 0, allowance })
    }
}

impl Write for EntryWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written + bytes.len() as u64 > self.allowance.limit.bytes {
            return Err(io::Error::other(NoRoom::FileSize));
        }
        if !self.is_in_memory {
            self.allowance.check_floor(&path_of(self.file.as_fd()), bytes.len() as u64)?;
        }
        let count = self.file.write(bytes).map_err(|error| match error.kind() {
            ErrorKind::StorageFull if self.is_in_memory => io::Error::other(NoRoom::Temporary),
            _ => error,
        })?;
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// None where the file system has no attributes.
fn attribute_names(file: &File, prefix: &str) -> Vec<String> {
    let mut list = [0; MAX_ATTRIBUTE_BYTES];
    let length = listxattr(path_of(file.as_fd()), &mut list[..]).unwrap_or(0);
    let names = list[..length].split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
    names.filter(|name| name.starts_with(prefix)).map(String::from).collect()
}

fn too_many_entries() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, format!("it has more than {MAX_ENTRIES} entries"))
}
