//! One server's entry, under the names that the various clients give its keys.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::server::{Protocol, Timeouts, ToolFilter};
use crate::policy::Span;

/// Other clients' names for our keys.
const ALIASES: [(&str, &str); 9] = [
    ("transportType", "type"),
    ("environment", "env"),
    ("httpUrl", "url"),
    ("serverUrl", "url"),
    ("http_headers", "headers"),
    ("tool_timeout_sec", "timeout"),
    ("enabled_tools", "includeTools"),
    ("disabled_tools", "excludeTools"),
    ("disabledTools", "excludeTools"),
];

/// From this number up, a `timeout` is in milliseconds. Some clients count those, and others seconds.
const MIN_MILLISECONDS: f64 = 5000.0;

/// Unknown keys are other programs'.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerEntry {
    /// Read only to refuse a value such as `"true"`, which must not leave the server on.
    #[serde(rename = "disabled")]
    _disabled: bool,
    #[serde(rename = "enabled")]
    _enabled: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
    pub command: Option<String>,
    pub args: Vec<Value>,
    pub env: BTreeMap<String, Value>,
    /// Variables to pass on, if they are set.
    pub env_vars: Vec<String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, Value>,
    /// Each header with the variable that holds it, if that is set.
    pub env_http_headers: BTreeMap<String, String>,
    pub bearer_token_env_var: Option<String>,
    pub policy: Option<String>,
    timeout: Option<Value>,
    startup_timeout_sec: Option<Value>,
    pub rename_keys: BTreeMap<String, String>,
    #[serde(rename = "includeTools")]
    include_tools: Option<Vec<String>>,
    #[serde(rename = "excludeTools")]
    exclude_tools: Vec<String>,
}

pub enum EntryTransport {
    Stdio,
    Web(Option<Protocol>),
}

/// The entry's keys under our names, and without those that are null.
pub fn normalize(entry: &Value) -> Map<String, Value> {
    let mut keys = entry.as_object().cloned().unwrap_or_default();
    keys.retain(|_, value| !value.is_null());
    // Gemini CLI prefers it to `url`.
    if keys.contains_key("httpUrl") {
        keys.remove("url");
        keys.entry("type").or_insert("http".into());
    }
    for (theirs, ours) in ALIASES {
        if let Some(value) = keys.remove(theirs) {
            keys.entry(ours).or_insert(value);
        }
    }
    match keys.get("command").cloned() {
        // opencode's form.
        Some(Value::Array(mut words)) if !words.is_empty() => {
            keys.insert("command".into(), words.remove(0));
            words.extend(keys.get("args").and_then(Value::as_array).into_iter().flatten().cloned());
            keys.insert("args".into(), words.into());
        }
        // Zed's earlier form.
        Some(Value::Object(command)) => {
            for (theirs, ours) in [("path", "command"), ("args", "args"), ("env", "env")] {
                if let Some(value) = command.get(theirs).filter(|value| !value.is_null()) {
                    keys.insert(ours.into(), value.clone());
                }
            }
        }
        _ => {}
    }
    keys
}

impl ServerEntry {
    pub fn read(keys: Map<String, Value>) -> Result<Self, String> {
        serde_path_to_error::deserialize(Value::Object(keys)).map_err(|error| {
            // serde would quote the value, which may be a key.
            let wanted = error.inner().to_string();
            format!("`{}` must be {}", error.path(), wanted.rsplit("expected ").next().unwrap_or_default())
        })
    }

    pub fn transport(&self) -> Result<EntryTransport, String> {
        let kind = self.kind.as_deref().unwrap_or_default().trim().to_lowercase();
        let transport = match &*kind {
            "" if self.command.is_none() && self.url.is_none() => {
                return Err("give it a `command` or a `url`".into());
            }
            "" if self.command.is_some() => EntryTransport::Stdio,
            "stdio" | "local" => EntryTransport::Stdio,
            "" | "remote" => EntryTransport::Web(None),
            "sse" => EntryTransport::Web(Some(Protocol::Sse)),
            "http" | "streamable-http" | "streamable_http" | "streamablehttp" => {
                EntryTransport::Web(Some(Protocol::Streamable))
            }
            "ws" | "wss" | "websocket" => {
                return Err(format!(
                    "`type` `{kind}` is WebSocket, which is not supported; use stdio, sse or http"
                ));
            }
            other => return Err(format!("unknown `type` `{other}`; use stdio, sse or http")),
        };
        match transport {
            EntryTransport::Stdio if self.command.is_none() => Err("a stdio server needs a `command`".into()),
            EntryTransport::Web(_) if self.url.is_none() => Err("an sse or http server needs a `url`".into()),
            EntryTransport::Web(_) if self.policy.is_some() => {
                Err("`policy` confines only a stdio server".into())
            }
            _ => Ok(transport),
        }
    }

    pub fn timeouts(&self, usual: Timeouts) -> Result<Timeouts, String> {
        let read = |key: &str, given: &Option<Value>, usual: Span| {
            let Some(text) = given.as_ref().map(scalar) else { return Ok(usual) };
            let span = match given.as_ref().and_then(Value::as_f64) {
                // Clients write these for "not set".
                Some(number) if number <= 0.0 => Ok(usual),
                Some(number) if number >= MIN_MILLISECONDS => format!("{text}ms").parse(),
                _ => text.parse(),
            };
            span.map_err(|why| format!("`{key}`: {why}"))
        };
        Ok(Timeouts {
            call_timeout: read("timeout", &self.timeout, usual.call_timeout)?,
            start_timeout: read("startup_timeout_sec", &self.startup_timeout_sec, usual.start_timeout)?,
            ..usual
        })
    }

    pub fn tool_filter(&self) -> ToolFilter {
        ToolFilter { only: self.include_tools.clone(), except: self.exclude_tools.clone() }
    }
}

/// A string as it is, and any other value as JSON.
pub fn scalar(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
