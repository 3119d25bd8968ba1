//! Callers' persistent folders: who is using each, and how full it is.

use std::collections::HashMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashlink::LinkedHashMap;
use nix::errno::Errno;
use parking_lot::Mutex;

use super::damaged::{read_or_set_aside, set_aside};
use super::remove::remove_tree;
use super::{Changes, Folder, Store, Usage, make_private, write_atomically};
use crate::error::{Context, Error, Result};

/// Past this many known workspaces, those not in use are forgotten.
const MAX_KNOWN: usize = 4096;

/// Each takes an inotify instance, of which a user has 128.
const MAX_WATCHED: usize = 32;

/// The owner of workspaces that belong to no caller. Those that are not in use get deleted.
pub const NOBODY: &str = ".transient";

/// Holds the workspace's generation, and carries its `flock`. A run could lock `files` itself.
const LOCK: &str = "lock";

/// Holds the workspace's last measured size.
const USAGE: &str = "usage";

/// What a workspace takes beside its files.
const OVERHEAD: Usage = Usage { bytes: 16 << 10, inodes: 4 };

/// How often a lock is tried. One that is held only briefly is free again by then.
const MAX_LOCK_ATTEMPTS: usize = 100;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Workspaces {
    state: PathBuf,
    root: PathBuf,
    /// The payload's uid, when it is not ours.
    owner: Option<u32>,
    known: Mutex<HashMap<PathBuf, Arc<Workspace>>>,
    /// By address, which a `Weak` keeps from being reused. The most recently walked is last.
    watched: Mutex<LinkedHashMap<usize, Weak<Workspace>>>,
}

pub struct Workspace {
    files: PathBuf,
    owner: Option<u32>,
    /// Its generation, which differs for each workspace that has had this name, as an inode number need not;
    /// and the inode of `files`, which an operator may have deleted by hand.
    pub identity: (u64, u64),
    pub changes: Changes,
    /// The last measurement, plus what the disk has lost during runs since.
    estimate: Mutex<Usage>,
    /// The bytes of uploads under way.
    pub(super) arriving: AtomicU64,
    measurement_due: AtomicBool,
}

/// A workspace in use, which no engine can remove.
#[derive(Clone)]
pub struct Lease {
    workspace: Arc<Workspace>,
    _lock: Arc<File>,
}

impl std::ops::Deref for Lease {
    type Target = Arc<Workspace>;

    fn deref(&self) -> &Self::Target {
        &self.workspace
    }
}

/// A number that is unlikely ever to come again.
pub fn fresh_id() -> u64 {
    // Each RandomState has its own key.
    RandomState::new().hash_one(())
}

/// Callers' and workspaces' names must be plain.
impl Workspaces {
    pub fn new(store: &Store, owner: Option<u32>) -> Self {
        Self {
            state: store.root().into(),
            root: store.root().join("workspaces"),
            owner,
            known: Mutex::default(),
            watched: Mutex::default(),
        }
    }

    pub fn names(&self, caller: &str) -> Vec<String> {
        let entries = self.root.join(caller).read_dir().into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
    }

    /// The folder that holds a workspace's files and its records.
    pub fn folder(&self, caller: &str, name: &str) -> PathBuf {
        self.root.join(caller).join(name)
    }

    pub fn exists(&self, caller: &str, name: &str) -> bool {
        self.folder(caller, name).exists()
    }

    /// What a caller's workspaces took when each was last measured. Blocks.
    pub fn held_by(&self, caller: &str) -> Usage {
        let homes = super::entries(&self.root.join(caller));
        homes
            .map(|home| self.saved_usage(&home).unwrap_or_default().plus(OVERHEAD))
            .fold(Usage::default(), Usage::plus)
    }

    /// Sets aside the damaged records of a caller's workspaces. Blocks.
    pub fn check(&self, caller: &str) {
        for home in super::entries(&self.root.join(caller)) {
            self.saved_usage(&home);
        }
    }

    /// Without one, the next measurement tells.
    fn saved_usage(&self, home: &Path) -> Option<Usage> {
        read_or_set_aside(&self.state, &home.join(USAGE)).ok().flatten()
    }

    /// Opens a workspace, making it if it is new.
    pub async fn open(&self, caller: &str, name: &str) -> Result<Lease> {
        let home = self.folder(caller, name);
        let action = || format!("open workspace `{name}`");
        for _ in 0..MAX_LOCK_ATTEMPTS {
            match self.try_open(&home) {
                // It is being removed, and a new one can take its place in a moment.
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound) => {}
                opened => return opened.cannot(action),
            }
            tokio::time::sleep(PAUSE).await;
        }
        Err("it is being removed").cannot(action)
    }

    fn try_open(&self, home: &Path) -> io::Result<Lease> {
        let lock = match lock(home, File::try_lock_shared) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.make(home).and_then(|()| lock(home, File::try_lock_shared))
            }
            other => other,
        }?;
        let mut generation = [0; 8];
        // A power cut may have left it empty, and then no sandbox is parked for it either.
        lock.read_at(&mut generation, 0)?;
        let generation = u64::from_le_bytes(generation);
        let files = home.join("files");
        let identity = (generation, self.prepare(&files)?);

        let mut known = self.known.lock();
        if known.len() > MAX_KNOWN {
            known.retain(|_, workspace| Arc::strong_count(workspace) > 1);
        }
        if known.get(&files).is_some_and(|workspace| workspace.identity != identity) {
            known.remove(&files);
        }
        let workspace = known.entry(files).or_insert_with_key(|files| {
            let saved = self.saved_usage(home);
            Arc::new(Workspace {
                files: files.clone(),
                owner: self.owner,
                identity,
                changes: Changes::default(),
                estimate: Mutex::new(saved.unwrap_or_default()),
                arriving: 0.into(),
                measurement_due: false.into(),
            })
        });
        Ok(Lease { workspace: workspace.clone(), _lock: Arc::new(lock) })
    }

    /// Also makes the folder for removals, which must work on a full disk.
    fn make(&self, home: &Path) -> io::Result<()> {
        make_private(&self.root.join(NOBODY))?;
        make_private(home)?;
        make_lock(home).inspect_err(|_| drop(fs::remove_dir(home)))
    }

    /// Returns the folder's inode.
    fn prepare(&self, files: &Path) -> io::Result<u64> {
        let metadata = match files.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                make_private(files).and_then(|()| files.symlink_metadata())
            }
            Ok(found) if found.is_file() => set_aside(&self.state, files, "it is not a folder")
                .and_then(|_| make_private(files))
                .and_then(|()| files.symlink_metadata()),
            other => other,
        }?;
        if self.owner.is_some_and(|owner| owner != metadata.uid()) {
            chown(files, self.owner, self.owner)?;
        }
        // A run may have locked its own folder, in which the next could not start.
        if metadata.mode() & 0o700 != 0o700 {
            fs::set_permissions(files, Permissions::from_mode(0o700))?;
        }
        Ok(metadata.ino())
    }

    /// Notes that a workspace is watched, and ends the watch on the one that was walked longest ago.
    pub fn keep_watching(&self, workspace: &Arc<Workspace>) {
        let mut watched = self.watched.lock();
        watched.retain(|_, other| other.strong_count() > 0);
        watched.insert(Arc::as_ptr(workspace).addr(), Arc::downgrade(workspace));
        if watched.len() > MAX_WATCHED
            && let Some(oldest) = watched.pop_front().and_then(|(_, oldest)| oldest.upgrade())
        {
            oldest.changes.unwatch();
        }
    }

    /// Deletes a workspace with all that is kept beside its files. Blocks.
    pub fn remove(&self, caller: &str, name: &str) -> Result<()> {
        let home = self.folder(caller, name);
        let action = || format!("remove workspace `{name}`");
        let mut discarded = self.discard(&home);
        for _ in 0..MAX_LOCK_ATTEMPTS {
            if !discarded.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                break;
            }
            std::thread::sleep(PAUSE);
            discarded = self.discard(&home);
        }
        match discarded.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::NotFound) => Err(Error::new(format!("there is no workspace `{name}`"))),
            Err(ErrorKind::WouldBlock) => Err(Error::new(format!("cannot {}: it is in use", action()))
                .hint("wait for its runs and copies to end, and close its sessions")),
            _ => discarded.and_then(|()| self.sweep()).cannot(action),
        }
    }

    /// Deletes all of a caller's workspaces. Blocks.
    pub fn remove_all(&self, caller: &str) -> Result<()> {
        self.names(caller).iter().try_for_each(|name| self.remove(caller, name))?;
        // There may never have been one.
        let _ = fs::remove_dir(self.root.join(caller));
        Ok(())
    }

    /// Takes a workspace out of use in one step, so that a crash cannot leave half of one.
    fn discard(&self, home: &Path) -> io::Result<()> {
        if !home.join(LOCK).exists() {
            make_lock(home)?;
        }
        let _lock = lock(home, File::try_lock)?;
        let bin = self.root.join(NOBODY);
        make_private(&bin)?;
        fs::rename(home, bin.join(format!("removed-{:016x}", fresh_id())))?;
        self.known.lock().remove(&home.join("files"));
        Ok(())
    }

    /// Deletes the workspaces that are nobody's and not in use, also those that a killed engine left. Blocks.
    pub fn sweep(&self) -> io::Result<()> {
        let bin = self.root.join(NOBODY);
        let turn = File::open(&bin)?;
        turn.lock()?;
        for name in self.names(NOBODY).iter().filter(|name| !name.starts_with("removed-")) {
            // One that is in use stays.
            let _ = self.discard(&bin.join(name));
        }
        let removed = self.names(NOBODY).into_iter().filter(|name| name.starts_with("removed-"));
        Ok(removed.map(|name| remove_tree(&bin.join(name))).fold(Ok(()), Result::and)?)
    }
}

fn make_lock(home: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(home)?;
    file.write_all(&fresh_id().to_le_bytes())?;
    match file.persist_noclobber(home.join(LOCK)) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

/// Fails with `WouldBlock` if the lock is taken, or if the workspace was removed before we had it.
fn lock(home: &Path, take: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let path = home.join(LOCK);
    let file = File::open(&path)?;
    take(&file)?;
    if path.metadata()?.ino() == file.metadata()?.ino() {
        Ok(file)
    } else {
        Err(ErrorKind::WouldBlock.into())
    }
}

impl Workspace {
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
