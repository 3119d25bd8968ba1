//! Sessions that a front end holds open under a name of its own, with processes, files and watches to call on.

mod cells;
mod entries;
mod folder_watch;
mod narrowing;
mod process;
mod process_run;
mod session;
mod usage;

pub use folder_watch::{FolderChange, FolderChangeKind, HeldWatch};
pub use narrowing::Narrowing;
pub use process::{HeldProcess, ProcessEnd, ProcessEvent, ProcessEvents, ProcessOutput, ProcessRequest};
pub use session::{HeldSession, HeldShares};
pub use usage::HeldUsage;
