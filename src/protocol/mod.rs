//! Requests, outcomes and denials: all that a client needs in order to talk to an engine.

mod capture;
pub mod denials;
mod exec;
mod failure;
mod outcome;
mod status;
mod terms;

pub use capture::Capture;
pub use exec::{Exec, Sources, Terminal, Trace};
pub use failure::Failure;
pub use outcome::{Denial, DenialKind, Image, Outcome, Verdict};
pub(crate) use outcome::{label, milliseconds};
pub use status::{InstallTrial, Inventory, Running, RuntimeStatus, Status, WorkspaceSummary};
pub use terms::Terms;
