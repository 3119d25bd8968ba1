//! `POST /api/v1/agent`.

use axum::http::StatusCode;
use axum::{Extension, Json};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::app::AppState;
use super::body::parse_json;
use super::error::HttpError;
use super::hang_up::until_hang_up;
use crate::api::agent::{self, AgentReport, Question};
use crate::engine::{Caller, Progress};

/// A request for the agent.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    /// What to do, in plain language.
    request: String,
    /// Values for the request, which the model gets as JSON.
    #[schemars(skip_serializing_if = "Option::is_none")]
    parameters: Option<Map<String, Value>>,
    /// Pins the policy.
    #[schemars(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// The workspace, in place of `default`.
    #[schemars(skip_serializing_if = "Option::is_none")]
    workspace: Option<String>,
}

pub async fn ask(
    app: AppState,
    Extension(mut caller): Extension<Caller>,
    body: Bytes,
) -> Result<Json<AgentReport>, HttpError> {
    let asked: Asked = parse_json(&body, "`request`")?;
    pin("policy", &mut caller.pinned.policy, asked.policy)?;
    pin("workspace", &mut caller.pinned.workspace, asked.workspace)?;
    let question = Question { request: asked.request, parameters: asked.parameters.unwrap_or_default() };
    let engine = app.engine.clone();
    let asking =
        |gone| async move { agent::ask(&engine, caller, question, Progress::default(), &gone).await };
    Ok(Json(until_hang_up(asking).await))
}

/// The body cannot change what the URL has pinned.
fn pin(what: &str, pinned: &mut Option<String>, asked: Option<String>) -> Result<(), HttpError> {
    match asked {
        Some(asked) if *pinned.get_or_insert_with(|| asked.clone()) != asked => Err(HttpError::new(
            StatusCode::BAD_REQUEST,
            format!("the URL and the body each name another {what}"),
        )),
        _ => Ok(()),
    }
}
