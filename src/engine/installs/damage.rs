//! Sets damaged files aside, and tells the callers that it concerns.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::engine::pool::Pool;
use crate::error::{Context, Result};
use crate::packages::Damage;
use crate::store::set_aside;

const CACHE_DAMAGED: &str =
    "a damaged part of the package cache has been set aside, and is installed again when needed";

pub struct Repairs {
    state_dir: PathBuf,
    pool: Arc<Pool>,
    /// What the next result in each caller's workspace is to say.
    notices: Mutex<HashMap<(String, String), Vec<&'static str>>>,
}

impl Repairs {
    pub fn new(state_dir: PathBuf, pool: Arc<Pool>) -> Self {
        Self { state_dir, pool, notices: Mutex::default() }
    }

    /// Takes a damaged environment or answer out of the cache, and tells the caller.
    pub async fn repair_cache(&self, grant: &Grant, damage: Damage) -> Result<()> {
        self.set_aside(damage).await?;
        self.notify(&grant.caller, &grant.workspace, CACHE_DAMAGED);
        Ok(())
    }

    pub async fn set_aside(&self, Damage { path, cause }: Damage) -> Result<()> {
        let state_dir = self.state_dir.clone();
        let action = format!("set the damaged {} aside", path.display());
        let is_environment = path.is_dir();
        match blocking(move || set_aside(&state_dir, &path, cause)).await {
            // Another call was first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            moved => drop(moved.cannot(|| action)?),
        }
        // A template is matched by paths, and would keep what it has mounted.
        if is_environment {
            self.pool.clear();
        }
        Ok(())
    }

    pub fn notify(&self, caller: &str, workspace: &str, notice: &'static str) {
        let mut pending = self.notices.lock();
        let notices = pending.entry((caller.into(), workspace.into())).or_default();
        if !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub fn take_notices(&self, grant: &Grant) -> Vec<&'static str> {
        let mut pending = self.notices.lock();
        if pending.is_empty() {
            return Vec::new();
        }
        pending.remove(&(grant.caller.clone(), grant.workspace.clone())).unwrap_or_default()
    }
}
