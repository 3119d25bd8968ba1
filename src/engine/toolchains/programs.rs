//! Programs that were built lately, so that running one again needs no compiler.
//!
//! The runner sends a program before it starts it. It is only ever given back to the same caller, for the same code.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::engine::spec::Spec;
use crate::sandbox::Entry;

pub const MAX_PROGRAM: u64 = 16 << 20;
const MAX_TOTAL: usize = 32 << 20;

pub struct Programs(Mutex<LruCache<blake3::Hash, Arc<[u8]>>>);

impl Default for Programs {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new_unbounded()))
    }
}

impl Programs {
    /// Puts the program for `code` in the spec's tree, if it is known. Returns its key, if the runner builds programs.
    pub fn supply(&self, spec: &mut Spec, code: &str) -> Option<blake3::Hash> {
        let path = spec.runner?.program_path()?;
        // The views name the compiler and the packages, and the environment may steer the compiler.
        let sources: Vec<_> = spec.plan.binds().map(|(_, bind)| &bind.source).collect();
        let inputs = postcard::to_stdvec(&(&spec.caller, sources, &spec.command, code)).expect("plain data");
        let key = blake3::hash(&inputs);
        if let Some(program) = self.0.lock().get(&key) {
            spec.plan.tree.insert(path.into(), Entry::Program(program.clone()));
        }
        Some(key)
    }

    pub fn keep(&self, key: blake3::Hash, program: Vec<u8>) {
        let mut programs = self.0.lock();
        programs.insert(key, program.into());
        while programs.iter().map(|(_, program)| program.len()).sum::<usize>() > MAX_TOTAL {
            programs.remove_lru();
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
