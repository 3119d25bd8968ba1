//! Carries the large parts of a request and of its reply around rmcp, which would build each as a tree several times
//! over, on the event loop.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use serde::de::Error as _;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::lines::IdFinder;
use crate::json;
use crate::protocol::{LIVE_OUTPUT, WHOLE_RESULT};

/// A list or an object that is larger than this, and is not a tool's arguments, keeps only what we read of it.
const MAX_UNPRUNED: usize = 4 << 10;

/// Of what is then left.
const MAX_ENVELOPE: usize = 32 << 10;

/// The members that we or rmcp read, and how deep the deepest of them lies.
const READ: [&str; 21] = [
    "jsonrpc",
    "id",
    "method",
    "params",
    "result",
    "error",
    "name",
    "version",
    "uri",
    "cursor",
    "requestId",
    "protocolVersion",
    "capabilities",
    "clientInfo",
    "_meta",
    "progressToken",
    WHOLE_RESULT,
    LIVE_OUTPUT,
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/clientInfo",
];
const READ_DEPTH: usize = 4;

/// What passes between a transport and one request's handler.
#[derive(Default)]
pub struct Aside {
    arguments: Mutex<Bytes>,
    /// The member that is empty in the reply that rmcp writes, and the members to put in its place.
    reply: Mutex<Option<(&'static str, String)>>,
    pub cancel: CancellationToken,
}

impl Aside {
    pub fn take_arguments(&self) -> Bytes {
        std::mem::take(&mut self.arguments.lock())
    }

    /// If the arguments are large enough to be read on another thread, a token that fires once they are dropped.
    pub fn watch_large_arguments(&mut self) -> Option<CancellationToken> {
        struct Watched {
            arguments: Bytes,
            _on_drop: DropGuard,
        }
        impl AsRef<[u8]> for Watched {
            fn as_ref(&self) -> &[u8] {
                &self.arguments
            }
        }
        let arguments = self.arguments.get_mut();
        if arguments.len() <= json::MAX_INLINE {
            return None;
        }
        let dropped = CancellationToken::new();
        *arguments = Bytes::from_owner(Watched {
            arguments: arguments.clone(),
            _on_drop: dropped.clone().drop_guard(),
        });
        Some(dropped)
    }

    pub fn put_reply(&self, empty_member: &'static str, members: String) {
        *self.reply.lock() = Some((empty_member, members));
    }

    /// The whole reply, if `message` is the one that awaits its large part.
    pub fn complete(&self, message: &[u8]) -> Option<Vec<u8>> {
        let mut reply = self.reply.lock();
        // No string can hold this text, since its quotes would be escaped there.
        let (before, after) = str::from_utf8(message).ok()?.split_once(reply.as_ref()?.0)?;
        let (_, members) = reply.take()?;
        Some([before, &members, after].concat().into_bytes())
    }
}

/// A message that is small enough for rmcp, and a tool's arguments from it. The error is the reply to send.
pub fn split(message: &Bytes) -> Result<(Bytes, Aside), Value> {
    let mut aside = Aside::default();
    let mut envelope = message.clone();
    // Where something is wrong with the message, rmcp's parser reports it.
    if let Ok(text) = str::from_utf8(message)
        && let Ok(Some(arguments)) = json::nested_member(text, &["params", "arguments"])
        && arguments.starts_with('{')
    {
        envelope = json::replace_part(text, arguments, "{}").into();
        aside.arguments = message.slice_ref(arguments.as_bytes()).into();
    }
    if envelope.len() > MAX_UNPRUNED {
        let text = str::from_utf8(&envelope).map_err(serde_json::Error::custom);
        let pruned = text.and_then(json::checked).and_then(|text| prune(text, READ_DEPTH));
        envelope = pruned.map_err(|error| not_json(message, &error))?.into();
    }
    if envelope.len() > MAX_ENVELOPE {
        let why = format!("the message's id, method and names are over {} KiB", MAX_ENVELOPE >> 10);
        return Err(rejection(IdFinder::search(message), ErrorCode::INVALID_REQUEST, &why));
    }
    Ok((envelope, aside))
}

pub fn rejection(id: Option<Value>, code: ErrorCode, why: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code.0, "message": why } })
}

pub fn not_json(message: &[u8], error: &serde_json::Error) -> Value {
    let why = format!("the line is not valid JSON: {error}");
    rejection(IdFinder::search(message), ErrorCode::PARSE_ERROR, &why)
}

fn prune(text: &str, depth: usize) -> serde_json::Result<String> {
    if text.len() <= MAX_UNPRUNED || !text.starts_with(['{', '[']) {
        return Ok(text.into());
    }
    if text.starts_with('[') {
        return Ok("[]".into());
    }
    let mut kept = BTreeMap::new();
    json::for_each_member(text, |name, member| {
        if depth > 0 && READ.contains(&name.as_str()) {
            kept.insert(name, prune(member, depth - 1)?);
        }
        Ok(())
    })?;
    Ok(json::object(kept))
}
