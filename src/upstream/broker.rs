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

use super::access::{Access, Report};
use super::reply::{Failure, Kind, Returned};
use crate::blocking::blocking;
use crate::egress::ACCEPT_PAUSE;
use crate::error::Error;
use crate::policy::Size;

/// The port is unassigned, so no program expects to have it. The guests name it too.
pub const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 4));

const MOST_CONNECTIONS: usize = 128;
const MOST_AT_ONCE: usize = 16;
const LARGEST_REQUEST: Size = Size(8 << 20);

/// Serves one sandbox. Dropping it cancels the calls under way.
pub struct Broker {
    desk: Arc<Desk>,
    accepting: Option<AbortOnDropHandle<()>>,
}

struct Desk {
    access: Access,
    report: Mutex<Report>,
    turns: Semaphore,
    /// Bytes of requests that are not yet answered.
    held: AtomicUsize,
}

struct Reply {
    kind: String,
    body: Vec<u8>,
}

/// One request's share of [`Desk::held`].
struct Held<'a>(&'a AtomicUsize, usize);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl From<Returned> for Reply {
    fn from(returned: Returned) -> Self {
        match returned {
            Returned::Text(text) => Self { kind: "text".into(), body: text.into() },
            Returned::Json(json) => Self { kind: "json".into(), body: json.into() },
        }
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Returned::Json(value.to_string()).into()
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self { kind: json!(failure.kind).as_str().unwrap_or_default().into(), body: failure.message.into() }
    }
}

impl Broker {
    pub fn new(access: Access) -> Self {
        let turns = Semaphore::new(MOST_AT_ONCE);
        let desk = Desk { access, report: Mutex::default(), turns, held: AtomicUsize::new(0) };
        Self { desk: Arc::new(desk), accepting: None }
    }

    pub fn serve(&mut self, listener: OwnedFd) -> io::Result<()> {
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true)?;
        let accepting = self.desk.clone().accept(TcpListener::from_std(listener)?);
        self.accepting = Some(AbortOnDropHandle::new(tokio::spawn(accepting)));
        Ok(())
    }

    /// The calls since the last report. The limits then start afresh, for a session's next run.
    pub fn take_report(&self) -> Report {
        let mut report = self.desk.report.lock();
        let taken = std::mem::take(&mut *report);
        report.run = taken.run + 1;
        taken
    }
}

impl Desk {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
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
            let mut held = Held(&self.held, 0);
            let request = self.read(&mut stream, &mut held).await?;
            // Kept until the reply is written, which bounds the replies that a run can leave unread.
            let _turn = self.turns.acquire().await;
            let reply = async { self.answer(request?).await }.await.unwrap_or_else(Reply::from);
            let head = format!("{} {}\n", reply.kind, reply.body.len());
            stream.write_all_buf(&mut bytes::Buf::chain(head.as_bytes(), &reply.body[..])).await?;
        }
    }

    /// The next line. One that is too long is read to its end, but not kept.
    async fn read(
        &self,
        stream: &mut BufReader<TcpStream>,
        held: &mut Held<'_>,
    ) -> io::Result<Result<Vec<u8>, Failure>> {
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
                if line.len() as u64 > LARGEST_REQUEST.0 {
                    request =
                        Err(Kind::Invalid.because(format!("a call's arguments are over {LARGEST_REQUEST}")));
                } else if all > self.access.rules.max_bytes.0 {
                    request = Err(self.access.over_bytes(&mut self.report.lock(), ""));
                }
            }
            let (taken, is_last) = (part.len(), part.ends_with(b"\n"));
            stream.consume(taken);
            if is_last {
                return Ok(request);
            }
        }
    }

    async fn answer(&self, request: Vec<u8>) -> Result<Reply, Failure> {
        let mut parts = request.trim_ascii_end().splitn(3, |byte| *byte == b'\t');
        let (verb, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let name = String::from_utf8_lossy(name);
        let unusable = |error: Error| Kind::Unreachable.because(error.message);
        match verb {
            b"call" => {
                self.access.call(&self.report, &name, parts.next().unwrap_or(b"{}").into(), Reply::from).await
            }
            b"list" => {
                self.access.spend(&mut self.report.lock(), 0, "")?;
                self.access.list_all(false).await;
                let tools = self.access.tools().await;
                let list =
                    move || Ok(Reply::from(tools.iter().map(|listed| listed.to_json()).collect::<Value>()));
                let reply = blocking(list).await.map_err(unusable)?;
                self.access.spend(&mut self.report.lock(), reply.body.len(), "").map(|()| reply)
            }
            b"wrap" => {
                let server = self.access.servers().find(|server| server.module == name);
                server.ok_or_else(|| Kind::NotFound.because("there is no such server"))?.catalog().await?;
                self.access.view().await.map(|_| Value::Null.into()).map_err(unusable)
            }
            _ => Err(Kind::Invalid.because("a request starts with `call`, `list` or `wrap`, and a tab")),
        }
    }
}
