//! Sends a user's file, so that no browser runs it.

use std::convert::Infallible;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::conditions::{WantedBytes, entity_tag, failed_precondition, lists, wanted_bytes};
use crate::api::http::error::HttpError;
use crate::engine::Download;
use crate::store::FileStamp;
use crate::tools::files::escape;

/// If a browser shows the file after all, it has no script and not our origin, where the dashboard keeps a token.
const POLICY: &str = "sandbox; default-src 'none'; frame-ancestors 'none'";

pub fn serve(
    download: Download,
    path: &Path,
    method: &Method,
    request: &HeaderMap,
) -> Result<Response, HttpError> {
    let size = download.metadata.len();
    let tag = entity_tag(FileStamp::of(&download.metadata));
    if lists(request, header::IF_MATCH, Some(&tag)) == Some(false) {
        return Err(failed_precondition());
    }
    if lists(request, header::IF_NONE_MATCH, Some(&tag)) == Some(true) {
        return Ok((StatusCode::NOT_MODIFIED, [(header::ETAG, tag)]).into_response());
    }
    let (status, range) = match wanted_bytes(request, &tag, size) {
        WantedBytes::All => (StatusCode::OK, 0..size),
        WantedBytes::Part(range) => (StatusCode::PARTIAL_CONTENT, range),
        WantedBytes::Unsatisfiable => {
            let why = format!("the range is not within the file, which has {size} bytes");
            let error = HttpError::new(StatusCode::RANGE_NOT_SATISFIABLE, why);
            return Ok(([(header::CONTENT_RANGE, format!("bytes */{size}"))], error).into_response());
        }
    };
    let part = (status == StatusCode::PARTIAL_CONTENT)
        .then(|| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    let headers = [
        // A page can then show a picture. None of these types can hold a script.
        (header::CONTENT_TYPE, download.image_type.unwrap_or("application/octet-stream").into()),
        (header::CONTENT_DISPOSITION, attachment(path)),
        (header::CONTENT_SECURITY_POLICY, POLICY.into()),
        (header::REFERRER_POLICY, "no-referrer".into()),
        (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
        (header::ACCEPT_RANGES, "bytes".into()),
        (header::ETAG, tag),
    ];
    let body = match *method {
        Method::HEAD => Body::empty(),
        _ => Body::from_stream(download.stream(range).map(Ok::<_, Infallible>)),
    };
    Ok((status, headers, part, body).into_response())
}

/// With the name twice, as in RFC 6266: in plain characters, and exactly.
fn attachment(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    let plain =
        |byte: &u8| if byte.is_ascii_alphanumeric() || b" .-".contains(byte) { *byte as char } else { '_' };
    let fallback = String::from_iter(name.as_bytes().iter().map(plain));
    let exact = escape((*name.to_string_lossy()).as_ref());
    format!("attachment; filename=\"{fallback}\"; filename*=UTF-8''{exact}")
}
