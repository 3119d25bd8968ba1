//! Keeps tools' results as text, out of rmcp's way.
//!
//! rmcp would parse each into a tree on the engine's thread. That takes seconds for a large one, and misreads the
//! keys that serde_json reserves. So a transport sets the result aside, and rmcp gets a ticket in its place.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::LARGEST;
use crate::json::{offload, without_bom};
use crate::upstream::{lock, reserved};

/// A call takes its result at once, so those beyond these bounds are of calls that were cancelled, or never made.
const MAX_AGE: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 16 * LARGEST;

/// The results of one connection that no call has taken yet.
#[derive(Clone, Default)]
pub struct Results(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    last_ticket: u64,
    bytes: usize,
    results: VecDeque<(u64, Instant, String)>,
}

#[derive(Deserialize)]
struct Response<'a> {
    id: &'a RawValue,
    result: &'a RawValue,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
}

/// The keys by which a tool's result differs from any other.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Marks<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    structured_content: Option<&'a RawValue>,
    is_error: Option<&'a RawValue>,
    result_type: Option<String>,
}

impl Results {
    /// A message from the server, with a ticket in place of a tool's result. Any other is left as it is.
    pub async fn set_aside(&self, message: Vec<u8>) -> Vec<u8> {
        let results = self.clone();
        offload(message.len(), move || results.exchange(&message).map_or(message, String::into_bytes)).await
    }

    fn exchange(&self, message: &[u8]) -> Option<String> {
        let message = reserved::hide(str::from_utf8(without_bom(message)).ok()?);
        let Response { id, result, method } = serde_json::from_str(&message).ok()?;
        let marks: Marks = serde_json::from_str(result.get()).ok()?;
        let is_complete = marks.result_type.as_ref().is_none_or(|kind| kind == "complete");
        if method.is_some() || !is_complete {
            return None;
        }
        marks.content.or(marks.structured_content).or(marks.is_error)?;

        let mut stand_in = json!({ "content": [], "structuredContent": self.keep(result.get().into()) });
        if let Some(kind) = marks.result_type {
            stand_in["resultType"] = kind.into();
        }
        Some(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{stand_in}}}\n"))
    }

    fn keep(&self, result: String) -> u64 {
        let waiting = &mut *lock(&self.0);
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

    /// The JSON text of the result that `stand_in` has the ticket for, with the reserved key hidden.
    pub fn take(&self, stand_in: &CallToolResult) -> Option<String> {
        let ticket = stand_in.structured_content.as_ref()?.as_u64()?;
        let mut waiting = lock(&self.0);
        let place = waiting.results.iter().rposition(|(own, ..)| *own == ticket)?;
        let (.., result) = waiting.results.remove(place)?;
        waiting.bytes -= result.len();
        Some(result)
    }
}
