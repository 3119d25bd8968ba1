//! What an environment was published with, and whether it still has that. Every function here blocks.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::environment::UNSYNCED;
use crate::store::{Usage, write_atomically};

const RECORD: &str = "contents.json";

#[derive(Default, Serialize, Deserialize)]
struct FolderTotals {
    /// Folders and links count too.
    files: u64,
    bytes: u64,
    /// Noted so that a trim need not walk the whole cache. Older records lack it.
    bytes_on_disk: Option<u64>,
}

impl FolderTotals {
    fn of(environment: &Path) -> io::Result<Self> {
        let mut contents = Self::default();
        let mut blocks = 0;
        let mut seen = HashSet::new();
        let mut folders = vec![environment.to_owned()];
        while let Some(folder) = folders.pop() {
            let is_top = folder == environment;
            for entry in folder.read_dir()? {
                let entry = entry?;
                if is_top && [RECORD, UNSYNCED].iter().any(|ours| entry.file_name() == *ours) {
                    continue;
                }
                let file = entry.metadata()?;
                contents.files += 1;
                if seen.insert(file.ino()) {
                    blocks += file.blocks();
                }
                if file.is_dir() {
                    folders.push(entry.path());
                } else {
                    contents.bytes = contents.bytes.saturating_add(file.len());
                }
            }
        }
        Ok(Self { bytes_on_disk: Some(blocks * 512), ..contents })
    }
}

pub fn record(environment: &Path) -> io::Result<()> {
    write_atomically(&environment.join(RECORD), &serde_json::to_vec(&FolderTotals::of(environment)?)?, false)
}

pub fn bytes_on_disk(environment: &Path) -> u64 {
    let record = fs::read(environment.join(RECORD)).unwrap_or_default();
    let noted = serde_json::from_slice::<FolderTotals>(&record).ok().and_then(|totals| totals.bytes_on_disk);
    noted.unwrap_or_else(|| Usage::of(environment).map_or(0, |usage| usage.bytes))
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
    ((found.files, found.bytes) != (expected.files, expected.bytes)).then(|| {
        format!(
            "it has {} files of {} bytes, and was installed with {} of {}",
            found.files, found.bytes, expected.files, expected.bytes
        )
    })
}
