//! The `files` of a result: what a run wrote in its workspace.

use std::path::PathBuf;
use std::sync::Arc;

use super::disk::DiskWatch;
use super::outcome::Outcome;
use super::{Core, blocking};
use crate::store::{Effort, Mark, Workspace, Written};

/// Of paths in a result, and of their bytes.
const MOST_LISTED: usize = 100;
const LONGEST_LIST: usize = 16 << 10;

/// A workspace with no more entries than this is walked on the engine's own thread.
const TINY: usize = 16;

/// Make one just before code starts, and give it to [`Core::list_written`] when the code has stopped.
pub struct Writes(Option<(Arc<Workspace>, Mark)>);

impl Writes {
    pub fn begin(disk: &DiskWatch) -> Self {
        Self(disk.workspace().map(|workspace| (Arc::clone(workspace), workspace.changes.mark())))
    }
}

impl Core {
    /// Fills in the outcome's `files`.
    pub async fn list_written(&self, writes: Writes, disk: &DiskWatch, outcome: &mut Outcome) {
        let Some((workspace, mark)) = writes.0 else { return };
        // The disk is a coarse sign, but a walk after every call would cost too much here.
        if workspace.changes.is_too_large_to_watch() && !disk.has_changed() {
            return;
        }
        let Written { paths, omitted } = self.find_written(workspace, mark).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot list the files that a run wrote");
            Written::default()
        });
        let mut bytes = 0;
        let fits = |path: &&PathBuf| {
            bytes += path.as_os_str().len();
            bytes <= LONGEST_LIST
        };
        outcome.files = paths.iter().take_while(fits).map(|path| crate::paths::to_text(path)).collect();
        outcome.files_omitted = omitted + (paths.len() - outcome.files.len()) as u64;
    }

    async fn find_written(&self, workspace: Arc<Workspace>, mark: Mark) -> nix::Result<Written> {
        let watched = workspace.changes.any_since(&mark);
        if watched == Some(false) {
            return Ok(Written::default());
        }
        let walked = workspace.clone();
        let search = move |effort| walked.changes.since(&mark, &walked.folder()?, MOST_LISTED, effort);
        if watched.is_none()
            && let Ok(written) = search(Effort::Within(TINY))
        {
            return Ok(written);
        }
        // A brief engine is about to exit, and closing a watch would delay that.
        let effort = if self.settings().config.is_brief { Effort::Whole } else { Effort::Watching };
        let written = blocking(move || search(effort)).await;
        if workspace.changes.is_watched() {
            self.workspaces.keep_watching(&workspace);
        }
        written
    }
}
