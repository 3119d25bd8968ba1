//! Notes what is written in a workspace, for `run --out`.

use std::ffi::OsString;

use super::files::Files;
use super::leases::Loan;
use crate::blocking::blocking;
use crate::error::{Context, Error, Result};
use crate::policy::WorkspaceMode;
use crate::protocol::Failure;
use crate::store::{Effort, Lease, Mark};

pub struct Collection {
    /// The workspace that the run must name.
    pub name: String,
    workspace: Lease,
    mark: Mark,
    /// After `workspace`, which must be free when this is dropped.
    _loan: Option<Loan>,
}

impl Files {
    /// Under an ephemeral policy, this lends the caller an empty workspace until the collection is dropped.
    pub async fn collect(mut self) -> Result<Collection, Failure> {
        let mut loan = None;
        if self.grant.policy.filesystem.workspace == WorkspaceMode::Ephemeral {
            self.grant.workspace = loan.insert(self.work.leases.lend(&self.grant.caller)?).name.clone();
        }
        let workspace = self.lease().await?;
        Ok(Collection { name: self.grant.workspace, mark: workspace.changes.mark(), workspace, _loan: loan })
    }
}

impl Collection {
    /// Every regular file written since it began.
    pub async fn written(&self) -> Result<Vec<OsString>> {
        let workspace = self.workspace.clone();
        let mark = self.mark.clone();
        let search =
            move || workspace.changes.since(&mark, &workspace.folder()?, usize::MAX, false, Effort::Whole);
        let written = blocking(search).await.cannot(|| "list the files that the run wrote")?;
        match written.omitted {
            0 => Ok(written.paths.into_iter().map(Into::into).collect()),
            count => {
                Err(Error::new(format!("{count} of the run's files have paths that are too long to open")))
            }
        }
    }
}
