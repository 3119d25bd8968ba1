//! Copies and deletes whole workspaces.

use super::files::Files;
use crate::engine::admission::check_workspace_name;
use crate::error::{Error, ErrorKind};
use crate::policy::WorkspaceMode;
use crate::protocol::{Failure, Verdict};

fn failed(error: Error) -> Failure {
    Failure::new(Verdict::Error, error)
}

impl Files {
    /// Makes the new workspace `to`, with this one's files and packages. It appears whole, or not at all.
    pub async fn copy_workspace(&self, to: &str) -> Result<(), Failure> {
        check_workspace_name(to).map_err(Failure::refused)?;
        // A workspace that is lent for `--out` must not become a lasting one.
        if self.grant.policy.filesystem.workspace == WorkspaceMode::Ephemeral {
            return Err(self.keeps_no_files());
        }
        let copied = self.copy_by_way_of_a_draft(to).await;
        if copied.is_err() {
            let workspaces = self.work.leases.workspaces.clone();
            // There may be no draft, and the next sweep tries again.
            let _ = self.work.in_long_turn(&self.grant.caller, move || workspaces.sweep()).await;
        }
        copied
    }

    async fn copy_by_way_of_a_draft(&self, to: &str) -> Result<(), Failure> {
        let leases = &self.work.leases;
        let caller = &self.grant.caller;
        let source = self.existing_lease().await?;
        leases.workspaces.check_free(caller, to).map_err(failed)?;
        leases.check_may_have(&self.grant, caller, to).await?;

        let allowance = self.allowance().await;
        let draft = leases.workspaces.open_draft().await?;
        let fill = move || draft.fill_from(&source, allowance).map(|()| draft);
        let filled = self.work.in_long_turn(caller, fill).await;
        let draft =
            filled.map_err(|cause| self.failure(&format!("copy workspace `{}`", self.name()), cause))?;

        // Other calls may have made workspaces meanwhile.
        let _turn = leases.check_may_have(&self.grant, caller, to).await?;
        leases.workspaces.publish(draft, caller, to).map_err(failed)
    }

    /// How a transfer ends when its workspace is to be deleted.
    pub fn being_removed() -> Failure {
        let error = Error::new("the workspace is being deleted").or_kind(ErrorKind::Conflict);
        Failure::new(Verdict::Cancelled, error)
    }

    /// Deletes the workspace. Its sessions must have been closed.
    pub async fn remove_workspace(&self) -> Result<(), Failure> {
        let workspaces = self.work.leases.workspaces.clone();
        let caller = self.grant.caller.clone();
        let name = self.name().to_owned();
        let removed =
            self.work.in_long_turn(&self.grant.caller, move || workspaces.remove(&caller, &name)).await;
        self.work.held.remove_workspace(&self.grant.caller, self.name());
        removed.map_err(failed)
    }
}
