//! `/openapi.json`, from the routes, the caller's tools and the types of the replies.

use axum::http::Method;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::rest;
use crate::protocol::Outcome;
use crate::tools::Picture;

/// `operations` has each route's method, path and OpenAPI operation.
pub fn document(
    operations: impl Iterator<Item = (Method, &'static str, Value)>,
    tools: &[rmcp::model::Tool],
) -> Value {
    let mut paths = json!({});
    for (method, path, operation) in operations {
        let tools_here = if path == rest::TOOL { tools } else { &[] };
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let in_query = Vec::from_iter(parameters.filter(|parameter| parameter["in"] == "query"));
        for tool in tools_here {
            paths[path.replace("{tool}", &tool.name)]["post"] = json!({
                "operationId": tool.name,
                "summary": format!("Call {}", tool.name),
                "description": tool.description,
                "parameters": in_query,
                "requestBody": { "content": { "application/json": { "schema": tool.input_schema } } },
                "responses": operation["responses"],
            });
        }
        paths[path.replace("{*", "{")][method.as_str().to_lowercase()] = operation;
    }

    let mut result = schema::<Outcome>();
    result["description"] = "What a tool answers. Those that run no code have keys of their own.".into();
    result["required"] = json!(["success", "outcome", "duration_ms", "run_id"]);
    result["properties"]["images"] = schema::<Vec<Picture>>();
    let text = json!({ "type": "string" });
    let failure =
        json!({ "type": "object", "properties": { "error": text, "hint": text }, "required": ["error"] });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "sandboxd", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION") },
        "security": [{ "token": [] }, { "apiKey": [] }, { "basic": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer" },
                "apiKey": { "type": "apiKey", "in": "header", "name": "X-API-Key" },
                "basic": { "type": "http", "scheme": "basic", "description": "The token is the password" },
            },
            "schemas": { "Result": result },
            "responses": {
                "Failure": { "description": "The request reached no tool", "content": { "application/json": { "schema": failure } } },
            },
        },
    })
}

pub fn result() -> Value {
    json!({ "$ref": "#/components/schemas/Result" })
}

/// Of `T` as it is written, whole in itself.
pub fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().into()
}
