//! The messages between the engine and a sandbox's init.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::failure::SetupFailure;
use super::plan::Command;

/// From the engine to init.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Start(Command),
    /// Pass this signal to the payload.
    Signal(i32),
    /// The answer to [`SandboxReport::Connect`].
    Connect {
        address: SocketAddr,
        permitted: bool,
    },
    /// Send a [`SandboxReport::Socket`].
    Socket,
    /// Send a [`SandboxReport::Tally`].
    Tally,
    /// Send a [`SandboxReport::Tally`] that has only `written_bytes`, and leave the rest to the next report.
    TallyWrites,
    /// Kill everything and report.
    Stop,
}

/// From the launcher, init or the payload before its exec, to the engine.
#[derive(Debug, Serialize, Deserialize)]
pub enum SandboxReport {
    /// Carries init's pidfd.
    Launched,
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
    /// The payload wants this destination. Carries a listener on it, if one could be made.
    Connect(SocketAddr),
    /// Carries an unconnected TCP socket of the run's network.
    Socket,
    Failed(SetupFailure),
    /// What was used and refused since the last tally, by a run that goes on.
    Tally(Ending),
    Ended(Ending),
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
    /// Only for [`Order::TallyWrites`]: the bytes written to files on disk since the run began. `None` if a
    /// process hides its count.
    pub written_bytes: Option<u64>,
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
