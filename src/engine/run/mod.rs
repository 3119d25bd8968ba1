//! The one lifecycle. Code, commands, sessions, installers and upstream servers are each a [`Run`].

mod command;
mod confined;
mod ended;
mod helper;
mod host;
mod install_port;
mod lifecycle;
mod pipes;
mod reply;
mod session_link;
mod session_loop;
mod sleepers;
mod supervisor;

pub use command::{CommandKind, Concluded, SessionProcess};
pub use ended::{Ended, RUNNER_START};
pub use helper::{HelperReport, helper_policy, run_helper};
pub use host::SandboxHost;
pub use install_port::{INSTALL_ADDRESS, InstallPort};
pub use lifecycle::Run;
pub use pipes::{Output, feed};
pub use reply::{RunnerAnswer, output_limits, read_answer};
pub use session_link::{Attendance, LeftoverOutput, SessionLink};
pub use supervisor::Watch;
