//! Finds the denials in what a run's sandbox, relay and broker report. Their wording is in `protocol`.

mod packages;
mod reports;
mod visibility;

pub use packages::{missing_module, of_packages};
pub use reports::{add_tool_calls, of_network};
pub use visibility::visibility;
