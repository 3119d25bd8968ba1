//! Third-party packages: what may be asked for, how it is installed, and where it is kept.
//!
//! A workspace records a [`Lock`] for each package manager. An environment is the read-only folder that a lock
//! describes: it is shared through the cache, and can be made again, exactly, from the lock alone.

mod base;
mod cache;
mod contents;
mod environment;
mod eviction;
mod folders;
mod links;
mod lock;
mod needs;
mod staging;

pub use base::BASE;
pub use cache::{Cache, Damage};
pub use environment::Environment;
pub use lock::{Lock, Locks, hash};
pub use needs::{Guesses, Needs};
pub use staging::Staging;

use crate::error::{Context, Result};
use crate::languages::Requirement;
use crate::policy::Policy;

pub fn preloads(policy: &Policy) -> Result<Vec<Requirement>> {
    let parse = |text: &String| {
        Requirement::from_stored(text).cannot(|| format!("preload for policy `{}`", policy.name))
    };
    let mut preloads = policy.packages.preload.iter().map(parse).collect::<Result<Vec<_>>>()?;
    // The same set in any order is one environment.
    preloads.sort();
    Ok(preloads)
}
