//! The environment that an install adds to. Every function here blocks.
//!
//! The installer gets only the records of its packages, which is all that it reads. Their files are linked in
//! afterwards, but for those of the packages whose records it has removed or replaced.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::folders::read_regular;
use super::links;
use crate::languages::InstallRecords;

/// Where an installer sees the environment that it extends.
pub const BASE: &str = "/sandbox/packages/base";

const MAX_FILE_LIST: u64 = 64 << 20;

pub struct BaseEnvironment {
    /// To be shown read-only at [`BASE`].
    pub environment: Environment,
    pub(super) records: &'static dyn InstallRecords,
}

impl BaseEnvironment {
    /// Readies the folder `name` of `staging` for the installer.
    pub(super) fn lend(&self, name: &str, staging: &Path, owner: Option<u32>) -> io::Result<()> {
        let [from, to, inside] = self.places(name, staging);
        for (record, _) in self.records_in(&from)? {
            links::lend(&from.join(&record), &to.join(&record), &inside.join(&record), owner)?;
        }
        Ok(())
    }

    /// Adds what the installer has kept to what it wrote there.
    pub(super) fn complete(&self, name: &str, staging: &Path, owner: Option<u32>) -> io::Result<()> {
        let [from, to, inside] = self.places(name, staging);
        let mut left_out = HashSet::new();
        for (record, list) in self.records_in(&from)? {
            let is_kept = to.join(&list).read_link().is_ok_and(|link| link == inside.join(&list));
            if !is_kept && from.join(&list).is_file() {
                let text = read_regular(&from.join(&list), MAX_FILE_LIST)?;
                left_out.extend(self.records.files_in(&String::from_utf8_lossy(&text)));
            }
            links::settle(&from.join(&record), &to.join(&record), &inside.join(&record))?;
            left_out.insert(record);
        }
        let is_left_out = |file: &Path| {
            left_out.contains(file) || self.records.source_of(file).is_some_and(|it| left_out.contains(&it))
        };
        links::fill(&from, &to, owner, &is_left_out)
    }

    /// The folder `name` here, in `staging`, and as the installer sees the first.
    fn places(&self, name: &str, staging: &Path) -> [PathBuf; 3] {
        [&self.environment.folder, staging, Path::new(BASE)].map(|top| top.join(name))
    }

    /// Each with its list of files.
    fn records_in(&self, folder: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
        let mut found = Vec::new();
        for entry in folder.read_dir()? {
            let entry = entry?;
            let record = PathBuf::from(entry.file_name());
            if let Some(list) = self.records.list_in(&record)
                && entry.file_type()?.is_dir()
            {
                found.push((record, list));
            }
        }
        Ok(found)
    }
}
