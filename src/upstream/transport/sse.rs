//! The HTTP+SSE transport of 2024-11-05, which rmcp no longer has: replies on one stream, requests by POST.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, RequestBuilder, Response, Url};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use sse_stream::SseStream;

use super::{Bypass, LargeArguments, MAX_MESSAGE_BYTES, Results};

pub type Events = BoxStream<'static, Result<sse_stream::Sse, sse_stream::Error>>;

pub struct Sse {
    client: Client,
    endpoint: Url,
    events: Events,
    arguments: LargeArguments,
}

impl Sse {
    pub async fn open(client: Client, url: &Url, bypass: &Bypass) -> io::Result<Self> {
        let response = send(client.get(url.clone()).header(ACCEPT, "text/event-stream")).await?;
        let mut events = set_results_aside(events(response), bypass.results.clone());
        while let Some(event) = events.next().await.transpose().map_err(io::Error::other)? {
            if event.event.as_deref() == Some("endpoint") {
                let endpoint = url.join(event.data.unwrap_or_default().trim()).ok();
                return match endpoint.filter(|endpoint| endpoint.origin() == url.origin()) {
                    Some(endpoint) => {
                        Ok(Self { client, endpoint, events, arguments: bypass.arguments.clone() })
                    }
                    None => Err(io::Error::other("its `endpoint` is on another origin")),
                };
            }
        }
        Err(io::Error::other("its stream has no `endpoint` event"))
    }
}

pub fn events(response: Response) -> Events {
    // Bytes since the last event, as the parser has no bound of its own.
    let pending = Arc::new(AtomicUsize::new(0));
    let counted = pending.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(io::Error::other)?;
        if counted.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_MESSAGE_BYTES {
            return Err(io::Error::other("an event is too large"));
        }
        Ok(chunk)
    });
    SseStream::from_bytes_stream(bytes).inspect(move |_| pending.store(0, Ordering::Relaxed)).boxed()
}

pub fn set_results_aside(events: Events, results: Results) -> Events {
    let exchange = move |event: Result<sse_stream::Sse, sse_stream::Error>| {
        let results = results.clone();
        async move {
            let mut event = event?;
            if let Some(data) = event.data.take() {
                event.data = String::from_utf8(results.set_aside(data.into()).await).ok();
            }
            Ok(event)
        }
    };
    events.then(exchange).boxed()
}

async fn send(request: RequestBuilder) -> io::Result<Response> {
    let response = request.send().await.map_err(|error| io::Error::other(error.without_url()))?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(io::Error::other(format!("it answered {status}"))),
    }
}

impl Transport<RoleClient> for Sse {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let request = self.client.post(self.endpoint.clone()).header(CONTENT_TYPE, "application/json");
        let body = self.arguments.restore(serde_json::to_string(&message).expect("plain data"));
        async move { send(request.body(body?)).await.map(drop) }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let event = self.events.next().await?.ok()?;
            if event.event.is_none_or(|kind| kind == "message")
                && let Ok(message) = serde_json::from_str(&event.data.unwrap_or_default())
            {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
