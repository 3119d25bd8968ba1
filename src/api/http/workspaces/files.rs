//! Uploads, downloads, lists and deletes a workspace's files.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::Stream;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::conditions::{entity_tag, failed_precondition, precondition};
use super::serve::serve;
use super::target::WorkspaceTarget;
use crate::api::http::app::AppState;
use crate::api::http::error::HttpError;
use crate::api::http::hang_up::until_hang_up;
use crate::engine::{FileOrFolder, Received};
use crate::error::{Error, ErrorKind};
use crate::paths;
use crate::policy::Span;
use crate::protocol::{Failure, Verdict};
use crate::store::Scope;
use crate::tools::Audience;
use crate::tools::files::{listing, unescape};

pub async fn get(target: WorkspaceTarget, method: Method, headers: HeaderMap) -> Result<Response, HttpError> {
    target.require("read_file")?;
    let path = &target.path;
    let scope = if target.query.recursive { Scope::Everything } else { Scope::Children };
    let from = unescape(&target.query.cursor);
    let found =
        target.call("file get", path, |files| async move { files.open_or_list(path, scope, from).await });
    match found.await? {
        FileOrFolder::File(download) => serve(*download, path, &method, &headers),
        FileOrFolder::Folder(page) => Ok(Json(listing(path, page, Audience::Program)).into_response()),
    }
}

pub async fn put(
    app: AppState,
    target: WorkspaceTarget,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, HttpError> {
    target.require("write_file")?;
    check_upload(&uri, &headers)?;
    let time_limit = app.site().config.client_timeout;
    until_hang_up(|gone| async move {
        let path = &target.path;
        let announced = body.size_hint().lower();
        let pieces = Box::pin(pieces(body, time_limit, gone));
        let condition = precondition(&headers);
        let receive = target.call("file put", path, |files| async move {
            files.receive(path, announced, condition, pieces).await
        });
        let Received { size, stamp } = receive.await?;
        let tag = entity_tag(stamp.ok_or_else(failed_precondition)?);
        Ok(([(header::ETAG, tag)], Json(json!({ "path": paths::to_text(path), "size": size })))
            .into_response())
    })
    .await
}

/// Refuses what would store other bytes than the client means.
fn check_upload(uri: &Uri, headers: &HeaderMap) -> Result<(), HttpError> {
    if uri.path().ends_with('/') {
        return Err(HttpError::new(StatusCode::BAD_REQUEST, "the path ends in `/`; name the file too"));
    }
    if headers.contains_key(header::CONTENT_RANGE) {
        return Err(HttpError::new(
            StatusCode::BAD_REQUEST,
            "an upload is a whole file, and has no Content-Range",
        ));
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        let why = "an upload is the file's own bytes, and has no Content-Encoding";
        return Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    Ok(())
}

/// A large file may take any time, so `time_limit` is for each piece.
fn pieces(
    body: Body,
    time_limit: Span,
    gone: CancellationToken,
) -> impl Stream<Item = Result<Bytes, Failure>> {
    futures_util::stream::unfold((body, gone), move |(mut body, gone)| async move {
        let piece = match tokio::time::timeout(time_limit.0, gone.run_until_cancelled(body.frame())).await {
            Ok(Some(None)) => return None,
            Ok(Some(Some(Ok(frame)))) => Ok(frame.into_data().unwrap_or_default()),
            Ok(None | Some(Some(Err(_)))) => {
                let error = Error::new("the upload was cut off, so nothing was written");
                Err(Failure::new(Verdict::Cancelled, error.or_kind(ErrorKind::InvalidInput)))
            }
            Err(_) => {
                let error = format!("no byte of the upload came for {time_limit}, so nothing was written");
                Err(Failure::new(Verdict::Timeout, error))
            }
        };
        Some((piece, (body, gone)))
    })
}

pub async fn delete(target: WorkspaceTarget, headers: HeaderMap) -> Result<Json<Value>, HttpError> {
    target.require("write_file")?;
    if target.path.file_name().is_none() {
        return Err(HttpError::new(StatusCode::BAD_REQUEST, "name a file or a folder within the workspace"));
    }
    if precondition(&headers).is_some() {
        return Err(HttpError::new(StatusCode::BAD_REQUEST, "a deletion takes no If-Match or If-None-Match"));
    }
    until_hang_up(|_| async move {
        let path = &target.path;
        let recursive = target.query.recursive;
        target.call("file delete", path, |files| async move { files.remove(path, recursive).await }).await?;
        Ok(Json(json!({ "deleted": paths::to_text(path) })))
    })
    .await
}
