//! The HTTP client under rmcp's streamable transport. It reads the replies to tool calls itself, to set their
//! results aside, and leaves every other request to rmcp.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{Client, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};

use super::sse::{self, Events};
use super::{Bypass, MAX_MESSAGE_BYTES};

/// Of a body that is no JSON-RPC message.
const MAX_QUOTED: usize = 64 << 10;

type Headers = HashMap<HeaderName, HeaderValue>;
type Result<T> = std::result::Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub struct Streamable {
    pub(super) client: Client,
    pub(super) bypass: Bypass,
}

impl Streamable {
    async fn read_reply(&self, mut response: Response) -> Result<StreamableHttpPostResponse> {
        let status = response.status();
        if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_stream = kind.is_some_and(|kind| kind.to_lowercase().starts_with(EVENT_STREAM_MIME_TYPE));
        if status.is_success() && is_stream {
            let events = sse::set_results_aside(sse::events(response), self.bypass.results.clone());
            return Ok(StreamableHttpPostResponse::Sse(events, None));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_MESSAGE_BYTES {
                return Err(StreamableHttpError::ResponseBodyTooLarge { max_size: MAX_MESSAGE_BYTES });
            }
        }
        let body = self.bypass.results.set_aside(body).await;
        match serde_json::from_slice(&body) {
            Ok(message) if status.is_success() || matches!(message, ServerJsonRpcMessage::Error(_)) => {
                Ok(StreamableHttpPostResponse::Json(message, None))
            }
            _ => {
                let said = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED)]);
                Err(StreamableHttpError::UnexpectedServerResponse(format!("HTTP {status}: {said}").into()))
            }
        }
    }
}

impl StreamableHttpClient for Streamable {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse> {
        let is_call = matches!(&message, ClientJsonRpcMessage::Request(sent)
            if matches!(sent.request, ClientRequest::CallToolRequest(_)));
        if !is_call {
            return self.client.post_message(uri, message, session, token, headers).await;
        }
        // A key is among the client's own headers, so there is no `token`.
        let mut request = self
            .client
            .post(&*uri)
            .headers(headers.into_iter().collect())
            .header(ACCEPT, "text/event-stream, application/json")
            .header(CONTENT_TYPE, "application/json")
            .body(self.bypass.arguments.restore(serde_json::to_string(&message)?)?);
        if let Some(session) = &session {
            request = request.header(HEADER_SESSION_ID, &**session);
        }
        let response = request.send().await?;
        if response.status() == StatusCode::NOT_FOUND && session.is_some() {
            return Err(StreamableHttpError::SessionExpired);
        }
        self.read_reply(response).await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<()> {
        self.client.delete_session(uri, session, token, headers).await
    }

    /// A reply that was cut off is resumed on such a stream.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events> {
        let events = self.client.get_stream(uri, session, last_event, token, headers).await?;
        Ok(sse::set_results_aside(events, self.bypass.results.clone()))
    }
}
