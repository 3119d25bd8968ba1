//! What a sandbox is built from, and what it then runs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The uid and gid that a payload usually sees as its own.
pub const USER_ID: u32 = 1000;

/// A message holds 253 descriptors, of which a launch needs a few for itself.
const MAX_SENT_VIEWS: usize = 240;

/// Everything about a sandbox that does not depend on the code it will run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The file tree beyond `/proc` and `/dev`, by path inside. A parent sorts before its children.
    pub tree: BTreeMap<OsString, Entry>,
    pub limits: ResourceLimits,
    pub metering: Metering,
    pub syscalls: SyscallOverrides,
    /// Record each path that the payload was refused, at a cost to every file call.
    pub trace_paths: bool,
    /// Pass DNS and outward TCP to the engine, which has these loopback addresses stand for names.
    pub relay: Option<ipnet::Ipv4Net>,
    /// Listen here on the run's loopback, and pass the listener to the engine.
    pub service: Option<std::net::SocketAddr>,
    /// Likewise, for the run's requests for packages.
    pub install_port: Option<std::net::SocketAddr>,
    /// The payload's uid and gid on the host, when the engine is root.
    pub host_id: Option<u32>,
    /// The payload is a [`Spawner`](super::Spawner), which starts any number of commands.
    pub is_session: bool,
    pub draft: Option<DraftMount>,
    /// Have init rename the folders that an overlay would refuse to.
    pub renames_folders: bool,
    /// The payload sees itself as uid 0. It has no capability, and what would need one to change ids seems to succeed.
    pub is_uid_zero: bool,
}

/// Where to get the views of a draft.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DraftMount {
    pub socket: OsString,
    /// Differs each time that the draft is mounted, which makes a waiting sandbox stale.
    pub id: u64,
}

/// One name in a sandbox's file tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    Bind(Bind),
    /// A generated, read-only file.
    File(#[serde(with = "whole_bytes")] Arc<[u8]>),
    /// As `File`, but executable.
    Program(#[serde(with = "whole_bytes")] Arc<[u8]>),
    Symlink(OsString),
    /// An empty, writable folder that ends with the run.
    Scratch,
    /// An empty, read-only folder on top of a host's. Later entries may fill it.
    EmptyFolder,
    /// An unreadable file on top of a host's.
    EmptyFile,
    /// An empty folder, over which a view may be added while the sandbox runs.
    MountPoint,
}

/// A view of a host file or folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    /// Absolute and free of symlinks: one that appears later stops the run.
    pub source: OsString,
    pub access: Access,
    pub owner: Owner,
    /// Most runs have it, so a launcher keeps it open.
    pub is_common: bool,
}

/// What a payload may do in a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    /// Write, into a layer that ends with the run.
    Discard,
    /// Write, into a layer that lasts. The view comes from [`Plan::draft`].
    Draft,
    /// Read and delete.
    Shrink,
}

/// Whose files a view holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// The system's: the payload has the rights of a stranger.
    System,
    /// This uid's and gid's. When the engine is root, the payload stands in for them in this view.
    User(u32, u32),
    /// The payload's own, so mount points may be made in it.
    Payload,
}

/// Bounds on a run's whole process tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResourceLimits {
    pub memory: u64,
    /// Processes and threads.
    pub tasks: u64,
    pub open_files: u64,
    /// Bytes in any one file, and in all scratch folders together.
    pub disk: u64,
    /// Files in all scratch folders together.
    pub inodes: u64,
    pub cpu_time: Option<Duration>,
    /// A share in cores. Needs a cgroup.
    pub cpus: Option<f64>,
}

/// A policy's changes to the built-in seccomp rules, by system call name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SyscallOverrides {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

/// Who enforces the memory limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Metering {
    /// The kernel, in a delegated cgroup v2 subtree.
    Cgroup,
    /// Init, by sampling.
    Watchdog,
}

/// The program that a finished sandbox runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// The first is looked up in the `PATH` of `env`.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    pub cwd: OsString,
    /// Put standard input and output on a new terminal with these rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Send standard error wherever standard output goes.
    pub merge_stderr: bool,
    /// A guest runner: it gets the request and reply pipes as descriptors 3 and 4, and may end the run by
    /// stopping itself, which is far quicker than an interpreter's exit.
    pub runner: bool,
    /// Before it starts, the [packed](super::pack_file) files on the request pipe are written to this folder.
    pub unpack_into: Option<OsString>,
    /// The soft limit on its stack, in place of the usual one.
    pub stack: Option<u64>,
}

/// A command for a session's spawner.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionCommand {
    pub command: Command,
    /// It prints to the session's own pipes, which outlast it.
    pub shares_output: bool,
    /// When it stops itself, it has finished.
    pub stops_when_done: bool,
    /// A cache for it to start with. They are written only if none of them is there yet.
    pub files: Vec<CacheFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CacheFile {
    pub path: OsString,
    #[serde(with = "whole_bytes")]
    pub content: Arc<[u8]>,
}

/// A launcher in namespaces of its own, which copies each sandbox's mounts from a prepared namespace.
#[derive(Serialize, Deserialize)]
pub enum NestedPlan<'a> {
    /// For plans with the same common views as this one.
    Plain(Cow<'a, Plan>),
    Template(Cow<'a, TemplatePlan>),
}

impl NestedPlan<'_> {
    pub fn plan(&self) -> &Plan {
        match self {
            Self::Plain(plan) => plan,
            Self::Template(template) => &template.plan,
        }
    }
}

/// An interpreter that is started once, and forks the payload of each sandbox with the same terms.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TemplatePlan {
    /// Its own tree, and its children's terms.
    pub plan: Plan,
    pub command: Command,
    /// Modules to import first.
    pub imports: Vec<String>,
}

impl Plan {
    /// The same plan with no tree.
    pub fn terms(&self) -> Self {
        Self {
            tree: BTreeMap::new(),
            limits: self.limits.clone(),
            syscalls: self.syscalls.clone(),
            draft: None,
            ..*self
        }
    }

    /// The uid and gid that the payload sees as its own.
    pub fn user_id(&self) -> u32 {
        if self.is_uid_zero { 0 } else { USER_ID }
    }

    /// The limit on tasks, with room for our own.
    pub fn max_tasks(&self) -> u64 {
        self.limits.tasks + 1 + u64::from(self.is_session)
    }

    /// The views of the host, in the order that they are mounted.
    pub fn binds(&self) -> impl Iterator<Item = (&Path, &Bind)> {
        self.tree.iter().filter_map(|(path, entry)| match entry {
            Entry::Bind(bind) => Some((Path::new(path), bind)),
            _ => None,
        })
    }

    /// Whether the engine's launcher can leave it to another process. Root must send that the open views.
    pub fn can_be_passed_on(&self) -> bool {
        self.host_id.is_none() || self.binds().count() <= MAX_SENT_VIEWS
    }

    pub fn common_binds(&self) -> impl Iterator<Item = (&Path, &Bind)> {
        self.binds().filter(|(_, bind)| bind.is_common)
    }

    pub fn own_binds(&self) -> impl Iterator<Item = (&Path, &Bind)> {
        self.binds().filter(|(_, bind)| !bind.is_common)
    }
}

impl Owner {
    pub fn of(file: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self::User(file.uid(), file.gid())
    }
}

impl Entry {
    pub fn bind(source: impl Into<PathBuf>, access: Access, owner: Owner) -> Self {
        Self::Bind(Bind { source: source.into().into(), access, owner, is_common: false })
    }

    /// A read-only view that most runs have, such as `/usr` or a runtime.
    pub fn common(source: impl Into<PathBuf>, owner: Owner) -> Self {
        Self::Bind(Bind { source: source.into().into(), access: Access::Read, owner, is_common: true })
    }

    pub fn file(content: impl AsRef<[u8]>) -> Self {
        Self::File(content.as_ref().into())
    }
}

/// By itself serde takes a file's content one byte at a time.
mod whole_bytes {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(content: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(content)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<[u8]>, D::Error> {
        <&[u8]>::deserialize(from).map(Arc::from)
    }
}
