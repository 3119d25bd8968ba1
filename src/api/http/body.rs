//! Reads a request's body: whole, within its limits, and then as JSON.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::app::App;
use super::error::HttpError;
use crate::api::mcp::lines::MAX_MESSAGE_BYTES;
use crate::connections::{Reservation, SMALL_REQUEST, Share};

/// Reads a JSON object, whatever the `Content-Type`. `required` names its keys, for the error.
pub fn parse_json<T: DeserializeOwned>(body: &[u8], required: &str) -> Result<T, HttpError> {
    let mut text = serde_json::Deserializer::from_slice(crate::json::without_bom(body));
    let invalid = |why: String| {
        HttpError::new(
            StatusCode::BAD_REQUEST,
            format!("the body must be a JSON object with {required}: {why:.300}"),
        )
    };
    let value = serde_path_to_error::deserialize(&mut text).map_err(|why| invalid(why.to_string()))?;
    text.end().map_err(|why| invalid(why.to_string()))?;
    Ok(value)
}

pub async fn read_whole(
    app: &App,
    share: &Share,
    mut body: Body,
) -> Result<(Bytes, Option<Reservation>), HttpError> {
    let too_large = || {
        HttpError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over {} MiB", MAX_MESSAGE_BYTES >> 20),
        )
    };
    let announced = body.size_hint();
    if announced.lower() > MAX_MESSAGE_BYTES as u64 {
        return Err(too_large());
    }
    let time_limit = app.site().config.client_timeout;
    let too_slow =
        |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {time_limit} to arrive"));
    let mut deadline = Instant::now() + time_limit.0;
    let mut whole = Vec::new();
    let mut reservation = None;
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
        let frame = frame.map_err(|error| {
            HttpError::new(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))
        })?;
        let Some(piece) = frame.data_ref() else { continue };
        if whole.len() + piece.len() > MAX_MESSAGE_BYTES {
            return Err(too_large());
        }
        if whole.len() + piece.len() > SMALL_REQUEST && reservation.is_none() {
            let waiting_since = Instant::now();
            reservation =
                Some(share.reserve(announced.exact().map_or(MAX_MESSAGE_BYTES, |size| size as usize)).await);
            // That wait is not the client's doing.
            deadline += waiting_since.elapsed();
            whole.reserve_exact((announced.lower() as usize).saturating_sub(whole.len()));
        }
        whole.extend_from_slice(piece);
    }
    if let Some(reservation) = &mut reservation {
        reservation.shrink_to(whole.len());
    }
    Ok((whole.into(), reservation))
}
