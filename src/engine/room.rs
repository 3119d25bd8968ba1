//! Checks, before a run, that there is room on the disks that it can write.

use std::ffi::OsStr;

use super::Core;
use super::blueprint::{Early, refusal};
use super::disk::{self, DiskWatch};
use super::floor::Floor;
use super::settings::Settings;
use crate::policy::{Policy, Writes};
use crate::runtime::WORKSPACE;
use crate::sandbox::{Access, Bind, Entry, Owner, Plan};
use crate::store::{Lease, Usage};

/// So many workspaces a caller can make even when it is below its floor.
const FEW_WORKSPACES: usize = 16;

impl Core {
    pub fn floor(&self, settings: &Settings, caller: &str) -> Floor {
        let min_free = settings.config.min_free_disk.0;
        // Only a daemon has a socket, and other callers.
        match settings.config.socket {
            Some(_) => Floor::shared(min_free, self.workspaces.clone(), caller),
            None => Floor::from(min_free),
        }
    }

    /// The free bytes that the caller's uploads must leave.
    pub async fn upload_floor(&self, caller: &str) -> u64 {
        let free = Usage::free_at(self.store.root()).unwrap_or_default();
        self.floor(&self.settings(), caller).near(free, Usage::default()).await.bytes
    }

    /// Refuses a new workspace to a caller that has many, and no room. Even an empty one takes some.
    pub async fn check_room_for_workspace(&self, caller: &str, name: &str) -> Result<(), Early> {
        if self.workspaces.exists(caller, name) {
            return Ok(());
        }
        let free = Usage::free_at(self.store.root()).unwrap_or_default();
        let floor = self.floor(&self.settings(), caller).near(free, Usage::default()).await;
        if floor.exceeds(free) && self.workspaces.names(caller).len() >= FEW_WORKSPACES {
            let error = format!("the host's disk is nearly full, so workspace `{name}` cannot be made");
            return Err(refusal("min_free_disk", error, "remove a workspace, or use one that you have"));
        }
        Ok(())
    }

    /// Starts watching the disks that the run can write. A workspace with no room becomes delete-only.
    pub async fn watch_disk(
        &self,
        settings: &Settings,
        caller: &str,
        policy: &Policy,
        workspace: Option<Lease>,
        plan: &mut Plan,
    ) -> Result<DiskWatch, Early> {
        let limit = disk::limit_of(policy);
        let is_over = match &workspace {
            Some(workspace) => disk::is_over(workspace, limit).await?,
            None => false,
        };
        let kept = policy.views().filter(|mount| mount.writes == Writes::Kept).map(|mount| mount.host);
        let mut watch = DiskWatch::new(workspace, kept.collect(), limit, self.floor(settings, caller));
        if watch.below_floor().1 {
            let error =
                format!("a writable folder's disk has less than {} free", settings.config.min_free_disk);
            let hint = "free some space, or lower `min_free_disk` in the config";
            return Err(refusal("min_free_disk", error, hint));
        }
        if is_over || watch.is_workspace_low().await {
            watch.excuse_workspace();
            if let Some(Entry::Bind(Bind { access, owner: Owner::Payload, .. })) =
                plan.tree.get_mut(OsStr::new(WORKSPACE))
            {
                *access = Access::Shrink;
            }
        }
        Ok(watch)
    }
}
