//! The `files` of a result: what a run wrote in its workspace.

use std::path::PathBuf;
use std::sync::Arc;

use super::leases::Leases;
use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::engine::disk::DiskWatch;
use crate::protocol::Outcome;
use crate::store::{Effort, Mark, Workspace, Written};

/// Of paths in a result, and of their bytes.
const MAX_LISTED: usize = 100;
const MAX_LIST_BYTES: usize = 16 << 10;

/// A workspace with no more entries than this is walked on the engine's own thread.
const TINY: usize = 16;

/// Begin one just before code starts, and end it when the code has stopped.
pub struct WriteLog(Option<(Arc<Workspace>, Mark)>);

impl WriteLog {
    pub fn begin(disk: &DiskWatch) -> Self {
        Self(disk.workspace().map(|workspace| (Arc::clone(workspace), workspace.changes.mark())))
    }

    /// Fills in the outcome's `files`.
    pub async fn end(self, leases: &Leases, grant: &Grant, disk: &DiskWatch, outcome: &mut Outcome) {
        let Some((workspace, mark)) = self.0 else { return };
        // The disk is a coarse sign, but a walk after every call would cost too much here.
        if workspace.changes.is_too_large_to_watch() && !disk.has_changed() {
            return;
        }
        // A brief engine is about to exit, and closing a watch would delay that.
        let effort = if grant.config().is_brief { Effort::Whole } else { Effort::Watching };
        let Written { paths, generated, omitted } =
            find(leases, workspace, mark, grant.is_for_model, effort).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot list the files that a run wrote");
                Written::default()
            });
        let mut bytes = 0;
        let fits = |path: &&PathBuf| {
            bytes += path.as_os_str().len();
            bytes <= MAX_LIST_BYTES
        };
        outcome.files = paths.iter().take_while(fits).map(|path| crate::paths::to_text(path)).collect();
        outcome.files_omitted = omitted + (paths.len() - outcome.files.len()) as u64;
        outcome.files.extend(generated.iter().map(|folder| crate::paths::to_text(folder) + "/"));
    }
}

async fn find(
    leases: &Leases,
    workspace: Arc<Workspace>,
    mark: Mark,
    folds: bool,
    effort: Effort,
) -> nix::Result<Written> {
    let watched = workspace.changes.any_since(&mark);
    if watched == Some(false) {
        return Ok(Written::default());
    }
    let walked = workspace.clone();
    let search = move |effort| walked.changes.since(&mark, &walked.folder()?, MAX_LISTED, folds, effort);
    if watched.is_none()
        && let Ok(written) = search(Effort::Within(TINY))
    {
        return Ok(written);
    }
    let written = blocking(move || search(effort)).await;
    if workspace.changes.is_watched() {
        leases.workspaces.keep_watching(&workspace);
    }
    written
}
