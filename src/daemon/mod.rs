//! The daemon's life: start, accept, reload and stop.

mod listen;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::task::TaskTracker;

use crate::api::control;
use crate::api::http::{Listener, Site};
use crate::config::{Config, Overrides, places};
use crate::connections::{Bounds, ConnectionTable, EventLoops, Full, Handle, within_descriptor_limit};
use crate::egress::ACCEPT_PAUSE;
use crate::engine::{Engine, Settings};
use crate::error::{Context, Error, Result};

const MAX_CONNECTIONS_PER_CALLER: usize = 512;

/// A connection takes two descriptors, and together they get a third of the limit.
const DESCRIPTORS_PER_CONNECTION: u64 = 6;

/// After the last run, connections get this long to take their replies.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

/// What a stop may need beyond `shutdown_grace`, to cancel runs and write the history.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(15);

/// Where the daemon's settings come from, at its start and at each reload.
pub struct ConfigSource {
    pub file: Option<PathBuf>,
    pub overrides: Overrides,
}

impl ConfigSource {
    pub fn settings(&self) -> Result<(Settings, Option<Site>)> {
        let config = Config::load(self.file.as_deref())?.with_overrides(&self.overrides)?;
        crate::tools::check_lists(&config)?;
        let site = Site::load(&config)?;
        Ok((Settings::load(config)?, site))
    }
}

pub async fn run(mut source: ConfigSource) -> Result<()> {
    control::raise_descriptor_limit()?;
    let listen_for = |kind| signal(kind).cannot(|| "listen for signals");
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    // Before tokio's handler, so that it is set by the time that that wakes us.
    let wants_reload = crate::sys::signal::flag(libc::SIGHUP).cannot(|| "listen for signals")?;
    let mut hang_up = listen_for(SignalKind::hangup())?;
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let activated = listen::from_systemd()?;
    let inherited =
        activated.as_ref().and_then(|listener| Some(listener.local_addr().ok()?.as_pathname()?.to_owned()));
    let socket = inherited.or(source.overrides.socket.take()).map_or_else(places::user_socket, Ok)?;
    source.overrides.socket = Some(socket.clone());
    let (settings, site) = source.settings()?;
    // A reload must judge its settings by the address that is in use.
    source.overrides.http = settings.config.http.listen;
    let group = settings.config.socket_group;
    let loops = Arc::new(EventLoops::new(settings.config.threads()));
    // The socket comes last, so that a client that can connect is served at once.
    let engine = Engine::start(settings)?;
    let http = site.map(|site| Listener::start(&engine, site, loops.clone())).transpose()?;
    let (listener, socket_file) = match activated {
        Some(listener) => (listener, None),
        None => listen::bind(&socket, group).map(|(listener, socket_file)| (listener, Some(socket_file)))?,
    };
    let listener =
        listener.set_nonblocking(true).and_then(|()| UnixListener::from_std(listener)).cannot(|| "listen")?;
    listen::leave_link(engine.store().root(), &socket);
    engine.log_start(&socket).await;
    notify(NotifyState::Ready);

    let connections = Connections::new(&engine, loops.clone());
    let _watchdog = tokio::spawn(pet_watchdog(loops.clone()));
    let reload_if_asked = async || {
        if wants_reload.swap(false, Ordering::SeqCst) {
            reload(&engine, &source, http.as_ref()).await;
        }
    };
    loop {
        tokio::select! {
            biased;
            () = stop() => break,
            _ = hang_up.recv() => reload_if_asked().await,
            accepted = listener.accept() => {
                // Whoever connects after `systemctl reload` must meet the new settings.
                reload_if_asked().await;
                if let Err(error) = accepted.and_then(|(stream, _)| connections.add(stream)) {
                    tracing::warn!(%error, "cannot take a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
                // A flood of connections must leave the thread to the calls in between.
                tokio::task::yield_now().await;
            }
        }
    }

    notify(NotifyState::Stopping);
    // The unit's own time-out would cut a longer `shutdown_grace` short.
    let timeout = engine.shutdown_grace().saturating_add(CLEANUP_TIMEOUT);
    notify(NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={}", timeout.as_micros())));
    tracing::info!("stopping once the runs have finished; a second signal cancels them");
    drop((listener, socket_file));
    if let Some(http) = &http {
        http.stop();
    }
    let shutdown = engine.shutdown();
    tokio::pin!(shutdown);
    tokio::select! {
        () = &mut shutdown => {}
        () = stop() => {
            engine.cancel_all();
            shutdown.await;
        }
    }
    connections.tasks.close();
    // An idle client stays connected for ever.
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, connections.tasks.wait()).await;
    if let Some(http) = http {
        http.finish().await;
    }
    loops.stop().await;
    Ok(())
}

async fn reload(engine: &Engine, source: &ConfigSource, http: Option<&Listener>) {
    let reloaded = async {
        let (settings, site) = source.settings()?;
        engine.reload(settings).await?;
        match (http, site) {
            (Some(http), Some(site)) => http.reload(site),
            (None, Some(_)) => tracing::warn!("`http.listen` takes effect at the next start"),
            (_, None) => {}
        }
        Ok::<_, Error>(())
    };
    match reloaded.await {
        Ok(()) => tracing::info!("reloaded the config and policies"),
        Err(error) => tracing::error!("keeping the old config and policies: {error}"),
    }
}

struct Connections {
    engine: Engine,
    loops: Arc<EventLoops>,
    tasks: TaskTracker,
    table: ConnectionTable,
    bounds: Bounds,
}

impl Connections {
    fn new(engine: &Engine, loops: Arc<EventLoops>) -> Self {
        let total = within_descriptor_limit(DESCRIPTORS_PER_CONNECTION);
        let bounds = Bounds { total, per_caller: MAX_CONNECTIONS_PER_CALLER };
        Self {
            engine: engine.clone(),
            loops,
            tasks: TaskTracker::new(),
            table: ConnectionTable::default(),
            bounds,
        }
    }

    fn add(&self, stream: UnixStream) -> std::io::Result<()> {
        let caller = control::identify(&stream)?;
        let handle = Arc::new(Handle::default());
        let seat = match self.table.admit(&caller.name, &handle, self.bounds) {
            Ok(seat) => seat,
            Err(Full(max)) => {
                let message = format!("a caller may have at most {max} connections");
                let refusal = serde_json::json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": message } });
                let _ = nix::unistd::write(&stream, format!("{refusal}\n").as_bytes());
                return Ok(());
            }
        };
        let stream = stream.into_std()?;
        let engine = self.engine.clone();
        self.loops.spawn(self.tasks.track_future(async move {
            match UnixStream::from_std(stream) {
                Ok(stream) => {
                    control::serve_within(engine, caller, stream, seat.share.clone(), handle.close.clone())
                        .await
                }
                Err(error) => tracing::warn!(%error, "cannot take a connection"),
            }
            drop(seat);
        }));
        Ok(())
    }
}

/// Each event loop has its turn first, so that systemd notices if one hangs.
async fn pet_watchdog(loops: Arc<EventLoops>) {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    loop {
        loops.answer().await;
        notify(NotifyState::Watchdog);
        tokio::time::sleep(timeout / 3).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
