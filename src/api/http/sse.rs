//! `/sse`, the transport of 2024-11-05: replies come on one long stream, and each message is posted beside it.

use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, RawQuery};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::Event;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::app::{AppState, PinnedCaller};
use super::error::HttpError;
use super::events;
use super::query::check_pinned_policy;
use crate::api::mcp::lines::{Line, LineSource};
use crate::connections::Share;
use crate::engine::Caller;
use crate::store::random_text;

pub const MESSAGES: &str = "/messages";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionQuery {
    session_id: String,
}

/// A stop ends the input, and the stream then ends with the last reply that is owed.
struct Inbox(mpsc::Receiver<Line>, CancellationToken, Arc<Share>);

impl LineSource for Inbox {
    async fn next(&mut self) -> Option<Line> {
        tokio::select! {
            biased;
            line = self.0.recv() => line,
            () = self.1.cancelled() => None,
        }
    }

    fn share(&self) -> &Arc<Share> {
        &self.2
    }
}

pub async fn open(
    app: AppState,
    Extension(caller): Extension<Caller>,
    Extension(share): Extension<Arc<Share>>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, HttpError> {
    check_pinned_policy(&app.engine, &caller)?;
    let id = random_text();
    let gone = CancellationToken::new();
    // With the same pins, which also take each message through a balancer to this daemon.
    let pins = query.map(|query| format!("&{query}")).unwrap_or_default();
    let endpoint = Event::default().event("endpoint").data(format!("{MESSAGES}?sessionId={id}{pins}"));
    let (post, posted) = mpsc::channel(1);
    let (replies, writer) = tokio::io::duplex(64 << 10);
    let key = (PinnedCaller::of(&caller), id);
    app.streams.0.lock().insert(key.clone(), post);

    let inbox = Inbox(posted, app.stopping.clone(), share);
    let served = crate::api::mcp::serve(app.engine.clone(), caller, inbox, writer, gone.clone());
    let app = app.0;
    tokio::spawn(async move {
        served.await;
        app.streams.0.lock().remove(&key);
    });
    let replies =
        stream::unfold((BufReader::new(replies).lines(), gone.drop_guard()), async |(mut lines, guard)| {
            let line = lines.next_line().await.ok()??;
            let event =
                crate::json::offload(line.len(), || Event::default().event("message").data(line)).await;
            Some((event, (lines, guard)))
        });
    Ok(events::respond(stream::iter([endpoint]).chain(replies)))
}

pub async fn post(
    app: AppState,
    Extension(caller): Extension<Caller>,
    address: Result<Query<SessionQuery>, QueryRejection>,
    body: Bytes,
) -> Result<(StatusCode, &'static str), HttpError> {
    let unknown = || {
        HttpError::new(
            StatusCode::NOT_FOUND,
            "this token has no such stream with these pins; open one with GET /sse",
        )
    };
    let key = (PinnedCaller::of(&caller), address?.0.session_id);
    let stream = app.streams.0.lock().get(&key).cloned().ok_or_else(unknown)?;
    stream.send(Line::Whole(body.into())).await.map_err(|_| unknown())?;
    Ok((StatusCode::ACCEPTED, "Accepted"))
}
