//! Applies a tar stream to a root folder, by the rules of the OCI image specification's `layer.md`.
//!
//! Every file comes to belong to the one user that a sandbox has, who can read and write it. Devices, pipes, extended
//! attributes and the setuid and setgid bits are left out.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::{Archive, EntryType};

use super::root_folder::RootFolder;
use crate::error::{Error, Result};
use crate::policy::Size;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

/// Each entry counts as at least this much, which also bounds their number.
const BLOCK: u64 = 4096;

/// Counts what has been unpacked, whether or not a later layer deletes it.
pub struct SizeBudget {
    max: Size,
    pub used: u64,
}

impl SizeBudget {
    pub fn new(max: Size) -> Self {
        Self { max, used: 0 }
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        self.used = self.used.saturating_add(bytes.div_ceil(BLOCK).max(1).saturating_mul(BLOCK));
        if self.is_exceeded() { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
    }

    fn is_exceeded(&self) -> bool {
        self.used > self.max.0
    }

    fn refusal(&self) -> Error {
        Error::new(format!("it unpacks to more than {}", self.max))
            .hint("raise `max_image_size` in the config")
    }
}

/// Reads `stream` to its end, so that its checksums are checked. Returns whether it had the mark that ends a tar file.
pub fn apply_layer(stream: impl Read, root: &RootFolder, budget: &mut SizeBudget) -> Result<bool> {
    // Headers and padding take less than their entries count for.
    let mut archive = Archive::new(stream.take(budget.max.0.saturating_mul(2)));
    let mut layer = LayerWriter { root, budget, written: HashSet::new() };
    let applied = layer.add_all(&mut archive);
    let mut rest = archive.into_inner();
    // The tar reader stops after the first of the mark's two blocks, or at the end of the stream.
    let after = applied.and_then(|()| io::copy(&mut rest, &mut io::sink()).map_err(damaged));
    if budget.is_exceeded() || rest.limit() == 0 {
        return Err(budget.refusal());
    }
    Ok(after? > 0)
}

fn damaged(cause: io::Error) -> Error {
    Error::new(format!("it is damaged, or no tar file: {:.200}", cause.to_string()))
}

struct LayerWriter<'a> {
    root: &'a RootFolder,
    budget: &'a mut SizeBudget,
    /// This layer's own paths and their folders, which its whiteouts leave alone.
    written: HashSet<PathBuf>,
}

impl LayerWriter<'_> {
    fn add_all(&mut self, archive: &mut Archive<impl Read>) -> Result<()> {
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            self.add(&mut entry).map_err(|cause| {
                format!("cannot unpack `{:.200}`: {cause}", String::from_utf8_lossy(&entry.path_bytes()))
            })?;
        }
        Ok(())
    }

    fn add(&mut self, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        self.budget.spend(entry.size())?;
        let kind = entry.header().entry_type();
        let path = inside(&entry.path()?)?;
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        if name.as_bytes() == OPAQUE {
            self.note_written(folder);
            return self.remove_lower_within(folder);
        }
        if let Some(name) = name.as_bytes().strip_prefix(WHITEOUT) {
            if matches!(name, b"" | b"." | b"..") {
                return Err(io::Error::other("it is a whiteout of no file"));
            }
            return self.remove_lower(&folder.join(OsStr::from_bytes(name)));
        }
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }

        let (place, new_folders) = self.root.prepare(&path)?;
        self.budget.used += new_folders * BLOCK;
        self.note_written(&path);
        let mode = entry.header().mode().unwrap_or(0) & 0o777;
        let target = || entry.link_name()?.ok_or_else(|| io::Error::other("it is a link to nothing"));
        match kind {
            EntryType::Directory => {
                place.create_folder()?;
                fs::set_permissions(place.path(), Permissions::from_mode(mode | 0o700))
            }
            EntryType::Symlink => place.create_symlink(&target()?),
            EntryType::Link => {
                let original = inside(&target()?)?;
                // GNU tar writes that for a file that it was given twice.
                if original == path {
                    return Ok(());
                }
                place.clear()?;
                fs::hard_link(self.root.find(&original)?.path(), place.path())
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = place.create_file()?;
                if io::copy(entry, &mut file)? != entry.size() {
                    return Err(io::Error::other("the archive ends in the middle of it"));
                }
                file.set_permissions(Permissions::from_mode(mode | 0o600))?;
                // Python goes by the time of a source, to trust its bytecode.
                let seconds = entry.header().mtime().unwrap_or(0).min(u32::MAX.into());
                file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => place.clear(),
            _ => Err(io::Error::other("it is of an unknown type")),
        }
    }

    fn note_written(&mut self, path: &Path) {
        for part in path.ancestors() {
            if !self.written.insert(part.into()) {
                break;
            }
        }
    }

    /// Removes what earlier layers left at `path`.
    fn remove_lower(&self, path: &Path) -> io::Result<()> {
        let Ok(place) = self.root.find(path) else { return Ok(()) };
        match self.written.contains(path) {
            false => place.clear(),
            true if place.is_folder() => self.remove_lower_within(path),
            true => Ok(()),
        }
    }

    fn remove_lower_within(&self, folder: &Path) -> io::Result<()> {
        self.root.names(folder)?.iter().try_for_each(|name| self.remove_lower(&folder.join(name)))
    }
}

/// An entry's path, relative to the root.
fn inside(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("a path with `..` could leave the image"));
    }
    if path.as_os_str().len() >= libc::PATH_MAX as usize {
        return Err(nix::errno::Errno::ENAMETOOLONG.into());
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}
