//! One upstream server, as the rest of the program knows it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::policy::Span;

/// `[upstream]` in `sandboxd.toml`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For a server to start.
    pub start_timeout: Span,
    /// For a server to answer a call.
    pub call_timeout: Span,
    /// Stop a server that has not been used for this long.
    pub idle: Span,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { start_timeout: Span::seconds(60), call_timeout: Span::seconds(60), idle: Span::seconds(600) }
    }
}

#[derive(Clone, PartialEq)]
pub struct Server {
    pub name: String,
    /// Or why its entry cannot be used, which fails only this server.
    pub address: Result<ServerAddress>,
    pub policy: Option<String>,
    pub timeouts: Timeouts,
    /// Result keys in lower case, each with its replacement.
    pub rename_keys: BTreeMap<String, String>,
    /// Values that no run may learn.
    pub keys: BTreeSet<String>,
    pub tools: ToolFilter,
}

/// Which of a server's tools its entry turns on.
#[derive(Clone, Default, PartialEq)]
pub struct ToolFilter {
    pub(super) only: Option<Vec<String>>,
    pub(super) except: Vec<String>,
}

impl ToolFilter {
    pub fn admits(&self, tool: &str) -> bool {
        let has = |names: &Vec<String>| names.iter().any(|name| name == tool);
        self.only.as_ref().is_none_or(has) && !has(&self.except)
    }
}

#[derive(Clone, PartialEq, serde::Serialize)]
pub enum ServerAddress {
    Program(ServerProgram),
    /// With no `protocol`, both are tried.
    Web {
        url: String,
        headers: BTreeMap<String, String>,
        protocol: Option<Protocol>,
    },
}

#[derive(Clone, PartialEq, serde::Serialize)]
pub struct ServerProgram {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: String,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
pub enum Protocol {
    Streamable,
    Sse,
}
