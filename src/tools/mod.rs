//! The tools that a caller gets, however it reaches them: over MCP, over REST, or through the agent.
//!
//! A tool is one file with a type that implements [`definition::Tool`], in `list/`, and its entry in [`list::TOOLS`].

#![forbid(unsafe_code)]

mod annotations;
mod arguments;
mod cut;
mod definition;
mod describe;
pub mod files;
mod list;
mod output;
mod picture;
mod toolbox;

pub use describe::surroundings;
pub use output::{Audience, Picture, ToolOutput};
pub use toolbox::{ToolCall, call, check_lists, describe, is_file_tool, prepare, reaches_upstream};
