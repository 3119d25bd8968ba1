//! `/mcp`. Each request stands alone, so any replica can answer it and nothing is kept for a client.

use std::sync::{Arc, Weak};

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use http_body_util::BodyExt;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::Value;

use super::app::{AppState, PinnedCaller};
use super::events;
use super::query::check_pinned_policy;
use crate::api::mcp::McpServer;
use crate::api::mcp::message::{self, Aside};
use crate::engine::Caller;
use crate::json;
use crate::store::random_text;

const SESSION: &str = "mcp-session-id";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    method: String,
    id: Value,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    request_id: Value,
}

pub async fn serve(
    app: AppState,
    Extension(caller): Extension<Caller>,
    head: Parts,
    body: Bytes,
) -> Response {
    if let Err(error) = check_pinned_policy(&app.engine, &caller) {
        return error.into_response();
    }
    let body = body.slice_ref(json::without_bom(&body));
    let (body, aside) = match json::offload(body.len(), move || message::split(&body)).await {
        Ok((envelope, aside)) => (envelope, Arc::new(aside)),
        Err(reply) => return (StatusCode::BAD_REQUEST, Json(reply)).into_response(),
    };
    // rmcp reports whatever is wrong with it.
    let Envelope { method, id, params } = serde_json::from_slice(&body).unwrap_or_default();
    if let Some(session) = head.headers.get(SESSION) {
        let mut calls = app.calls.0.lock();
        let key = |id| (PinnedCaller::of(&caller), session.clone(), id);
        calls.retain(|_, call| call.strong_count() > 0);
        if method == "tools/call" {
            calls.insert(key(id), Arc::downgrade(&aside));
        } else if method == "notifications/cancelled"
            && let Some(call) = calls.get(&key(params.request_id)).and_then(Weak::upgrade)
        {
            call.cancel.cancel();
        }
    }

    let server = McpServer { engine: app.engine.clone(), caller, aside: Some(aside.clone()) };
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        // The guard has seen to these.
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let response = service.handle(Request::from_parts(head, Body::from(body))).await;
    let response = complete(response.into_response(), aside).await;
    ((method == "initialize").then(|| [(SESSION, random_text())]), response).into_response()
}

/// Puts the large part into rmcp's reply, which is one message or a stream of events.
async fn complete(response: Response, aside: Arc<Aside>) -> Response {
    let complete = move |message: Bytes| aside.complete(&message).map_or(message, Bytes::from);
    let (head, body) = response.into_parts();
    if head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == events::MEDIA_TYPE) {
        return Response::from_parts(head, Body::new(body.map_frame(move |frame| frame.map_data(&complete))));
    }
    match body.collect().await {
        Ok(message) => Response::from_parts(head, complete(message.to_bytes()).into()),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
