//! Callers' persistent folders: making, opening and deleting them.

use std::collections::HashMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use hashlink::LinkedHashMap;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use parking_lot::Mutex;

use super::damaged::{read_or_set_aside, set_aside};
use super::remove::remove_tree;
use super::workspace::{Lease, NOTE_USE_EVERY, USAGE, USED, Workspace, note_use};
use super::{Store, Usage, make_private};
use crate::error::{self, Context, Error, Result};

/// Past this many known workspaces, those not in use are forgotten.
const MAX_KNOWN: usize = 4096;

/// Each takes an inotify instance, of which a user has 128.
const MAX_WATCHED: usize = 32;

/// The owner of workspaces that belong to no caller. Those that are not in use get deleted.
pub const NOBODY: &str = ".transient";

/// Holds the workspace's generation, and carries its `flock`. A run could lock `files` itself.
const LOCK: &str = "lock";

/// What a workspace takes beside its files.
const OVERHEAD: Usage = Usage { bytes: 16 << 10, inodes: 5 };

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

    /// Every caller's name, with each of its workspaces'. Blocks.
    pub fn all(&self) -> Vec<(String, String)> {
        let mut all = Vec::new();
        for caller in self.names("").into_iter().filter(|caller| caller != NOBODY) {
            all.extend(self.names(&caller).into_iter().map(|name| (caller.clone(), name)));
        }
        all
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
        self.open_patiently(caller, name, true).await
    }

    pub async fn open_existing(&self, caller: &str, name: &str) -> Result<Lease> {
        self.open_patiently(caller, name, false).await
    }

    async fn open_patiently(&self, caller: &str, name: &str, may_make: bool) -> Result<Lease> {
        let home = self.folder(caller, name);
        let action = || format!("open workspace `{name}`");
        for _ in 0..MAX_LOCK_ATTEMPTS {
            if !may_make && !home.exists() {
                return Err(no_such_workspace(name));
            }
            match self.try_open(&home, may_make) {
                // It is being removed, and a new one can take its place in a moment.
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound) => {}
                opened => return opened.cannot(action),
            }
            tokio::time::sleep(PAUSE).await;
        }
        Err("it is being removed").cannot(action)
    }

    fn try_open(&self, home: &Path, may_make: bool) -> io::Result<Lease> {
        let lock = match lock(home, File::try_lock_shared) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if may_make { self.make(home) } else { make_lock(home) }?;
                lock(home, File::try_lock_shared)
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
            Arc::new(Workspace::new(files.clone(), self.owner, identity, self.saved_usage(home)))
        });
        Ok(Lease::new(workspace.clone(), lock))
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

    /// An empty workspace that is nobody's until it is [published](Self::publish), and that a sweep takes otherwise.
    pub async fn open_draft(&self) -> Result<Lease> {
        self.open(NOBODY, &format!("draft-{:016x}", fresh_id())).await
    }

    /// Makes a draft a caller's workspace, in one step.
    pub fn publish(&self, draft: Lease, caller: &str, name: &str) -> Result<()> {
        draft.note_use();
        let home = self.folder(caller, name);
        match renameat2(AT_FDCWD, draft.home(), AT_FDCWD, &home, RenameFlags::RENAME_NOREPLACE) {
            Err(Errno::EEXIST) => return Err(name_taken(name)),
            renamed => renamed.cannot(|| format!("make workspace `{name}`"))?,
        }
        self.known.lock().remove(draft.files());
        Ok(())
    }

    /// Fails if the caller has a workspace of this name.
    pub fn check_free(&self, caller: &str, name: &str) -> Result<()> {
        if self.exists(caller, name) { Err(name_taken(name)) } else { Ok(()) }
    }

    /// `None` for a workspace that has not been used since this was first recorded.
    pub fn last_used(&self, caller: &str, name: &str) -> Option<SystemTime> {
        self.folder(caller, name).join(USED).metadata().and_then(|file| file.modified()).ok()
    }

    /// Deletes the workspace if it has not been used for `idle`, and says whether it did. Blocks.
    pub fn expire(&self, caller: &str, name: &str, idle: Duration) -> io::Result<bool> {
        let home = self.folder(caller, name);
        if self.last_used(caller, name).is_none() {
            return note_use(&home).map(|()| false);
        }
        let is_idle = || {
            let unused_for = self.last_used(caller, name).and_then(|time| time.elapsed().ok());
            unused_for.is_some_and(|time| time > idle + NOTE_USE_EVERY)
        };
        if !is_idle() {
            return Ok(false);
        }
        match self.discard_if(&home, is_idle) {
            // Its user would note that when it ends, but may be killed first.
            Err(error) if error.kind() == ErrorKind::WouldBlock => note_use(&home).map(|()| false),
            Ok(true) => self.sweep().map(|()| true),
            other => other,
        }
    }

    /// Deletes a workspace that has neither files nor packages, unless it is in use. Blocks.
    #[cfg(feature = "http")]
    pub fn remove_if_empty(&self, caller: &str, name: &str) {
        let home = self.folder(caller, name);
        let is_empty = || {
            let has_no_files = home.join("files").read_dir().is_ok_and(|mut files| files.next().is_none());
            has_no_files && !home.join(super::PACKAGE_RECORD).exists()
        };
        if self.discard_if(&home, is_empty).unwrap_or(false) {
            // The next sweep tries again.
            let _ = self.sweep();
        }
    }

    /// Deletes a workspace with all that is kept beside its files, and ends this engine's transfers of them. Blocks.
    pub fn remove(&self, caller: &str, name: &str) -> Result<()> {
        let home = self.folder(caller, name);
        let action = || format!("remove workspace `{name}`");
        let mut discarded = self.discard(&home);
        for _ in 0..MAX_LOCK_ATTEMPTS {
            if !discarded.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                break;
            }
            if let Some(workspace) = self.known.lock().get(&home.join("files")) {
                workspace.end_transfers();
            }
            std::thread::sleep(PAUSE);
            discarded = self.discard(&home);
        }
        match discarded.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::NotFound) => Err(no_such_workspace(name)),
            Err(ErrorKind::WouldBlock) => Err(Error::new(format!("cannot {}: it is in use", action()))
                .hint("wait for its runs and installs to end; if another engine has sessions in it, close its sessions there")
                .or_kind(error::ErrorKind::Conflict)),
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

    fn discard(&self, home: &Path) -> io::Result<()> {
        self.discard_if(home, || true).map(drop)
    }

    /// Takes a workspace out of use in one step, so that a crash cannot leave half of one. `is_due` is asked while
    /// nothing else can use it.
    fn discard_if(&self, home: &Path, is_due: impl FnOnce() -> bool) -> io::Result<bool> {
        if !home.join(LOCK).exists() {
            make_lock(home)?;
        }
        let _lock = lock(home, File::try_lock)?;
        if !is_due() {
            return Ok(false);
        }
        let bin = self.root.join(NOBODY);
        make_private(&bin)?;
        fs::rename(home, bin.join(format!("removed-{:016x}", fresh_id())))?;
        self.known.lock().remove(&home.join("files"));
        Ok(true)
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

fn no_such_workspace(name: &str) -> Error {
    Error::new(format!("there is no workspace `{name}`")).or_kind(error::ErrorKind::NotFound)
}

fn name_taken(name: &str) -> Error {
    Error::new(format!("there is a workspace `{name}` already"))
        .hint("choose another name, or delete that workspace first")
        .or_kind(error::ErrorKind::Conflict)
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
