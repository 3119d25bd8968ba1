//! The three ways to reach a server.

mod arguments;
mod bypass;
mod errors;
mod results;
mod sse;
mod stdio;
mod streamable;
mod web;

pub use arguments::LargeArguments;
pub use bypass::Bypass;
pub use errors::explain;
pub use results::{MAX_MESSAGE_BYTES, RESULT_KEYS, Results, pick};
pub use stdio::{StderrTail, start};
pub use web::Web;
