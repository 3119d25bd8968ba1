//! Hands out sandboxes, and parks their replacements.
//!
//! Sandboxes are matched by their whole spec, so a changed policy, workspace or view never finds old ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::builder::{BuildOrder, Builder, SpecFindings, Timing};
use super::shelves::{Item, QUIET, Shelves};
use super::templates::Templates;
use crate::engine::admission::Grant;
use crate::engine::disk::{self, DiskWatch};
use crate::engine::run::{Run, SandboxHost, Watch};
use crate::engine::spec::Spec;
use crate::engine::toolchains::Installed;
use crate::languages::TOOLCHAINS;
use crate::protocol::Failure;

/// Long enough for a short run's reply to leave before its replacement competes for a core.
const REFILL_DELAY: Duration = Duration::from_millis(3);

/// How often a parked runner looks for a free core to warm up on.
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// With these, any program loads code as it starts, from files that may change while it waits.
const LOADER_VARIABLES: [&str; 3] = ["LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD"];

pub struct Pool {
    builder: Arc<Builder>,
    shelves: Mutex<Shelves<Arc<Spec>, Parked>>,
    grew: Notify,
    /// Fires at the next [`Pool::clear`].
    cleared: Mutex<CancellationToken>,
}

/// A sandbox that is waiting for its code or command.
pub struct Ready {
    pub run: Run,
    /// It was ready before the call came.
    pub was_parked: bool,
}

struct Parked {
    /// Dropping it tells the task that a call wants the sandbox.
    unclaimed: oneshot::Sender<()>,
    is_ready: Arc<AtomicBool>,
    task: AbortOnDropHandle<Option<Option<Run>>>,
    thread: ThreadId,
}

impl Item for Parked {
    type Shared = Arc<SpecFindings>;

    fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    fn is_local(&self) -> bool {
        self.thread == thread::current().id()
    }
}

impl Pool {
    pub fn new(host: Arc<SandboxHost>, installed: Arc<Installed>) -> Self {
        let builder =
            Arc::new(Builder { host, installed, templates: Templates::default(), building: Arc::default() });
        Self { builder, shelves: Mutex::default(), grew: Notify::new(), cleared: Mutex::default() }
    }

    /// `with_imports` is the same spec with the script's leading imports done, which is used if one is ready.
    pub async fn obtain(
        &self,
        spec: &Arc<Spec>,
        with_imports: Option<Spec>,
        grant: &Grant,
    ) -> Result<Ready, Failure> {
        let order = BuildOrder::new(spec.clone(), grant);
        if may_park(spec, grant) {
            let mut taken =
                with_imports.and_then(|spec| self.take_with_imports(&BuildOrder::new(spec.into(), grant)));
            if taken.is_none() {
                taken = self.shelves.lock().take(spec, false);
                self.restock(&order);
            }
            if let Some(parked) = taken
                && let Some(ready) = self.claim(parked).await
            {
                return Ok(ready);
            }
        }
        Ok(Ready { run: self.builder.build(&order, Timing::Now).await?, was_parked: false })
    }

    /// Has a sandbox parked for a call that is likely to come. Returns whether the grant allows that.
    pub fn expect(&self, spec: &Arc<Spec>, grant: &Grant) -> bool {
        let may_park = may_park(spec, grant);
        if may_park {
            self.restock(&BuildOrder::new(spec.clone(), grant));
        }
        may_park
    }

    /// It has seen no code, so if it died, another can take its place.
    async fn claim(&self, parked: Parked) -> Option<Ready> {
        let was_parked = parked.is_ready();
        drop(parked.unclaimed);
        let run = parked.task.await.ok()???;
        (!run.is_dead() && !self.builder.host.launcher.has_died()).then_some(Ready { run, was_parked })
    }

    /// One that is still importing is left, since a plain sandbox is as quick. A template's child is worth the wait.
    fn take_with_imports(&self, order: &BuildOrder) -> Option<Parked> {
        let mut taken = self.shelves.lock().take(&order.spec, true);
        if taken.is_none() && self.builder.has_template_with_imports(order) {
            self.restock(order);
            taken = self.shelves.lock().take(&order.spec, false);
        }
        self.restock(order);
        taken
    }

    fn restock(&self, order: &BuildOrder) {
        let start = |findings: &Arc<SpecFindings>| {
            let (unclaimed, claimed) = oneshot::channel();
            let is_ready = Arc::<AtomicBool>::default();
            let order = BuildOrder { findings: findings.clone(), ..order.clone() };
            let parking = park(self.builder.clone(), order, claimed, is_ready.clone());
            let task = AbortOnDropHandle::new(self.builder.host.tasks.spawn_until_closing(parking));
            Parked { unclaimed, is_ready, task, thread: thread::current().id() }
        };
        self.shelves.lock().stock(
            order.spec.clone(),
            order.settings.config.max_parked(),
            Instant::now(),
            start,
        );
        self.grew.notify_one();
    }

    /// Sandboxes that are ready: for one caller, or for all.
    pub fn count(&self, caller: Option<&str>) -> usize {
        let is_counted = |spec: &Spec| caller.is_none_or(|caller| caller == spec.caller);
        self.shelves.lock().items().filter(|(spec, parked)| is_counted(spec) && parked.is_ready()).count()
    }

    /// Whether the next sandbox for `spec` is still being built.
    #[cfg(debug_assertions)]
    pub fn is_building(&self, spec: &Arc<Spec>) -> bool {
        let shelves = self.shelves.lock();
        let next = shelves.items().find(|(own, _)| *own == spec);
        next.is_some_and(|(_, next)| !next.is_ready() && !next.task.is_finished())
    }

    /// Ends every parked sandbox, and every template.
    pub fn clear(&self) {
        std::mem::take(&mut *self.cleared.lock()).cancel();
        self.shelves.lock().clear();
        self.builder.release_launchers();
    }

    /// For others that keep sandboxes ready, and must drop them when the pool does.
    pub fn next_clear(&self) -> CancellationToken {
        self.cleared.lock().clone()
    }

    /// Shrinks the pool as it falls idle, for as long as it is polled.
    pub async fn keep_trimmed(&self, on_empty: impl Fn()) {
        loop {
            let next = self.shelves.lock().trim(Instant::now(), |spec| spec.has_imports());
            let next = next.map(|next| if self.builder.templates.trim() { next.min(QUIET) } else { next });
            let next = next.unwrap_or_else(|| {
                self.builder.release_launchers();
                on_empty();
                Duration::from_secs(u32::MAX.into())
            });
            // Only a wait that is longer than a new shelf's needs cutting short.
            tokio::select! {
                () = tokio::time::sleep(next) => {}
                () = self.grew.notified(), if next > QUIET => {}
            }
        }
    }
}

/// Whether its runner may be started before its call.
pub fn may_park(spec: &Spec, grant: &Grant) -> bool {
    let loads_code = |name: &str| {
        LOADER_VARIABLES.contains(&name) || TOOLCHAINS.iter().any(|it| it.code_variables().contains(&name))
    };
    let from_image = spec.image_variables().map(|(name, _)| name);
    let mut names = grant.policy.env.keys().map(|name| &*name.0).chain(from_image);
    let starts_early = spec.command.runner && names.any(loads_code);
    grant.may_park && !starts_early && grant.config().max_parked() > 0
}

/// Builds a sandbox, and looks after it until it is `claimed`. If that fails, a call starts its own and reports why.
async fn park(
    builder: Arc<Builder>,
    order: BuildOrder,
    mut claimed: oneshot::Receiver<()>,
    is_ready: Arc<AtomicBool>,
) -> Option<Run> {
    let was_claimed = tokio::time::timeout(REFILL_DELAY, &mut claimed).await.is_ok();
    let building = builder.building.clone();
    let built = if order.spec.has_imports() {
        builder.build_with_imports(&order).await
    } else {
        builder.build(&order, Timing::Ahead).await
    };
    drop(building);
    let mut run = built.ok()?;
    is_ready.store(true, Ordering::Relaxed);
    if was_claimed {
        return Some(run);
    }
    tokio::select! {
        biased;
        _ = claimed => Some(run),
        is_alive = wait(&mut run, &order, &builder) => is_alive.then_some(run),
    }
}

/// Has the runner take its steps ahead of a request, which would cost a waiting call more than they save. Returns
/// whether the run is still of use.
async fn wait(run: &mut Run, order: &BuildOrder, builder: &Builder) -> bool {
    let BuildOrder { spec, policy, settings, .. } = order;
    if spec.has_imports() {
        let floor = settings.config.min_free_disk.0;
        *run.disk() = DiskWatch::new(None, spec.writable_folders(), disk::limit_of(policy), floor);
    }
    // Packages' code has run in one with imports, so it is held to a run's limits while it waits.
    let idle = async |run: &mut Run, until: Option<Duration>| {
        let until = tokio::time::sleep(until.unwrap_or(Duration::from_secs(u32::MAX.into())));
        if !spec.has_imports() {
            until.await;
            return true;
        }
        let cancel = CancellationToken::new();
        matches!(run.idle(Watch::new(policy, policy.limits.max_timeout, &cancel), until).await, Ok(None))
    };
    for pause in spec.runner.map_or(&[][..], |runner| runner.warm_ups()) {
        let mut pause = Some(Duration::from_millis(*pause));
        while pause.is_some() {
            if !idle(run, pause).await {
                return false;
            }
            // They save less than they cost, so they are for a core that has nothing else to do.
            pause = builder.fills_every_core().then_some(BUSY_PAUSE);
        }
        run.tell_runner("").await;
    }
    !spec.has_imports() || idle(run, None).await
}
