//! The tools that a caller gets, however it reaches them: over MCP, over REST, or through the agent.
//!
//! To add one, write a file in `list/` with a struct of its arguments and a type that implements
//! [`definition::Tool`]; `list/shell.rs` is the shortest example. Then declare the file in `list/mod.rs`, and add the
//! type to [`list::TOOLS`] there. Every front end then offers it.

#![forbid(unsafe_code)]

mod annotations;
mod arguments;
mod cases;
mod cut;
mod definition;
mod describe;
mod feed;
pub mod files;
mod image_blocks;
mod list;
mod output;
mod own_limits;
mod picture;
mod replace;
mod toolbox;

pub use describe::surroundings;
pub use feed::{OutputFeed, OutputPiece};
pub use output::{Audience, Picture, ToolOutput};
#[cfg(feature = "http")]
pub use toolbox::describe_in_full;
pub use toolbox::{
    ToolCall, call, check_lists, check_offered, describe, instructions, is_file_tool, prepare,
    reaches_upstream,
};
