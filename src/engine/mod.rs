//! Admits a call, takes a ready sandbox, runs the code and collects the outcome.
//!
//! [`Engine`] only delegates. Each part below owns its state, and uses only parts that come after it.
//!
//! | Part | Its job |
//! |---|---|
//! | `admins`, `images`, `search`, `skills`, `status`, `tool_calls`, `workspace_calls`, `maintenance` | The calls that run no code of the caller's |
//! | `cases` | A program that is compiled once, and run on many inputs |
//! | `held` | Sessions that a front end holds open, with their processes and files |
//! | `code`, `exec` | The path of one call: for code, and for a streamed command |
//! | `sessions` | Sandboxes that last |
//! | `confined_servers` | Upstream servers in sandboxes |
//! | `planner` | Gathers all that a grant's sandbox is made from |
//! | `installs` | A workspace's packages |
//! | `pool` | Parked sandboxes and templates |
//! | `toolchains` | The installed runtimes and their caches |
//! | `workspaces` | Callers' files |
//! | `run` | The one lifecycle: start, watch, conclude |
//! | `spec` | What makes one sandbox differ from another; views and their guards |
//! | `denials`, `disk` | What was refused; the limits on disk |
//! | `admission` | Callers, grants, the queue and each call's record |

mod admins;
mod admission;
mod cases;
mod code;
mod collected;
mod confined_servers;
mod defined_languages;
mod denials;
mod disk;
mod exec;
mod facade;
#[cfg(debug_assertions)]
mod forced_start;
#[cfg(feature = "http")]
mod held;
mod images;
mod installs;
mod live_output;
mod maintenance;
mod parts;
mod planner;
mod pool;
mod request;
mod run;
mod search;
mod session_advice;
mod sessions;
mod skills;
mod spec;
mod status;
mod tasks;
mod tool_calls;
mod toolchains;
mod turns;
mod upstream_tools;
mod workspace_calls;
mod workspaces;

#[cfg(feature = "http")]
pub(crate) use admission::check_workspace_name;
pub(crate) use admission::{Call, Caller, HttpHooks, Progress, Settings};
pub(crate) use cases::{Case, Expected, Grading, MatchRule, Matcher};
#[cfg(feature = "http")]
pub(crate) use cases::{MAX_WHOLE_OUTPUT, NotRun, SingleReport, SingleRun};
pub(crate) use collected::{CollectedExec, MAX_COLLECTED};
pub(crate) use exec::{Attachment, Started};
pub use facade::Engine;
#[cfg(feature = "http")]
pub(crate) use held::{
    FolderChange, FolderChangeKind, HeldProcess, HeldSession, HeldShares, HeldUsage, HeldWatch, Narrowing,
    ProcessEnd, ProcessEvent, ProcessEvents, ProcessOutput, ProcessRequest,
};
pub(crate) use images::ImportEvent;
pub(crate) use live_output::LiveOutput;
pub use live_output::Stream;
pub use request::Request;
pub(crate) use search::Detail;
pub(crate) use sessions::no_such_session;
#[cfg(feature = "http")]
pub(crate) use sessions::{ACCOUNT, ACCOUNT_HOME};
pub(crate) use status::Offer;
#[cfg(feature = "http")]
pub(crate) use workspaces::{Download, FileLink, FileOrFolder, LinkFault, Received};
pub(crate) use workspaces::{Files, workspace_path};
