//! Saved results that are kept in memory, for a caller that has no workspace to put them in.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// The oldest is first.
#[derive(Default)]
pub struct HeldFiles(Mutex<Vec<HeldFile>>);

pub struct HeldFile {
    pub caller: String,
    pub workspace: String,
    pub path: PathBuf,
    pub file: File,
    pub size: u64,
}

impl HeldFiles {
    /// Of the caller's earlier files, newest first, only those stay whose size still `fits`.
    pub fn add(&self, caller: &str, new: Vec<HeldFile>, mut fits: impl FnMut(u64) -> bool) {
        let mut all = self.0.lock();
        all.reverse();
        all.retain(|held| held.caller != caller || fits(held.size));
        all.reverse();
        all.extend(new);
    }

    pub fn remove(&self, paths: &[PathBuf]) {
        self.0.lock().retain(|held| !paths.contains(&held.path));
    }

    pub fn remove_workspace(&self, caller: &str, workspace: &str) {
        self.0.lock().retain(|held| held.caller != caller || held.workspace != workspace);
    }

    /// It is opened anew, so that it has a position of its own.
    pub fn open(&self, caller: &str, workspace: &str, path: &Path) -> Option<io::Result<File>> {
        let all = self.0.lock();
        let held = all
            .iter()
            .find(|held| held.caller == caller && held.workspace == workspace && held.path == path)?;
        Some(File::open(format!("/proc/self/fd/{}", held.file.as_raw_fd())))
    }
}
