//! Who may run what, and when.

mod call;
mod caller;
mod grant;
mod queue;
mod reader;
mod recorder;
mod settings;

pub use call::{Admission, Call, Demand};
pub use caller::Caller;
pub use grant::{Grant, LENT, Progress, check_workspace_name};
pub use queue::{QueuePause, SessionKey, Ticket};
pub use recorder::{HttpHooks, Recorder};
pub use settings::Settings;
