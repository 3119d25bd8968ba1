//! Newline-delimited JSON-RPC for rmcp.
//!
//! Unlike rmcp's own, it answers every bad line, keeps serving a client that has only closed its sending side,
//! and stops reading from one that does not read.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequest, ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorCode, GetExtensions,
    JsonRpcMessage, JsonRpcRequest, RequestId, ServerJsonRpcMessage,
};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::lines::{IdFinder, Line, LineSource, MAX_MESSAGE_BYTES};
use super::message::{self, Aside, rejection};
use crate::connections::{Reservation, Unread};
use crate::json;

/// Reading pauses while more than this many bytes of replies wait for the client.
const MAX_BACKLOG_TO_READ: usize = 16 << 20;
/// Requests that were read by then still add their replies. Past this many bytes we hang up.
const MAX_BACKLOG: usize = 128 << 20;

/// Reading also pauses while this many requests for files are under way. They pass through no queue, and each can
/// hold megabytes before any of them has reached the backlog.
const MAX_FILE_REQUESTS: usize = 8;

pub struct LineTransport<S> {
    lines: S,
    at_end: bool,
    /// The line that is being parsed.
    parsing: Option<BoxFuture<'static, Option<ParsedMessage>>>,
    /// Fires when the last request's arguments have been read. Until then the next could overtake it.
    arguments_read: Option<CancellationToken>,
    /// Requests that are owed a reply.
    open: HashMap<RequestId, Arc<Aside>>,
    /// Those of them that are for files.
    for_files: HashMap<RequestId, Option<Reservation>>,
    outbox: mpsc::UnboundedSender<(Vec<u8>, Unread)>,
    backlog: Arc<watch::Sender<usize>>,
    gone: CancellationToken,
}

/// A message, or the reply that says what is wrong with it.
type ParsedMessage = Result<(Box<ClientJsonRpcMessage>, Aside), Value>;

/// The transport, and the future that writes its replies, which ends after the last of them.
pub fn open<S>(
    lines: S,
    mut writer: impl AsyncWrite + Unpin,
    gone: CancellationToken,
) -> (LineTransport<S>, impl Future<Output = ()>) {
    let (outbox, mut queued) = mpsc::unbounded_channel::<(Vec<u8>, Unread)>();
    let backlog = Arc::new(watch::Sender::new(0));
    let transport = LineTransport {
        lines,
        at_end: false,
        parsing: None,
        arguments_read: None,
        open: HashMap::new(),
        for_files: HashMap::new(),
        outbox,
        backlog: backlog.clone(),
        gone: gone.clone(),
    };
    let write = async move {
        while let Some(Some((line, _unread))) = gone.run_until_cancelled(queued.recv()).await {
            if !matches!(gone.run_until_cancelled(writer.write_all(&line)).await, Some(Ok(()))) {
                return gone.cancel();
            }
            backlog.send_modify(|bytes| *bytes -= line.len());
        }
    };
    (transport, write)
}

fn is_for_files(request: &ClientRequest) -> bool {
    match request {
        ClientRequest::CallToolRequest(call) => crate::tools::is_file_tool(&call.params.name),
        other => {
            matches!(other, ClientRequest::ReadResourceRequest(_) | ClientRequest::ListResourcesRequest(_))
        }
    }
}

/// rmcp tries one kind of request after another, and a tool's call comes late among them.
fn read_envelope(envelope: &[u8]) -> serde_json::Result<ClientJsonRpcMessage> {
    match serde_json::from_slice::<JsonRpcMessage<CallToolRequest, (), ()>>(envelope) {
        Ok(JsonRpcMessage::Request(JsonRpcRequest { id, request, .. })) => {
            Ok(JsonRpcMessage::request(ClientRequest::CallToolRequest(request), id))
        }
        _ => serde_json::from_slice(envelope),
    }
}

/// `None` for a blank line.
fn parse(line: Bytes) -> Option<ParsedMessage> {
    let line = line.slice_ref(json::without_bom(&line).trim_ascii());
    if line.is_empty() {
        return None;
    }
    let invalid = |why| rejection(IdFinder::search(&line), ErrorCode::INVALID_REQUEST, why);
    Some(message::split(&line).and_then(|(envelope, aside)| match read_envelope(&envelope) {
        Ok(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) => {
            Err(invalid("this is a response, and the server sends no requests"))
        }
        Ok(message) => Ok((Box::new(message), aside)),
        Err(_) => Err(match serde_json::from_slice::<Value>(&envelope) {
            Ok(_) => invalid("this is not a single JSON-RPC 2.0 request or notification"),
            Err(error) => message::not_json(&line, &error),
        }),
    }))
}

impl<S: LineSource> LineTransport<S> {
    fn write(&self, message: &impl serde::Serialize, aside: Option<&Aside>) {
        if self.gone.is_cancelled() {
            return;
        }
        if *self.backlog.borrow() > MAX_BACKLOG {
            tracing::warn!("hanging up on a client that has left {} MiB unread", MAX_BACKLOG >> 20);
            return self.gone.cancel();
        }
        let mut line = serde_json::to_vec(message).expect("a reply is JSON");
        line.push(b'\n');
        let line = aside.and_then(|aside| aside.complete(&line)).unwrap_or(line);
        self.backlog.send_modify(|bytes| *bytes += line.len());
        let unread = self.lines.share().count_unread(line.len(), &self.gone);
        // The writer has ended only if the client has gone.
        let _ = self.outbox.send((line, unread));
    }

    fn settle(&mut self, id: &RequestId) -> Option<Arc<Aside>> {
        self.for_files.remove(id);
        self.open.remove(id)
    }

    fn accept(&mut self, parsed: ParsedMessage) -> Result<ClientJsonRpcMessage, Value> {
        let (mut message, mut aside) = parsed?;
        match &mut *message {
            JsonRpcMessage::Request(request) if self.open.contains_key(&request.id) => {
                let why = "a request with this id is still in progress";
                return Err(rejection(
                    Some(request.id.clone().into_json_value()),
                    ErrorCode::INVALID_REQUEST,
                    why,
                ));
            }
            JsonRpcMessage::Request(request) => {
                self.arguments_read = aside.watch_large_arguments();
                let aside = Arc::new(aside);
                request.request.extensions_mut().insert(aside.clone());
                self.open.insert(request.id.clone(), aside);
                if is_for_files(&request.request) {
                    self.for_files.insert(request.id.clone(), self.lines.take_reservation());
                }
            }
            JsonRpcMessage::Notification(message) => {
                if let ClientNotification::CancelledNotification(cancelled) = &message.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    self.settle(id);
                }
            }
            _ => {}
        }
        Ok(*message)
    }
}

impl<S: LineSource> rmcp::transport::Transport<RoleServer> for LineTransport<S> {
    type Error = Infallible;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Infallible>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let aside = answered.and_then(|id| self.settle(id));
        self.write(&message, aside.as_deref());
        std::future::ready(Ok(()))
    }

    /// rmcp drops this future to send, and then asks again; that is when a wait for open requests ends.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while !self.at_end && self.for_files.len() < MAX_FILE_REQUESTS {
            if let Some(parsing) = &mut self.parsing {
                let parsed = parsing.await;
                self.parsing = None;
                match parsed.map(|parsed| self.accept(parsed)) {
                    Some(Ok(message)) => return Some(message),
                    Some(Err(reply)) => self.write(&reply, None),
                    None => {}
                }
            }
            if let Some(read) = &self.arguments_read {
                read.cancelled().await;
            }
            let _ = self.backlog.subscribe().wait_for(|bytes| *bytes <= MAX_BACKLOG_TO_READ).await;
            match self.lines.next().await {
                None => self.at_end = true,
                Some(Line::TooLong(id)) => {
                    let why = format!("the line is longer than {} MiB", MAX_MESSAGE_BYTES >> 20);
                    self.write(&rejection(id, ErrorCode::INVALID_REQUEST, &why), None);
                }
                Some(Line::Whole(line)) => {
                    self.parsing = Some(Box::pin(json::offload(line.len(), || parse(line.into()))));
                }
            }
        }
        if self.open.is_empty() { None } else { std::future::pending().await }
    }

    async fn close(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use rmcp::transport::Transport as _;

    use super::*;
    use crate::connections::Share;

    #[derive(Default)]
    struct Notifications(Arc<Share>);

    impl LineSource for Notifications {
        async fn next(&mut self) -> Option<Line> {
            Some(Line::Whole(br#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#.into()))
        }

        fn share(&self) -> &Arc<Share> {
            &self.0
        }
    }

    #[test]
    fn unread_replies_pause_reading_past_16_mib_and_end_the_connection_past_128() {
        let gone = CancellationToken::new();
        let (mut transport, _never_written) = open(Notifications::default(), tokio::io::sink(), gone.clone());
        // A reply of `1` is two bytes.
        for (unread, is_read) in [(16 << 20, true), ((16 << 20) + 1, false)] {
            transport.backlog.send_replace(unread - 2);
            transport.write(&1, None);
            assert_eq!(transport.receive().now_or_never().flatten().is_some(), is_read);
        }
        for (unread, hangs_up) in [(128 << 20, false), ((128 << 20) + 1, true)] {
            transport.backlog.send_replace(unread);
            transport.write(&1, None);
            assert_eq!(gone.is_cancelled(), hangs_up);
        }
    }
}
