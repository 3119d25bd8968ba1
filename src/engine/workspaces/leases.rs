//! Opens workspaces, within a caller's quota and the room on the disk.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::blocking::blocking;
use crate::engine::admission::{Grant, LENT};
use crate::engine::disk::{self, DiskWatch, Floor};
use crate::engine::spec::Spec;
use crate::engine::tasks::Tasks;
use crate::engine::turns::CallerTurns;
use crate::policy::{WorkspaceMode, Writes};
use crate::protocol::Failure;
use crate::store::{Allowance, Lease, NOBODY, Store, Usage, Workspaces, fresh_id};

/// So many workspaces a caller can make even when it is below its floor.
const FEW_WORKSPACES: usize = 16;

/// For each caller, at once.
const MAX_LENT: usize = 16;

pub struct Leases {
    pub workspaces: Arc<Workspaces>,
    pub(super) tasks: Tasks,
    state_dir: PathBuf,
    /// Callers' names, each with a workspace's.
    lent: Mutex<HashSet<(String, String)>>,
    /// A caller makes one workspace at a time, so that its quota is exact.
    making: CallerTurns,
}

/// An empty workspace for a caller whose policy keeps none. It is removed when this is dropped.
pub struct Loan {
    leases: Arc<Leases>,
    caller: String,
    pub name: String,
}

impl Leases {
    pub fn new(store: &Store, host_id: Option<u32>, tasks: Tasks) -> Self {
        let workspaces = Arc::new(Workspaces::new(store, host_id));
        Self {
            workspaces,
            tasks,
            state_dir: store.root().into(),
            lent: Mutex::default(),
            making: CallerTurns::new(1),
        }
    }

    /// The host folder that a run's `/workspace` is, made if it is new. `None` if it is an empty one in memory.
    pub async fn open(&self, grant: &Grant) -> Result<Option<Lease>, Failure> {
        let Some(owner) = self.owner(grant) else { return Ok(None) };
        let _turn = self.check_may_have(grant, owner, &grant.workspace).await?;
        let lease = self.workspaces.open(owner, &grant.workspace).await?.counted_as_use();
        // We may be killed before the use ends. As a task, this write to the disk does not delay the run's start.
        let workspace = Arc::clone(&lease);
        self.tasks.spawn(async move { workspace.note_use() });
        Ok(Some(lease))
    }

    /// Fails if `name` would be a new workspace, for which the caller has no quota or no room. Hold the result until
    /// the workspace is made.
    pub(super) async fn check_may_have(
        &self,
        grant: &Grant,
        owner: &str,
        name: &str,
    ) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        if self.workspaces.exists(owner, name) {
            return Ok(None);
        }
        let turn = self.making.of(&grant.caller).acquire_owned().await.ok();
        if self.workspaces.exists(owner, name) {
            return Ok(None);
        }
        self.check_room_for_another(grant, owner, name).await?;
        if let Some(max) = grant.quota.workspaces
            && owner == grant.caller
            && self.workspaces.names(owner).len() >= max
        {
            // One token may serve many users, who must not learn of each other's workspaces.
            let error = format!("the quota of {max} workspaces is used up; use or delete one that you have");
            let hint = "raise `quota.workspaces` for this caller in the config";
            return Err(Failure::at_limit("workspaces", error, hint));
        }
        Ok(turn)
    }

    /// Under whose name the workspace is stored, if it is stored.
    pub(super) fn owner<'a>(&self, grant: &'a Grant) -> Option<&'a str> {
        if grant.policy.filesystem.workspace == WorkspaceMode::Persistent {
            return Some(&grant.caller);
        }
        self.lent.lock().contains(&(grant.caller.clone(), grant.workspace.clone())).then_some(NOBODY)
    }

    pub(super) fn lend(self: &Arc<Self>, caller: &str) -> Result<Loan, Failure> {
        let mut lent = self.lent.lock();
        if lent.iter().filter(|(borrower, _)| borrower == caller).count() >= MAX_LENT {
            return Err(Failure::refused(format!("at most {MAX_LENT} runs can use --out at once")));
        }
        let name = format!("{LENT}{:016x}", fresh_id());
        lent.insert((caller.into(), name.clone()));
        Ok(Loan { leases: self.clone(), caller: caller.into(), name })
    }

    fn floor(&self, grant: &Grant, owner: &str) -> Floor {
        let min_free = grant.config().min_free_disk.0;
        // Only a daemon has a socket, and other callers.
        match grant.config().socket {
            Some(_) => Floor::shared(min_free, self.workspaces.clone(), owner),
            None => Floor::from(min_free),
        }
    }

    /// The room that the caller's writes from outside a run have.
    pub(super) async fn allowance(&self, grant: &Grant) -> Allowance {
        let free = Usage::free_at(&self.state_dir).unwrap_or_default();
        let limit = disk::limit_of(&grant.policy);
        // One write can take as much as the limit.
        let floor = self.floor(grant, &grant.caller).near(free, Usage { inodes: 0, ..limit }).await.bytes;
        Allowance { limit, floor }
    }

    /// Refuses a new workspace to a caller that has many, and no room. Even an empty one takes some.
    async fn check_room_for_another(&self, grant: &Grant, owner: &str, name: &str) -> Result<(), Failure> {
        let free = Usage::free_at(&self.state_dir).unwrap_or_default();
        let floor = self.floor(grant, owner).near(free, Usage::default()).await;
        if floor.exceeds(free) && self.workspaces.names(owner).len() >= FEW_WORKSPACES {
            let error = format!("the host's disk is nearly full, so workspace `{name}` cannot be made");
            return Err(Failure::at_limit(
                "min_free_disk",
                error,
                "remove a workspace, or use one that you have",
            ));
        }
        Ok(())
    }

    /// Starts watching the disks that the run can write. A workspace with no room becomes delete-only.
    pub async fn watch_disk(
        &self,
        grant: &Grant,
        workspace: Option<Lease>,
        spec: &mut Arc<Spec>,
    ) -> Result<DiskWatch, Failure> {
        let limit = disk::limit_of(&grant.policy);
        let is_over = match &workspace {
            Some(workspace) => disk::is_over(workspace, limit).await?,
            None => false,
        };
        let kept = grant.policy.views().filter(|mount| mount.writes == Writes::Kept).map(|mount| mount.host);
        let draft = grant.policy.draft.as_deref().map(crate::drafts::layers_of);
        let folders = kept.chain(grant.policy.home.clone()).chain(draft.clone()).collect();
        let mut watch =
            DiskWatch::new(workspace, folders, limit, self.floor(grant, &grant.caller)).with_draft(draft);
        if watch.has_full_folder() {
            let error =
                format!("a writable folder's disk has less than {} free", grant.config().min_free_disk);
            let hint = "free some space, or lower `min_free_disk` in the config";
            return Err(Failure::at_limit("min_free_disk", error, hint));
        }
        if is_over || watch.is_workspace_low().await {
            watch.excuse_workspace();
            Arc::make_mut(spec).forbid_workspace_growth();
        }
        Ok(watch)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.leases.lent.lock().remove(&(self.caller.clone(), self.name.clone()));
        let workspaces = self.leases.workspaces.clone();
        let name = self.name.clone();
        self.leases.tasks.spawn(async move {
            // Another engine's sweep may have been first, and a later one gets what is still in use.
            if let Err(error) = blocking(move || workspaces.remove(NOBODY, &name)).await {
                tracing::debug!(%error);
            }
        });
    }
}
