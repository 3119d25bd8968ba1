//! Accepts connections, and bounds their number and how long each may stay silent.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::{Extension, Router};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::app::App;
use crate::api::control::tokens::RECHECK;
use crate::api::e2b::Tunnel;
use crate::connections::{Bounds, Full, Handle, Seat, Share, Unread, within_descriptor_limit};
use crate::egress::ACCEPT_PAUSE;

/// The request line and the headers.
const MAX_HEAD_BYTES: usize = 32 << 10;

/// Of what one connection reads ahead.
const MAX_BUFFER: usize = 128 << 10;

/// Connections get a quarter of the descriptor limit at most.
const DESCRIPTORS_PER_CONNECTION: u64 = 4;

/// When tokens hold every place, a new connection must still be heard, to learn whose it is. For this many places,
/// one more may wait for that.
const PLACES_PER_NEWCOMER: usize = 16;
const NEWCOMER_TIMEOUT: Duration = Duration::from_secs(5);

/// Closing with input unread resets the connection, and the client would lose the reply that says why.
const LINGER: Duration = Duration::from_secs(2);

pub struct Connection {
    /// Our end's address.
    pub own: IpAddr,
    pub handle: Arc<Handle>,
    /// Where the connection leads from its latest reply on.
    pub tunnel: Mutex<Option<Tunnel>>,
    /// By its latest request.
    owner: Mutex<ConnectionOwner>,
}

struct ConnectionOwner {
    pass: Option<AcceptedToken>,
    seat: Seat,
}

/// A token that was accepted.
#[derive(Clone)]
pub struct AcceptedToken {
    pub name: String,
    pub file: PathBuf,
}

impl App {
    fn max_connections(&self) -> usize {
        self.site().config.max_connections.get().min(self.connections_possible)
    }

    /// Strangers get the places that tokens leave, and make way for each other, so they cannot keep callers out.
    fn seat_stranger(&self, handle: &Arc<Handle>) -> Seat {
        let max = self.max_connections();
        let room = max.saturating_sub(self.callers.len()).max(max.div_ceil(PLACES_PER_NEWCOMER));
        self.strangers.admit_stranger(handle, room)
    }
}

/// How many connections the descriptor limit allows.
pub fn possible() -> usize {
    within_descriptor_limit(DESCRIPTORS_PER_CONNECTION)
}

impl Connection {
    /// Counts the connection as that of a token.
    pub fn assign(&self, app: &App, pass: AcceptedToken) -> Result<(), Full> {
        let mut owner = self.owner.lock();
        if owner.pass.as_ref().is_none_or(|old| old.name != pass.name) {
            let total = app.max_connections();
            let bounds = Bounds { total, per_caller: total.div_ceil(2) };
            owner.seat = app.callers.admit(&pass.name, &self.handle, bounds)?;
        }
        owner.pass = Some(pass);
        Ok(())
    }

    /// Counts the connection as a stranger's.
    pub fn unassign(&self, app: &App) {
        let mut owner = self.owner.lock();
        if owner.pass.take().is_some() {
            owner.seat = app.seat_stranger(&self.handle);
        }
    }

    pub fn share(&self) -> Arc<Share> {
        self.owner.lock().seat.share.clone()
    }

    async fn revoked(&self) {
        while self.owner.lock().pass.as_ref().is_none_or(|pass| pass.file.exists()) {
            sleep(RECHECK).await;
        }
    }

    /// Ends if the connection has shown no token in time.
    async fn overstayed(&self) {
        sleep(NEWCOMER_TIMEOUT).await;
        if self.owner.lock().pass.is_some() {
            std::future::pending().await
        }
    }

    /// Has each piece of a reply count as unread until it is sent, and the connection as idle after the last.
    fn track(&self, reply: Body) -> Body {
        let share = self.share();
        let replying = Replying(self.handle.clone());
        Body::new(reply.map_frame(move |frame| {
            frame.map_data(|bytes| {
                let unread = share.count_unread(bytes.len(), &replying.handle().close);
                Bytes::from_owner(Piece { bytes, _unread: unread })
            })
        }))
    }
}

struct Replying(Arc<Handle>);

impl Replying {
    fn handle(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Replying {
    fn drop(&mut self) {
        self.0.set_idle(true);
    }
}

struct Piece {
    bytes: Bytes,
    _unread: Unread,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub async fn accept(listener: TcpListener, app: Arc<App>, router: Router) {
    loop {
        if let Err(error) = listener.accept().await.and_then(|(stream, _)| admit(stream, &app, &router)) {
            tracing::warn!(%error, "cannot take an HTTP connection");
            sleep(ACCEPT_PAUSE).await;
        }
        // A flood of connections must leave the thread to the calls in between.
        tokio::task::yield_now().await;
    }
}

fn admit(stream: TcpStream, app: &Arc<App>, router: &Router) -> std::io::Result<()> {
    let site = app.site();
    let own = stream.local_addr()?.ip();
    let time_limit = site.config.client_timeout.0;
    let is_full = app.callers.len() >= app.max_connections();
    let handle = Arc::new(Handle::default());
    let owner = Mutex::new(ConnectionOwner { pass: None, seat: app.seat_stranger(&handle) });
    let connection = Arc::new(Connection { own, handle, tunnel: Mutex::default(), owner });
    stream.set_nodelay(true)?;
    // The kernel then ends a connection whose client has stopped reading, or has vanished during a run.
    let socket = stream.as_fd();
    setsockopt(&socket, sockopt::TcpUserTimeout, &(time_limit.as_millis().min(i32::MAX as u128) as u32))?;
    setsockopt(&socket, sockopt::TcpKeepIdle, &(time_limit.as_secs().clamp(1, 7200) as u32))?;
    setsockopt(&socket, sockopt::KeepAlive, &true)?;

    let stream = stream.into_std()?;
    let App { loops, tasks, .. } = &**app;
    let app = app.clone();
    let router = router.clone();
    loops.spawn(tasks.track_future(async move {
        let mut stream = match TcpStream::from_std(stream) {
            Ok(stream) => stream,
            Err(error) => return tracing::warn!(%error, "cannot take an HTTP connection"),
        };
        let whole = async {
            match &site.tls {
                None => converse(&mut stream, &app, router, &connection).await,
                Some(tls) => {
                    let greeting =
                        app.stopping.run_until_cancelled(timeout(time_limit, tls.accept(&mut stream)));
                    if let Some(Ok(Ok(secured))) = greeting.await {
                        converse(secured, &app, router, &connection).await;
                    }
                }
            }
            connection.handle.set_idle(true);
            connection.unassign(&app);
            let _ = stream.shutdown().await;
            let mut nowhere = tokio::io::sink();
            let rest = timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere));
            app.stopping.run_until_cancelled(rest).await;
        };
        tokio::select! {
            biased;
            () = connection.handle.close.cancelled() => {}
            () = whole => {}
            () = connection.revoked() => {}
            () = connection.overstayed(), if is_full => {}
        }
    }));
    Ok(())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    app: &App,
    router: Router,
    connection: &Arc<Connection>,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(connection.clone());
        let answering = router.call(request);
        async move { answering.await.map(|response| response.map(|body| connection.track(body))) }
    });
    let mut serving = http1::Builder::new()
        .timer(TokioTimer::new())
        // It also runs between requests, so it is the bound on idling too.
        .header_read_timeout(app.site().config.client_timeout.0)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(stream), service);
    if app.stopping.run_until_cancelled(&mut serving).await.is_none() {
        std::pin::Pin::new(&mut serving).graceful_shutdown();
        return drop(serving.await);
    }
    let Some(mut server) = connection.tunnel.lock().as_ref().and_then(Tunnel::take) else { return };
    let http1::Parts { io, read_buf, .. } = serving.into_parts();
    let mut client = io.into_inner();
    connection.handle.set_idle(false);
    let join = async {
        server.write_all(&read_buf).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    };
    app.stopping.run_until_cancelled(join).await;
}

/// How a handler asks for the connection.
pub type CurrentConnection = Extension<Arc<Connection>>;
