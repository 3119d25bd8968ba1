//! Reads the database's file past SQLite.
//!
//! Closing any descriptor of a file drops all the POSIX locks that the process holds on it, SQLite's among them. So
//! the engines of a process share one descriptor, which stays open until the last of them has closed its connection.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

static OPEN: Mutex<Vec<Weak<RawFile>>> = Mutex::new(Vec::new());

pub struct RawFile {
    file: File,
    identity: (u64, u64),
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl RawFile {
    pub fn open(path: &Path) -> io::Result<Arc<Self>> {
        let mut open = OPEN.lock();
        open.retain(|other| other.strong_count() > 0);
        if let Some(shared) = open.iter().filter_map(Weak::upgrade).find(|other| other.is_at(path)) {
            return Ok(shared);
        }
        let file = File::open(path)?;
        let new = Arc::new(Self { identity: identity(&file.metadata()?), file });
        open.push(Arc::downgrade(&new));
        Ok(new)
    }

    pub fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| identity(&found) == self.identity)
    }

    pub fn starts_with(&self, prefix: &[u8]) -> io::Result<bool> {
        let mut start = vec![0; prefix.len()];
        let count = self.file.read_at(&mut start, 0)?;
        Ok(start[..count] == *prefix)
    }
}
