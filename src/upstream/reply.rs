//! What a call gives to the code that made it.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, json};

use super::text::redact;
use super::transport::{RESULT_KEYS, pick};
use crate::config;
use crate::json::{checked, compact, first_items};

/// A text with JSON that is nested deeper stays text, since the guests' parsers would fail on it.
const MAX_LEVELS: usize = 127;

/// A call's result. It is never parsed into a tree, so it reaches the code as the server wrote it.
pub enum Returned {
    Text(String),
    Json(String),
}

/// As JSON.
impl fmt::Display for Returned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => json!(text).fmt(f),
            Self::Json(json) => json.fmt(f),
        }
    }
}

#[derive(Deserialize)]
struct TextBlock {
    #[serde(rename = "type")]
    kind: String,
    text: String,
}

/// Why a call has no result. The guests turn each kind into an exception.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallErrorKind {
    NotFound,
    /// By the policy.
    Denied,
    Invalid,
    /// The tool itself said so.
    Failed,
    Timeout,
    Unreachable,
}

#[derive(Debug, Clone)]
pub struct CallError {
    pub kind: CallErrorKind,
    pub message: String,
}

impl CallError {
    /// Whether the tool was certainly not called, for a fault of the caller's.
    pub fn was_refused(&self) -> bool {
        matches!(self.kind, CallErrorKind::NotFound | CallErrorKind::Denied | CallErrorKind::Invalid)
    }
}

impl CallErrorKind {
    pub fn because(self, message: impl Into<String>) -> CallError {
        CallError { kind: self, message: message.into() }
    }
}

/// The structured content; else the text, parsed if it is a JSON object or array; else the blocks.
pub fn unwrap(id: &str, result: &str, server: &config::Server) -> Result<Returned, CallError> {
    let failed =
        |said: &str| CallErrorKind::Failed.because(redact(format!("`{id}` failed: {said}"), &server.keys));
    let unreadable = |_| failed("its reply is not a tool's result");
    let members = pick(result, &RESULT_KEYS).map_err(unreadable)?;
    let [content, structured, is_error] = RESULT_KEYS.map(|name| members.get(name).copied());
    let content = content.unwrap_or("[]");
    if is_error == Some("true") {
        let blocks = first_items(content, usize::MAX).map_err(unreadable)?;
        let texts: Vec<String> = blocks.into_iter().filter_map(text_of).collect();
        let said = if texts.is_empty() {
            clean_json(structured.unwrap_or("null"), server)
        } else {
            texts.join("\n")
        };
        return Err(failed(&said));
    }
    if structured.is_none()
        && let [only] = first_items(content, 2).map_err(unreadable)?[..]
        && let Some(text) = text_of(only)
    {
        return Ok(match as_collection(&text) {
            Some(json) => Returned::Json(clean_json(&json, server)),
            None => Returned::Text(redact(text, &server.keys)),
        });
    }
    let value = structured.unwrap_or(content);
    if let Ok(text) = serde_json::from_str(value) {
        return Ok(Returned::Text(redact(text, &server.keys)));
    }
    // It fails for half a surrogate pair, which the guests' parsers take.
    let json = compact(value).map_or_else(|_| value.into(), |(json, _)| json);
    Ok(Returned::Json(clean_json(&json, server)))
}

fn text_of(block: &str) -> Option<String> {
    let TextBlock { kind, text } = serde_json::from_str(block).ok()?;
    (kind == "text").then_some(text)
}

/// The JSON object or array that `text` is, on one line.
fn as_collection(text: &str) -> Option<String> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let (json, levels) = compact(checked(text).ok()?).ok()?;
    (levels <= MAX_LEVELS).then_some(json)
}

/// Takes the server's keys out of every string in valid `json`, and applies its `rename_keys`.
fn clean_json(mut json: &str, server: &config::Server) -> String {
    if server.keys.is_empty() && server.rename_keys.is_empty() {
        return json.into();
    }
    let mut cleaned = String::with_capacity(json.len());
    while let Some(start) = json.find('"') {
        let mut values = Deserializer::from_str(&json[start..]).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { break };
        cleaned.push_str(&json[..start]);
        let (literal, rest) = json[start..].split_at(values.byte_offset());
        json = rest;
        let Ok(text) = serde_json::from_str(literal) else {
            cleaned.push_str(&redact(literal.into(), &server.keys));
            continue;
        };
        let text = redact(text, &server.keys);
        let is_name = json.trim_start().starts_with(':');
        let renamed = if is_name { server.rename_keys.get(&text.to_lowercase()) } else { None };
        cleaned.push_str(&json!(renamed.unwrap_or(&text)).to_string());
    }
    cleaned + json
}
