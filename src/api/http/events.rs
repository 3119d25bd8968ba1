//! Replies that are streams of events.

use std::convert::Infallible;

use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};

pub const MEDIA_TYPE: &str = "text/event-stream";

pub fn respond(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    let events = Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default());
    // nginx would otherwise hold the events back.
    ([("x-accel-buffering", "no")], events).into_response()
}

/// Whether `Accept` ranks events above JSON. A client that takes both alike, as MCP's do, gets JSON.
pub fn are_preferred(headers: &HeaderMap) -> bool {
    let quality_of = |wanted: &str| {
        let lists = headers.get_all(header::ACCEPT).iter().filter_map(|list| list.to_str().ok());
        let found = lists.flat_map(|list| list.split(',')).find_map(|entry| {
            let mut parts = entry.split(';').map(str::trim);
            let is_wanted = parts.next()?.eq_ignore_ascii_case(wanted);
            is_wanted.then(|| parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
        });
        found.unwrap_or(0.0_f32)
    };
    quality_of(MEDIA_TYPE) > quality_of("application/json")
}
