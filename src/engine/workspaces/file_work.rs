//! Takes turns at file work, which bounds the threads and the memory that it takes.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::expiry::Expiry;
use super::held::HeldFiles;
use super::leases::Leases;
use crate::blocking::blocking;
use crate::config::Config;
use crate::engine::turns::CallerTurns;
use crate::error::{ErrorKind, Result};
use crate::protocol::WorkspaceSummary;
use crate::store::Usage;

const MAX_TURNS: usize = 16;
const MAX_CALLER_TURNS: usize = 4;

/// For work on a whole tree, which can take minutes and so has turns of its own.
const MAX_CALLER_LONG_TURNS: usize = 2;

/// So many transfers at once get large buffers. The others are slower, and take little memory.
#[cfg(feature = "http")]
const MAX_LARGE_TRANSFERS: usize = 16;

pub struct FileWork {
    pub(super) leases: Arc<Leases>,
    pub(super) held: HeldFiles,
    /// One edit at a time in each workspace.
    pub(super) edits: CallerTurns,
    expiry: Expiry,
    #[cfg(feature = "http")]
    pub(super) large_buffers: Arc<Semaphore>,
    short: ThreadTurns,
    long: ThreadTurns,
    /// A session's code can hold these up, so they are not the others.
    pub(super) in_sessions: ThreadTurns,
}

pub(super) struct ThreadTurns {
    all: Semaphore,
    callers: CallerTurns,
}

impl ThreadTurns {
    fn new(per_caller: usize) -> Self {
        Self { all: Semaphore::new(MAX_TURNS), callers: CallerTurns::new(per_caller) }
    }

    pub async fn run<T: Send + 'static>(&self, caller: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
        let own = self.callers.of(caller);
        let _own_turn = own.acquire().await;
        let _turn = self.all.acquire().await;
        blocking(work).await
    }
}

impl FileWork {
    pub fn new(leases: Arc<Leases>) -> Self {
        Self {
            leases,
            held: HeldFiles::default(),
            edits: CallerTurns::new(1),
            expiry: Expiry::default(),
            #[cfg(feature = "http")]
            large_buffers: Arc::new(Semaphore::new(MAX_LARGE_TRANSFERS)),
            short: ThreadTurns::new(MAX_CALLER_TURNS),
            long: ThreadTurns::new(MAX_CALLER_LONG_TURNS),
            in_sessions: ThreadTurns::new(MAX_CALLER_TURNS),
        }
    }

    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        caller: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.short.run(caller, work).await
    }

    pub(super) async fn in_long_turn<T: Send + 'static>(
        &self,
        caller: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.long.run(caller, work).await
    }

    /// Follows the config's `workspace_idle`. An engine that serves one command deletes nothing.
    pub fn configure(&self, config: &Config) {
        if !config.is_brief {
            self.expiry.set(config.workspace_idle, &self.leases);
        }
    }

    /// The caller's workspaces, by name, each measured now.
    pub async fn summaries(&self, caller: &str) -> Result<Vec<WorkspaceSummary>> {
        let workspaces = &self.leases.workspaces;
        let mut names = workspaces.names(caller);
        names.sort();
        let mut summaries = Vec::new();
        for name in names {
            let workspace = match workspaces.open_existing(caller, &name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            let Usage { bytes, inodes } = self.in_turn(caller, move || workspace.measure()).await?;
            let last_used = workspaces.last_used(caller, &name);
            let last_used = last_used.map(|time| humantime::format_rfc3339_seconds(time).to_string());
            summaries.push(WorkspaceSummary { name, bytes, files: inodes, last_used });
        }
        Ok(summaries)
    }
}
