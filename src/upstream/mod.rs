//! Upstream MCP servers, as code in a run sees them.
//!
//! A run has read-only `wrappers`, and a port on its own loopback where the `broker` answers. The broker applies
//! the policy (`access`) and passes each call to a `server`, which connects when first needed (`link`, `transport`)
//! and keeps its `catalog` of tools on disk.
//!
//! What a run sends is hostile, and what a server sends is only ever data.

#![forbid(unsafe_code)]

mod access;
mod broker;
mod catalog;
mod discovery;
mod host;
mod index;
mod link;
mod names;
mod nulls;
mod reply;
mod search;
mod server;
mod servers;
mod text;
mod transport;
mod wrappers;

pub use access::{CallReport, ToolAccess};
pub use broker::{ADDRESS, Broker};
pub use discovery::{Samples, draft_samples, read_samples};
pub use host::{Pipes, ServerHost};
pub use index::{Index, SearchText};
pub use search::SearchHit;
pub use servers::{Listed, Upstream};
pub use text::clip;
#[cfg(feature = "http")]
pub use transport::{Web, explain};
pub use wrappers::{OWN_MODULES, write_files};
