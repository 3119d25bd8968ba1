//! What a client asks about sessions, and what it is told.

use serde::{Deserialize, Serialize};

/// Within the workspace and policy that the connection has pinned.
#[derive(Serialize, Deserialize)]
pub enum SessionRequest {
    List,
    Close(String),
    /// Each further line has the last reply's ticket, and asks for a socket of this session's network.
    Reach(String),
}

#[derive(Serialize, Deserialize)]
pub enum SessionReply {
    Listed(Vec<SessionSummary>),
    Done,
    /// The ticket shows that the client has read this reply, so that it cannot leave descriptors in flight. After a
    /// line it carries an unconnected TCP socket, unless too many are being asked for.
    Reached {
        ticket: u64,
    },
    Ended,
}

/// What `session list` shows.
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct SessionSummary {
    pub name: String,
    pub workspace: String,
    pub policy: String,
    /// RFC 3339, in UTC.
    pub started: String,
    /// A call is using it.
    pub busy: bool,
    pub idle_seconds: u64,
    pub memory_bytes: u64,
}
