//! A [`Plan`] goes in, and a confined process comes out. Knows no language and no MCP.
//!
//! | Process | Holds | Does |
//! |---|---|---|
//! | the engine | every secret | sends plans to the launcher, then [`Order`]s to each init |
//! | the launcher | the engine's uid; no environment, no thread | forks an init for each plan |
//! | a nested launcher | capabilities in a user namespace of its own | the same, from [`prepared`] mount namespaces |
//! | init (pid 1) | capabilities in the new namespaces, until the root is built | reaps, meters, answers seccomp |
//! | the payload (pid 2) | nothing | confines itself, waits for a [`Command`], and execs it |
//! | or, in a session, the spawner | nothing | confines itself, and forks each [`SessionCommand`] |
//!
//! Each link is a socket from [`wire`]. The launcher and init exit when theirs to the engine closes, and the
//! kernel ends a pid namespace with its init, so nothing outlives the engine.

mod async_wire;
mod cgroup;
mod child;
mod client;
mod confinement;
mod draft_client;
mod draft_server;
mod failure;
mod handle;
mod host_program;
mod host_snapshot;
mod init;
mod late_views;
mod launcher;
mod nested;
mod packed;
mod plan;
mod prepared;
mod protocol;
pub mod seccomp;
mod sleep;
mod spare_init;
mod spawner;
mod streams;
mod views;
mod wire;

pub use cgroup::Cgroups;
pub use client::Launcher;
pub use draft_client::DraftLink;
pub use draft_server::{DraftLayer, DraftPlan, start_draft_server};
pub use handle::{CommandEvent, Event, NestedLauncher, Sandbox, SessionEvent};
pub use host_program::HostProgram;
pub use late_views::SandboxNamespaces;
pub use packed::pack_file;
pub use plan::{
    Access, Bind, CacheFile, Command, DraftMount, Entry, Metering, Owner, Plan, ResourceLimits,
    SessionCommand, TemplatePlan, USER_ID,
};
pub use protocol::{
    Activity, CommandId, CommandOrder, Ending, Limit, Order, PathRefusal, ProcessStatus, SyscallRefusal,
};
pub use sleep::Sleep;
pub use spawner::{SessionFs, Spawner};
pub use streams::{Streams, await_stdin, fill_stdin};
