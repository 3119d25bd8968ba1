//! [`Engine`], which opens a call, hands it to the part that does the work, and closes it.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::admission::{Call, Caller, Grant, Settings};
use super::code;
use super::exec::{self, Attachment};
use super::parts::Parts;
use super::request::Request;
use super::sessions::SessionNetwork;
use crate::config::Config;
use crate::error::{ErrorKind, Result};
use crate::languages::Runner;
use crate::policy::Span;
use crate::protocol::{Exec, Failure, Outcome, SessionSummary, Terms, Trace};

/// Runs code in sandboxes. Clones share one engine, and no sandbox outlives the process.
///
/// It needs a tokio runtime with I/O and time enabled. Call [`Engine::shutdown`] before the program exits, or
/// the last fraction of a second of history is lost.
#[derive(Clone)]
pub struct Engine {
    pub(super) parts: Arc<Parts>,
    /// Ends the background tasks when the last clone goes.
    _alive: Arc<DropGuard>,
}

impl Engine {
    /// Loads the config's policies, opens the state folder and finds the runtimes.
    pub async fn open(config: Config) -> Result<Self> {
        Self::start(Settings::load(config).map_err(|error| error.or_kind(ErrorKind::Config))?)
    }

    /// Runs one request as the current user. Dropping the future kills the run.
    pub async fn run(&self, request: Request) -> Outcome {
        self.run_as(&Caller::myself(), request, &CancellationToken::new()).await.with_value().await
    }

    /// Ends the current user's sessions of this name, in any workspace. Returns how many there were.
    pub async fn close_session(&self, name: &str) -> usize {
        self.parts.sessions.close(&Caller::myself().name, Some(name)).await
    }

    /// Does ahead of time what a first call would wait for: installs every policy's `preload` list, and builds
    /// each compiler's standard library. Returns the preloaded packages, with their versions.
    pub async fn warm_up(&self) -> Result<Vec<String>> {
        self.warm_up_as(&Caller::myself()).await.map_err(|error| error.or_kind(ErrorKind::Install))
    }

    /// Lets runs finish for the config's `shutdown_grace`, cancels the rest, and writes out the history.
    pub async fn shutdown(&self) {
        let parts = &self.parts;
        parts.admission.drain(self.shutdown_grace()).await;
        parts.tasks.finish().await;
        parts.pool.clear();
        parts.planner.host.launcher.settle().await;
        parts.delete_unused_images().await;
    }

    /// Blocks.
    pub(crate) fn start(settings: Settings) -> Result<Self> {
        let parts = Parts::start(settings).map_err(|error| error.or_kind(ErrorKind::State))?;
        Ok(Self { _alive: Arc::new(parts.tasks.closing.clone().drop_guard()), parts: Arc::new(parts) })
    }

    pub(crate) async fn reload(&self, settings: Settings) -> Result<()> {
        self.parts.reload(settings).await
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.parts.admission.settings()
    }

    pub(crate) fn shutdown_grace(&self) -> Duration {
        self.settings().config.shutdown_grace.0
    }

    pub(crate) fn cancel_all(&self) {
        self.parts.admission.cancel_all();
    }

    /// Starts a call. The history keeps the hash of `subject`.
    pub(crate) fn open_call<'a>(&'a self, caller: &'a Caller, tool: &str, subject: &[u8]) -> Call<'a> {
        self.parts.admission.open(caller, tool, subject)
    }

    pub(crate) async fn run_as(
        &self,
        caller: &Caller,
        request: Request,
        cancel: &CancellationToken,
    ) -> Outcome {
        let mut call = self.open_call(caller, request.tool(), request.code.as_bytes());
        let done = call.link(cancel).during(code::run(&self.parts, &mut call, &request)).await;
        call.close(done.unwrap_or_else(Outcome::from), request.is_handler())
    }

    pub(crate) async fn exec_as(
        &self,
        caller: &Caller,
        exec: Exec,
        attachment: Attachment,
        cancel: &CancellationToken,
    ) -> (Outcome, Trace) {
        let mut call = self.open_call(caller, "exec", exec.argv.join(" ".as_ref()).as_bytes());
        let done = call.link(cancel).during(exec::run(&self.parts, &mut call, exec, attachment)).await;
        let (outcome, trace) = done.unwrap_or_else(|failure| (failure.into(), Trace::default()));
        (call.close(outcome, false), trace)
    }

    /// Completes and records the outcome of a call that ran no code.
    pub(crate) fn turn_away(
        &self,
        caller: &Caller,
        tool: &str,
        is_handler: bool,
        outcome: Outcome,
    ) -> Outcome {
        self.open_call(caller, tool, &[]).close(outcome, is_handler)
    }

    /// The timeout that these terms come to, if they are allowed.
    pub(crate) fn timeout(&self, caller: &Caller, terms: &Terms) -> Option<Span> {
        self.parts.admission.grant(caller, terms).ok().map(|grant| grant.timeout)
    }

    /// The live sessions that the caller's pins let it see.
    pub(crate) fn sessions(&self, caller: &Caller) -> Vec<SessionSummary> {
        self.parts.sessions.list(caller)
    }

    pub(crate) fn session_network(&self, caller: &Caller, name: &str) -> Result<SessionNetwork, Failure> {
        self.parts.sessions.network(caller, name, &Terms::default())
    }

    pub(crate) async fn close_session_in(
        &self,
        caller: &Caller,
        name: &str,
        terms: &Terms,
    ) -> Result<usize, Failure> {
        self.parts.sessions.close_in_workspace(caller, name, terms).await
    }

    /// Ends all that is kept running or ready for a caller who can make no more calls.
    pub(crate) async fn end_caller(&self, caller: &str) {
        let parts = &self.parts;
        while !parts.admission.running(Some(caller)).is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        parts.sessions.close(caller, None).await;
        parts.pool.clear();
        parts.programs.clear();
    }

    pub(crate) async fn warm_up_as(&self, caller: &Caller) -> Result<Vec<String>> {
        let settings = self.settings();
        let planner = &self.parts.planner;
        let mut ready = Vec::new();
        for grant in Grant::all(&settings, caller) {
            ready.extend(planner.installs.preload(grant).await?);
        }
        planner.build_caches.build(settings.config.min_free_disk, &Default::default(), |_, _| true).await?;
        ready.sort();
        ready.dedup();
        Ok(ready)
    }

    /// Parks sandboxes, in the background, for a client that is about to call.
    pub(crate) fn expect(&self, caller: &Caller, runners: Vec<Runner>) {
        let Ok(grant) = self.parts.admission.grant(caller, &Terms::default()) else { return };
        if !grant.may_park || grant.config().max_parked() == 0 {
            return;
        }
        let parts = self.parts.clone();
        self.parts.tasks.spawn_until_closing(async move {
            for runner in runners {
                // The call itself will report whatever is wrong.
                if let Ok((spec, _)) = parts.planner.plan(&grant, Some(runner)).await {
                    parts.pool.expect(&spec, &grant);
                }
            }
        });
    }
}
