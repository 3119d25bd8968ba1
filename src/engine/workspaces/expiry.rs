//! Deletes workspaces that have not been used for the config's `workspace_idle`.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::leases::Leases;
use crate::blocking::blocking;
use crate::policy::Span;
use crate::store::Workspaces;

/// The time between two checks is a tenth of the setting, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Expiry(Mutex<Option<AbortOnDropHandle<Option<()>>>>);

impl Expiry {
    /// Replaces any earlier setting, also in the middle of a check.
    pub fn set(&self, idle: Option<Span>, leases: &Leases) {
        let start = |idle| leases.tasks.spawn_until_closing(keep_expiring(leases.workspaces.clone(), idle));
        *self.0.lock() = idle.map(start).map(AbortOnDropHandle::new);
    }
}

async fn keep_expiring(workspaces: Arc<Workspaces>, idle: Span) {
    loop {
        let listed = workspaces.clone();
        for (caller, name) in blocking(move || listed.all()).await {
            let workspaces = workspaces.clone();
            blocking(move || match workspaces.expire(&caller, &name, idle.0) {
                Ok(true) => tracing::info!("deleted workspace `{name}` of {caller}, unused for {idle}"),
                Ok(false) => {}
                // Someone else has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => tracing::warn!(%error, "cannot expire workspace `{name}` of {caller}"),
            })
            .await;
        }
        tokio::time::sleep((idle.0 / 10).clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}
