//! Walks a host folder, on several threads once it proves large.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Result;

/// A thread pays for itself from about this many folders.
const FOLDERS_PER_THREAD: usize = 8;
const MAX_THREADS: usize = 8;

/// What a look into folders gave.
pub struct WalkStep<T> {
    pub found: Vec<T>,
    /// The folders to look into next.
    pub next: Vec<PathBuf>,
}

/// Calls `visit` for `root`, and for each folder that it asks for. The order of the result is not fixed.
pub fn walk<T: Send>(
    root: &Path,
    visit: impl Fn(&Path, &mut WalkStep<T>) -> Result<()> + Sync,
) -> Result<Vec<T>> {
    let mut found = Vec::new();
    let mut level = vec![root.to_owned()];
    let mut cores = None;
    while !level.is_empty() {
        let taken = AtomicUsize::new(0);
        let work = || {
            let mut step = WalkStep { found: Vec::new(), next: Vec::new() };
            while let Some(folder) = level.get(taken.fetch_add(1, Ordering::Relaxed)) {
                visit(folder, &mut step)?;
            }
            Ok(step)
        };
        let mut threads = (level.len() / FOLDERS_PER_THREAD).min(MAX_THREADS);
        if threads > 1 {
            let count = || std::thread::available_parallelism().map_or(1, usize::from);
            threads = threads.min(*cores.get_or_insert_with(count));
        }
        let steps: Vec<Result<WalkStep<T>>> = std::thread::scope(|scope| {
            // The others do the share of a thread that cannot be started.
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..threads).filter_map(start).collect();
            let own = work();
            helpers
                .into_iter()
                .map(|helper| helper.join().expect("a visit does not panic"))
                .chain([own])
                .collect()
        });
        level = Vec::new();
        for step in steps {
            let step = step?;
            found.extend(step.found);
            level.extend(step.next);
        }
    }
    Ok(found)
}
