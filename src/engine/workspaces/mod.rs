//! Callers' workspaces: opening them for runs, and reading and writing their files from outside any sandbox.

mod collection;
mod expiry;
mod file_work;
mod files;
mod held;
mod in_session;
mod leases;
#[cfg(feature = "http")]
mod links;
mod saved;
#[cfg(feature = "http")]
mod transfers;
mod whole;
mod written;

pub use file_work::FileWork;
pub use files::{Files, workspace_path};
pub use in_session::SessionFiles;
pub use leases::Leases;
#[cfg(feature = "http")]
pub use links::{FileLink, LinkFault};
#[cfg(feature = "http")]
pub use transfers::{Download, FileOrFolder, Received};
pub use written::WriteLog;
