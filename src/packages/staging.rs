//! A folder of the cache that is not, or not yet, an environment: an installer's output, or a session's packages.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::base::BaseEnvironment;
use super::environment::Environment;
use super::folders::{Trash, hand_over, new_folder, read_regular, remove};
use super::links;
use super::lock::Lock;
use crate::languages::{InstallRecords, Manager, Requirement};
use crate::store::Usage;

const MAX_LOCK_FILE: u64 = 8 << 20;

/// Removed when dropped, unless it was published. If we die first, a trim removes it.
pub struct Staging {
    pub folder: PathBuf,
    /// The environment that it started from.
    pub base: Option<BaseEnvironment>,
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

    /// Starts it from `environment`. Blocks.
    pub fn extend(
        &mut self,
        environment: Environment,
        records: &'static dyn InstallRecords,
    ) -> io::Result<()> {
        let base = BaseEnvironment { environment, records };
        self.folders.iter().try_for_each(|name| base.lend(name, &self.folder, self.owner))?;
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
        self.folders.iter().try_for_each(|name| base.complete(name, &self.folder, self.owner))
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
        io::read_to_string(&*read_regular(&self.folder.join(name), MAX_LOCK_FILE)?)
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
