//! The HTTP listener: MCP's two transports and REST, on the engine's own thread.
//!
//! A request passes [`connection`] (TLS, time and number), then [`guard`] (host, token and body), and reaches one
//! of [`routes`] with its [`Caller`](crate::engine::Caller) as an extension.

mod agent;
mod connection;
mod dashboard;
mod guard;
mod metrics;
mod openapi;
mod rest;
mod routes;
mod site;
mod sse;
mod streamable;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::RwLock;
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use site::Site;

use crate::api::control::tokens::client_lines;
use crate::connections::Table;
use crate::engine::{Engine, HttpHooks};
use crate::error::{Context, Error, Result};

/// After the last run, clients get this long to take their replies.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What all requests share.
struct App {
    engine: Engine,
    site: RwLock<Arc<Site>>,
    /// The connections that have shown a token, and the others.
    callers: Table,
    strangers: Table,
    connections_possible: usize,
    streams: sse::Streams,
    calls: streamable::Calls,
    metrics: Arc<metrics::Metrics>,
    layers: tokio::sync::OnceCell<serde_json::Value>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

type State = axum::extract::State<Arc<App>>;

impl App {
    fn site(&self) -> Arc<Site> {
        self.site.read().clone()
    }
}

pub struct Listener(Arc<App>);

impl Listener {
    pub fn start(engine: &Engine, site: Site) -> Result<Self> {
        let tokens = engine.tokens();
        let has_first = tokens.ensure_first()?;
        let action = || format!("listen on {}", site.address);
        let listener = bind(site.address).cannot(action)?;
        let address = listener.local_addr().cannot(action)?;

        let url = site.public_url(address);
        tracing::info!("serving HTTP at {}://{address}", site.scheme());
        if has_first {
            let file = tokens.first_file().display().to_string();
            let lines = client_lines(&url, &format!("$(cat '{}')", file.replace('\'', r"'\''")));
            tracing::info!("the token is in {file}; sign in with it at {url}/ or use one of:\n{lines}");
        } else {
            tracing::info!("`sandboxctl token create NAME` makes a token to sign in with at {url}/");
        }

        let metrics = Arc::new(metrics::Metrics::default());
        let counted = metrics.clone();
        let forgotten = metrics.clone();
        engine.attach_http(HttpHooks {
            url,
            observe: Box::new(move |record| counted.add(record)),
            forget: Box::new(move |caller| forgotten.forget(caller)),
        });
        let app = Arc::new(App {
            engine: engine.clone(),
            site: RwLock::new(site.into()),
            callers: Table::default(),
            strangers: Table::default(),
            connections_possible: connection::possible(),
            streams: Default::default(),
            calls: Default::default(),
            metrics,
            layers: Default::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        let accept = connection::accept(listener, app.clone(), routes::router(&app));
        app.tasks.spawn(app.stopping.clone().run_until_cancelled_owned(accept));
        Ok(Self(app))
    }

    /// New connections get its certificate and bounds, and new requests its hosts.
    pub fn reload(&self, site: Site) {
        *self.0.site.write() = site.into();
    }

    /// Closes the port, and each connection once its reply is out.
    pub fn stop(&self) {
        self.0.stopping.cancel();
        self.0.tasks.close();
    }

    pub async fn finish(self) {
        let _ = tokio::time::timeout(LAST_WORDS, self.0.tasks.wait()).await;
    }
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// A request that reached no tool.
#[derive(Clone)]
struct Failure(StatusCode, Error);

impl Failure {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, Error::new(message))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, Error { message, hint, .. }) = self;
        let mut body = serde_json::json!({ "error": message });
        hint.into_iter().for_each(|hint| body["hint"] = hint.into());
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (status, challenge, Json(body)).into_response()
    }
}

/// hyper drops a handler whose client has gone. `work` is cancelled instead, so that its end is recorded.
async fn until_hang_up<F>(work: impl FnOnce(CancellationToken) -> F) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    let gone = CancellationToken::new();
    let _on_drop = gone.clone().drop_guard();
    match tokio::spawn(work(gone)).await {
        Ok(done) => done,
        Err(error) => std::panic::resume_unwind(error.into_panic()),
    }
}
