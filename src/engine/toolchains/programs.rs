//! Programs that were built lately, so that running one again needs no compiler.
//!
//! The runner sends a program before it starts it. It is only ever given back to the same caller, for the same code.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use crate::engine::spec::Spec;
use crate::engine::turns::CallerTurns;
use crate::protocol::Outcome;
use crate::sandbox::Entry;

pub const MAX_PROGRAM: u64 = 16 << 20;

/// In each of the two caches.
const MAX_TOTAL: usize = 32 << 20;

/// What an entry counts for at least, which bounds their number.
const MIN_SIZE: usize = 32 << 10;

/// What came of compiling a program that is to run in other sandboxes.
pub struct Build {
    pub outcome: Outcome,
    /// Packed. `None` if it failed.
    pub files: Option<Arc<[u8]>>,
}

pub struct Programs {
    binaries: Recent<[u8]>,
    builds: Recent<Build>,
    building: CallerTurns,
}

/// Each with its size.
struct Recent<T: ?Sized>(Mutex<LruCache<blake3::Hash, (Arc<T>, usize)>>);

impl Default for Programs {
    fn default() -> Self {
        Self { binaries: Recent::new(), builds: Recent::new(), building: CallerTurns::new(1) }
    }
}

impl Programs {
    /// Names what a runner in the spec's sandbox builds from `source`.
    pub fn key(spec: &Spec, source: impl Serialize) -> blake3::Hash {
        // The views name the compiler and the packages, and the environment may steer the compiler.
        let views: Vec<_> = spec.plan.binds().map(|(_, bind)| &bind.source).collect();
        blake3::hash(&postcard::to_stdvec(&(&spec.caller, views, &spec.command, source)).expect("plain data"))
    }

    /// Puts the program for `code` in the spec's tree, if it is known. Returns its key, if the runner builds programs.
    pub fn supply(&self, spec: &mut Arc<Spec>, code: &str) -> Option<blake3::Hash> {
        let path = spec.runner?.program_path()?;
        let key = Self::key(spec, code);
        if let Some(program) = self.binaries.get(&key) {
            Arc::make_mut(spec).plan.tree.insert(path.into(), Entry::Program(program));
        }
        Some(key)
    }

    pub fn keep(&self, key: blake3::Hash, program: Vec<u8>) {
        let size = program.len();
        self.binaries.keep(key, program.into(), size);
    }

    /// Calls that bring the same code take turns, so that all but the first find it built.
    pub async fn turn_to_build(&self, key: &blake3::Hash) -> OwnedSemaphorePermit {
        self.building.of(&key.to_hex()).acquire_owned().await.expect("it is never closed")
    }

    pub fn build(&self, key: &blake3::Hash) -> Option<Arc<Build>> {
        self.builds.get(key)
    }

    pub fn keep_build(&self, key: blake3::Hash, build: Arc<Build>) {
        let size = build.outcome.size() + build.files.as_ref().map_or(0, |files| files.len());
        self.builds.keep(key, build, size);
    }

    pub fn clear(&self) {
        self.binaries.0.lock().clear();
        self.builds.0.lock().clear();
    }
}

impl<T: ?Sized> Recent<T> {
    fn new() -> Self {
        Self(Mutex::new(LruCache::new_unbounded()))
    }

    fn get(&self, key: &blake3::Hash) -> Option<Arc<T>> {
        self.0.lock().get(key).map(|(value, _)| value.clone())
    }

    fn keep(&self, key: blake3::Hash, value: Arc<T>, size: usize) {
        if size > MAX_TOTAL {
            return;
        }
        let mut recent = self.0.lock();
        recent.insert(key, (value, size.max(MIN_SIZE)));
        while recent.iter().map(|(_, (_, size))| size).sum::<usize>() > MAX_TOTAL {
            recent.remove_lru();
        }
    }
}
