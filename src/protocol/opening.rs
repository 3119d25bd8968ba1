//! A connection's first line.
//!
//! The forms in this file never change, so that any two releases can serve MCP and name each other's version.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::control::ControlRequest;
use super::terms::Terms;
use super::version::{PROTOCOL, Version};

/// A connection whose first line is anything else is plain MCP.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opening {
    Sandboxctl { pinned: Terms, wants: Service },
}

/// What a connection is for.
#[derive(Serialize, Deserialize)]
pub enum Service {
    /// The rest of the connection is MCP, which has versions of its own.
    Mcp,
    /// Needs no version: the reply is the documented object of `status --json`.
    Status,
    /// Carried out only if both sides speak the same protocol.
    Control { version: Version, request: Box<ControlRequest> },
}

/// What a connection's first line turns out to be.
pub enum FirstLine {
    Opening(Opening),
    /// An opening in another version of the protocol.
    OtherVersion,
    /// An opening that has no version, with the name of its request.
    Unversioned(String),
    Mcp,
}

impl FirstLine {
    pub fn parse(line: &[u8]) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum AnyOpening {
            Sandboxctl { wants: Value },
        }

        match serde_json::from_slice(line) {
            Ok(Opening::Sandboxctl { wants: Service::Control { version, .. }, .. })
                if version.protocol != PROTOCOL =>
            {
                return Self::OtherVersion;
            }
            Ok(opening) => return Self::Opening(opening),
            Err(_) => {}
        }
        let Ok(AnyOpening::Sandboxctl { wants }) = serde_json::from_slice(line) else { return Self::Mcp };
        if wants.get("Control").is_some() {
            return Self::OtherVersion;
        }
        let name = match wants {
            Value::String(name) => Some(name),
            Value::Object(members) => members.into_iter().next().map(|(name, _)| name),
            _ => None,
        };
        Self::Unversioned(name.unwrap_or_default())
    }
}
