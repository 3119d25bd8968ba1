//! What `sandboxctl token` asks of an engine.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum TokenRequest {
    Create { name: String, given: Option<String> },
    List,
    Rotate { name: String, given: Option<String> },
    Revoke { name: String, purge: bool },
}

#[derive(Serialize, Deserialize)]
pub enum TokenReply {
    Created(String),
    Listed(Vec<TokenSummary>),
    Revoked,
}

/// What `token list` shows.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct TokenSummary {
    pub name: String,
    /// RFC 3339, in UTC.
    pub created: String,
}

/// Commands that connect a client. `token` may be shell that gives one.
pub fn client_lines(url: &str, token: &str) -> String {
    let header = format!("--header \"Authorization: Bearer {token}\"");
    [
        format!("  claude mcp add --transport http sandboxd {url}/mcp {header}"),
        // It stays running, so it expands the variable itself: arguments are for every user to see.
        format!("  SANDBOXD_TOKEN={token} npx mcp-remote {url}/sse --header 'Authorization: Bearer ${{SANDBOXD_TOKEN}}'"),
        format!("  curl {url}/api/v1/tools/run_python {header} --data '{{\"code\": \"6 * 7\"}}'"),
    ]
    .join("\n")
}
