//! What each client wants to be told of a server.

use std::time::Duration;

use serde_json::{Value, json};

use super::client::McpClient;
use crate::error::{Error, Result};

pub const TOKEN_VARIABLE: &str = "SANDBOXD_TOKEN";

/// The longest run that a built-in policy allows.
const MAX_RUN_TIME: Duration = Duration::from_secs(300);

/// For the install that a call may need first, and a minute's wait for a slot.
const BEFORE_THE_RUN: Duration = Duration::from_secs(360);

/// What `sandboxctl` goes by to find its daemon, config and state.
const OUR_VARIABLES: [&str; 6] = [
    "XDG_RUNTIME_DIR",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "SANDBOXD_SOCKET",
    "SANDBOXD_CONFIG",
    "SANDBOXD_STATE_DIR",
];

/// How a client reaches us.
pub struct ClientEntry {
    /// These replace what is there.
    pub keys: Value,
    /// These are added where the user has not set them.
    pub defaults: Value,
    /// The key that bounds a tool call, and the least value that it must have.
    pub timeout: Option<(&'static str, u64)>,
    /// Keys of the other kind of entry, which could win over ours or be refused beside them.
    pub stale: Vec<&'static str>,
    pub is_secret: bool,
}

impl ClientEntry {
    /// The client starts `program`. `run_timeout` is the `--timeout` among `args`.
    pub fn command(client: McpClient, program: &str, args: &[String], run_timeout: Option<Duration>) -> Self {
        let keys = match client {
            McpClient::ClaudeCode | McpClient::Cursor | McpClient::Vscode => {
                json!({ "type": "stdio", "command": program, "args": args })
            }
            McpClient::Opencode => {
                json!({ "type": "local", "command": ([&[program.into()], args].concat()) })
            }
            _ => json!({ "command": program, "args": args }),
        };
        let mut entry = Self::new(client, keys, run_timeout);
        if client == McpClient::Codex {
            // It starts a server with only a few of its own variables.
            entry.defaults = json!({ "env_vars": OUR_VARIABLES });
        }
        entry
    }

    /// The client connects to `url`. Without `token`, it reads one from its own environment.
    pub fn remote(client: McpClient, url: &str, token: Option<&str>) -> Result<Self> {
        let is_sse = url.split('?').next().is_some_and(|path| path.ends_with("/sse"));
        if is_sse && matches!(client, McpClient::Codex | McpClient::Zed) {
            return Err(
                Error::new("this client does not speak the transport of /sse").hint("use the /mcp URL")
            );
        }
        let reference = match client {
            McpClient::Cursor | McpClient::Vscode | McpClient::Windsurf => {
                format!("${{env:{TOKEN_VARIABLE}}}")
            }
            McpClient::Opencode => format!("{{env:{TOKEN_VARIABLE}}}"),
            _ => format!("${{{TOKEN_VARIABLE}}}"),
        };
        let bearer = format!("Bearer {}", token.unwrap_or(&reference));
        let headers = json!({ "Authorization": bearer });
        let relay =
            |header: &str| json!(["-y", "mcp-remote", url, "--header", format!("Authorization:{header}")]);
        let keys = match client {
            // Its file takes only commands. In a variable the token stays out of `ps`.
            McpClient::ClaudeDesktop => {
                json!({ "command": "npx", "args": relay("${SANDBOXD_BEARER}"), "env": { "SANDBOXD_BEARER": bearer } })
            }
            McpClient::ClaudeCode | McpClient::Cursor | McpClient::Vscode => {
                json!({ "type": if is_sse { "sse" } else { "http" }, "url": url, "headers": headers })
            }
            McpClient::Codex if token.is_none() => {
                json!({ "url": url, "bearer_token_env_var": TOKEN_VARIABLE })
            }
            McpClient::Codex => json!({ "url": url, "http_headers": headers }),
            McpClient::Gemini if is_sse => json!({ "type": "sse", "url": url, "headers": headers }),
            McpClient::Gemini => json!({ "httpUrl": url, "headers": headers }),
            // Otherwise a revoked token would send the user to a browser.
            McpClient::Opencode => {
                json!({ "type": "remote", "url": url, "headers": headers, "oauth": false })
            }
            McpClient::Windsurf => json!({ "serverUrl": url, "headers": headers }),
            // It expands no variable in a header, but the relay does.
            McpClient::Zed if token.is_none() => json!({ "command": "npx", "args": relay(&bearer) }),
            McpClient::Zed => json!({ "url": url, "headers": headers }),
        };
        Ok(Self { is_secret: token.is_some(), ..Self::new(client, keys, None) })
    }

    fn new(client: McpClient, keys: Value, run_timeout: Option<Duration>) -> Self {
        let seconds = (run_timeout.unwrap_or_default().max(MAX_RUN_TIME) + BEFORE_THE_RUN).as_secs();
        // A JavaScript timer that is longer than this fires at once.
        let milliseconds = (seconds * 1000).min(i32::MAX as u64);
        let timeout = match client {
            McpClient::Codex => Some(("tool_timeout_sec", seconds)),
            McpClient::Zed => Some(("timeout", seconds)),
            McpClient::Gemini | McpClient::Opencode => Some(("timeout", milliseconds)),
            _ => None,
        };
        let is_command = keys.get("command").is_some();
        let its_own: &[&str] = match client {
            McpClient::Codex if is_command => {
                &["http_headers", "env_http_headers", "bearer_token_env_var", "oauth"]
            }
            McpClient::Codex => &["env", "env_vars", "cwd", "bearer_token_env_var"],
            McpClient::Gemini => &["httpUrl", "type"],
            McpClient::Opencode if is_command => &["oauth"],
            McpClient::Opencode => &["environment", "cwd"],
            McpClient::Windsurf => &["serverUrl"],
            _ => &[],
        };
        let transport = ["command", "args", "url", "headers"].iter().chain(its_own);
        let stale = transport.copied().filter(|key| keys.get(key).is_none()).collect();
        Self { keys, defaults: json!({}), timeout, stale, is_secret: false }
    }
}
