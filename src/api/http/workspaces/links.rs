//! Issues and serves links: `/files/CALLER/WORKSPACE/EXPIRES.SIGNATURE/PATH`.

use std::time::{Duration, UNIX_EPOCH};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::Response;
use axum::{Extension, Json};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::serve::serve;
use super::target::WorkspaceTarget;
use crate::api::http::app::AppState;
use crate::api::http::body::parse_json;
use crate::api::http::connection::{AcceptedToken, CurrentConnection};
use crate::api::http::error::HttpError;
use crate::engine::{FileLink, Files, LinkFault, workspace_path};
use crate::paths;
use crate::policy::Span;
use crate::tools::files::{escape, unescape};

const PREFIX: &str = "/files/";

const DEFAULT_LIFETIME: Span = Span::seconds(3600);
const MAX_LIFETIME: Span = Span::seconds(7 * 24 * 3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkRequest {
    /// A regular file in the workspace.
    path: String,
    /// An hour by default, and at most a week.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Span>")]
    expires_in: Option<Value>,
}

#[derive(Serialize, JsonSchema)]
pub struct IssuedLink {
    url: String,
    /// RFC 3339, in UTC.
    expires: String,
}

pub async fn issue(
    target: WorkspaceTarget,
    Extension(token): Extension<AcceptedToken>,
    body: Bytes,
) -> Result<Json<IssuedLink>, HttpError> {
    target.require("read_file")?;
    let LinkRequest { path, expires_in } = parse_json(&body, "`path`")?;
    let lifetime = expires_in.map_or(Ok(DEFAULT_LIFETIME), lifetime);
    let lifetime = lifetime
        .map_err(|why| HttpError::new(StatusCode::BAD_REQUEST, format!("`expires_in`: {why:.200}")))?;
    let path = &paths::from_text(&path);
    let tokens = &target.engine.tokens();
    let sign = |files: Files| async move {
        files.link(&workspace_path(path)?, lifetime.0, tokens, token.file).await
    };
    let FileLink { caller, workspace, path, expires, signature } =
        target.call("file link", path, sign).await?;
    let origin = &target.engine.http().expect("this is the listener").url;
    Ok(Json(IssuedLink {
        url: format!("{origin}{PREFIX}{caller}/{workspace}/{expires}.{signature}/{}", escape(&path)),
        expires: humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(expires)).to_string(),
    }))
}

/// By way of its text, since `Span` itself reads no fraction from JSON.
fn lifetime(given: Value) -> Result<Span, String> {
    let span: Span = given.as_str().map_or_else(|| given.to_string(), String::from).parse()?;
    if span > MAX_LIFETIME {
        return Err("a link lasts at most 7 days".into());
    }
    Ok(span)
}

pub async fn follow(
    app: AppState,
    connection: CurrentConnection,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let link = parse(uri.path()).ok_or(LinkFault::Unknown)?;
    let path = link.path.clone();
    // The token's revocation then ends the download, and its links' users take none of its own connections.
    let name = format!("links of {}", link.caller);
    let (download, file) = app.engine.follow_link(link).await?;
    connection.assign(&app, AcceptedToken { name, file }).map_err(|_| {
        HttpError::new(StatusCode::TOO_MANY_REQUESTS, "too many downloads are under way; try again later")
    })?;
    connection.handle.set_idle(false);
    serve(download, &path, &method, &headers)
}

fn parse(url_path: &str) -> Option<FileLink> {
    let mut parts = url_path.strip_prefix(PREFIX)?.splitn(4, '/');
    let caller = parts.next()?.into();
    let workspace = parts.next()?.into();
    let (expires, signature) = parts.next()?.split_once('.')?;
    let path = unescape(parts.next()?);
    Some(FileLink {
        caller,
        workspace,
        path,
        expires: expires.parse().ok()?,
        signature: signature.parse().ok()?,
    })
}

impl From<LinkFault> for HttpError {
    fn from(fault: LinkFault) -> Self {
        match fault {
            // On this status a balancer asks the next replica.
            LinkFault::Unknown => {
                Self::new(StatusCode::NOT_FOUND, "this link is not valid, or has been withdrawn")
            }
            LinkFault::Expired => Self::new(StatusCode::GONE, "this link has expired"),
            LinkFault::NoFile => Self::new(StatusCode::NOT_FOUND, "the file of this link is gone"),
        }
    }
}
