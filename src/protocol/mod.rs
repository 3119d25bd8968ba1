//! Requests, outcomes, denials and a version: all that a client needs in order to talk to an engine.

mod capture;
mod cases;
mod check;
mod control;
pub mod denials;
mod exec;
mod failure;
mod images;
mod opening;
mod outcome;
mod placement;
mod redraws;
mod remedy;
mod sessions;
mod status;
mod terms;
mod tokens;
mod version;

pub use capture::Capture;
pub use cases::{CaseResult, CaseVerdict};
pub use check::{Check, Health};
pub use control::{
    ControlReply, ControlRequest, LIVE_OUTPUT, RUNNING, SearchDetail, ToolsReply, ToolsRequest, TreeEntry,
    WHOLE_RESULT, WorkspaceReply, WorkspaceRequest,
};
pub use exec::{Exec, Sources, Terminal, Trace};
pub use failure::Failure;
pub use images::{ImageReply, ImageRequest, ImageSummary};
pub use opening::{FirstLine, Opening, Service};
pub(crate) use outcome::{CellReport, label, milliseconds};
pub use outcome::{Denial, DenialKind, Image, Outcome, Verdict};
pub use sessions::{SessionReply, SessionRequest, SessionSummary};
pub use status::{DamagedItem, InstallTrial, Inventory, Running, RuntimeStatus, Status, WorkspaceSummary};
pub use terms::Terms;
pub use tokens::{TokenReply, TokenRequest, TokenSummary, client_lines};
pub use version::Version;
