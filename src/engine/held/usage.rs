//! Measures what a held session uses.

use std::time::{Duration, Instant};

use nix::sys::statvfs::fstatvfs;

use super::session::HeldSession;
use crate::engine::sessions::{ACCOUNT_HOME, has_ended};
use crate::protocol::Failure;

/// Its CPU time is read twice, this far apart.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct HeldUsage {
    /// How many cores it keeps busy.
    pub cores: f64,
    /// In bytes, with its files.
    pub memory: u64,
    pub file_bytes: u64,
}

impl HeldSession {
    pub async fn usage(&self) -> Result<HeldUsage, Failure> {
        let visit = self.hold.visit(self.parts.admission.grant(&self.caller, &self.terms)?).await?;
        let link = visit.link();
        let before = link.cpu_time().await.ok_or_else(has_ended)?;
        let since = Instant::now();
        tokio::time::sleep(INTERVAL).await;
        let used = link.cpu_time().await.ok_or_else(has_ended)?.saturating_sub(before);
        let cores = used.div_duration_f64(since.elapsed());
        let memory = *link.memory().borrow();
        // All of its own folders are on one tmpfs.
        let measure = self.files.in_tree("measure", ACCOUNT_HOME.as_ref(), |tree, home| {
            let disk = fstatvfs(tree.open_folder(home)?)?;
            Ok((disk.blocks() - disk.blocks_free()) * disk.fragment_size())
        });
        Ok(HeldUsage { cores, memory, file_bytes: measure.await? })
    }
}
