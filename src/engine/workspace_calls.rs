//! The calls on a workspace that need more than its files.

use std::path::Path;

use super::admission::Caller;
use super::facade::Engine;
use super::workspaces::Files;
#[cfg(feature = "http")]
use super::workspaces::{Download, FileLink, LinkFault};
use crate::protocol::{Outcome, Terms};

impl Engine {
    /// Ends the sessions of the caller's pinned workspace, and deletes it.
    pub(crate) async fn remove_workspace(&self, caller: &Caller) -> Outcome {
        let name = Path::new(caller.pinned.workspace.as_deref().unwrap_or_default());
        let remove = async |files: Files| {
            self.parts.sessions.close_workspace(&caller.name, files.name()).await;
            files.remove_workspace().await
        };
        self.file_call(caller, ("workspace rm", name), &Terms::default(), remove).await.0
    }

    /// The link's file, and the file of the token that issued it.
    #[cfg(feature = "http")]
    pub(crate) async fn follow_link(
        &self,
        link: FileLink,
    ) -> Result<(Download, std::path::PathBuf), LinkFault> {
        self.parts.file_work.follow(link, &self.tokens()).await
    }
}
