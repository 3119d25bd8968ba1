//! `/api/v1/sessions`: lists and closes a caller's sessions.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::{Method, StatusCode};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::AppState;
use super::error::HttpError;
use super::hang_up::until_hang_up;
use super::openapi::schema;
use super::query::check_pinned_policy;
use super::route::{HttpRoute, object, text};
use crate::engine::{Caller, Engine, no_such_session};
use crate::protocol::{SessionSummary, Terms};

pub fn routes() -> [HttpRoute; 2] {
    [
        HttpRoute::new(Method::GET, "/api/v1/sessions", "List the caller's live sessions", list).gives(
            json!({ "type": "object", "properties": { "sessions": schema::<Vec<SessionSummary>>() } }),
        ),
        HttpRoute::new(
            Method::DELETE,
            "/api/v1/sessions/{name}",
            "Close a session, with all that runs in it",
            close,
        )
        .parameter("path", "name", text(), "The session's name")
        .gives(object()),
    ]
    .map(|route| {
        route.pins().parameter(
            "query",
            "caller",
            text(),
            "For admins: the token or user whose sessions are meant",
        )
    })
}

#[derive(Deserialize)]
struct OwnerQuery {
    caller: Option<String>,
}

/// Whose sessions are meant. Its pins pick among them.
async fn owner(
    engine: &Engine,
    sender: &Caller,
    query: Result<Query<OwnerQuery>, QueryRejection>,
) -> Result<Caller, HttpError> {
    let owner = engine.act_for(sender, query?.caller.as_deref()).await?;
    check_pinned_policy(engine, &owner)?;
    Ok(owner)
}

async fn list(
    app: AppState,
    sender: Extension<Caller>,
    query: Result<Query<OwnerQuery>, QueryRejection>,
) -> Result<Json<Value>, HttpError> {
    let owner = owner(&app.engine, &sender, query).await?;
    Ok(Json(json!({ "sessions": app.engine.sessions(&owner) })))
}

async fn close(
    app: AppState,
    sender: Extension<Caller>,
    name: Result<Path<String>, PathRejection>,
    query: Result<Query<OwnerQuery>, QueryRejection>,
) -> Result<Json<Value>, HttpError> {
    let Path(name) = name?;
    let owner = owner(&app.engine, &sender, query).await?;
    let engine = app.engine.clone();
    // It waits for a call under way, and goes on after a hang-up.
    until_hang_up(|_| async move {
        match engine.close_session_in(&owner, &name, &Terms::default()).await {
            Ok(0) => Err(HttpError::new(StatusCode::NOT_FOUND, no_such_session(&name))),
            Ok(_) => Ok(Json(json!({ "closed": name }))),
            Err(failure) => Err(HttpError(StatusCode::BAD_REQUEST, failure.into())),
        }
    })
    .await
}
