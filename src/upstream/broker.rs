//! Answers a run's requests, on a port of the run's own loopback.
//!
//! The framing is simple enough for bash. A request is one line, `VERB <tab> NAME <tab> JSON`. The reply is a line
//! `KIND LENGTH` and then that many bytes: `json` or `text` for a result, and else the kind of failure and its
//! message. A connection has one request at a time.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::access::{CallReport, ToolAccess};
use super::reply::{CallError, CallErrorKind, Returned};
use crate::blocking::blocking;
use crate::egress::ACCEPT_PAUSE;
use crate::error::Error;
use crate::policy::Size;

/// The port is unassigned, so no program expects to have it. The guests name it too.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 4));

const MAX_CONNECTIONS: usize = 128;
const MAX_AT_ONCE: usize = 16;
const MAX_REQUEST: Size = Size(8 << 20);

/// Serves one sandbox. Dropping it cancels the calls under way.
pub struct Broker {
    state: Arc<BrokerState>,
    accepting: Option<AbortOnDropHandle<()>>,
}

struct BrokerState {
    access: ToolAccess,
    report: Mutex<CallReport>,
    turns: Semaphore,
    /// Bytes of requests that are not yet answered.
    held: AtomicUsize,
}

struct Frame {
    kind: String,
    body: Vec<u8>,
}

/// One request's share of [`BrokerState::held`].
struct HeldBytes<'a>(&'a AtomicUsize, usize);

impl Drop for HeldBytes<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Frame {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl From<Returned> for Frame {
    fn from(returned: Returned) -> Self {
        match returned {
            Returned::Text(text) => Self { kind: "text".into(), body: text.into() },
            Returned::Json(json) => Self { kind: "json".into(), body: json.into() },
        }
    }
}

impl From<Value> for Frame {
    fn from(value: Value) -> Self {
        Returned::Json(value.to_string()).into()
    }
}

impl From<CallError> for Frame {
    fn from(failure: CallError) -> Self {
        Self { kind: json!(failure.kind).as_str().unwrap_or_default().into(), body: failure.message.into() }
    }
}

impl Broker {
    pub fn new(access: ToolAccess) -> Self {
        let turns = Semaphore::new(MAX_AT_ONCE);
        let state = BrokerState { access, report: Mutex::default(), turns, held: AtomicUsize::new(0) };
        Self { state: Arc::new(state), accepting: None }
    }

    pub fn serve(&mut self, listener: OwnedFd) -> io::Result<()> {
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        let accepting = self.state.clone().accept(TcpListener::from_std(listener)?);
        self.accepting = Some(AbortOnDropHandle::new(tokio::spawn(accepting)));
        Ok(())
    }

    /// The calls since the last report. The limits then start afresh, for a session's next run.
    pub fn take_report(&self) -> CallReport {
        let mut report = self.state.report.lock();
        let taken = std::mem::take(&mut *report);
        report.run = taken.run + 1;
        taken
    }
}

impl BrokerState {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(self.clone().converse(stream))),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = BufReader::new(stream);
        loop {
            let mut held = HeldBytes(&self.held, 0);
            let request = self.read(&mut stream, &mut held).await?;
            // Kept until the reply is written, which bounds the replies that a run can leave unread.
            let _turn = self.turns.acquire().await;
            let reply = match request {
                Ok(line) => self.answer(line).await,
                Err(failure) => Err(failure),
            };
            let reply = reply.unwrap_or_else(Frame::from);
            let head = format!("{} {}\n", reply.kind, reply.body.len());
            stream.write_all_buf(&mut bytes::Buf::chain(head.as_bytes(), &reply.body[..])).await?;
        }
    }

    /// The next line. One that is too long is read to its end, but not kept.
    async fn read(
        &self,
        stream: &mut BufReader<TcpStream>,
        held: &mut HeldBytes<'_>,
    ) -> io::Result<Result<Vec<u8>, CallError>> {
        let mut request = Ok(Vec::new());
        loop {
            let mut chunk = stream.fill_buf().await?;
            if chunk.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let whole = chunk;
            let part = &whole[..io::BufRead::skip_until(&mut chunk, b'\n')?];
            if let Ok(line) = &mut request {
                line.extend(part);
                held.1 += part.len();
                let all = self.held.fetch_add(part.len(), Ordering::Relaxed) as u64;
                if line.len() as u64 > MAX_REQUEST.0 {
                    request =
                        Err(CallErrorKind::Invalid
                            .because(format!("a call's arguments are over {MAX_REQUEST}")));
                } else if all > self.access.rules.max_bytes.0 {
                    request = Err(self.access.over_bytes(&mut self.report.lock(), ""));
                }
            }
            let taken = part.len();
            let is_last = part.ends_with(b"\n");
            stream.consume(taken);
            if is_last {
                return Ok(request);
            }
        }
    }

    async fn answer(&self, request: Vec<u8>) -> Result<Frame, CallError> {
        let mut parts = request.trim_ascii_end().splitn(3, |byte| *byte == b'\t');
        let verb = parts.next().unwrap_or_default();
        let name = parts.next().unwrap_or_default();
        let name = String::from_utf8_lossy(name);
        let unusable = |error: Error| CallErrorKind::Unreachable.because(error.message);
        match verb {
            b"call" => {
                self.access.call(&self.report, &name, parts.next().unwrap_or(b"{}").into(), Frame::from).await
            }
            b"list" => {
                self.access.spend(&mut self.report.lock(), 0, "")?;
                self.access.list_all(false).await;
                let tools = self.access.tools().await;
                let list =
                    move || Frame::from(tools.iter().map(|listed| listed.to_json()).collect::<Value>());
                let reply = blocking(list).await;
                self.access.spend(&mut self.report.lock(), reply.body.len(), "").map(|()| reply)
            }
            b"wrap" => {
                let server = self.access.servers().find(|server| server.module == name);
                server
                    .ok_or_else(|| CallErrorKind::NotFound.because("there is no such server"))?
                    .catalog()
                    .await?;
                self.access.view().await.map(|_| Value::Null.into()).map_err(unusable)
            }
            _ => {
                Err(CallErrorKind::Invalid
                    .because("a request starts with `call`, `list` or `wrap`, and a tab"))
            }
        }
    }
}
