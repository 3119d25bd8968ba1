//! What is known of a command once it has ended.

use crate::protocol::denials::Visibility;
use crate::protocol::{Outcome, Trace};

/// A command that has ended, or never started.
pub struct Finished {
    pub outcome: Outcome,
    pub trace: Trace,
    pub visibility: Option<Visibility>,
    /// The end of what it wrote to standard error, or to its terminal.
    pub complaints: String,
}
