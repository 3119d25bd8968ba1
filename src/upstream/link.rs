//! One live connection to a server, in whichever era of the protocol it speaks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rmcp::model::{
    ClientConfig, Implementation, PaginatedRequestParams, ProtocolVersion, SubscriptionFilter, Tool,
};
use rmcp::service::{ClientCacheConfig, NotificationContext, RunningService};
use rmcp::transport::IntoTransport;
use rmcp::{ClientHandler, ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError};
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use super::host::ServerHost;
use super::transport::{self, Bypass, LargeArguments, Results, StderrTail, Web};
use crate::config::{self, Protocol, ServerAddress};
use crate::error::{Context, Error, Result};

const MAX_PAGES: usize = 1000;

pub type Service = RunningService<RoleClient, ChangeListener>;

/// Closed when dropped.
pub struct ServerLink {
    pub service: Service,
    pub bypass: Bypass,
    used: Mutex<Instant>,
    _sandbox: Option<DropGuard>,
}

pub struct ChangeListener {
    /// Told when the server's list of tools changes.
    pub changed: Arc<Notify>,
}

impl ClientHandler for ChangeListener {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.client_info = Implementation::new("sandboxd", env!("CARGO_PKG_VERSION"));
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.changed.notify_one();
    }
}

impl ServerLink {
    pub async fn open(server: &config::Server, host: &ServerHost, said: &StderrTail) -> Result<Self> {
        let mut _sandbox = None;
        let arguments = LargeArguments::new().cannot(|| "get a random number")?;
        let bypass = Bypass { arguments, results: Results::default() };
        let service = match server.address.as_ref().map_err(Clone::clone)? {
            ServerAddress::Program(program) => {
                let start = async |mode| {
                    let (pipes, sandbox) = transport::start(server, program, host, said, &bypass).await?;
                    Ok::<_, Error>((greet(pipes, mode).await?, sandbox))
                };
                let started = match start(either_era()).await {
                    Ok(started) => started,
                    // Some older servers exit at a method that they do not know.
                    Err(_) => start(ClientLifecycleMode::Initialize).await?,
                };
                _sandbox = started.1;
                started.0
            }
            ServerAddress::Web { url, headers, protocol } => {
                let web = Web::new(url, headers).await?;
                let streamable = async || match greet(web.streamable(&bypass), either_era()).await {
                    Ok(service) => Ok(service),
                    Err(_) => greet(web.streamable(&bypass), ClientLifecycleMode::Initialize).await,
                };
                let sse = async || greet(web.sse(&bypass).await?, ClientLifecycleMode::Initialize).await;
                match protocol {
                    Some(Protocol::Streamable) => streamable().await?,
                    Some(Protocol::Sse) => sse().await?,
                    None => match streamable().await {
                        Ok(service) => service,
                        Err(error) => sse().await.map_err(|_| error)?,
                    },
                }
            }
        };
        // It would answer with an old list when the server fails.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(Self { service, bypass, used: Mutex::new(Instant::now()), _sandbox })
    }

    /// Every page of its tools. Some may come twice.
    pub async fn list_tools(&self) -> Result<Vec<Tool>, ServiceError> {
        let mut tools = Vec::new();
        let mut followed = HashSet::new();
        let mut cursor: Option<String> = None;
        for _ in 0..MAX_PAGES {
            let is_empty = cursor.as_deref() == Some("");
            let params = PaginatedRequestParams::default().with_cursor(cursor);
            let page = match self.service.list_tools(Some(params)).await {
                // An empty cursor is as valid as any, but some servers mean "no more" by it.
                Err(ServiceError::McpError(_)) if is_empty => return Ok(tools),
                page => page?,
            };
            tools.extend(page.tools);
            cursor = page.next_cursor.filter(|next| followed.insert(next.clone()));
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(ServiceError::ListPaginationExceeded { max_pages: MAX_PAGES })
    }

    pub fn touch(&self) {
        *self.used.lock() = Instant::now();
    }

    pub fn last_used(&self) -> Instant {
        *self.used.lock()
    }

    /// Passes on changes to the list of tools. Since 2026-07-28, a server sends them only when asked.
    pub fn subscribe(&self) -> impl Future<Output = ()> + use<> {
        let peer = self.service.peer().clone();
        let changed = self.service.service().changed.clone();
        async move {
            let must_ask = peer.peer_info().is_some_and(|info| {
                info.protocol_version > ProtocolVersion::LATEST_WITH_INITIALIZE
                    && info.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
            });
            let filter = SubscriptionFilter::builder().tools_list_changed().build();
            if must_ask && let Ok(mut subscription) = peer.listen(filter).await {
                while let Ok(Some(_)) = subscription.next().await {
                    changed.notify_one();
                }
            }
        }
    }
}

fn either_era() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    }
}

async fn greet<T, E, A>(transport: T, mode: ClientLifecycleMode) -> Result<Service>
where
    T: IntoTransport<RoleClient, E, A>,
    E: std::error::Error + Send + Sync + 'static,
{
    let greeted = ChangeListener { changed: Arc::default() }.serve_with_lifecycle(transport, mode).await;
    greeted.map_err(|error| match error {
        rmcp::service::ClientInitializeError::TransportError { error, .. } => {
            Error::new(transport::explain(&*error.error))
        }
        rmcp::service::ClientInitializeError::ConnectionClosed(_) => {
            Error::new("it ended before it answered")
        }
        other => Error::new(transport::explain(&other)),
    })
}
