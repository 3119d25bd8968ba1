//! One workspace: who is using it, and how full it is.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Changes, Folder, Usage, write_atomically};
use crate::error::{Context, Result};

/// Holds the workspace's last measured size.
pub(super) const USAGE: &str = "usage";

/// An empty file, whose modification time is that of the workspace's last use.
pub(super) const USED: &str = "used";

/// Uses that follow each other more closely are noted once.
pub(super) const NOTE_USE_EVERY: Duration = Duration::from_millis(200);

/// Holds the list of the workspace's packages.
pub const PACKAGE_RECORD: &str = "packages.json";

pub struct Workspace {
    files: PathBuf,
    pub(super) owner: Option<u32>,
    /// Its generation, which differs for each workspace that has had this name, as an inode number need not;
    /// and the inode of `files`, which an operator may have deleted by hand.
    pub identity: (u64, u64),
    pub changes: Changes,
    /// The last measurement, plus what the disk has lost during runs since.
    estimate: Mutex<Usage>,
    /// The bytes of uploads under way.
    pub(super) arriving: AtomicU64,
    measurement_due: AtomicBool,
    use_noted: Mutex<Option<Instant>>,
    removal: Mutex<CancellationToken>,
}

/// A workspace in use, which no engine can remove.
#[derive(Clone)]
pub struct Lease {
    workspace: Arc<Workspace>,
    /// Before the lock, so that the end of a use is noted while the workspace cannot expire.
    _use: Option<Arc<InUse>>,
    _lock: Arc<File>,
}

struct InUse(Arc<Workspace>);

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.note_use();
    }
}

impl Lease {
    pub(super) fn new(workspace: Arc<Workspace>, lock: File) -> Self {
        Self { workspace, _use: None, _lock: Arc::new(lock) }
    }

    /// Has this lease put off the workspace's expiry, which merely measuring it does not. The use is noted as it ends.
    pub fn counted_as_use(self) -> Self {
        Self { _use: Some(Arc::new(InUse(self.workspace.clone()))), ..self }
    }
}

impl std::ops::Deref for Lease {
    type Target = Arc<Workspace>;

    fn deref(&self) -> &Self::Target {
        &self.workspace
    }
}

impl Workspace {
    pub(super) fn new(
        files: PathBuf,
        owner: Option<u32>,
        identity: (u64, u64),
        saved: Option<Usage>,
    ) -> Self {
        Self {
            files,
            owner,
            identity,
            changes: Changes::default(),
            estimate: Mutex::new(saved.unwrap_or_default()),
            arriving: 0.into(),
            measurement_due: false.into(),
            use_noted: Mutex::default(),
            removal: Mutex::default(),
        }
    }

    pub fn files(&self) -> &Path {
        &self.files
    }

    /// The folder around `files`, which no run sees.
    pub fn home(&self) -> &Path {
        self.files.parent().expect("`files` is in a folder")
    }

    pub fn folder(&self) -> nix::Result<Folder> {
        Folder::open(&self.files, self.owner)
    }

    /// Fires when someone wants the workspace removed. A transfer that holds a lease must then give it up.
    pub fn removal(&self) -> CancellationToken {
        self.removal.lock().clone()
    }

    pub(super) fn end_transfers(&self) {
        std::mem::take(&mut *self.removal.lock()).cancel();
    }

    pub fn note_use(&self) {
        let mut noted = self.use_noted.lock();
        // On a full disk the file may not be made, and then the workspace does not expire.
        if noted.is_none_or(|time| time.elapsed() >= NOTE_USE_EVERY) && note_use(self.home()).is_ok() {
            *noted = Some(Instant::now());
        }
    }

    pub fn estimate(&self) -> Usage {
        *self.estimate.lock()
    }

    pub fn assume_growth(&self, growth: Usage) {
        let mut estimate = self.estimate.lock();
        *estimate = estimate.plus(growth);
    }

    /// Notes that it should be measured. False if that was already due.
    pub fn mark_changed(&self) -> bool {
        !self.measurement_due.swap(true, Ordering::Relaxed)
    }

    /// Walks the whole tree, so it blocks.
    pub fn measure(&self) -> Result<Usage> {
        self.measurement_due.store(false, Ordering::Relaxed);
        let usage = match Usage::of(&self.files) {
            // It was removed while the measurement was due.
            Err(Errno::ENOENT) => return Ok(Usage::default()),
            measured => measured.cannot(|| "measure the workspace")?,
        };
        *self.estimate.lock() = usage;
        let saved = self.home().join(USAGE);
        let text = serde_json::to_vec(&usage).expect("two numbers");
        // On a full disk the figure in memory still serves.
        if fs::read(&saved).ok().as_ref() != Some(&text)
            && let Err(error) = write_atomically(&saved, &text, false)
        {
            tracing::warn!(%error, "cannot save a workspace's size");
        }
        Ok(usage)
    }
}

/// Opening it with `O_TRUNC` sets its time.
pub(super) fn note_use(home: &Path) -> io::Result<()> {
    File::create(home.join(USED)).map(drop)
}
