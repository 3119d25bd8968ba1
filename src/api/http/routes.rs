//! Every route, once: the router and the OpenAPI document are both made from this list.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, on};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::app::{App, AppState};
use super::error::HttpError;
use super::openapi::{self, schema};
use super::{agent, dashboard, guard, metrics, rest, sse, streamable};
use crate::api::agent::AgentReport;
use crate::engine::Caller;
use crate::store::Record;
use crate::tools::{self, Audience};

struct HttpRoute {
    method: Method,
    path: &'static str,
    /// Its OpenAPI operation.
    operation: Value,
    is_public: bool,
    handler: MethodRouter<Arc<App>>,
}

fn all() -> Vec<HttpRoute> {
    let object = || json!({ "type": "object" });
    let text = || json!({ "type": "string" });
    let policy = "One of the policies on offer, in place of the default";
    vec![
        HttpRoute::new(Method::GET, "/health", "Say that the daemon is serving", health)
            .public()
            .gives(object()),
        HttpRoute::new(
            Method::GET,
            "/openapi.json",
            "This document, with the caller's own tools",
            openapi_document,
        )
        .gives(object()),
        HttpRoute::new(Method::GET, "/metrics", "Prometheus metrics of the caller's runs", metrics::scrape)
            .gives_as("200", "application/openmetrics-text", text()),
        HttpRoute::new(Method::POST, "/mcp", "MCP over streamable HTTP", streamable::serve)
            .takes(object())
            .gives(object()),
        HttpRoute::new(Method::GET, "/sse", "MCP over HTTP and SSE, the transport of 2024-11-05", sse::open)
            .gives_as("200", "text/event-stream", text()),
        HttpRoute::new(Method::POST, sse::MESSAGES, "Send a message to a stream that /sse opened", sse::post)
            .parameter("query", "sessionId", text(), "From the stream's `endpoint` event")
            .takes(object())
            .gives_as("202", "text/plain", text()),
        HttpRoute::new(
            Method::GET,
            "/api/v1/tools",
            "List the caller's tools, as MCP describes them",
            rest::tools,
        )
        .gives(object()),
        HttpRoute::new(
            Method::POST,
            rest::TOOL,
            "Call a tool by name, such as an upstream `server__tool`",
            rest::call,
        )
        .parameter("path", "tool", text(), "/api/v1/servers has the upstream names and schemas")
        .parameter("query", "policy", text(), policy)
        .takes(object())
        .gives(openapi::result()),
        HttpRoute::new(Method::GET, "/api/v1/runs", "List the caller's past runs, newest first", rest::runs)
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
        .gives(object()),
        HttpRoute::new(
            Method::GET,
            "/api/v1/servers",
            "List the caller's upstream servers and their tools",
            rest::servers,
        )
        .parameter("query", "policy", text(), policy)
        .gives(object()),
        HttpRoute::new(
            Method::POST,
            "/api/v1/agent",
            "Have the configured model carry out a request",
            agent::ask,
        )
        .takes(schema::<agent::Asked>())
        .gives(schema::<AgentReport>()),
    ]
}

pub fn router(app: &Arc<App>) -> Router {
    let (public, guarded): (Vec<_>, Vec<_>) = all().into_iter().partition(|route| route.is_public);
    let collect = |routes: Vec<HttpRoute>| {
        let router =
            routes.into_iter().fold(Router::new(), |router, route| router.route(route.path, route.handler));
        router.method_not_allowed_fallback(async || {
            HttpError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route takes another method; see /openapi.json",
            )
        })
    };
    collect(guarded)
        .fallback(async || HttpError::new(StatusCode::NOT_FOUND, "there is no such route; see /openapi.json"))
        // The guard has read the body, within a limit of its own.
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(app.clone(), guard::check_token))
        // What is added from here on needs no token.
        .merge(collect(public))
        .merge(dashboard::router())
        .layer(from_fn_with_state(app.clone(), guard::check_site))
        .with_state(app.clone())
}

async fn openapi_document(app: AppState, caller: Extension<Caller>) -> Json<Value> {
    let operations = all().into_iter().map(|route| (route.method, route.path, route.operation));
    Json(openapi::document(operations, &tools::describe(&app.engine, &caller, Audience::Program)))
}

async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

impl HttpRoute {
    fn new<T: 'static>(
        method: Method,
        path: &'static str,
        summary: &str,
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        let handler = on(method.clone().try_into().expect("a usual method"), handler);
        let failure = json!({ "default": { "$ref": "#/components/responses/Failure" } });
        let operation = json!({ "summary": summary, "parameters": [], "responses": failure });
        Self { method, path, operation, is_public: false, handler }
    }

    fn public(mut self) -> Self {
        self.is_public = true;
        self.operation["security"] = json!([]);
        self
    }

    fn parameter(mut self, place: &str, name: &str, schema: Value, about: &str) -> Self {
        let parameter = json!({ "name": name, "in": place, "required": place == "path", "description": about, "schema": schema });
        self.operation["parameters"].as_array_mut().expect("made as a list").push(parameter);
        self
    }

    fn takes(mut self, schema: Value) -> Self {
        self.operation["requestBody"] = json!({ "content": { "application/json": { "schema": schema } } });
        self
    }

    fn gives(self, schema: Value) -> Self {
        self.gives_as("200", "application/json", schema)
    }

    fn gives_as(mut self, status: &str, media: &str, schema: Value) -> Self {
        self.operation["responses"][status] =
            json!({ "description": "The reply", "content": { media: { "schema": schema } } });
        self
    }
}
