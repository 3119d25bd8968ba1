//! Takes turns at file work, which bounds the threads and the memory that it takes.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::held::HeldFiles;
use super::leases::Leases;
use crate::blocking::blocking;
use crate::engine::turns::CallerTurns;
use crate::error::Result;
use crate::protocol::WorkspaceSummary;
use crate::store::Usage;

const MAX_TURNS: usize = 16;
const MAX_CALLER_TURNS: usize = 4;

pub struct FileWork {
    pub(super) leases: Arc<Leases>,
    pub(super) held: HeldFiles,
    turns: Semaphore,
    caller_turns: CallerTurns,
}

impl FileWork {
    pub fn new(leases: Arc<Leases>) -> Self {
        Self {
            leases,
            held: HeldFiles::default(),
            turns: Semaphore::new(MAX_TURNS),
            caller_turns: CallerTurns::new(MAX_CALLER_TURNS),
        }
    }

    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        caller: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let own = self.caller_turns.of(caller);
        let _own_turn = own.acquire().await;
        let _turn = self.turns.acquire().await;
        blocking(work).await
    }

    /// The caller's workspaces, by name, each measured now.
    pub async fn summaries(&self, caller: &str) -> Result<Vec<WorkspaceSummary>> {
        let workspaces = &self.leases.workspaces;
        let mut names = workspaces.names(caller);
        names.sort();
        let mut summaries = Vec::new();
        for name in names {
            // Opening one that was removed meanwhile would make it again.
            if workspaces.exists(caller, &name) {
                let workspace = workspaces.open(caller, &name).await?;
                let Usage { bytes, inodes } = self.in_turn(caller, move || workspace.measure()).await?;
                summaries.push(WorkspaceSummary { name, bytes, files: inodes });
            }
        }
        Ok(summaries)
    }
}
