//! Git in a draft. The sandbox's git writes to a layer of its own, from which only commits and refs ever come back.

mod hidden;
mod import;
mod index;
mod objects;
mod refs;
mod repository;
mod settings;
mod sparse;
mod staging;
mod start;
mod stranded;

pub use import::keep_hosts_head;
pub use refs::{Divergence, GitLayer, RefBases, RefChange};
pub use repository::Repository;
pub use settings::{GitSettings, SandboxGit};
