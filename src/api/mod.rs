//! The front ends. Each turns a caller's words into calls of tools or of the engine, and outcomes into replies.

#[cfg(feature = "http")]
pub mod agent;
pub mod control;
#[cfg(feature = "http")]
mod e2b;
#[cfg_attr(not(feature = "http"), path = "http/absent.rs")]
pub mod http;
pub mod mcp;
