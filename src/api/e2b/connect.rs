//! The Connect protocol with its JSON codec, in which the SDKs call processes and files.
//!
//! A plain call has a JSON body each way. A stream is made of frames: a byte of flags, a length and a message.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::address::header_text;
use super::error::{E2bError, E2bResult, parse};

const STREAM_TYPE: &str = "application/connect+json";
const FRAME_HEAD: usize = 5;
const LAST_FRAME: u8 = 2;

/// Of one message in a stream of requests.
const MAX_FRAME: usize = 4 << 20;

/// Proxies end a connection that is silent for a minute.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// The client's limit on the whole call.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let milliseconds: u32 = header_text(headers, "connect-timeout-ms")?.parse().ok()?;
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()))
}

fn deadline(headers: &HeaderMap) -> Option<Instant> {
    timeout(headers).map(|timeout| Instant::now() + timeout)
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// Ends at the client's limit.
pub fn expiry(headers: &HeaderMap) -> impl Future<Output = ()> + use<> {
    until(deadline(headers))
}

/// The SDKs name the user as Basic authentication does.
pub fn user(headers: &HeaderMap) -> Option<String> {
    let pair = BASE64_STANDARD.decode(header_text(headers, "authorization")?.strip_prefix("Basic ")?).ok()?;
    Some(String::from_utf8_lossy(&pair).split(':').next()?.into())
}

pub fn timed_out() -> E2bError {
    E2bError::new(StatusCode::GATEWAY_TIMEOUT, "the call reached its timeout")
}

fn error_object(error: &E2bError) -> Value {
    let code = match error.status.as_u16() {
        400 => "invalid_argument",
        401 => "unauthenticated",
        403 => "permission_denied",
        404 => "not_found",
        409 => "already_exists",
        429 | 507 => "resource_exhausted",
        501 => "unimplemented",
        502 => "unavailable",
        504 => "deadline_exceeded",
        _ => "internal",
    };
    json!({ "code": code, "message": error.message })
}

pub fn plain_reply(done: E2bResult<Value>) -> Response {
    match done {
        Ok(message) => Json(message).into_response(),
        Err(error) => (error.status, Json(error_object(&error))).into_response(),
    }
}

fn frame(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let mut frame = BytesMut::with_capacity(FRAME_HEAD + text.len());
    frame.put_u8(flags);
    frame.put_u32(text.len() as u32);
    frame.put(text.as_bytes());
    frame.freeze()
}

/// Sends the `messages` up to the first error or the client's timeout, and `keepalive` while there is none.
pub fn stream_reply(
    headers: &HeaderMap,
    keepalive: Value,
    messages: E2bResult<impl Stream<Item = E2bResult<Value>> + Send + 'static>,
) -> Response {
    let deadline = deadline(headers);
    let messages = match messages {
        Ok(messages) => messages.boxed(),
        Err(error) => stream::iter([Err(error)]).boxed(),
    };
    let frames = stream::unfold(Some((messages, frame(0, &keepalive))), move |state| async move {
        let (mut messages, keepalive) = state?;
        let next = tokio::select! {
            biased;
            () = until(deadline) => Some(Err(timed_out())),
            next = messages.next() => next,
            () = sleep(KEEPALIVE) => return Some((keepalive.clone(), Some((messages, keepalive)))),
        };
        Some(match next {
            Some(Ok(message)) => (frame(0, &message), Some((messages, keepalive))),
            Some(Err(error)) => (frame(LAST_FRAME, &json!({ "error": error_object(&error) })), None),
            None => (frame(LAST_FRAME, &json!({})), None),
        })
    });
    ([(header::CONTENT_TYPE, STREAM_TYPE)], Body::from_stream(frames.map(Ok::<_, Infallible>)))
        .into_response()
}

/// Takes the first frame out of `buffer`, if all of it is there.
fn take_frame<T: DeserializeOwned>(buffer: &mut BytesMut) -> E2bResult<Option<T>> {
    let Some(mut head) = buffer.get(..FRAME_HEAD) else { return Ok(None) };
    if head.get_u8() != 0 {
        return Err(E2bError::not_supported("compressed messages"));
    }
    let length = head.get_u32() as usize;
    if length > MAX_FRAME {
        return Err(E2bError::invalid(format!("a message can have at most {} MiB", MAX_FRAME >> 20)));
    }
    if buffer.len() < FRAME_HEAD + length {
        return Ok(None);
    }
    parse(&buffer.split_to(FRAME_HEAD + length)[FRAME_HEAD..]).map(Some)
}

fn cut_short() -> E2bError {
    E2bError::invalid("the request ends inside a message")
}

/// The request of a call whose reply is a stream.
pub fn only_message<T: DeserializeOwned>(body: &[u8]) -> E2bResult<T> {
    take_frame(&mut body.into())?.ok_or_else(cut_short)
}

/// A stream of requests.
pub struct RequestFrames {
    body: Body,
    buffer: BytesMut,
}

impl RequestFrames {
    pub fn new(body: Body) -> Self {
        Self { body, buffer: BytesMut::new() }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> E2bResult<Option<T>> {
        loop {
            if let Some(message) = take_frame(&mut self.buffer)? {
                return Ok(Some(message));
            }
            match self.body.frame().await {
                Some(Ok(piece)) => self.buffer.extend(piece.into_data()),
                None if self.buffer.is_empty() => return Ok(None),
                _ => return Err(cut_short()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_when_it_is_whole() {
        let whole = frame(0, &json!({ "a": 1 }));
        for length in 0..whole.len() {
            assert_eq!(only_message::<Value>(&whole[..length]).unwrap_err().message, cut_short().message);
        }
        assert_eq!(only_message::<Value>(&whole).unwrap(), json!({ "a": 1 }));
        let huge = only_message::<Value>(&[0, 255, 255, 255, 255]).unwrap_err();
        assert_eq!(huge.message, "a message can have at most 4 MiB");
    }
}
