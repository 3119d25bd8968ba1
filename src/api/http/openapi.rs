//! `/openapi.json`, from the routes, the caller's tools and the types of the replies.

use axum::{Extension, Json};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{State, rest, routes};
use crate::engine::Caller;
use crate::protocol::Outcome;
use crate::tools::{self, Audience, Picture};

pub async fn document(app: State, caller: Extension<Caller>) -> Json<Value> {
    let mut paths = json!({});
    for route in routes::all() {
        for tool in (route.path == rest::TOOL)
            .then(|| tools::describe(&app.engine, &caller, Audience::Program))
            .into_iter()
            .flatten()
        {
            paths[route.path.replace("{tool}", &tool.name)]["post"] = json!({
                "operationId": tool.name,
                "summary": format!("Call {}", tool.name),
                "description": tool.description,
                "requestBody": { "content": { "application/json": { "schema": tool.input_schema } } },
                "responses": route.operation["responses"],
            });
        }
        paths[route.path][route.method.as_str().to_lowercase()] = route.operation;
    }

    let mut result = schema::<Outcome>();
    result["description"] = "What a tool answers. Those that run no code have keys of their own.".into();
    result["required"] = json!(["success", "outcome", "duration_ms", "run_id"]);
    result["properties"]["images"] = schema::<Vec<Picture>>();
    let text = json!({ "type": "string" });
    let failure =
        json!({ "type": "object", "properties": { "error": text, "hint": text }, "required": ["error"] });
    Json(json!({
        "openapi": "3.1.0",
        "info": { "title": "sandboxd", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": { "Result": result },
            "responses": {
                "Failure": { "description": "The request reached no tool", "content": { "application/json": { "schema": failure } } },
            },
        },
    }))
}

pub fn result() -> Value {
    json!({ "$ref": "#/components/schemas/Result" })
}

/// Of `T` as it is written, whole in itself.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    settings.into_generator().into_root_schema_for::<T>().into()
}
