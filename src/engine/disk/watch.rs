//! Holds a run to the limits on its persistent workspace, and to the host's floor of free disk.
//!
//! An unprivileged process has no quota to set. So the free space of the file system is polled, which is cheap,
//! and the workspace is walked when what has gone could have put it over its limit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs};

use super::draft::DraftMeter;
use super::floor::Floor;
use crate::blocking::blocking;
use crate::engine::tasks::Tasks;
use crate::error::Result;
use crate::policy::Policy;
use crate::sandbox::Limit;
use crate::store::{Lease, Usage, Workspace};

/// Others' deletions can mask a run's writes, so a long run's workspace is walked this often anyway.
const WALK_ANYWAY: Duration = Duration::from_secs(1);

/// Changes within this time are measured together.
const MEASURE_AFTER: Duration = Duration::from_millis(200);

/// This near to the floor, each check notes what the run has written, so that the next can tell if it is a writer.
const MARGIN: Usage = Usage { bytes: 256 << 20, inodes: 10_000 };

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Breach {
    Workspace(Limit),
    /// The run wrote to a disk that is below its floor.
    Floor,
}

pub struct DiskWatch {
    workspace: Option<Lease>,
    /// The workspace's place is first.
    places: Vec<WritableFolder>,
    draft: Option<DraftMeter>,
    limit: Usage,
    floor: Floor,
    next_walk: Instant,
    changed: bool,
    /// From the last check that found a disk shrinking near its floor.
    last_writes: Option<WriteTotals>,
}

/// A host folder that the run can write.
struct WritableFolder {
    path: PathBuf,
    is_workspace: bool,
    /// At the last check.
    free: Usage,
}

/// What a run is known to have written so far.
#[derive(Clone, Copy)]
struct WriteTotals {
    /// By the kernel's count.
    bytes: Option<u64>,
    /// For what that count misses: empty files, and all writes to some file systems.
    workspace: Option<Usage>,
}

impl WriteTotals {
    fn exceeds(self, earlier: Self) -> bool {
        // The count also falls, when a child goes that no one waits for.
        let more_bytes = self.bytes.zip(earlier.bytes).is_some_and(|(now, then)| now != then);
        more_bytes || self.workspace.zip(earlier.workspace).is_some_and(|(now, then)| now.exceeds(then))
    }
}

/// The answer to "how many bytes has the run written to disk?"
#[derive(Clone, Copy, PartialEq)]
pub enum WriteCount {
    Bytes(u64),
    /// A process hides its count, so the run is taken for a writer.
    Hidden,
    /// The run is not executing, so it was not asked.
    NotAsked,
}

pub fn limit_of(policy: &Policy) -> Usage {
    Usage { bytes: policy.limits.disk.0, inodes: policy.limits.inodes.get() }
}

/// Whether the workspace is over `limit`. Only an estimate that says so is checked by a walk.
pub async fn is_over(workspace: &Arc<Workspace>, limit: Usage) -> Result<bool> {
    let walked = workspace.clone();
    Ok(workspace.estimate().exceeds(limit) && blocking(move || walked.measure()).await?.exceeds(limit))
}

/// Whether the kernel counts a process's writes to the file system of `path`.
fn counts_writes(path: &Path) -> bool {
    let counted = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC];
    statfs(path).is_ok_and(|disk| counted.contains(&disk.filesystem_type()))
}

impl DiskWatch {
    pub fn new(
        workspace: Option<Lease>,
        folders: Vec<PathBuf>,
        limit: Usage,
        floor: impl Into<Floor>,
    ) -> Self {
        let place = |path: PathBuf, is_workspace| WritableFolder {
            free: Usage::free_at(&path).unwrap_or_default(),
            path,
            is_workspace,
        };
        let own = workspace.iter().map(|workspace| place(workspace.files().to_owned(), true));
        let places = own.chain(folders.into_iter().map(|folder| place(folder, false))).collect();
        Self {
            workspace,
            places,
            draft: None,
            limit,
            floor: floor.into(),
            next_walk: Instant::now() + WALK_ANYWAY,
            changed: false,
            last_writes: None,
        }
    }

    /// Also holds a draft's `layers`, which must be among its folders, to the limit.
    pub fn with_draft(self, layers: Option<PathBuf>) -> Self {
        Self { draft: layers.map(|layers| DraftMeter::new(layers, self.limit)), ..self }
    }

    /// For a run that can write no disk.
    pub fn none() -> Self {
        Self::new(None, Vec::new(), Usage::default(), 0)
    }

    /// One that holds the same workspace, and watches nothing.
    pub fn of_workspace(&self) -> Self {
        Self { workspace: self.workspace.clone(), ..Self::none() }
    }

    /// Whether a writable folder, other than the workspace, is already below `min_free_disk`.
    pub fn has_full_folder(&self) -> bool {
        self.places.iter().any(|place| !place.is_workspace && place.free.bytes < self.floor.min_free)
    }

    /// Whether the workspace's disk is below its caller's floor.
    pub async fn is_workspace_low(&self) -> bool {
        match self.places.first().filter(|place| place.is_workspace) {
            Some(place) => self.floor.near(place.free, Usage::default()).await.exceeds(place.free),
            None => false,
        }
    }

    /// For a run that can only delete from its workspace, which then cannot be the cause of a breach.
    pub fn excuse_workspace(&mut self) {
        self.limit = Usage { bytes: u64::MAX, inodes: u64::MAX };
        self.changed = true;
        self.places.retain(|place| !place.is_workspace);
        self.next_walk = Instant::now() + Duration::from_secs(u32::MAX.into());
    }

    /// For a run that has slept since the last check, so that what has changed meanwhile is not its doing.
    pub fn resume(&mut self) {
        for place in &mut self.places {
            place.free = Usage::free_at(&place.path).unwrap_or(place.free);
        }
        self.next_walk = self.next_walk.max(Instant::now() + WALK_ANYWAY);
    }

    /// Starts a session's next call.
    pub fn begin_call(&mut self) {
        self.changed = self.workspace.is_some() && !self.places.iter().any(|place| place.is_workspace);
    }

    pub fn workspace(&self) -> Option<&Lease> {
        self.workspace.as_ref()
    }

    /// Whether the free space or inodes of the workspace's disk have changed, by anyone's doing.
    pub fn has_changed(&self) -> bool {
        self.changed
    }

    /// Takes another watch's word for that.
    pub fn note_change(&mut self, has_changed: bool) {
        self.changed |= has_changed;
    }

    /// From then on, a check walks the workspace.
    pub fn next_walk(&self) -> Instant {
        self.next_walk
    }

    pub fn is_needed(&self) -> bool {
        !self.places.is_empty()
    }

    /// `count_writes` is called only near the floor. Safe to cancel: a walk that has begun still updates the
    /// workspace's figure.
    pub async fn check(&mut self, count_writes: impl Future<Output = WriteCount>) -> Option<Breach> {
        let mut shrunk = Vec::new();
        for (index, place) in self.places.iter_mut().enumerate() {
            let free = Usage::free_at(&place.path).unwrap_or(place.free);
            if let Some(workspace) = &self.workspace
                && place.is_workspace
            {
                workspace.assume_growth(place.free.minus(free));
                self.changed |= free != place.free;
            }
            if place.free.exceeds(free) {
                shrunk.push(index);
            }
            place.free = free;
        }
        if !shrunk.is_empty() && self.writes_below_floor(&shrunk, count_writes).await {
            return Some(Breach::Floor);
        }

        if let Some(draft) = &mut self.draft
            && let Some(limit) = draft.check().await
        {
            return Some(Breach::Workspace(limit));
        }
        let workspace = self.workspace.as_ref()?;
        if !workspace.estimate().exceeds(self.limit) && Instant::now() < self.next_walk {
            return None;
        }
        let usage = self.walk().await?;
        if usage.bytes > self.limit.bytes {
            Some(Breach::Workspace(Limit::Disk))
        } else if usage.inodes > self.limit.inodes {
            Some(Breach::Workspace(Limit::Inodes))
        } else {
            None
        }
    }

    async fn walk(&mut self) -> Option<Usage> {
        let workspace = self.workspace.clone()?;
        let started = Instant::now();
        let usage = blocking(move || workspace.measure()).await.inspect_err(|error| tracing::warn!(%error));
        self.next_walk = Instant::now() + WALK_ANYWAY.max(20 * started.elapsed());
        usage.ok()
    }

    /// Whether one of the places that have `shrunk` is below its floor, and this run has had a part in that.
    async fn writes_below_floor(
        &mut self,
        shrunk: &[usize],
        count: impl Future<Output = WriteCount>,
    ) -> bool {
        let mut near = Vec::new();
        for &index in shrunk {
            if self.floor_of(index, MARGIN).await.plus(MARGIN).exceeds(self.places[index].free) {
                near.push(index);
            }
        }
        if near.is_empty() {
            self.last_writes = None;
            return false;
        }

        let count = count.await;
        let bytes = if let WriteCount::Bytes(bytes) = count { Some(bytes) } else { None };
        let workspace = if self.places[near[0]].is_workspace { self.walk().await } else { None };
        let now = WriteTotals { bytes, workspace };
        let has_written = self.last_writes.replace(now).is_some_and(|earlier| now.exceeds(earlier));
        for index in near {
            let place = &self.places[index];
            let is_unknown =
                count == WriteCount::Hidden || !place.is_workspace && !counts_writes(&place.path);
            if (has_written || is_unknown) && self.floor_of(index, Usage::default()).await.exceeds(place.free)
            {
                return true;
            }
        }
        false
    }

    async fn floor_of(&self, index: usize, margin: Usage) -> Usage {
        let place = &self.places[index];
        if place.is_workspace {
            self.floor.near(place.free, margin).await
        } else {
            Usage { bytes: self.floor.min_free, inodes: 0 }
        }
    }

    /// Has the workspace measured off the reply's path, if its disk changed.
    pub fn measure_later(&self, tasks: &Tasks) {
        if let Some(workspace) = &self.workspace
            && self.changed
        {
            measure_later(Arc::clone(workspace), tasks);
        }
    }
}

pub fn measure_later(workspace: Arc<Workspace>, tasks: &Tasks) {
    if !workspace.mark_changed() {
        return;
    }
    // A walk takes about 2 µs a file; this keeps it to a tenth of a core.
    let rest = MEASURE_AFTER.max(Duration::from_micros(20 * workspace.estimate().inodes.min(1 << 20)));
    tasks.spawn_after(rest, async move {
        if let Err(error) = blocking(move || workspace.measure()).await {
            tracing::warn!(%error);
        }
    });
}
