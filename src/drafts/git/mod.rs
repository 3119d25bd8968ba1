//! Git in a draft. The sandbox's git writes to a layer of its own, from which only commits and refs ever come back.

mod import;
mod refs;
mod repository;
mod settings;
mod sparse;
mod start;

pub use refs::{GitLayer, RefBases, RefChange};
pub use repository::Repository;
pub use settings::{GitSettings, SandboxGit};
