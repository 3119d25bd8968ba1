//! Callers' workspaces: opening them for runs, and reading and writing their files from outside any sandbox.

mod collection;
mod file_work;
mod files;
mod held;
mod leases;
mod saved;
mod written;

pub use file_work::FileWork;
pub use files::{Files, workspace_path};
pub use leases::Leases;
pub use written::WriteLog;
