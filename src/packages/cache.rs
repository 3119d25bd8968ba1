//! The shared, read-only environments.
//!
//! ```text
//! MANAGER-KEY/      an environment; whoever uses it holds a shared flock on it, and deletion needs the exclusive one
//! .staging-*/       one being built, likewise held; it is published by a rename
//! answers/REQUEST   the lock that a request came to, so that asking again needs no network
//! users/NAME/CALLER an empty file for each caller that has installed the environment NAME
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::contents;
use super::environment::{Environment, UNSYNCED, unless_missing};
use super::eviction::{Cached, evict};
use super::folders::{STAGING, remove};
use super::lock::{Lock, hash};
use super::staging::Staging;
use crate::languages::{Manager, Runtime};
use crate::store::{make_private, write_atomically};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// An environment's time of last use is kept to this precision.
const TOUCH_AFTER: Duration = Duration::from_secs(60);

/// An answer is only a short cut, and those that outlive their environments must not pile up.
const MAX_ANSWERS: usize = 4096;

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    /// The payload's uid, when it is not ours.
    owner: Option<u32>,
}

/// A file or folder that cannot be used, and why.
pub struct Damage {
    pub path: PathBuf,
    pub cause: String,
}

impl Cache {
    pub fn new(cache_dir: &Path, owner: Option<u32>) -> Self {
        Self { root: cache_dir.join("packages"), owner }
    }

    fn folder(&self, manager: Manager, runtime: &Runtime, lock: &Lock) -> PathBuf {
        let built_for = (!manager.is_portable()).then(|| runtime.fingerprint());
        self.root.join(format!("{manager}-{}", hash(&(lock.digest(), built_for))))
    }

    pub fn get(&self, manager: Manager, runtime: &Runtime, lock: &Arc<Lock>) -> Option<Environment> {
        let folder = self.folder(manager, runtime, lock);
        let held = File::open(&folder).ok()?;
        held.try_lock_shared().ok()?;
        // A trim may have removed it between the two.
        let metadata = held
            .metadata()
            .ok()
            .filter(|ours| ours.is_dir() && folder.metadata().is_ok_and(|named| named.ino() == ours.ino()))?;
        if is_torn(&folder) || lacking_folder(&folder, manager, runtime).is_some() {
            return None;
        }
        if metadata.modified().is_ok_and(|used| used.elapsed().is_ok_and(|idle| idle > TOUCH_AFTER)) {
            // It only orders the trimming.
            let _ = held.set_modified(SystemTime::now());
        }
        Some(Environment { folder, lock: lock.clone(), in_use: held, inode: metadata.ino() })
    }

    /// What is wrong with the environment of `lock`, if it is in the cache. Looks at every file, so it blocks.
    pub fn damage(&self, manager: Manager, runtime: &Runtime, lock: &Lock) -> Option<Damage> {
        let folder = self.folder(manager, runtime, lock);
        damage_of(&folder, |folder| {
            let lacking =
                lacking_folder(folder, manager, runtime).map(|name| format!("it has no folder {name}"));
            lacking.or_else(|| contents::check(folder))
        })
    }

    /// Every damaged environment and answer. Blocks.
    pub fn all_damage(&self) -> io::Result<Vec<Damage>> {
        let environments =
            self.sweep("")?.into_iter().filter_map(|folder| damage_of(&folder, contents::check));
        Ok(environments.chain(self.answers("").filter_map(|file| read_answer(&file).err())).collect())
    }

    /// Counts the environment towards this caller's share of the cache.
    pub fn add_user(&self, environment: &Environment, caller: &str) -> io::Result<()> {
        let users = self.users_folder(&environment.folder);
        make_private(&users)?;
        File::create(users.join(caller)).map(drop)
    }

    fn users_folder(&self, environment: &Path) -> PathBuf {
        self.root.join("users").join(environment.file_name().unwrap_or_default())
    }

    /// A `request` starts with its manager's name and a dash.
    pub fn answer(&self, request: &str) -> Result<Option<Arc<Lock>>, Damage> {
        read_answer(&self.root.join("answers").join(request))
    }

    pub fn remember(&self, request: &str, lock: &Lock) -> io::Result<()> {
        make_private(&self.root.join("answers"))?;
        write_atomically(&self.root.join("answers").join(request), &serde_json::to_vec(lock)?, false)
    }

    /// The file on which all who want `request` take turns. A few requests share each.
    pub fn turnstile(&self, request: &str) -> PathBuf {
        self.root.join("turns").join(&request[request.len() - 3..])
    }

    /// A new folder, with these empty `folders`, that the payload's user may write.
    pub fn stage(&self, folders: &[String]) -> io::Result<Staging> {
        make_private(&self.root)?;
        // No trim may see it before it is held.
        let no_trim = File::open(&self.root)?;
        no_trim.lock_shared()?;
        Staging::new(&self.root, folders, self.owner)
    }

    /// Makes what an installer left an environment, which is yet to be synced. Blocks.
    pub fn publish(
        &self,
        staging: &Staging,
        manager: Manager,
        runtime: &Runtime,
        lock: &Arc<Lock>,
    ) -> io::Result<Environment> {
        staging.finish()?;
        contents::record(&staging.folder)?;
        write_atomically(&staging.folder.join(UNSYNCED), &fs::read(BOOT_ID)?, true)?;
        File::open(&staging.folder)?.sync_all()?;

        let folder = self.folder(manager, runtime, lock);
        if is_torn(&folder) {
            remove_unless_held(&folder)?;
        }
        match fs::rename(&staging.folder, folder) {
            // Another request came to the same environment.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            renamed => renamed?,
        }
        // The staging's own hold has kept any trim off until now.
        self.get(manager, runtime, lock).ok_or_else(|| io::Error::other("the cache was cleared meanwhile"))
    }

    /// Removes what crashes left, then unused environments until the rest fit in `max_bytes`. Blocks.
    pub fn trim(&self, max_bytes: u64) -> io::Result<()> {
        let describe = |(rank, folder): (usize, PathBuf)| {
            let users = self.users_folder(&folder).read_dir().into_iter().flatten().flatten();
            let mut users: Vec<String> = users.map(|user| user.file_name().display().to_string()).collect();
            // The preloads have a share of their own.
            if users.is_empty() {
                users.push(String::new());
            }
            let bytes = contents::bytes_on_disk(&folder);
            // However large the latest is, a call is about to use it.
            Cached { folder, bytes, users, must_stay: rank == 0 }
        };
        let cached = self.sweep("")?.into_iter().enumerate().map(describe).collect();
        evict(cached, max_bytes, |folder| self.remove(folder))?;
        if self.answers("").count() > MAX_ANSWERS { self.forget("") } else { Ok(()) }
    }

    /// Whether the environment is gone. One that is in use stays.
    fn remove(&self, environment: &Path) -> io::Result<bool> {
        let is_gone = remove_unless_held(environment)?;
        if is_gone {
            unless_missing(fs::remove_dir_all(self.users_folder(environment)))?;
        }
        Ok(is_gone)
    }

    /// Removes every unused environment, or `only` one manager's. Returns how many went and how many stay. Blocks.
    pub fn clear(&self, only: Option<Manager>) -> io::Result<(usize, usize)> {
        let prefix = only.map(|manager| format!("{manager}-")).unwrap_or_default();
        self.forget(&prefix)?;
        let found = self.sweep(&prefix)?;
        let mut removed = 0;
        for folder in &found {
            removed += usize::from(self.remove(folder)?);
        }
        Ok((removed, found.len() - removed))
    }

    /// Removes abandoned stagings, and lists the environments whose names start with `prefix`, last used first.
    fn sweep(&self, prefix: &str) -> io::Result<Vec<PathBuf>> {
        let Ok(root) = File::open(&self.root) else { return Ok(Vec::new()) };
        root.lock()?;
        let entries = self.root.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        root.unlock()?;
        let mut found = Vec::new();
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(STAGING) {
                if let Err(error) = remove_unless_held(&entry.path()) {
                    tracing::warn!(%error, "cannot remove {}", entry.path().display());
                }
            } else if name.starts_with(prefix) && name.contains('-') && !name.starts_with('.') {
                let used = entry.metadata().and_then(|folder| folder.modified());
                found.extend(used.map(|used| (used, entry.path())));
            }
        }
        found.sort();
        Ok(found.into_iter().rev().map(|(_, folder)| folder).collect())
    }

    fn answers(&self, prefix: &str) -> impl Iterator<Item = PathBuf> {
        let all = self.root.join("answers").read_dir().into_iter().flatten().flatten();
        all.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
            // Another engine may be writing one of these.
            .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'))
            .map(|entry| entry.path())
    }

    fn forget(&self, prefix: &str) -> io::Result<()> {
        self.answers(prefix).try_for_each(|answer| unless_missing(fs::remove_file(answer)))
    }
}

fn read_answer(file: &Path) -> Result<Option<Arc<Lock>>, Damage> {
    let Ok(text) = fs::read(file) else { return Ok(None) };
    serde_json::from_slice(&text).map_err(|error| Damage { path: file.into(), cause: error.to_string() })
}

/// A sandbox cannot be built without one that it mounts.
fn lacking_folder(environment: &Path, manager: Manager, runtime: &Runtime) -> Option<String> {
    manager.folders(runtime).into_iter().find(|name| !environment.join(name).is_dir())
}

/// Holds the environment during the `check`, which would otherwise take a trim for damage.
fn damage_of(environment: &Path, check: impl FnOnce(&Path) -> Option<String>) -> Option<Damage> {
    let held = File::open(environment).ok()?;
    held.try_lock_shared().ok()?;
    // What a power cut tore was never whole.
    if is_torn(environment) || !environment.exists() {
        return None;
    }
    Some(Damage { cause: check(environment)?, path: environment.into() })
}

fn is_torn(environment: &Path) -> bool {
    fs::read(environment.join(UNSYNCED)).is_ok_and(|boot| fs::read(BOOT_ID).is_ok_and(|now| now != boot))
}

/// Whether it is gone.
fn remove_unless_held(folder: &Path) -> io::Result<bool> {
    match File::open(folder) {
        Ok(held) if held.try_lock().is_ok() => remove(folder).map(|()| true),
        Ok(_) => Ok(false),
        Err(error) => unless_missing(Err(error)).map(|()| true),
    }
}
