//! The stored form of one run.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is kept of a run.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Record {
    pub run_id: String,
    /// RFC 3339, in UTC.
    pub started: String,
    pub caller: String,
    pub policy: String,
    pub tool: String,
    /// BLAKE3, in hex.
    pub code_hash: String,
    pub outcome: String,
    /// Why it was refused or could not start. Any other error is kept only with `keep_output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    pub queued_ms: f64,
    pub duration_ms: f64,
    pub cpu_ms: f64,
    pub peak_memory_bytes: u64,
    /// Whether the sandbox was waiting for the call.
    pub parked: bool,
    /// Whether its interpreter came from a template.
    pub forked: bool,
    /// Whether the script's leading imports were done ahead.
    pub primed: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Value>,
    /// Calls to upstream tools.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Value>,
    /// Of a request to the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Record {
    pub(super) fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a record is plain data")
    }
}
