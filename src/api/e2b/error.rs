//! A failure, in the shape that the SDKs read.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::error::ErrorKind;
use crate::protocol::{DenialKind, Failure, Outcome, Verdict};

#[derive(Debug)]
pub struct E2bError {
    pub status: StatusCode,
    pub message: String,
}

pub type E2bResult<T = Response> = Result<T, E2bError>;

impl E2bError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(super) fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub(super) fn not_supported(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, format!("not supported by sandboxd: {what}"))
    }

    /// The SDKs know this reply by its status and its first words.
    pub(super) fn no_sandbox(why: &str) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("The sandbox was not found: {why}"))
    }

    /// For a stream that its sandbox's end cuts short.
    pub(super) fn sandbox_ended() -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "the sandbox was killed or reached its end of life")
    }
}

impl IntoResponse for E2bError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "code": self.status.as_u16(), "message": self.message }))).into_response()
    }
}

impl From<Box<Outcome>> for E2bError {
    fn from(outcome: Box<Outcome>) -> Self {
        let error = outcome.to_error().unwrap_or_else(|| "it failed".into());
        let is_busy = outcome.denials.iter().any(|denial| {
            denial.kind == DenialKind::Limit
                && ["max_sessions", "max_queued", "processes"].contains(&&*denial.target)
        });
        let status = match error.kind() {
            _ if is_busy => StatusCode::TOO_MANY_REQUESTS,
            _ if outcome.outcome == Verdict::Disk => StatusCode::INSUFFICIENT_STORAGE,
            _ if outcome.errno.as_deref() == Some("EROFS") => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::InvalidInput | ErrorKind::Conflict => StatusCode::BAD_REQUEST,
            ErrorKind::Refused => StatusCode::FORBIDDEN,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<Failure> for E2bError {
    fn from(failure: Failure) -> Self {
        Box::new(Outcome::from(failure)).into()
    }
}

/// An empty body is an empty object.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> E2bResult<T> {
    let body = crate::json::without_bom(body);
    let mut text = serde_json::Deserializer::from_slice(if body.is_empty() { b"{}" } else { body });
    let invalid = |why: String| E2bError::invalid(format!("the request cannot be read: {why:.300}"));
    let value = serde_path_to_error::deserialize(&mut text).map_err(|why| invalid(why.to_string()))?;
    text.end().map_err(|why| invalid(why.to_string()))?;
    Ok(value)
}

pub fn parse_query<T: DeserializeOwned>(uri: &axum::http::Uri) -> E2bResult<T> {
    let query = axum::extract::Query::try_from_uri(uri);
    query.map(|query| query.0).map_err(|why| E2bError::invalid(format!("{:.300}", why.body_text())))
}
