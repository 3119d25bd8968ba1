//! Keeps tools' results as text, out of rmcp's way.
//!
//! rmcp would parse each into a tree on the engine's thread. That takes seconds for a large one, and misreads the
//! keys that serde_json reserves. So a transport sets the result aside, and rmcp gets a ticket in its place.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::model::CallToolResult;
use serde_json::json;

use crate::json::{for_each_member, offload, without_bom};

/// The largest message that a server may send.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A call takes its result at once, so those beyond these bounds are of calls that were cancelled, or never made.
const MAX_AGE: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 16 * MAX_MESSAGE_BYTES;

/// The results of one connection that no call has taken yet.
#[derive(Clone, Default)]
pub struct Results(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    last_ticket: u64,
    bytes: usize,
    results: VecDeque<(u64, Instant, String)>,
}

/// The text of those members of an object that have one of `names`, and are not null.
pub fn pick<'a>(object: &'a str, names: &[&str]) -> serde_json::Result<HashMap<String, &'a str>> {
    let mut picked = HashMap::new();
    for_each_member(object, |name, value| {
        if names.contains(&&*name) && value != "null" {
            picked.insert(name, value);
        }
        Ok(())
    })?;
    Ok(picked)
}

/// The keys by which a tool's result differs from any other.
pub const RESULT_KEYS: [&str; 3] = ["content", "structuredContent", "isError"];

impl Results {
    /// A message from the server, with a ticket in place of a tool's result. Any other is left as it is.
    pub async fn set_aside(&self, message: Vec<u8>) -> Vec<u8> {
        let results = self.clone();
        offload(message.len(), move || results.exchange(&message).map_or(message, String::into_bytes)).await
    }

    fn exchange(&self, message: &[u8]) -> Option<String> {
        let message = pick(str::from_utf8(without_bom(message)).ok()?, &["id", "result"]).ok()?;
        let id = message.get("id")?;
        let result = *message.get("result")?;
        let mut marks = pick(result, &[&RESULT_KEYS[..], &["resultType"]].concat()).ok()?;
        let kind = marks.remove("resultType");
        if marks.is_empty() || kind.is_some_and(|kind| kind != r#""complete""#) {
            return None;
        }

        let mut stand_in = json!({ "content": [], "structuredContent": self.keep(result.into()) });
        if kind.is_some() {
            stand_in["resultType"] = "complete".into();
        }
        Some(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{stand_in}}}\n"))
    }

    fn keep(&self, result: String) -> u64 {
        let waiting = &mut *self.0.lock();
        waiting.bytes += result.len();
        while let Some((.., old)) = waiting
            .results
            .pop_front_if(|(_, since, _)| waiting.bytes > MAX_BYTES || since.elapsed() > MAX_AGE)
        {
            waiting.bytes -= old.len();
        }
        waiting.last_ticket += 1;
        waiting.results.push_back((waiting.last_ticket, Instant::now(), result));
        waiting.last_ticket
    }

    /// The JSON text of the result that `stand_in` has the ticket for.
    pub fn take(&self, stand_in: &CallToolResult) -> Option<String> {
        let ticket = stand_in.structured_content.as_ref()?.as_u64()?;
        let mut waiting = self.0.lock();
        let place = waiting.results.iter().rposition(|(own, ..)| *own == ticket)?;
        let (.., result) = waiting.results.remove(place)?;
        waiting.bytes -= result.len();
        Some(result)
    }
}
