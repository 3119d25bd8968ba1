//! Policy files in, validated types out.

mod catalog;
pub(crate) mod document;
mod image;
pub mod network;
mod paths;
pub(crate) mod project;
pub(crate) mod toolchains;
mod tools;
mod values;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use catalog::{Catalog, is_plain_name};
pub use image::{ImageName, RootMode};
pub use paths::{HiddenPath, PathMatch, PathPattern, ShownPath, anchored, extend_search_path};
pub use tools::Tools;
pub use values::{AbsolutePath, Cores, EnvName, EnvValue, Size, Span, SyscallName};

/// What a run may see and use. Whatever it does not grant is denied, and absent limits are those of `strict`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "sandboxd policy")]
pub struct Policy {
    /// The policy to start from: a name, or a path relative to this file. Tables merge and lists replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extends: Option<String>,
    /// One line on what the policy is for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// The root file system to use in place of the host's `/usr`. `sandboxctl image list` shows the names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageName>,
    pub filesystem: Filesystem,
    pub network: network::Network,
    pub limits: Limits,
    pub syscalls: Syscalls,
    pub packages: Packages,
    pub tools: Tools,
    /// Variables added to the run's otherwise clean environment. In `PATH`, `$PATH` is what it would have been.
    pub env: BTreeMap<EnvName, EnvValue>,

    #[serde(skip)]
    pub name: String,
    /// The files that it was read from.
    #[serde(skip)]
    pub sources: Vec<PathBuf>,
    /// Views that a person added on the command line.
    #[serde(skip)]
    pub mounts: Vec<Mount>,
    /// Where code starts, if not in `/workspace`.
    #[serde(skip)]
    pub start_in: Option<PathBuf>,
    /// Real paths that a person has asked to see, though they would be hidden.
    #[serde(skip)]
    pub shown: Vec<PathBuf>,
    /// The host folder that is the run's home, where that lasts.
    #[serde(skip)]
    pub home: Option<PathBuf>,
    /// The folder of the draft that takes the writes to its [`Writes::Drafted`] mounts.
    #[serde(skip)]
    pub draft: Option<PathBuf>,
}

/// Host files and folders, each seen at its own path.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    /// Readable. One inside a writable folder stays read-only.
    pub read: Vec<ShownPath>,
    /// Writable, apart from any `.git` inside that is not itself listed.
    pub write: Vec<ShownPath>,
    /// Kept out of every shared path above.
    pub hide: Vec<HiddenPath>,
    /// Whether `/workspace` outlasts the run.
    pub workspace: WorkspaceMode,
    /// Whether the run's home outlasts it, with a local engine. Each project and policy has its own.
    pub home: WorkspaceMode,
    /// Show the user's toolchains read-only, without their credentials, and keep the order of `PATH`.
    pub toolchains: bool,
    /// Whether the run can change its image's folders, for as long as it lasts.
    #[serde(skip_serializing_if = "RootMode::is_read_only")]
    pub root: RootMode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Workspace")]
pub enum WorkspaceMode {
    /// Empty at the start, and gone at the end.
    #[default]
    Ephemeral,
    /// The caller's own folder, kept until it is removed.
    Persistent,
}

/// Bounds on the run's whole process tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Wall time, for a call that names none.
    #[serde(with = "values::timeout")]
    #[schemars(with = "Span")]
    pub timeout: Span,
    /// The most wall time that a call may ask for.
    #[serde(with = "values::timeout")]
    #[schemars(with = "Span")]
    pub max_timeout: Span,
    /// In place of `timeout`, for a command at a terminal. Each of the three may be "none".
    #[serde(with = "values::optional_timeout", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Span>")]
    pub terminal_timeout: Option<Span>,
    /// Memory, with the files in `/tmp` and other temporary folders.
    pub memory: Size,
    /// Processes and threads.
    pub processes: NonZeroU64,
    /// Open descriptors.
    pub open_files: NonZeroU64,
    /// Bytes in the persistent workspace, in all temporary folders together, and in any one file.
    pub disk: Size,
    /// Files and folders in the persistent workspace, and in all temporary folders together.
    pub inodes: NonZeroU64,
    /// Output kept of each stream. Beyond it, the head and the tail are.
    pub output: Size,
    /// CPU time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Span>,
    /// A share of the CPU, in cores. Refused without a delegated cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cores>,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |value| NonZeroU64::new(value).expect("not zero");
        Self {
            timeout: Span::seconds(30),
            max_timeout: Span::seconds(120),
            terminal_timeout: None,
            memory: Size(512 << 20),
            processes: count(128),
            open_files: count(4096),
            disk: Size(256 << 20),
            inodes: count(100_000),
            output: Size(64 << 10),
            cpu_time: None,
            cpus: None,
        }
    }
}

/// Changes to the built-in allow-list.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Syscalls {
    /// Allowed, whatever their arguments.
    pub allow: Vec<SyscallName>,
    /// Refused. This wins over `allow`.
    pub deny: Vec<SyscallName>,
}

/// Third-party packages.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Packages {
    /// Install what code imports, and what `install_package` asks for.
    pub install: bool,
    /// Available even where `install` is false. Python's, unless one starts with `npm:`, `jsr:` or `go:`.
    pub preload: Vec<String>,
}

/// A host file or folder in a run's view.
#[derive(Debug, Clone, PartialEq)]
pub struct Mount {
    pub host: PathBuf,
    /// Where it appears, if not at its own path.
    pub inside: Option<PathBuf>,
    pub writes: Writes,
}

/// What becomes of a write to a [`Mount`].
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Writes {
    Refused,
    Discarded,
    /// It waits in a draft, for a person to review.
    Drafted,
    Kept,
}

impl Policy {
    /// Every host view: the file's, then the command line's.
    pub fn views(&self) -> impl Iterator<Item = Mount> {
        let listed = |paths: &'_ [ShownPath], writes| {
            let present = paths.iter().filter(|shown| !shown.is_optional || shown.path.exists());
            present.map(|shown| Mount { host: shown.path.clone(), inside: None, writes }).collect::<Vec<_>>()
        };
        let read = listed(&self.filesystem.read, Writes::Refused);
        let write = listed(&self.filesystem.write, Writes::Kept);
        [read, write, self.mounts.clone()].into_iter().flatten()
    }

    /// Whether a run sees anything that must be looked for on the host first.
    pub fn needs_views(&self) -> bool {
        let files = &self.filesystem;
        files.toolchains || files.hide.iter().any(HiddenPath::is_pattern) || self.views().next().is_some()
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a policy is tables, lists and text")
    }

    pub fn json_schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Policy).as_value())
    }
}
