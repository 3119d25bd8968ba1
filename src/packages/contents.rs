//! Tells whether an environment still has the files that it was published with. Every function here blocks.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::environment::UNSYNCED;
use crate::store::write_atomically;

const RECORD: &str = "contents.json";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct FolderTotals {
    /// Folders and links count too.
    files: u64,
    bytes: u64,
}

impl FolderTotals {
    fn of(environment: &Path) -> io::Result<Self> {
        let ours = [RECORD, UNSYNCED].map(|name| environment.join(name));
        let mut contents = Self::default();
        let mut folders = vec![environment.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir()? {
                let entry = entry?;
                if ours.contains(&entry.path()) {
                    continue;
                }
                contents.files += 1;
                if entry.file_type()?.is_dir() {
                    folders.push(entry.path());
                } else {
                    contents.bytes = contents.bytes.saturating_add(entry.metadata()?.len());
                }
            }
        }
        Ok(contents)
    }
}

pub fn record(environment: &Path) -> io::Result<()> {
    write_atomically(&environment.join(RECORD), &serde_json::to_vec(&FolderTotals::of(environment)?)?, false)
}

/// How the environment differs from its record. One that has none, or cannot be read just now, passes.
pub fn check(environment: &Path) -> Option<String> {
    let record = match fs::read(environment.join(RECORD)) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Some("it is not a folder".into()),
        record => record.ok()?,
    };
    let expected: FolderTotals = match serde_json::from_slice(&record) {
        Ok(expected) => expected,
        Err(error) => return Some(format!("{RECORD}: {error}")),
    };
    let found = FolderTotals::of(environment).ok()?;
    (found != expected).then(|| {
        format!(
            "it has {} files of {} bytes, and was installed with {} of {}",
            found.files, found.bytes, expected.files, expected.bytes
        )
    })
}
