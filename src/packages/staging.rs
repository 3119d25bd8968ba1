//! A folder of the cache that is not, or not yet, an environment: an installer's output, or a session's packages.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::folders::{Trash, hand_over, new_folder, remove};
use super::links;
use super::lock::Lock;
use crate::languages::{Manager, Requirement};
use crate::store::Usage;

/// Where an installer sees the environment that it extends.
pub const BASE: &str = "/sandbox/packages/base";

const MAX_LOCK_FILE: u64 = 8 << 20;

/// Removed when dropped, unless it was published. If we die first, a trim removes it.
pub struct Staging {
    pub folder: PathBuf,
    /// The environment that it started from, to be shown read-only at [`BASE`].
    pub base: Option<Environment>,
    /// Those that hold the packages.
    folders: Vec<String>,
    owner: Option<u32>,
    _in_use: File,
}

impl Staging {
    pub(super) fn new(root: &Path, folders: &[String], owner: Option<u32>) -> io::Result<Self> {
        let (folder, held) = new_folder(root)?;
        for path in folders.iter().map(|name| folder.join(name)).chain([folder.clone()]) {
            fs::create_dir_all(&path)?;
            path.ancestors()
                .take_while(|part| part.starts_with(&folder))
                .try_for_each(|part| hand_over(part, owner))?;
        }
        Ok(Self { folder, base: None, folders: folders.into(), owner, _in_use: held })
    }

    /// Starts it from `base`. Blocks.
    pub fn extend(&mut self, base: Environment) -> io::Result<()> {
        for name in &self.folders {
            let from = base.folder.join(name);
            let to = self.folder.join(name);
            links::lend(&from, &to, &Path::new(BASE).join(name), self.owner)?;
        }
        self.base = Some(base);
        Ok(())
    }

    /// Makes its folder `name` hold what `from` does. Blocks.
    pub fn mirror(&self, name: &str, from: &Path) -> io::Result<()> {
        links::mirror(from, &self.folder.join(name), self.owner)
    }

    /// Completes what an installer left, after checking it: a build's own code may have changed it. Blocks.
    pub(super) fn finish(&self) -> io::Result<()> {
        hand_over(&self.folder, self.owner)?;
        let work = self.folder.join("work");
        if work.symlink_metadata().is_ok_and(|file| file.is_dir()) {
            remove(&work)?;
        }
        // These become the sources of mounts.
        let mut paths = self.folders.iter().map(|name| self.folder.join(name));
        let is_replaced = paths.any(|path| path.canonicalize().ok() != Some(path));
        if is_replaced || Usage::of(&self.folder)?.inodes == u64::MAX {
            return Err(io::Error::other("the installer left a damaged environment"));
        }
        let Some(base) = &self.base else { return Ok(()) };
        self.folders.iter().try_for_each(|name| {
            links::settle(&base.folder.join(name), &self.folder.join(name), &Path::new(BASE).join(name))
        })
    }

    /// Completes `asked` with what the installer says that it did.
    pub fn read_lock(&self, manager: Manager, mut asked: Lock) -> io::Result<Lock> {
        for line in self.read("installed")?.lines().filter(|line| !line.is_empty()) {
            asked.installed.push(Requirement::parse(manager, line, None).map_err(io::Error::other)?);
        }
        asked.installed.sort();
        asked.installed.dedup();
        for name in manager.lock_files() {
            asked.files.insert((*name).into(), self.read(name)?);
        }
        Ok(asked)
    }

    fn read(&self, name: &str) -> io::Result<String> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(self.folder.join(name))?;
        match file.metadata()? {
            regular if regular.is_file() && regular.len() <= MAX_LOCK_FILE => {
                io::read_to_string(file.take(MAX_LOCK_FILE))
            }
            _ => Err(io::Error::other(format!(
                "`{name}` is not a regular file of at most {} MiB",
                MAX_LOCK_FILE >> 20
            ))),
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // A trim removes whatever this leaves.
        if let Ok(trash) = Trash::take(&self.folder) {
            let _ = std::thread::Builder::new().spawn(move || trash.remove());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_file_is_8_mib() {
        let root = tempfile::tempdir().unwrap();
        let staging = Staging::new(root.path(), &[], None).unwrap();
        let read = |size| {
            File::create(staging.folder.join("go.sum")).unwrap().set_len(size).unwrap();
            staging.read("go.sum").map(|text| text.len()).map_err(|error| error.to_string())
        };
        assert_eq!(read(8 << 20), Ok(8 << 20));
        assert_eq!(read((8 << 20) + 1), Err("`go.sum` is not a regular file of at most 8 MiB".into()));
    }
}
