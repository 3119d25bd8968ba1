//! What a caller may choose about a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::policy::{EnvName, EnvValue, Size, Span};

/// A caller's choices within what the operator allows. They can pick a policy and tighten it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub policy: Option<String>,
    pub workspace: Option<String>,
    pub timeout: Option<Span>,
    pub memory: Option<Size>,
    pub cpu_time: Option<Span>,
    pub env: BTreeMap<EnvName, EnvValue>,
    /// A person typed the command, so hints name flags and files.
    pub at_terminal: bool,
}
