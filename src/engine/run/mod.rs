//! The one lifecycle. Code, commands, sessions, installers and upstream servers are each a [`Run`].

mod confined;
mod ended;
mod helper;
mod host;
mod lifecycle;
mod pipes;
mod reply;
mod supervisor;

pub use ended::Ended;
pub use helper::{HelperReport, helper_policy, run_helper};
pub use host::SandboxHost;
pub use lifecycle::{RUNNER_START, Run};
pub use reply::{RunnerAnswer, output_limits, read_answer};
pub use supervisor::Watch;
