//! The runtimes that are installed, and the caches that make them start sooner.

mod build_cache;
mod installed;
mod programs;
mod startup_cache;

pub use build_cache::{BuildCaches, BuildWait};
pub use installed::Installed;
pub use programs::{Build, MAX_PROGRAM, Programs};
pub use startup_cache::StartupCaches;
