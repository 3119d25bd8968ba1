//! One server: started when first needed, shared by all runs, and stopped when idle.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::ServiceError;
use rmcp::model::CallToolRequestParams;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;
use tokio::time::{sleep, sleep_until, timeout};

use super::catalog::{Listing, ToolCatalog, UpstreamTool};
use super::host::ServerHost;
use super::link::ServerLink;
use super::reply::{self, CallError, CallErrorKind, Returned};
use super::text::{clip, redact, redact_within};
use super::transport::{self, StderrTail};
use crate::blocking::blocking;
use crate::config::{self, ServerAddress};
use crate::error::{Error, Result};
use crate::json::{offload, to_value};
use crate::policy::document::nearest;

/// For this long, a server that failed is not started again merely to list its tools.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Between two listings that a server itself prompts.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

pub struct UpstreamServer {
    pub config: config::Server,
    /// Its folder among the wrappers.
    pub module: String,
    host: Arc<ServerHost>,
    changes: Arc<AtomicU64>,
    /// Held while a connection is made.
    opening: tokio::sync::Mutex<()>,
    link: Mutex<Option<Arc<ServerLink>>>,
    failed: Mutex<Option<(Instant, CallError)>>,
    said: StderrTail,
    cache_read: OnceCell<()>,
    /// Held from asking for a listing until it is kept, so that an older one never replaces a newer.
    listing: tokio::sync::Mutex<()>,
    catalog: Mutex<Option<Arc<ToolCatalog>>>,
}

impl UpstreamServer {
    pub fn new(
        config: config::Server,
        module: String,
        host: Arc<ServerHost>,
        changes: Arc<AtomicU64>,
    ) -> Self {
        Self {
            config,
            module,
            host,
            changes,
            opening: Default::default(),
            link: Mutex::default(),
            failed: Mutex::default(),
            said: StderrTail::default(),
            cache_read: OnceCell::new(),
            listing: Default::default(),
            catalog: Mutex::default(),
        }
    }

    /// Another command, address or key may give other tools.
    fn cache_file(&self) -> PathBuf {
        let identity = json!([self.config.name, self.config.address]).to_string();
        self.host.cache.join(format!("{}.json", &blake3::hash(identity.as_bytes()).to_hex()[..32]))
    }

    /// Its tools, if they were ever listed.
    pub async fn known(self: &Arc<Self>) -> Option<Arc<ToolCatalog>> {
        let read = async || {
            let server = self.clone();
            blocking(move || Listing::read(&server.cache_file()).map(|cached| server.adopt(cached))).await;
        };
        self.cache_read.get_or_init(read).await;
        self.catalog.lock().clone()
    }

    /// Its tools. Only the first time ever does this start it.
    pub async fn catalog(self: &Arc<Self>) -> Result<Arc<ToolCatalog>, CallError> {
        if let Some(known) = self.known().await {
            return Ok(known);
        }
        let failed = self.failed.lock().clone().filter(|(at, _)| at.elapsed() < RETRY_AFTER);
        if let Some((_, failure)) = failed {
            return Err(failure);
        }
        Ok(self.connect().await?.1)
    }

    /// Asks it for its tools, whatever the cache has.
    pub async fn list_afresh(self: &Arc<Self>) -> Result<Arc<ToolCatalog>, CallError> {
        let (link, _) = self.connect().await?;
        self.refresh(&link).await.map_err(|error| self.unreachable("cannot list its tools", &error.message))
    }

    fn adopt(&self, mut listing: Listing) -> Arc<ToolCatalog> {
        listing.tools.retain(|tool| self.config.tools.admits(&tool.name));
        let fresh = ToolCatalog::new(&self.config.name, listing, !self.config.rename_keys.is_empty());
        let mut current = self.catalog.lock();
        current.take_if(|known| known.digest != fresh.digest);
        let adopt = || {
            self.changes.fetch_add(1, Ordering::Relaxed);
            Arc::new(fresh)
        };
        current.get_or_insert_with(adopt).clone()
    }

    async fn amend(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Listing) + Send + 'static,
    ) -> Result<Arc<ToolCatalog>> {
        self.known().await;
        let server = self.clone();
        blocking(move || {
            let file = server.cache_file();
            let mut listing = Listing::read(&file).unwrap_or_default();
            change(&mut listing);
            listing.write(&file)?;
            Ok(server.adopt(listing))
        })
        .await
    }

    pub async fn record_result_schema(self: &Arc<Self>, tool: String, schema: Value) -> Result<()> {
        let _turn = self.listing.lock().await;
        self.amend(|listing| drop(listing.inferred.insert(tool, schema))).await.map(drop)
    }

    async fn refresh(self: &Arc<Self>, link: &ServerLink) -> Result<Arc<ToolCatalog>> {
        let _turn = self.listing.lock().await;
        let time_limit = self.config.timeouts.start_timeout;
        let tools = match timeout(time_limit.0, link.list_tools()).await {
            Ok(Ok(tools)) => tools,
            // It has only prompts or resources.
            Ok(Err(ServiceError::McpError(error)))
                if error.code == rmcp::model::ErrorCode::METHOD_NOT_FOUND =>
            {
                Vec::new()
            }
            Ok(Err(error)) => return Err(Error::new(transport::explain(&error))),
            Err(_) => return Err(Error::new(format!("no list of tools within {time_limit}"))),
        };
        let keys = self.config.keys.clone();
        let replace = move |listing: &mut Listing| {
            let read = |tool| {
                let mut tool = json!(tool);
                redact_within(&mut tool, &keys);
                serde_json::from_value(tool).ok()
            };
            listing.tools = tools.into_iter().filter_map(read).collect();
        };
        self.amend(replace).await
    }

    fn live(&self) -> Option<(Arc<ServerLink>, Arc<ToolCatalog>)> {
        let link = self.link.lock().clone().filter(|link| !link.service.is_transport_closed());
        link.zip(self.catalog.lock().clone())
    }

    async fn connect(self: &Arc<Self>) -> Result<(Arc<ServerLink>, Arc<ToolCatalog>), CallError> {
        if let Some(live) = self.live() {
            return Ok(live);
        }
        // In a task, so that a run which ends meanwhile does not take a slow start with it.
        let opened = tokio::spawn(self.clone().open()).await;
        opened.unwrap_or_else(|error| Err(self.unreachable("cannot be started", &error.to_string())))
    }

    async fn open(self: Arc<Self>) -> Result<(Arc<ServerLink>, Arc<ToolCatalog>), CallError> {
        let asked = Instant::now();
        let _turn = self.opening.lock().await;
        if let Some(live) = self.live() {
            return Ok(live);
        }
        if let Some((_, failure)) = self.failed.lock().clone().filter(|(at, _)| *at > asked) {
            return Err(failure);
        }
        let time_limit = self.config.timeouts.start_timeout;
        let attempt = async {
            let link = ServerLink::open(&self.config, &self.host, &self.said).await?;
            let catalog = self.refresh(&link).await?;
            Ok((Arc::new(link), catalog))
        };
        let late = |_| Err(Error::new(format!("no answer within {time_limit} (upstream.start_timeout)")));
        match timeout(time_limit.0, Box::pin(attempt)).await.unwrap_or_else(late) {
            Ok((link, catalog)) => {
                tracing::debug!("connected to server `{}`", self.config.name);
                *self.link.lock() = Some(link.clone());
                tokio::spawn(link.subscribe());
                tokio::spawn(watch_link(Arc::downgrade(&self), Arc::downgrade(&link)));
                Ok((link, catalog))
            }
            Err(error) => {
                let is_web = matches!(self.config.address, Ok(ServerAddress::Web { .. }));
                let what = if is_web { "cannot be reached" } else { "cannot be started" };
                let failure = self.unreachable(what, &(error.message + &self.said.take().await));
                tracing::warn!("{}", failure.message);
                *self.failed.lock() = Some((Instant::now(), failure.clone()));
                Err(failure)
            }
        }
    }

    fn forget(&self, link: &Arc<ServerLink>) {
        self.link.lock().take_if(|current| Arc::ptr_eq(current, link));
    }

    fn unreachable(&self, what: &str, cause: &str) -> CallError {
        let mut message = format!("server `{}` {what}: {cause}", self.config.name);
        if let Ok(ServerAddress::Web { url, .. }) = &self.config.address {
            // Its path or its query can be a key.
            let spelled = reqwest::Url::parse(url).map_or_else(|_| url.clone(), String::from);
            message = message.replace(&spelled, "its url").replace(url, "its url");
        }
        CallErrorKind::Unreachable.because(clip(&redact(message, &self.config.keys), 2000))
    }

    /// Sends the call at most once. `visible` says which other tools an error may name.
    pub async fn call(
        self: &Arc<Self>,
        name: &str,
        arguments: Vec<u8>,
        visible: impl Fn(&str) -> bool,
    ) -> Result<Returned, CallError> {
        let (link, mut catalog) = self.connect().await?;
        link.touch();
        if catalog.find(name).is_none() {
            // Not every server announces a new tool.
            catalog = self.list_afresh().await?;
        }
        let tool = catalog.find(name).ok_or_else(|| {
            let ids = catalog.tools.iter().filter(|tool| visible(&tool.id));
            let guess = nearest(name, ids.map(|tool| &*tool.definition.name));
            let guess = if guess.is_empty() { String::new() } else { format!("; did you mean `{guess}`?") };
            CallErrorKind::NotFound
                .because(format!("server `{}` has no tool `{name}`{guess}", self.config.name))
        })?;
        let id = &tool.id;
        let checked = tool.clone();
        let is_quick = tool.checks_quickly(arguments.len());
        let bypass = link.bypass.arguments.clone();
        let prepare = move || {
            let mut given = checked.read_arguments(&arguments)?;
            let set_aside = bypass.set_aside(&mut given, arguments.len());
            let request = CallToolRequestParams::new(checked.definition.name.clone()).with_arguments(given);
            Ok::<_, String>((request, set_aside))
        };
        let prepared = if is_quick { prepare() } else { blocking(prepare).await };
        let (request, _set_aside) = prepared
            .map_err(|why| CallErrorKind::Invalid.because(format!("invalid arguments for `{id}`: {why}")))?;

        let time_limit = self.config.timeouts.call_timeout;
        let answer = timeout(time_limit.0, link.service.call_tool(request)).await;
        link.touch();
        let lost = match answer {
            Ok(Ok(stand_in)) => {
                let result = link.bypass.results.take(&stand_in).unwrap_or_default();
                let server = self.clone();
                let id = id.clone();
                return offload(result.len(), move || reply::unwrap(&id, &result, &server.config)).await;
            }
            Ok(Err(error @ (ServiceError::TransportClosed | ServiceError::TransportSend(_)))) => {
                let cause = transport::explain(&error) + &self.said.take().await;
                self.unreachable(&format!("was lost during `{id}`, which may have taken effect"), &cause)
            }
            Ok(Err(error)) => {
                let said = match error {
                    // rmcp's own words advise a call to its API.
                    ServiceError::ResponseTooLarge { .. } => {
                        format!("its reply is larger than {} MiB", transport::MAX_MESSAGE_BYTES >> 20)
                    }
                    ServiceError::McpError(error) => error.message.into(),
                    other => other.to_string(),
                };
                return Err(CallErrorKind::Failed
                    .because(redact(format!("`{id}` failed: {said}"), &self.config.keys)));
            }
            Err(_) => CallErrorKind::Timeout
                .because(format!("`{id}` gave no answer within {time_limit}, and may have taken effect")),
        };
        // A server that is stuck would hold up every later call. Calls under way keep it until they end.
        self.forget(&link);
        Err(lost)
    }
}

impl UpstreamTool {
    fn read_arguments(&self, arguments: &[u8]) -> Result<Map<String, Value>, String> {
        let text = str::from_utf8(arguments).map_err(|error| format!("not JSON: {error}"))?;
        let arguments = to_value(text).map_err(|error| format!("not JSON: {error}"))?;
        let verdict = self.check(&arguments);
        let Value::Object(arguments) = arguments else { return Err("they must be a JSON object".into()) };
        verdict.map(|()| arguments)
    }
}

/// Follows a connection's list of tools, and ends the connection when it is idle.
async fn watch_link(server: Weak<UpstreamServer>, link: Weak<ServerLink>) {
    let both = || server.upgrade().zip(link.upgrade());
    loop {
        let next = |(server, link): (Arc<UpstreamServer>, Arc<ServerLink>)| {
            (link.last_used() + server.config.timeouts.idle.0, link.service.service().changed.clone())
        };
        let Some((deadline, changed)) = both().map(next) else { return };
        let has_changed = tokio::select! {
            () = changed.notified() => true,
            () = sleep_until(deadline.into()) => false,
        };
        let Some((server, link)) = both() else { return };
        if has_changed {
            if let Err(error) = server.refresh(&link).await {
                tracing::warn!("{}", server.unreachable("cannot list its tools", &error.message).message);
            }
            sleep(REFRESH_PAUSE).await;
        } else if Arc::strong_count(&link) > 2 {
            // Beyond the server's and ours, each is a call under way.
            link.touch();
        } else if link.last_used().elapsed() >= server.config.timeouts.idle.0 {
            tracing::debug!("server `{}` is idle, and stops", server.config.name);
            return server.forget(&link);
        }
    }
}
