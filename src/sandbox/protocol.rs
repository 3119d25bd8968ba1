//! The messages between the engine and a sandbox's init.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::failure::SetupFailure;
use super::plan::{Command, SessionCommand};

/// From the engine to init.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start(Command),
    /// Pass this signal to the payload.
    Signal(i32),
    /// Sends SIGTERM to every process.
    Terminate,
    /// The answer to [`SandboxReport::Connect`].
    Connect {
        address: SocketAddr,
        permitted: bool,
    },
    /// Send a [`SandboxReport::Socket`].
    Socket,
    /// Send a [`SandboxReport::Namespaces`].
    Namespaces,
    /// Send a [`SandboxReport::Tally`].
    Tally,
    /// Send a [`SandboxReport::Written`].
    CountWrites,
    /// Send a [`SandboxReport::Activity`].
    Sample,
    /// For one of a session's commands.
    Command(CommandId, CommandOrder),
    /// Once no process runs, stop the watchdog and send [`SandboxReport::Asleep`].
    Rest,
    /// Stop every process of a session, or let them go on.
    Pause(bool),
    /// Ask every process to end, and report once all have.
    Drain,
    /// Kill everything and report.
    Stop,
}

/// Names one of a session's commands.
pub type CommandId = u64;

/// What init is to do to one of a session's commands.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum CommandOrder {
    Signal(i32),
    /// Signal it, and the `others` that it has started. With `spares_earlier`, not those that the last tally found.
    SignalTree {
        own: i32,
        others: i32,
        spares_earlier: bool,
    },
}

impl CommandOrder {
    /// For an interpreter's current call.
    pub const INTERRUPT: Self =
        Self::SignalTree { own: libc::SIGINT, others: libc::SIGINT, spares_earlier: true };

    pub fn kill(spares_earlier: bool) -> Self {
        Self::SignalTree { own: libc::SIGKILL, others: libc::SIGKILL, spares_earlier }
    }
}

/// What has become of one of a session's commands.
#[derive(Debug, Serialize, Deserialize)]
pub enum CommandReport {
    Started {
        pid: i32,
        stops_when_done: bool,
    },
    /// Carries the master of the terminal that it asked for.
    Terminal,
    Failed(SetupFailure),
    Ended(ProcessStatus),
}

/// From the engine to a session's spawner.
#[derive(Serialize, Deserialize)]
pub enum SpawnerRequest {
    /// Carries the command's descriptors 0 to 4.
    Start(CommandId, SessionCommand),
    /// Carries a socket for the answer: an errno, or the descriptor if one was opened.
    File(FileRequest),
}

/// A system call that a session's spawner makes for the file tools.
#[derive(Serialize, Deserialize)]
pub enum FileRequest {
    Open { path: OsString, flags: i32, mode: u32 },
    MakeFolder { path: OsString, mode: u32 },
    Rename { from: OsString, to: OsString },
    Remove { path: OsString },
    RemoveAll { path: OsString },
}

/// From the launcher, init or the payload before its exec, to the engine.
#[derive(Debug, Serialize, Deserialize)]
pub enum SandboxReport {
    /// Carries init's pidfd.
    Launched,
    /// A nested launcher is ready for plans.
    Serving,
    /// From the payload to init only. Carries the seccomp listener.
    Confined,
    /// A template's child has been checked. Carries its pidfd.
    Forked,
    /// Carries the master of the terminal that the command asked for.
    Terminal,
    /// Carries the UDP and TCP sockets of the run's DNS server.
    Dns,
    /// Carries the listener that the plan's `service` asked for.
    Service,
    /// Carries the listener that the plan's `install_port` asked for.
    InstallPort,
    /// Carries the sandbox's user and mount namespaces.
    Namespaces,
    /// From the launcher: a running sandbox has its new views.
    ViewsAdded,
    /// The payload wants this destination. Carries a listener on it, if one could be made.
    Connect(SocketAddr),
    /// Carries an unconnected TCP socket of the run's network.
    Socket,
    Failed(SetupFailure),
    /// What was used and refused since the last tally, by a run that goes on.
    Tally(Ending),
    /// The bytes written to files on disk since the run began. `None` if a process hides its count.
    Written(Option<u64>),
    Activity(Activity),
    Command(CommandId, CommandReport),
    /// The memory that a session uses now.
    Memory(u64),
    /// The watchdog has stopped. Carries a pidfd for each process, which together have used this CPU time.
    Asleep(Duration),
    Ended(Ending),
}

/// What a run is doing at one moment.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Activity {
    /// Since it began.
    pub cpu_time: Duration,
    /// One of its threads is running, or waits for a core or a disk.
    pub is_runnable: bool,
}

/// How a run ended. Nothing of it is running any more.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ending {
    pub status: ProcessStatus,
    /// The limit for which the run was killed.
    pub killed_for: Option<Limit>,
    /// Limits that the run reached, so that some of its calls may have failed.
    pub reached: BTreeSet<Limit>,
    pub cpu_time: Duration,
    pub peak_memory: u64,
    /// What its temporary folders held at its end.
    pub scratch_bytes: u64,
    /// Some of its processes were still running, and were killed.
    pub left_running: bool,
    pub syscalls: BTreeSet<SyscallRefusal>,
    /// Only under [`Plan::trace_paths`](super::Plan::trace_paths).
    pub paths: BTreeSet<PathRefusal>,
}

/// What became of the payload's first process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcessStatus {
    Exited(u8),
    Signaled(i32),
    /// Exec failed with this errno.
    NotExecuted(i32),
    /// A runner said that it was done.
    Finished,
    /// We ended it.
    #[default]
    Killed,
}

/// One of a plan's [`ResourceLimits`](super::ResourceLimits).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Tasks,
    OpenFiles,
    Disk,
    Inodes,
    CpuTime,
}

/// A system call that the filter refused.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SyscallRefusal {
    pub name: String,
    pub why: String,
    /// Runtimes try this call and do without it.
    pub probe: bool,
}

/// A path that the payload could not use.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PathRefusal {
    pub path: String,
    pub write: bool,
    /// The path, or for a new file its folder, is not in the sandbox at all.
    pub absent: bool,
    /// It was to be removed or renamed, which takes the right to write its folder.
    pub unlinks: bool,
}
