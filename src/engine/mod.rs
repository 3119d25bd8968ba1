//! Admits a call, takes a ready sandbox, runs the code and collects the outcome.

mod attempt;
mod blueprint;
mod call;
mod capture;
mod captured;
mod chore;
mod confined;
pub(crate) mod denials;
mod disk;
#[cfg(feature = "http")]
mod errand;
mod files;
mod floor;
mod go_cache;
mod go_programs;
mod head_start;
mod install;
mod outcome;
mod parked;
mod pipes;
mod pool;
mod provision;
mod queue;
mod reply;
mod request;
mod room;
mod search;
mod sessions;
mod settings;
mod skills;
mod sources;
mod status;
mod streamed;
mod templates;
mod upstream;
mod view;
mod watch;
mod written;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use blueprint::Early;
pub(crate) use capture::Capture;
#[cfg(feature = "http")]
pub(crate) use errand::Errand;
pub(crate) use files::{Files, WorkspaceSummary, workspace_path};
pub(crate) use outcome::label;
pub use outcome::{Denial, DenialKind, Image, Outcome, Verdict};
pub use request::Request;
pub(crate) use request::{Progress, Terms};
pub(crate) use search::Detail;
pub(crate) use settings::{Caller, Settings};
pub(crate) use sources::Sources;
pub(crate) use status::{Front, Offer, RuntimeStatus, Status};
pub(crate) use streamed::{Attachment, Exec, Started, Terminal, Trace};

use crate::config::Config;
use crate::error::Result;
use crate::packages::Locks;
use crate::runtime::{Finder, Kind, Runner, Runtimes, Stamp as FileStamp};
use crate::sandbox::{Cgroups, Launcher, Metering};
use crate::store::{History, Store, Workspaces};
use call::{Call, Running};
use go_cache::GoCache;
use pool::Pool;
use queue::{Capacity, Queue};

/// By then a client's first calls are over.
const PROBE_AFTER: Duration = Duration::from_secs(2);

/// Runs code in sandboxes. Clones share one engine, and no sandbox outlives the process.
///
/// It needs a tokio runtime with I/O and time enabled. Call [`Engine::shutdown`] before the program exits, or
/// the last fraction of a second of history is lost.
#[derive(Clone)]
pub struct Engine {
    core: Arc<Core>,
    /// Ends the background tasks, which hold the core, when the last clone goes.
    _alive: Arc<tokio_util::sync::DropGuard>,
}

struct Core {
    current: RwLock<Current>,
    store: Store,
    /// Keeps other engines from taking our drafts for litter.
    _presence: std::fs::File,
    launcher: Launcher,
    egress: crate::egress::Egress,
    queue: Queue,
    pool: Pool,
    pool_grew: Notify,
    templates: templates::Templates,
    workspaces: Arc<Workspaces>,
    file_work: files::FileWork,
    history: History,
    go_cache: GoCache,
    head_starts: head_start::HeadStarts,
    go_programs: go_programs::GoPrograms,
    packages: crate::packages::Cache,
    attempts: install::Attempts,
    /// Workspaces' `packages.json` files, parsed, with what tells that one has changed.
    records: Mutex<HashMap<PathBuf, (FileStamp, Locks)>>,
    sessions: sessions::Sessions,
    running: Mutex<Vec<Running>>,
    front: std::sync::OnceLock<Front>,
    /// The payload's uid, when we are root.
    host_id: Option<u32>,
    cores: usize,
    calls: TaskTracker,
    /// Work that follows a reply.
    tasks: TaskTracker,
    /// Tells that work to finish now.
    closing: CancellationToken,
    /// Cancels every call.
    stopping: CancellationToken,
}

/// What a reload replaces.
#[derive(Clone)]
struct Current {
    settings: Arc<Settings>,
    finder: Arc<Finder>,
    runtimes: Arc<Runtimes>,
}

impl Engine {
    /// Loads the config's policies, opens the state folder and finds the runtimes.
    pub async fn open(config: Config) -> Result<Self> {
        Self::start(Settings::load(config)?)
    }

    /// Runs one request as the current user. Dropping the future kills the run.
    pub async fn run(&self, request: Request) -> Outcome {
        self.run_as(&Caller::myself(), request, &CancellationToken::new()).await.with_value().await
    }

    /// Lets runs finish for the config's `shutdown_grace`, cancels the rest, and writes out the history.
    pub async fn shutdown(&self) {
        let core = &self.core;
        core.calls.close();
        if tokio::time::timeout(self.shutdown_grace(), core.calls.wait()).await.is_err() {
            self.cancel_all();
            core.calls.wait().await;
        }
        core.closing.cancel();
        core.tasks.close();
        core.tasks.wait().await;
        core.unpark();
        core.launcher.settle().await;
    }

    /// Blocks.
    pub(crate) fn start(settings: Settings) -> Result<Self> {
        // First, while this process has no child.
        let launcher = Launcher::new(Cgroups::claim());
        // It takes a while to load, which it can do meanwhile.
        launcher.start_early();
        let store = Store::open(&settings.config.state_dir()?)?;
        let (presence, litter) = store.enter(!settings.config.is_brief)?;
        let host_id = nix::unistd::geteuid().is_root().then_some(settings.config.payload_uid.get());
        let core = Arc::new(Core {
            queue: Queue::new(capacity(&settings, &launcher)),
            current: RwLock::new(Current::new(settings, &store, false)?),
            workspaces: Arc::new(Workspaces::new(&store, host_id)),
            file_work: Default::default(),
            history: History::new(&store),
            go_cache: GoCache::new(store.cache()),
            packages: crate::packages::Cache::new(&store.cache(), host_id),
            attempts: Default::default(),
            records: Mutex::default(),
            sessions: Default::default(),
            store,
            _presence: presence,
            launcher,
            egress: Default::default(),
            pool: Pool::default(),
            pool_grew: Notify::new(),
            templates: Default::default(),
            head_starts: Default::default(),
            go_programs: Default::default(),
            running: Mutex::default(),
            front: Default::default(),
            host_id,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            calls: TaskTracker::new(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            stopping: CancellationToken::new(),
        });
        core.tasks.spawn(core.closing.clone().run_until_cancelled_owned(core.clone().trim_pool()));
        if !core.settings().config.is_brief {
            core.tasks.spawn(core.closing.clone().run_until_cancelled_owned(core.clone().probe_again()));
            let own = core.clone();
            core.tasks.spawn(blocking(move || {
                litter.remove();
                // There may be nothing to sweep, and the next removal tries again.
                let _ = own.workspaces.sweep();
            }));
        }
        Ok(Self { _alive: Arc::new(core.closing.clone().drop_guard()), core })
    }

    /// New calls get the new settings, and runs under way keep theirs.
    pub(crate) async fn reload(&self, settings: Settings) -> Result<()> {
        let core = self.core.clone();
        core.queue.resize(capacity(&settings, &core.launcher));
        blocking(move || {
            Current::new(settings, &core.store, true)
                .map(|next| *core.current.write().expect("not poisoned") = next)
        })
        .await?;
        self.core.unpark();
        Ok(())
    }

    pub(crate) fn shutdown_grace(&self) -> Duration {
        self.core.settings().config.shutdown_grace.0
    }

    pub(crate) fn cancel_all(&self) {
        self.core.stopping.cancel();
    }

    pub(crate) async fn run_as(
        &self,
        caller: &Caller,
        request: Request,
        cancel: &CancellationToken,
    ) -> Outcome {
        let mut call = Call::new(&self.core, caller, request.tool(), request.code.as_bytes());
        let done =
            Call::linked(call.cancel.clone(), cancel, self.core.run_captured(&mut call, &request)).await;
        call.close(&self.core, done.unwrap_or_else(|early| *early), request.is_handler())
    }

    pub(crate) async fn exec_as(
        &self,
        caller: &Caller,
        exec: Exec,
        attachment: Attachment,
        cancel: &CancellationToken,
    ) -> (Outcome, Trace) {
        let mut call = Call::new(&self.core, caller, "exec", exec.argv.join(" ".as_ref()).as_bytes());
        let done =
            Call::linked(call.cancel.clone(), cancel, self.core.run_streamed(&mut call, exec, attachment))
                .await;
        let (outcome, trace) = done.unwrap_or_else(|early| (*early, Trace::default()));
        (call.close(&self.core, outcome, false), trace)
    }

    /// Completes and records the outcome of a call that ran no code.
    pub(crate) fn turn_away(&self, caller: &Caller, tool: &str, handler: bool, outcome: Outcome) -> Outcome {
        Call::new(&self.core, caller, tool, &[]).close(&self.core, outcome, handler)
    }

    /// Parks sandboxes, in the background, for a client that is about to call.
    pub(crate) fn expect(&self, caller: &Caller, runners: &'static [Runner]) {
        let (core, caller) = (self.core.clone(), caller.clone());
        self.core.tasks.spawn(async move { core.expect(&caller, runners).await });
    }
}

impl Current {
    fn new(mut settings: Settings, store: &Store, probe_afresh: bool) -> Result<Self> {
        settings.config.force_start();
        let finder = Finder::new(settings.config.runtimes.clone(), store)?;
        Ok(Self {
            runtimes: Arc::new(finder.find(probe_afresh)),
            finder: Arc::new(finder),
            settings: Arc::new(settings),
        })
    }
}

impl Core {
    fn current(&self) -> std::sync::RwLockReadGuard<'_, Current> {
        self.current.read().expect("not poisoned")
    }

    fn settings(&self) -> Arc<Settings> {
        self.current().settings.clone()
    }

    fn finder(&self) -> Arc<Finder> {
        self.current().finder.clone()
    }

    /// The runtimes. One that was missing or has moved is looked for again, so an install needs no restart.
    async fn runtimes(&self, needed: Option<Kind>) -> Arc<Runtimes> {
        let known = self.current().runtimes.clone();
        if known.is_current() && needed.is_none_or(|kind| known.get(kind).is_ok()) {
            return known;
        }
        let finder = self.finder();
        let found = Arc::new(blocking(move || finder.find(false)).await);
        self.current.write().expect("not poisoned").runtimes = found.clone();
        found
    }

    /// A start goes by earlier probes, which miss what leaves the binaries alone, such as `pyenv global`.
    async fn probe_again(self: Arc<Self>) {
        tokio::time::sleep(PROBE_AFTER).await;
        let finder = self.finder();
        let (finder, found) = blocking(move || (finder.clone(), finder.find(true))).await;
        let mut current = self.current.write().expect("not poisoned");
        // A reload may have done better meanwhile, and a probe also fails for want of descriptors.
        let is_whole = current.runtimes.available().all(|(kind, _)| found.get(kind).is_ok());
        if Arc::ptr_eq(&current.finder, &finder) && is_whole {
            current.runtimes = Arc::new(found);
        }
    }

    fn unpark(&self) {
        self.pool.clear();
        self.templates.clear();
    }

    fn metering(&self) -> Metering {
        if self.launcher.cgroups().is_some() { Metering::Cgroup } else { Metering::Watchdog }
    }

    async fn trim_pool(self: Arc<Self>) {
        loop {
            let next = self.pool.trim().unwrap_or_else(|| {
                self.templates.clear();
                self.go_programs.clear();
                Duration::from_secs(u32::MAX.into())
            });
            // Only a wait that is longer than a new shelf's needs cutting short.
            tokio::select! {
                () = tokio::time::sleep(next) => {}
                () = self.pool_grew.notified(), if next > pool::QUIET => {}
            }
        }
    }
}

fn capacity(settings: &Settings, launcher: &Launcher) -> Capacity {
    let config = &settings.config;
    let installed = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |host| host.ram_total());
    let ours = installed.min(launcher.cgroups().and_then(Cgroups::memory_max).unwrap_or(u64::MAX));
    // Whole MiB, so that it reads well as a run's limit.
    let memory = config.memory_budget.map_or((ours / 4 * 3) >> 20 << 20, |budget| budget.0);
    let slots = config.max_concurrent.get();
    let spare_slots = config.spare_slots.unwrap_or(slots / 2);
    // Room for one run is kept, unless that would leave a caller with no more than one.
    let usual_run = settings.policies[&config.default_policy].limits.memory.0;
    let spare_memory = if spare_slots > 0 && memory / 3 >= usual_run { usual_run } else { 0 };
    Capacity { slots, spare_slots, memory, spare_memory, queued: config.max_queued }
}

/// Runs file system work off the engine's thread.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task.
        Err(_) => std::future::pending().await,
    }
}
