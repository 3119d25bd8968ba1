//! One route: its handler, what the guard asks of its requests, and its part of the OpenAPI document.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, on};
use serde_json::{Value, json};

use super::app::App;

pub struct HttpRoute {
    pub method: Method,
    pub path: &'static str,
    /// Its OpenAPI operation.
    pub operation: Value,
    pub rules: RouteRules,
    pub handler: MethodRouter<Arc<App>>,
}

/// What the guard does before the route's handler runs.
#[derive(Default)]
pub struct RouteRules {
    pub is_public: bool,
    /// The names that the query may have.
    pub query: Vec<&'static str>,
    pub ignores_query: bool,
    pub takes_pins: bool,
    pub streams_body: bool,
    pub needs_no_workspace: bool,
}

impl HttpRoute {
    pub fn new<T: 'static>(
        method: Method,
        path: &'static str,
        summary: &str,
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        let handler = on(method.clone().try_into().expect("a usual method"), handler);
        let failure = json!({ "default": { "$ref": "#/components/responses/Failure" } });
        let operation = json!({ "summary": summary, "parameters": [], "responses": failure });
        Self { method, path, operation, rules: RouteRules::default(), handler }
    }

    /// It needs no token, and its body is not read.
    pub fn public(mut self) -> Self {
        self.rules.is_public = true;
        self.operation["security"] = json!([]);
        self
    }

    /// For a public URL that people pass on, since mail programs add to it.
    pub fn ignores_query(mut self) -> Self {
        self.rules.ignores_query = true;
        self
    }

    /// The query's `workspace` and `policy` are pinned on the handler's `Caller`.
    pub fn pins(mut self) -> Self {
        self.rules.takes_pins = true;
        self.parameter("query", "workspace", text(), "Pins the workspace, so that no other can be named")
            .parameter("query", "policy", text(), "Pins one of the policies on offer")
    }

    /// The handler reads the body itself, and must bound its size and time.
    pub fn streams_body(mut self) -> Self {
        self.rules.streams_body = true;
        self
    }

    /// It touches no workspace, so behind a balancer any replica may answer for itself.
    pub fn needs_no_workspace(mut self) -> Self {
        self.rules.needs_no_workspace = true;
        self
    }

    /// `place` is `path`, `query` or `header`.
    pub fn parameter(mut self, place: &str, name: &'static str, schema: Value, about: &str) -> Self {
        if place == "query" {
            self.rules.query.push(name);
        }
        let parameter = json!({ "name": name, "in": place, "required": place == "path", "description": about, "schema": schema });
        self.operation["parameters"].as_array_mut().expect("made as a list").push(parameter);
        self
    }

    pub fn takes(self, schema: Value) -> Self {
        self.takes_as("application/json", schema)
    }

    pub fn takes_as(mut self, media: &str, schema: Value) -> Self {
        self.operation["requestBody"]["content"][media] = json!({ "schema": schema });
        self
    }

    pub fn gives(self, schema: Value) -> Self {
        self.gives_as("200", "application/json", schema)
    }

    /// A status can have several media types.
    pub fn gives_as(self, status: &str, media: &str, schema: Value) -> Self {
        let mut route = self.gives_nothing(status);
        route.operation["responses"][status]["content"][media] = json!({ "schema": schema });
        route
    }

    pub fn gives_nothing(mut self, status: &str) -> Self {
        self.operation["responses"][status]["description"] = "The reply".into();
        self
    }
}

/// The schema of any string.
pub fn text() -> Value {
    json!({ "type": "string" })
}

/// The schema of any object.
pub fn object() -> Value {
    json!({ "type": "object" })
}

/// The schema of a query's `true` or `false`.
pub fn flag(default: bool) -> Value {
    json!({ "type": "boolean", "default": default })
}
