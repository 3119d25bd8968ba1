//! Holds a draft to the same limits as a workspace, and in the same way.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::blocking::blocking;
use crate::sandbox::Limit;
use crate::store::Usage;

/// Others' deletions can mask a run's writes, so a draft is walked this often while its disk changes.
const WALK_ANYWAY: Duration = Duration::from_secs(1);

/// A draft this small is walked whenever its disk has changed.
const FEW_FILES: u64 = 500;

pub struct DraftMeter {
    folder: PathBuf,
    limit: Usage,
    /// At the last check.
    free: Usage,
    /// The last walk's figure, and all that the disk has lost since.
    estimate: Option<Usage>,
    next_walk: Instant,
}

impl DraftMeter {
    pub fn new(folder: PathBuf, limit: Usage) -> Self {
        let free = Usage::free_at(&folder).unwrap_or_default();
        Self { folder, limit, free, estimate: None, next_walk: Instant::now() }
    }

    /// The limit that the draft is over. Safe to cancel.
    pub async fn check(&mut self) -> Option<Limit> {
        let free = Usage::free_at(&self.folder).unwrap_or(self.free);
        let estimate = self.estimate.map(|estimate| estimate.plus(self.free.minus(free)));
        let is_due = estimate.is_none_or(|it| it.inodes < FEW_FILES || it.exceeds(self.limit))
            || Instant::now() > self.next_walk;
        if free == self.free || !is_due {
            self.estimate = estimate;
            self.free = free;
            return None;
        }
        let started = Instant::now();
        let folder = self.folder.clone();
        let usage =
            blocking(move || Usage::of(&folder)).await.inspect_err(|error| tracing::warn!(%error)).ok()?;
        self.next_walk = Instant::now() + WALK_ANYWAY.max(20 * started.elapsed());
        self.estimate = Some(usage);
        self.free = free;
        if usage.bytes > self.limit.bytes {
            Some(Limit::Disk)
        } else {
            (usage.inodes > self.limit.inodes).then_some(Limit::Inodes)
        }
    }
}
