//! Newline-delimited JSON-RPC for rmcp.
//!
//! Unlike rmcp's own, it answers every bad line, keeps serving a client that has only closed its sending side,
//! and stops reading from one that does not read.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorCode, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use serde_json::{Value, json};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::files::FileTool;
use super::lines::{IdFinder, LONGEST, Line, Source};
use crate::connections::{Reservation, Unread};

/// Reading pauses while more than this many bytes of replies wait for the client.
const LARGEST_BACKLOG: usize = 16 << 20;
/// Requests that were read by then still add their replies. Past this many bytes we hang up.
const HOPELESS_BACKLOG: usize = 128 << 20;

/// Reading also pauses while this many requests for files are under way. They pass through no queue, and each can
/// hold megabytes before any of them has reached the backlog.
const MOST_FILE_REQUESTS: usize = 8;

pub struct Transport<S> {
    lines: S,
    at_end: bool,
    /// Requests that are owed a reply.
    open: HashSet<RequestId>,
    /// Those of them that are for files.
    for_files: HashMap<RequestId, Option<Reservation>>,
    outbox: mpsc::UnboundedSender<(Vec<u8>, Unread)>,
    backlog: Arc<watch::Sender<usize>>,
    gone: CancellationToken,
}

/// The transport, and the future that writes its replies, which ends after the last of them.
pub fn open<S>(
    lines: S,
    mut writer: impl AsyncWrite + Unpin,
    gone: CancellationToken,
) -> (Transport<S>, impl Future<Output = ()>) {
    let (outbox, mut queued) = mpsc::unbounded_channel::<(Vec<u8>, Unread)>();
    let backlog = Arc::new(watch::Sender::new(0));
    let transport = Transport {
        lines,
        at_end: false,
        open: HashSet::new(),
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
        ClientRequest::CallToolRequest(call) => [FileTool::Write, FileTool::Read, FileTool::List]
            .iter()
            .any(|tool| tool.name() == call.params.name),
        other => {
            matches!(other, ClientRequest::ReadResourceRequest(_) | ClientRequest::ListResourcesRequest(_))
        }
    }
}

impl<S: Source> Transport<S> {
    fn write(&self, message: &impl serde::Serialize) {
        if self.gone.is_cancelled() {
            return;
        }
        if *self.backlog.borrow() > HOPELESS_BACKLOG {
            tracing::warn!("hanging up on a client that has left {} MiB unread", HOPELESS_BACKLOG >> 20);
            return self.gone.cancel();
        }
        let mut line = serde_json::to_vec(message).expect("a reply is JSON");
        line.push(b'\n');
        self.backlog.send_modify(|bytes| *bytes += line.len());
        let unread = self.lines.share().count_unread(line.len(), &self.gone);
        // The writer has ended only if the client has gone.
        let _ = self.outbox.send((line, unread));
    }

    fn settle(&mut self, id: &RequestId) {
        self.open.remove(id);
        self.for_files.remove(id);
    }

    fn reject(&self, id: Option<Value>, code: ErrorCode, message: &str) {
        self.write(&json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code.0, "message": message } }));
    }

    /// The message on a line, unless it has been answered here.
    fn accept(&mut self, line: &[u8]) -> Option<ClientJsonRpcMessage> {
        let text = Some(crate::json::without_bom(line).trim_ascii()).filter(|text| !text.is_empty())?;
        let (code, why) = match super::large::parse(text).map_or_else(|| serde_json::from_slice(text), Ok) {
            Ok(JsonRpcMessage::Request(request)) if self.open.insert(request.id.clone()) => {
                if is_for_files(&request.request) {
                    self.for_files.insert(request.id.clone(), self.lines.take_reservation());
                }
                return Some(JsonRpcMessage::Request(request));
            }
            Ok(JsonRpcMessage::Request(_)) => {
                (ErrorCode::INVALID_REQUEST, "a request with this id is still in progress".into())
            }
            Ok(JsonRpcMessage::Notification(message)) => {
                if let ClientNotification::CancelledNotification(cancelled) = &message.notification {
                    cancelled.params.request_id.iter().for_each(|id| self.settle(id));
                }
                return Some(JsonRpcMessage::Notification(message));
            }
            Ok(_) => {
                (ErrorCode::INVALID_REQUEST, "this is a response, and the server sends no requests".into())
            }
            Err(_) => match serde_json::from_slice::<Value>(text) {
                Ok(_) => (
                    ErrorCode::INVALID_REQUEST,
                    "this is not a single JSON-RPC 2.0 request or notification".into(),
                ),
                Err(error) => (ErrorCode::PARSE_ERROR, format!("the line is not valid JSON: {error}")),
            },
        };
        let mut finder = IdFinder::default();
        finder.feed(text);
        self.reject(finder.id(), code, &why);
        None
    }
}

impl<S: Source> rmcp::transport::Transport<RoleServer> for Transport<S> {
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
        answered.into_iter().for_each(|id| self.settle(id));
        self.write(&message);
        std::future::ready(Ok(()))
    }

    /// rmcp drops this future to send, and then asks again; that is when a wait for open requests ends.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while !self.at_end && self.for_files.len() < MOST_FILE_REQUESTS {
            let _ = self.backlog.subscribe().wait_for(|bytes| *bytes <= LARGEST_BACKLOG).await;
            match self.lines.next().await {
                None => self.at_end = true,
                Some(Line::TooLong(id)) => self.reject(
                    id,
                    ErrorCode::INVALID_REQUEST,
                    &format!("the line is longer than {} MiB", LONGEST >> 20),
                ),
                Some(Line::Whole(line)) => {
                    if let Some(message) = self.accept(&line) {
                        return Some(message);
                    }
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

    impl Source for Notifications {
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
            transport.write(&1);
            assert_eq!(transport.receive().now_or_never().flatten().is_some(), is_read);
        }
        for (unread, hangs_up) in [(128 << 20, false), ((128 << 20) + 1, true)] {
            transport.backlog.send_replace(unread);
            transport.write(&1);
            assert_eq!(gone.is_cancelled(), hangs_up);
        }
    }
}
