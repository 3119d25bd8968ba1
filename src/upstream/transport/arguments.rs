//! Keeps a call's large arguments as text, out of rmcp's way.
//!
//! rmcp would copy, write and free their tree on the engine's thread. So it gets a small stand-in, and a transport
//! puts the text in its place in the message.

use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

/// Arguments of no more bytes are left to rmcp.
const MAX_PLAIN_BYTES: usize = 16 << 10;

/// A stand-in keeps this many of the short arguments, since a server may want some repeated as headers.
const MAX_KEPT: usize = 64;

/// The large arguments of one connection's calls under way.
#[derive(Clone)]
pub struct LargeArguments {
    /// In every stand-in, and known to no run.
    mark: Arc<str>,
    waiting: Arc<Mutex<Vec<Weak<SetAside>>>>,
}

/// It must be kept until the call ends.
pub struct SetAside {
    stand_in: String,
    json: String,
}

impl LargeArguments {
    pub fn new() -> io::Result<Self> {
        let mark = format!("sandboxd-{:x}", getrandom::u64().map_err(io::Error::other)?);
        Ok(Self { mark: mark.into(), waiting: Arc::default() })
    }

    /// Replaces `arguments`, whose JSON had `bytes`, if they are large. Blocks if so.
    pub fn set_aside(&self, arguments: &mut Map<String, Value>, bytes: usize) -> Option<Arc<SetAside>> {
        if bytes <= MAX_PLAIN_BYTES {
            return None;
        }
        let json = serde_json::to_string(arguments).expect("plain data");
        let digest = blake3::hash(json.as_bytes()).to_string();
        let is_short = |(_, value): &(String, Value)| match value {
            Value::Array(_) | Value::Object(_) => false,
            Value::String(text) => text.len() <= MAX_PLAIN_BYTES,
            _ => true,
        };
        *arguments = std::mem::take(arguments).into_iter().filter(is_short).take(MAX_KEPT).collect();
        arguments.insert(self.mark.to_string(), digest.into());

        let set_aside = Arc::new(SetAside { stand_in: json!(arguments).to_string(), json });
        let mut waiting = self.waiting.lock();
        waiting.retain(|other| other.strong_count() > 0);
        waiting.push(Arc::downgrade(&set_aside));
        Some(set_aside)
    }

    /// A message for the server, with the real arguments. It fails if their call has ended.
    pub fn restore(&self, message: String) -> io::Result<String> {
        if !message.contains(&*self.mark) {
            return Ok(message);
        }
        let own = self
            .waiting
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .find(|each| message.contains(&each.stand_in));
        let own = own.ok_or_else(|| io::Error::other("the call was cancelled"))?;
        Ok(message.replacen(&own.stand_in, &own.json, 1))
    }
}
