//! Every route, once: the router and the OpenAPI document are both made from this list.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::app::{App, AppState};
use super::openapi::{self, schema};
use super::route::{HttpRoute, flag, object, text};
use super::{agent, dashboard, events, guard, metrics, rest, sessions, sse, streamable, tokens, workspaces};
use crate::api::agent::AgentReport;
use crate::engine::Caller;
use crate::store::Record;
use crate::tools;

fn all() -> Vec<HttpRoute> {
    let mut routes = vec![
        HttpRoute::new(Method::GET, "/health", "Say that the daemon is serving", health)
            .public()
            .gives(object()),
        HttpRoute::new(
            Method::GET,
            "/openapi.json",
            "This document, with the caller's own tools",
            openapi_document,
        )
        .needs_no_workspace()
        .gives(object()),
        HttpRoute::new(Method::GET, "/metrics", "Prometheus metrics of the caller's runs", metrics::scrape)
            .needs_no_workspace()
            .gives_as("200", "application/openmetrics-text", text()),
        HttpRoute::new(Method::POST, "/mcp", "MCP over streamable HTTP", streamable::serve)
            .pins()
            .takes(object())
            .gives(object())
            .gives_as("200", events::MEDIA_TYPE, text()),
        HttpRoute::new(Method::GET, "/sse", "MCP over HTTP and SSE, the transport of 2024-11-05", sse::open)
            .pins()
            .gives_as("200", events::MEDIA_TYPE, text()),
        HttpRoute::new(Method::POST, sse::MESSAGES, "Send a message to a stream that /sse opened", sse::post)
            .parameter("query", "sessionId", text(), "From the stream's `endpoint` event")
            .pins()
            .takes(object())
            .gives_as("202", "text/plain", text()),
        HttpRoute::new(
            Method::GET,
            "/api/v1/tools",
            "List the caller's tools, as MCP describes them",
            rest::tools,
        )
        .pins()
        .needs_no_workspace()
        .gives(object()),
        HttpRoute::new(
            Method::POST,
            rest::TOOL,
            "Call a tool by name, such as an upstream `server__tool`",
            rest::call,
        )
        .parameter("path", "tool", text(), "/api/v1/servers has the upstream names and schemas")
        .parameter("query", "progress", flag(false), "Adds `progress` events, such as `installing pandas`")
        .pins()
        .takes(object())
        .gives(openapi::result())
        .gives_as(
            "200",
            events::MEDIA_TYPE,
            json!({ "type": "string", "description": rest::EVENTS }),
        ),
        HttpRoute::new(Method::GET, "/api/v1/runs", "List the caller's past runs, newest first", rest::runs)
            .needs_no_workspace()
            .parameter(
                "query",
                "limit",
                json!({ "type": "integer", "default": rest::DEFAULT_RUNS, "maximum": rest::MAX_RUNS }),
                "How many",
            )
            .gives(json!({ "type": "object", "properties": { "runs": schema::<Vec<Record>>() } })),
        HttpRoute::new(
            Method::GET,
            "/api/v1/status",
            "The enforced layers, limit mode, runtimes and policies",
            rest::status,
        )
        .needs_no_workspace()
        .gives(object()),
        HttpRoute::new(
            Method::GET,
            "/api/v1/servers",
            "List the caller's upstream servers and their tools",
            rest::servers,
        )
        .parameter("query", "wait", flag(true), "If false, a server that is slow to start has `starting`")
        .pins()
        .needs_no_workspace()
        .gives(object()),
        HttpRoute::new(
            Method::POST,
            "/api/v1/agent",
            "Have the configured model carry out a request",
            agent::ask,
        )
        .pins()
        .takes(schema::<agent::Asked>())
        .gives(schema::<AgentReport>()),
    ];
    routes.push(super::run_code::route());
    routes.extend(workspaces::routes());
    routes.extend(sessions::routes());
    routes.extend(tokens::routes());
    routes
}

pub fn router(app: &Arc<App>) -> Router {
    let mut router = Router::new();
    for HttpRoute { path, rules, handler, .. } in all() {
        let guard = from_fn_with_state((app.clone(), Arc::new(rules)), guard::check_route);
        router = router.route(path, handler.route_layer(guard));
    }
    router
        .method_not_allowed_fallback(async |token| {
            guard::no_route(token, StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .fallback(async |token| guard::no_route(token, StatusCode::NOT_FOUND, "there is no such route"))
        // The guard has read the body, within a limit of its own.
        .layer(DefaultBodyLimit::disable())
        .merge(dashboard::router())
        .layer(from_fn_with_state(app.clone(), guard::check_site))
        .layer(from_fn_with_state(app.clone(), super::e2b::intercept))
        .with_state(app.clone())
}

async fn openapi_document(app: AppState, caller: Extension<Caller>) -> Json<Value> {
    let operations = all().into_iter().map(|route| (route.method, route.path, route.operation));
    Json(openapi::document(operations, &tools::describe_in_full(&app.engine, &caller)))
}

async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}
