//! Answers a run that asks for packages while it runs.
//!
//! A connection brings one line of JSON and gets one. Requests are hostile, and are served one at a time.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::provision::{Installs, Provided};
use super::session_packages::SessionPackages;
use crate::egress::ACCEPT_PAUSE;
use crate::engine::admission::{Grant, Progress};
use crate::engine::run::InstallPort;
use crate::engine::spec::Spec;
use crate::error::{Context, Error, Result};
use crate::languages::{Manager, Requirement, Tree, toolchain_of};
use crate::packages::{Environment, Needs};
use crate::policy::Size;
use crate::protocol::{Outcome, RUNNING};
use crate::sandbox::{Entry, Plan};

/// A request that comes sooner waits in the listener's queue.
const SHORT_RUN: Duration = Duration::from_millis(5);

const MAX_REQUEST: Size = Size(256 << 10);

/// In one call, or between two calls of a session.
const MAX_REQUESTS: usize = 128;

/// In one request. A lock file names every dependency.
const MAX_NAMED: usize = 2000;

/// To send a request, and to take the reply.
const TRANSFER_WITHIN: Duration = Duration::from_secs(5);

/// After each request past the limit, so that a flood of them does not keep the engine busy.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct InstallRequest {
    manager: Manager,
    /// Asked for by name.
    #[serde(default)]
    packages: Vec<String>,
    #[serde(default)]
    upgrade: bool,
    /// Imports that are missing.
    needs: Option<Needs>,
}

#[derive(Default, Serialize)]
struct InstallReply {
    installed: Vec<String>,
    error: Option<String>,
}

/// One sandbox's requests: whose terms they are under, and what came of them.
pub struct InstallRequests(Mutex<RequestLog>);

struct RequestLog {
    grant: Grant,
    provided: Provided,
    count: usize,
}

/// How new packages get into the sandbox.
pub enum Delivery<'a> {
    Link(&'a SessionPackages),
    /// Over those that it was built with.
    Mount(&'a Spec),
}

struct InstallServer<'a> {
    installs: &'a Installs,
    requests: &'a InstallRequests,
    port: InstallPort,
    delivery: Delivery<'a>,
    /// Held, so that the cache keeps them while the run has them.
    mounted: Vec<(Manager, Arc<Environment>)>,
}

impl InstallRequests {
    pub fn new(grant: &Grant) -> Self {
        Self(Mutex::new(RequestLog { grant: grant.clone(), provided: Provided::default(), count: 0 }))
    }

    /// For a session, whose requests are under the terms of its latest call.
    pub fn begin_call(&self, grant: &Grant) {
        let mut log = self.0.lock();
        log.grant = grant.clone();
        log.count = 0;
    }

    /// Adds what was installed since the last report, and why the rest was not.
    pub fn report(&self, outcome: &mut Outcome) {
        let mut log = self.0.lock();
        log.grant.progress = Progress::default();
        log.count = 0;
        std::mem::take(&mut log.provided).add_late(outcome);
    }

    /// Serves the `port`, if there is one, for as long as it is polled.
    pub async fn serve(
        &self,
        installs: &Installs,
        port: Option<InstallPort>,
        delivery: Delivery<'_>,
    ) -> Infallible {
        if let Some(mut port) = port
            && let Some(listener) = port.listener().await
        {
            let mut server = InstallServer { installs, requests: self, port, delivery, mounted: Vec::new() };
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => Box::pin(server.converse(stream)).await,
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                }
            }
        }
        std::future::pending().await
    }

    /// Serves the `port` of a sandbox that was built from `spec`, until `run` ends. A short run leaves it untouched, for
    /// the caller to close after the reply.
    pub async fn serve_during<T>(
        &self,
        installs: &Installs,
        port: &mut Option<InstallPort>,
        spec: &Spec,
        run: impl Future<Output = T>,
    ) -> T {
        let serve = async {
            sleep(SHORT_RUN).await;
            self.serve(installs, port.take(), Delivery::Mount(spec)).await
        };
        tokio::select! {
            biased;
            ended = run => ended,
            never = serve => match never {},
        }
    }
}

impl InstallServer<'_> {
    async fn converse(&mut self, mut stream: TcpStream) {
        let is_over = {
            let mut log = self.requests.0.lock();
            log.count += 1;
            log.count > MAX_REQUESTS
        };
        let answer = match read_request(&mut stream).await {
            _ if is_over => {
                Err(Error::new(format!("a call may ask for packages at most {MAX_REQUESTS} times")))
            }
            Ok(request) => self.answer(request).await,
            Err(error) => Err(error),
        };
        let reply = match answer {
            Ok(installed) => InstallReply { installed, error: None },
            Err(error) => InstallReply { error: Some(error.to_string()), ..InstallReply::default() },
        };
        let mut line = serde_json::to_vec(&reply).expect("plain data");
        line.push(b'\n');
        // The process that asked may have gone.
        let _ = timeout(TRANSFER_WITHIN, stream.write_all(&line)).await;
        if is_over {
            drop(stream);
            sleep(REFUSAL_PAUSE).await;
        }
    }

    /// Returns the packages that the workspace did not have.
    async fn answer(&mut self, request: InstallRequest) -> Result<Vec<String>> {
        let mut grant = self.requests.0.lock().grant.clone();
        let clock = self.port.clock.clone();
        let installed =
            clock.time(grant.config().packages.timeout.0, self.install(&mut grant, request)).await;
        grant.progress.say(RUNNING.into());
        let mut log = self.requests.0.lock();
        log.grant.transient = grant.transient;
        log.grant.failed_imports = grant.failed_imports;
        installed
    }

    async fn install(&mut self, grant: &mut Grant, request: InstallRequest) -> Result<Vec<String>> {
        let InstallRequest { manager, packages, upgrade, needs } = request;
        if !manager.installs_during_runs() {
            return Err(Error::new(format!("{manager} packages cannot be added during a run")));
        }
        if let Delivery::Link(session) = self.delivery {
            // Another call of the session may have added to them.
            grant.transient.clear();
            session.share_transient(grant);
        }
        let mut provided = match needs {
            Some(needs) => self.installs.provide(grant, manager, &needs).await?,
            None => self.installs.provide_named(grant, named(manager, &packages)?, upgrade).await?,
        };
        provided.hint_at_command(manager, grant);
        let installed = provided.installed().to_vec();
        self.requests.0.lock().provided.merge(provided);

        let Some(environment) = self.installs.environment(grant, manager).await? else {
            return Ok(installed);
        };
        match self.delivery {
            Delivery::Link(session) => {
                session.share_transient(grant);
                session.link(manager, environment, true).await?;
            }
            Delivery::Mount(spec) => self.mount(spec, manager, environment).await?,
        }
        Ok(installed)
    }

    async fn mount(&mut self, spec: &Spec, manager: Manager, environment: Arc<Environment>) -> Result<()> {
        let latest = self.mounted.iter().rfind(|(owner, _)| *owner == manager).map(|(_, latest)| latest);
        if latest.or(spec.environment(manager)) == Some(&environment) {
            return Ok(());
        }
        let installer = self.installs.installer();
        let runtimes = match &spec.image {
            Some(image) => image.0.clone(),
            None => installer.installed.runtimes(None).await,
        };
        let mut tree = Tree::new();
        let runtime = runtimes.get(toolchain_of(manager))?;
        manager.show(&environment.folder, true, runtime, &mut tree, &mut Default::default());
        // A view of the policy's comes first, as in a new sandbox.
        let cache = environment.folder.parent().unwrap_or(Path::new("/"));
        tree.retain(|place, _| match spec.plan.tree.get(place) {
            Some(Entry::Bind(bind)) => Path::new(&bind.source).starts_with(cache),
            entry => entry == Some(&Entry::MountPoint),
        });
        let namespaces = self.port.namespaces().await.ok_or_else(|| Error::new("the run has ended"))?;
        self.mounted.push((manager, environment));
        installer.host.launcher.add_views(&Plan { tree, ..spec.plan.terms() }, namespaces).await
    }
}

async fn read_request(stream: &mut TcpStream) -> Result<InstallRequest> {
    let action = || "read the request for packages";
    let mut line = Vec::new();
    let mut reader = BufReader::new(stream.take(MAX_REQUEST.0 + 1));
    timeout(TRANSFER_WITHIN, reader.read_until(b'\n', &mut line)).await.cannot(action)?.cannot(action)?;
    if line.len() as u64 > MAX_REQUEST.0 {
        return Err(Error::new(format!("a request for packages is at most {MAX_REQUEST}")));
    }
    serde_json::from_slice(&line).map_err(|error| format!("{:.200}", error.to_string())).cannot(action)
}

fn named(manager: Manager, packages: &[String]) -> Result<Vec<Requirement>> {
    if packages.is_empty() || packages.len() > MAX_NAMED {
        return Err(Error::new(format!("an install names from 1 to {MAX_NAMED} packages")));
    }
    let mut wanted =
        packages.iter().map(|text| Requirement::parse(manager, text, None)).collect::<Result<Vec<_>>>()?;
    // The same set in any order is one environment.
    wanted.sort();
    wanted.dedup();
    Ok(wanted)
}
