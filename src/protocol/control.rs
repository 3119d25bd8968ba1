//! What `sandboxctl` asks for beyond MCP: a line of JSON each way. It is private between the two programs.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::check::Check;
use super::denials::Visibility;
use super::exec::{Exec, Trace};
use super::images::{ImageReply, ImageRequest};
use super::outcome::Outcome;
use super::sessions::{SessionReply, SessionRequest};
use super::status::{DamagedItem, InstallTrial, Inventory, Status, WorkspaceSummary};
use super::tokens::{TokenReply, TokenRequest};
use super::version::Version;
use crate::error::{Error, Result};

/// The key in a tool call's `_meta` that asks for the whole result, and not one that is cut to suit a model.
pub const WHOLE_RESULT: &str = "sandboxd/whole";

/// The key in a tool call's `_meta` that, if false, keeps the code's output out of the progress notifications.
pub const LIVE_OUTPUT: &str = "sandboxd/output";

/// A call's activity while its code runs, as opposed to waiting or installing.
pub const RUNNING: &str = "running";

#[derive(Serialize, Deserialize)]
pub enum ControlRequest {
    /// The newest records, up to this many.
    History(u32),
    /// Checks the stored state, and lists what has been set aside.
    Damaged,
    /// Has a real sandbox show that each layer is in force.
    Survey,
    Inventory,
    TryInstalls,
    Tools(ToolsRequest),
    Ask {
        request: String,
        parameters: Map<String, Value>,
    },
    Tokens(TokenRequest),
    Images(ImageRequest),
    WarmUp,
    /// For the package manager of this name, or for all.
    ClearCache(Option<String>),
    /// Each further line is the number of a signal to pass on.
    Exec(Exec),
    Workspace(WorkspaceRequest),
    Session(SessionRequest),
    /// An admin's request about the workspaces or sessions of this other caller.
    OnBehalf {
        caller: String,
        request: Box<ControlRequest>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ControlReply {
    /// The daemon speaks this other version, and has done nothing. This form never changes.
    Mismatch(Version),
    /// The answer to an [`ControlRequest::OnBehalf`] that is not carried out.
    Refused(Error),
    Status(Status),
    /// The array that `history --json` prints.
    History(Result<Box<RawValue>>),
    Damaged(Result<Vec<DamagedItem>>),
    Surveyed {
        has_sandbox: bool,
        checks: Vec<Check>,
    },
    Inventory(Box<Inventory>),
    TriedInstalls(BTreeMap<String, Result<InstallTrial>>),
    Tools(Result<ToolsReply>),
    /// What the agent is busy with.
    Activity(String),
    /// The object that `ask --json` prints.
    Asked(Value),
    Tokens(Result<TokenReply>),
    Images(Result<ImageReply>),
    WarmedUp(Result<Vec<String>>),
    /// How many environments were removed, and how many are in use.
    Cleared(Result<(usize, usize)>),
    /// Carries the command's three streams, so that their bytes never pass through the daemon.
    Started {
        visibility: Visibility,
        output_limit: u64,
    },
    Ended(Box<Outcome>, Trace),
    Workspace(Result<WorkspaceReply>),
    Session(Result<SessionReply>),
}

#[derive(Serialize, Deserialize)]
pub enum ToolsRequest {
    List {
        refresh: bool,
    },
    Search(String, SearchDetail),
    Generate,
    Draft,
    /// Each tool to call, with its arguments.
    Discover(BTreeMap<String, Value>),
    Skills,
    RemoveSkill(String),
}

#[derive(Clone, Copy, Serialize, Deserialize, clap::ValueEnum)]
pub enum SearchDetail {
    /// Names only
    Name,
    /// With a sentence, the signature and a line to paste
    Summary,
    /// With the whole description and the schemas
    Full,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ToolsReply {
    pub value: Value,
    /// Why any part of `value` is missing.
    pub faults: Vec<String>,
}

/// For the workspace that the connection has pinned.
#[derive(Serialize, Deserialize)]
pub enum WorkspaceRequest {
    List,
    Remove,
    Copy {
        to: String,
    },
    /// A folder, or a symlink to `target`.
    Make {
        path: OsString,
        target: Option<OsString>,
    },
    /// A page of all that is beneath a folder, which starts at the entry `from`.
    Entries {
        path: OsString,
        from: OsString,
    },
    /// After the bytes, a line with their number says that none is missing.
    Upload {
        path: OsString,
        executable: bool,
    },
    Download {
        path: OsString,
    },
    /// Any further line asks what has been written. The collection lasts as long as the connection.
    Collect,
}

#[derive(Serialize, Deserialize)]
pub enum WorkspaceReply {
    Listed(Vec<WorkspaceSummary>),
    /// Carries the client's end of the pipe.
    Pipe {
        executable: bool,
    },
    /// The workspace that the run must name.
    Collecting(String),
    Written(Vec<OsString>),
    Entries {
        entries: Vec<(OsString, TreeEntry)>,
        next: Option<OsString>,
    },
    Done,
}

#[derive(Serialize, Deserialize)]
pub enum TreeEntry {
    File,
    Folder,
    /// With its target.
    Symlink(OsString),
    Other,
}
