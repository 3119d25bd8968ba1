//! A workspace's record of its packages, and what is done when that or a part of the cache is damaged.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::engine::settings::{Caller, Grant};
use crate::engine::{Core, Engine, Outcome, blocking};
use crate::error::{Context, Result};
use crate::packages::{Damage, Locks};
use crate::policy::Workspace;
use crate::runtime::stamp;
use crate::store::{set_aside, take_turn, write_atomically};

const RECORD: &str = "packages.json";

/// Workspaces whose records stay parsed.
const MAX_REMEMBERED: usize = 1024;

const RECORD_LOST: &str = "this workspace's list of packages was damaged and has been set aside, so it has none now; \
    import them again, or use install_package";
const CACHE_DAMAGED: &str =
    "a damaged part of the package cache has been set aside, and is installed again when needed";
const RUNTIMES_DAMAGED: &str =
    "the list of runtimes was damaged and has been set aside; they were looked for again";

/// What the next result in each caller's workspace is to say.
#[derive(Default)]
pub struct Notices(Mutex<HashMap<(String, String), Vec<&'static str>>>);

impl Notices {
    fn add(&self, caller: &str, workspace: &str, notice: &'static str) {
        let mut pending = self.0.lock().expect("not poisoned");
        let notices = pending.entry((caller.into(), workspace.into())).or_default();
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    fn take(&self, caller: &str, workspace: &str) -> Vec<&'static str> {
        let mut pending = self.0.lock().expect("not poisoned");
        if pending.is_empty() {
            return Vec::new();
        }
        pending.remove(&(caller.into(), workspace.into())).unwrap_or_default()
    }
}

/// A workspace's packages, which no other call or engine changes until this is dropped.
pub struct Update {
    pub locks: Locks,
    /// `None` for packages that last only for one call.
    record: Option<(PathBuf, File)>,
}

impl Update {
    pub async fn save(self, grant: &mut Grant) -> Result<()> {
        let Self { locks, record } = self;
        let Some((file, turn)) = record else {
            grant.transient = locks;
            return Ok(());
        };
        let write = move || {
            let _turn = turn;
            write_atomically(&file, &serde_json::to_vec_pretty(&locks)?, true)
        };
        blocking(write).await.cannot(|| "record the workspace's packages")
    }
}

impl Core {
    fn record_file(&self, caller: &Caller, grant: &Grant) -> Option<PathBuf> {
        (grant.policy.filesystem.workspace == Workspace::Persistent)
            .then(|| self.workspaces.folder(&caller.name, &grant.workspace).join(RECORD))
    }

    /// The packages of the grant's workspace.
    pub async fn locks(&self, caller: &Caller, grant: &Grant) -> Result<Locks> {
        let Some(file) = self.record_file(caller, grant) else { return Ok(grant.transient.clone()) };
        match self.read_record(&file)? {
            Record::Sound(locks) => Ok(locks),
            Record::Damaged(_) => Ok(self.open_record(file, &caller.name, &grant.workspace).await?.locks),
        }
    }

    pub async fn update_locks(&self, caller: &Caller, grant: &Grant) -> Result<Update> {
        match self.record_file(caller, grant) {
            Some(file) => self.open_record(file, &caller.name, &grant.workspace).await,
            None => Ok(Update { locks: grant.transient.clone(), record: None }),
        }
    }

    async fn open_record(&self, file: PathBuf, caller: &str, workspace: &str) -> Result<Update> {
        let turn =
            take_turn(&file.with_extension("lock")).await.cannot(|| "lock the workspace's packages")?;
        let locks = match self.read_record(&file)? {
            Record::Sound(locks) => locks,
            Record::Damaged(cause) => {
                self.set_aside(Damage { path: file.clone(), cause }).await?;
                self.attempts.notices.add(caller, workspace, RECORD_LOST);
                Locks::new()
            }
        };
        Ok(Update { locks, record: Some((file, turn)) })
    }

    fn read_record(&self, file: &Path) -> Result<Record> {
        let Some(stamp) = stamp(file) else { return Ok(Record::Sound(Locks::new())) };
        let mut records = self.records.lock().expect("not poisoned");
        if let Some((_, locks)) = records.get(file).filter(|(known, _)| *known == stamp) {
            return Ok(Record::Sound(locks.clone()));
        }
        let text = match std::fs::read(file) {
            // Another engine has just set it aside.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Record::Sound(Locks::new())),
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                return Ok(Record::Damaged(error.to_string()));
            }
            text => text.cannot(|| format!("read {}", file.display()))?,
        };
        let locks: Locks =
            match serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)) {
                Ok(locks) => locks,
                Err(error) => return Ok(Record::Damaged(error.to_string())),
            };
        if records.len() >= MAX_REMEMBERED {
            records.clear();
        }
        records.insert(file.into(), (stamp, locks.clone()));
        Ok(Record::Sound(locks))
    }

    /// Takes a damaged environment or answer out of the cache, and tells the caller.
    pub async fn repair_cache(&self, caller: &Caller, grant: &Grant, damage: Damage) -> Result<()> {
        self.set_aside(damage).await?;
        self.attempts.notices.add(&caller.name, &grant.workspace, CACHE_DAMAGED);
        Ok(())
    }

    async fn set_aside(&self, Damage { path, cause }: Damage) -> Result<()> {
        let (state, action) =
            (self.store.root().to_owned(), format!("set the damaged {} aside", path.display()));
        let is_environment = path.is_dir();
        match blocking(move || set_aside(&state, &path, cause)).await {
            // Another call was first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            moved => drop(moved.cannot(|| action)?),
        }
        // A template is matched by paths, and would keep what it has mounted.
        if is_environment {
            self.unpark();
        }
        Ok(())
    }

    /// Tells of damage that was found on the way to this outcome.
    pub fn add_damage_notices(&self, caller: &Caller, grant: &Grant, outcome: &mut Outcome) {
        let mut notices = self.attempts.notices.take(&caller.name, &grant.workspace);
        if self.current().finder.take_damage() {
            notices.push(RUNTIMES_DAMAGED);
        }
        if !notices.is_empty() {
            notices.extend(outcome.notice.as_deref());
            outcome.notice = Some(notices.join("\n"));
        }
    }
}

enum Record {
    Sound(Locks),
    /// With the cause.
    Damaged(String),
}

impl Engine {
    /// Checks the records of this caller's workspaces; for an admin, everyone's and the whole cache.
    pub(crate) async fn set_damaged_packages_aside(&self, caller: &Caller) -> Result<()> {
        let core: &Arc<Core> = &self.core;
        let is_admin = core.settings().is_admin(caller);
        for owner in core.store.callers() {
            if !is_admin && owner != caller.name {
                continue;
            }
            for workspace in core.workspaces.names(&owner) {
                let file = core.workspaces.folder(&owner, &workspace).join(RECORD);
                if let Record::Damaged(_) = core.read_record(&file)? {
                    core.open_record(file, &owner, &workspace).await?;
                }
                tokio::task::yield_now().await;
            }
        }
        if is_admin {
            let cache = core.packages.clone();
            for damage in blocking(move || cache.all_damage()).await.cannot(|| "check the package cache")? {
                core.set_aside(damage).await?;
            }
        }
        Ok(())
    }
}
