//! Each workspace's record of its packages.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use super::damage::Repairs;
use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::error::{Context, Result};
use crate::json::without_bom;
use crate::languages::{Stamp, stamp};
use crate::packages::{Damage, Locks};
use crate::policy::WorkspaceMode;
use crate::store::{PACKAGE_RECORD, Workspaces, take_turn, write_atomically};

/// Workspaces whose records stay parsed.
const MAX_REMEMBERED: usize = 1024;

const RECORD_LOST: &str = "this workspace's list of packages was damaged and has been set aside, so it has none now; \
    import them again, or use install_package";

pub struct Records {
    workspaces: Arc<Workspaces>,
    repairs: Arc<Repairs>,
    parsed: Mutex<LruCache<PathBuf, (Stamp, Locks)>>,
}

enum Parsed {
    Sound(Locks),
    /// With the cause.
    Damaged(String),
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

impl Records {
    pub fn new(workspaces: Arc<Workspaces>, repairs: Arc<Repairs>) -> Self {
        Self { workspaces, repairs, parsed: Mutex::new(LruCache::new(MAX_REMEMBERED)) }
    }

    /// The packages of the grant's workspace.
    pub async fn locks(&self, grant: &Grant) -> Result<Locks> {
        match grant.policy.filesystem.workspace {
            WorkspaceMode::Persistent => self.read_or_set_aside(&grant.caller, &grant.workspace).await,
            WorkspaceMode::Ephemeral => Ok(grant.transient.clone()),
        }
    }

    pub async fn update(&self, grant: &Grant) -> Result<Update> {
        match grant.policy.filesystem.workspace {
            WorkspaceMode::Persistent => self.open(&grant.caller, &grant.workspace).await,
            WorkspaceMode::Ephemeral => Ok(Update { locks: grant.transient.clone(), record: None }),
        }
    }

    /// Sets the caller's damaged records aside.
    pub async fn check_all(&self, caller: &str) -> Result<()> {
        for workspace in self.workspaces.names(caller) {
            self.read_or_set_aside(caller, &workspace).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn file(&self, caller: &str, workspace: &str) -> PathBuf {
        self.workspaces.folder(caller, workspace).join(PACKAGE_RECORD)
    }

    async fn read_or_set_aside(&self, caller: &str, workspace: &str) -> Result<Locks> {
        match self.read(&self.file(caller, workspace))? {
            Parsed::Sound(locks) => Ok(locks),
            Parsed::Damaged(_) => Ok(self.open(caller, workspace).await?.locks),
        }
    }

    async fn open(&self, caller: &str, workspace: &str) -> Result<Update> {
        let file = self.file(caller, workspace);
        let turn =
            take_turn(&file.with_extension("lock")).await.cannot(|| "lock the workspace's packages")?;
        let locks = match self.read(&file)? {
            Parsed::Sound(locks) => locks,
            Parsed::Damaged(cause) => {
                self.repairs.set_aside(Damage { path: file.clone(), cause }).await?;
                self.repairs.notify(caller, workspace, RECORD_LOST);
                Locks::new()
            }
        };
        Ok(Update { locks, record: Some((file, turn)) })
    }

    fn read(&self, file: &Path) -> Result<Parsed> {
        let Some(stamp) = stamp(file) else { return Ok(Parsed::Sound(Locks::new())) };
        let mut parsed = self.parsed.lock();
        if let Some((_, locks)) = parsed.get(file).filter(|(known, _)| *known == stamp) {
            return Ok(Parsed::Sound(locks.clone()));
        }
        let text = match std::fs::read(file) {
            // Another engine has just set it aside.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Parsed::Sound(Locks::new())),
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                return Ok(Parsed::Damaged(error.to_string()));
            }
            text => text.cannot(|| format!("read {}", file.display()))?,
        };
        match serde_json::from_slice::<Locks>(without_bom(&text)) {
            Ok(locks) => {
                parsed.insert(file.into(), (stamp, locks.clone()));
                Ok(Parsed::Sound(locks))
            }
            Err(error) => Ok(Parsed::Damaged(error.to_string())),
        }
    }
}
