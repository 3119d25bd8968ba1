//! `/api/v1/tokens`, with which an admin gives each of its users a token.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::app::{App, AppState};
use super::body::parse_json;
use super::error::HttpError;
use super::hang_up::until_hang_up;
use super::openapi::schema;
use super::placement::Placement;
use super::route::{HttpRoute, object, text};
use crate::api::control::tokens;
use crate::engine::{Caller, Engine};
use crate::error::Error;
use crate::protocol::TokenSummary;

const ALL: &str = "/api/v1/tokens";

pub fn routes() -> [HttpRoute; 4] {
    let name = "The token's name";
    [
        HttpRoute::new(Method::GET, ALL, "List the tokens; for admins", list)
            .gives(json!({ "type": "object", "properties": { "tokens": schema::<Vec<TokenSummary>>() } })),
        HttpRoute::new(Method::POST, ALL, "Create a token; for admins", create)
            .takes(schema::<WantedToken>())
            .gives(schema::<IssuedToken>()),
        HttpRoute::new(
            Method::POST,
            "/api/v1/tokens/{name}/rotate",
            "Give a token a new secret; for admins",
            rotate,
        )
        .parameter("path", "name", text(), name)
        .gives(schema::<IssuedToken>()),
        HttpRoute::new(Method::DELETE, "/api/v1/tokens/{name}", "Revoke a token; for admins", revoke)
            .parameter("path", "name", text(), name)
            .parameter(
                "query",
                "purge",
                json!({ "type": "boolean" }),
                "Also delete its workspaces, skills and history",
            )
            .gives(object()),
    ]
    .map(HttpRoute::needs_no_workspace)
}

/// A token to create.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WantedToken {
    /// 1 to 64 letters, digits, `.`, `_` or `-`.
    name: String,
}

/// A token with a new secret.
#[derive(Serialize, JsonSchema)]
struct IssuedToken {
    name: String,
    /// The secret, which is shown only now.
    token: String,
}

#[derive(Deserialize)]
struct PurgeQuery {
    #[serde(default)]
    purge: bool,
}

/// A handler that takes this is for admins only.
struct AdminOnly;

impl FromRequestParts<Arc<App>> for AdminOnly {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self, HttpError> {
        if !head.extensions.get().is_some_and(|caller| app.engine.is_admin(caller)) {
            let error = Error::new("only an admin may manage tokens")
                .hint("the operator makes a token one with `admin = true` in its rule under [callers]");
            return Err(HttpError(StatusCode::FORBIDDEN, error));
        }
        head.extensions.get::<Placement>().expect("the guard gives one").check_direct()?;
        Ok(Self)
    }
}

/// Otherwise a stolen admin token could outlive its revocation, or lock the other admins out.
fn check_not_admin(engine: &Engine, name: &str) -> Result<(), HttpError> {
    if !engine.is_admin(&Caller::token(name)) {
        return Ok(());
    }
    let error =
        Error::new(format!("`{name:.64}` is an admin's name, and its token cannot be managed over HTTP"))
            .hint("use `sandboxctl token` where the daemon runs");
    Err(HttpError(StatusCode::FORBIDDEN, error))
}

async fn list(app: AppState, _: AdminOnly) -> Result<Json<Value>, HttpError> {
    Ok(Json(json!({ "tokens": tokens::list(&app.engine).await? })))
}

async fn create(app: AppState, _: AdminOnly, body: Bytes) -> Result<Json<IssuedToken>, HttpError> {
    let WantedToken { name } = crate::json::offload(body.len(), move || parse_json(&body, "`name`")).await?;
    check_not_admin(&app.engine, &name)?;
    let token = tokens::create(app.engine.clone(), name.clone(), None).await?;
    Ok(Json(IssuedToken { name, token }))
}

async fn rotate(
    app: AppState,
    _: AdminOnly,
    name: Result<Path<String>, PathRejection>,
) -> Result<Json<IssuedToken>, HttpError> {
    let Path(name) = name?;
    check_not_admin(&app.engine, &name)?;
    let token = tokens::rotate(app.engine.clone(), name.clone(), None).await?;
    Ok(Json(IssuedToken { name, token }))
}

async fn revoke(
    app: AppState,
    _: AdminOnly,
    name: Result<Path<String>, PathRejection>,
    query: Result<Query<PurgeQuery>, QueryRejection>,
) -> Result<Json<Value>, HttpError> {
    let Path(name) = name?;
    let purge = query?.purge;
    check_not_admin(&app.engine, &name)?;
    // It goes on after a hang-up, which would otherwise leave a revoked token's sessions running.
    until_hang_up(|_| tokens::revoke(app.engine.clone(), name.clone(), purge)).await?;
    Ok(Json(json!({ "name": name, "purged": purge })))
}
