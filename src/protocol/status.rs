//! What an engine tells a caller about itself.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::sandbox::Metering;

/// Counts and lists are the caller's own, unless it is an admin.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub caller: String,
    pub limit_mode: Metering,
    pub landlock_abi: Option<u32>,
    pub policies: Vec<String>,
    /// By the toolchain's name.
    pub runtimes: indexmap::IndexMap<String, RuntimeStatus>,
    #[serde(rename = "has_uv")]
    pub has_installers: bool,
    /// Where this engine looks for what `setup` installs.
    pub install_dir: PathBuf,
    pub max_concurrent: usize,
    pub memory_budget_bytes: u64,
    pub running: Vec<Running>,
    pub queued: usize,
    pub parked: usize,
    pub sessions: Vec<String>,
    #[serde(default)]
    pub session_memory_bytes: u64,
    /// Where it serves HTTP.
    pub http: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RuntimeStatus {
    Found { version: String, path: String },
    Missing { error: String, hint: Option<String> },
}

/// A run in progress.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Running {
    pub run_id: String,
    pub caller: String,
    pub policy: String,
    pub tool: String,
    pub started: String,
}

/// What `doctor` and `setup` need to know beside an engine's status.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// For each runtime or installer, a program that was passed over for its age.
    pub too_old: BTreeMap<String, String>,
    pub installers: BTreeMap<String, RuntimeStatus>,
    /// The toolchains whose build cache is still to be made.
    pub unbuilt: Vec<String>,
    /// Each language that is defined by data, with its main program on the host.
    pub languages: Vec<(String, Result<PathBuf>)>,
}

/// What came of installing a sample package, short of a fault.
#[derive(Debug, Serialize, Deserialize)]
pub enum InstallTrial {
    /// The package, with its version.
    Installed(String),
    /// Why the registry gave no answer.
    Unreachable(String),
    /// Why no installer was started.
    Untried(String),
}

/// What `workspace list` shows.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct WorkspaceSummary {
    pub name: String,
    pub bytes: u64,
    pub files: u64,
    /// RFC 3339, in UTC.
    pub last_used: Option<String>,
}

/// Stored state that was found damaged, and set aside.
#[derive(Serialize, Deserialize)]
pub struct DamagedItem {
    /// Where it was.
    pub original: String,
    /// Where it is now.
    pub kept: String,
    pub cause: String,
    /// RFC 3339, in UTC.
    pub found: String,
}
