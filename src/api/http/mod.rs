//! The HTTP listener: MCP's two transports and REST, on the same event loops as the socket.
//!
//! A request passes [`connection`] (TLS, time and number), then [`guard`] (host, token, query and body), and reaches one
//! of [`routes`] with its [`Caller`](crate::engine::Caller) as an extension.

mod agent;
mod app;
mod body;
mod connection;
mod credentials;
mod dashboard;
mod e2b;
mod error;
mod events;
mod guard;
mod hang_up;
mod metrics;
mod openapi;
mod placement;
mod query;
mod rest;
mod route;
mod routes;
mod run_code;
mod sessions;
mod site;
mod sse;
mod streamable;
mod tallies;
mod tokens;
mod workspaces;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use app::App;
pub use site::Site;

use crate::connections::{ConnectionTable, EventLoops};
use crate::engine::{Engine, HttpHooks};
use crate::error::{Context, Result};
use crate::protocol::client_lines;

/// After the last run, clients get this long to take their replies.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub struct Listener(Arc<App>);

impl Listener {
    pub fn start(engine: &Engine, site: Site, loops: Arc<EventLoops>) -> Result<Self> {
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

        let metrics = Arc::new(tallies::Tallies::default());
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
            callers: ConnectionTable::default(),
            strangers: ConnectionTable::default(),
            connections_possible: connection::possible(),
            streams: Default::default(),
            calls: Default::default(),
            sandboxes: Default::default(),
            metrics,
            layers: Default::default(),
            loops,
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
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.0.tasks.wait()).await;
    }
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}
