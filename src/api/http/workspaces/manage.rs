//! Lists, copies and deletes workspaces.

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::{Extension, Json};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::target::{WorkspaceQuery, WorkspaceTarget, failure};
use crate::api::http::app::AppState;
use crate::api::http::body::parse_json;
use crate::api::http::error::HttpError;
use crate::api::http::hang_up::until_hang_up;
use crate::api::http::placement::Placement;
use crate::engine::Caller;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyRequest {
    /// The name of the new workspace.
    to: String,
}

pub async fn list(
    app: AppState,
    caller: Extension<Caller>,
    query: Result<Query<WorkspaceQuery>, QueryRejection>,
) -> Result<Json<Value>, HttpError> {
    let owner = app.engine.act_for(&caller, query?.caller.as_deref()).await?;
    Ok(Json(json!({ "workspaces": app.engine.workspaces(&owner).await? })))
}

pub async fn delete(target: WorkspaceTarget) -> Result<Json<Value>, HttpError> {
    target.require("write_file")?;
    let WorkspaceTarget { engine, owner, name, .. } = target;
    let outcome = until_hang_up(|_| async move { engine.remove_workspace(&owner).await }).await;
    if !outcome.success {
        return Err(failure(&outcome));
    }
    Ok(Json(json!({ "deleted": name })))
}

pub async fn copy(
    target: WorkspaceTarget,
    Extension(placement): Extension<Placement>,
    body: Bytes,
) -> Result<Json<Value>, HttpError> {
    target.require("write_file")?;
    let CopyRequest { to } = parse_json(&body, "`to`")?;
    placement.check_workspace(&to)?;
    until_hang_up(|_| async move {
        let to = &to;
        target
            .call("workspace copy", to.as_ref(), |files| async move { files.copy_workspace(to).await })
            .await?;
        Ok(Json(json!({ "name": to })))
    })
    .await
}
