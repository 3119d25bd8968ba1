//! The pool of parked sandboxes. It follows demand, and each sandbox serves one run.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Core;
use super::blueprint::{Blueprint, Early};
use super::disk::{self, DiskWatch};
use super::parked::{Parked, Timing, Trial, warm_up};
use super::settings::Grant;
use super::watch::Watch;
use crate::policy::Policy;
use crate::runtime::Runner;

/// The most that wait for any one blueprint.
const DEEPEST: usize = 4;

/// After this long unused, one sandbox stays parked for a blueprint, and after `FORGOTTEN` none does.
pub const QUIET: Duration = Duration::from_secs(30);
const FORGOTTEN: Duration = Duration::from_secs(30 * 60);

/// Long enough for a short run's reply to leave before its replacement competes for a core.
const REFILL_DELAY: Duration = Duration::from_millis(3);

/// These have a runtime load code as it starts, from files that may change while it waits.
const CODE_VARIABLES: [&str; 7] =
    ["BASH_ENV", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_PRELOAD", "NODE_OPTIONS", "PYTHONHOME", "PYTHONPATH"];

#[derive(Default)]
pub struct Pool {
    /// The most recently used is last.
    shelves: Mutex<Vec<Shelf>>,
}

/// Sandboxes are matched by their whole blueprint, so a changed policy, workspace or view never finds old ones.
struct Shelf {
    blueprint: Arc<Blueprint>,
    /// The oldest is first.
    waiting: VecDeque<Waiting>,
    wanted: usize,
    used: Instant,
    trial: Arc<Trial>,
}

/// A sandbox that is being built, or is ready.
struct Waiting {
    /// Dropping it tells the task that a call wants the sandbox.
    unclaimed: oneshot::Sender<()>,
    is_ready: Arc<std::sync::OnceLock<()>>,
    task: AbortOnDropHandle<Option<Parked>>,
}

impl Pool {
    fn shelves(&self) -> MutexGuard<'_, Vec<Shelf>> {
        self.shelves.lock().expect("not poisoned")
    }

    /// With `only_ready`, one that is still being built is left.
    fn take(&self, blueprint: &Blueprint, only_ready: bool) -> Option<Waiting> {
        let mut shelves = self.shelves();
        let place = shelves.iter().rposition(|shelf| *shelf.blueprint == *blueprint)?;
        let shelf = &mut shelves[place];
        let ready = shelf.waiting.iter().position(|waiting| waiting.is_ready.get().is_some());
        // A call has to wait, so one more should be kept.
        shelf.wanted = DEEPEST.min(shelf.wanted + usize::from(ready.is_none()));
        shelf.waiting.remove(ready.or((!only_ready).then_some(0))?)
    }

    fn is_building(&self, blueprint: &Blueprint) -> bool {
        let shelves = self.shelves();
        let shelf = shelves.iter().find(|shelf| *shelf.blueprint == *blueprint);
        let next = shelf.and_then(|shelf| shelf.waiting.front());
        next.is_some_and(|next| next.is_ready.get().is_none() && !next.task.is_finished())
    }

    /// Notes the demand, and starts what `blueprint` is short of. The least recently used make room within `most`.
    fn stock(&self, blueprint: &Arc<Blueprint>, most: usize, start: impl Fn(Arc<Trial>) -> Waiting) {
        let mut shelves = self.shelves();
        let known = shelves
            .iter()
            .rposition(|shelf| shelf.blueprint == *blueprint)
            .map(|place| shelves.remove(place));
        // In a full pool a newcomer must come twice, or a caller that goes round many workspaces pays for each twice.
        let wanted = usize::from(held(&shelves) < most);
        let mut shelf = known.unwrap_or_else(|| Shelf {
            blueprint: blueprint.clone(),
            waiting: VecDeque::new(),
            wanted,
            used: Instant::now(),
            trial: Arc::default(),
        });
        shelf.used = Instant::now();
        while shelf.waiting.len() < shelf.wanted.min(most) {
            shelf.waiting.push_back(start(shelf.trial.clone()));
        }
        shelves.push(shelf);
        while shelves.len() > 1 && held(&shelves) > most {
            if shelves[0].waiting.pop_back().is_none() || shelves[0].waiting.is_empty() {
                shelves.remove(0);
            }
        }
    }

    /// Shrinks what has been idle. Returns when that is next worth doing, unless the pool is empty.
    pub fn trim(&self) -> Option<Duration> {
        let mut shelves = self.shelves();
        shelves.retain(|shelf| {
            shelf.used.elapsed() < if shelf.blueprint.is_primed() { QUIET } else { FORGOTTEN }
        });
        for shelf in shelves.iter_mut().filter(|shelf| shelf.used.elapsed() >= QUIET) {
            shelf.wanted = 1;
            shelf.waiting.truncate(1);
        }
        let next = |shelf: &Shelf| {
            if shelf.used.elapsed() < QUIET { QUIET } else { FORGOTTEN }.saturating_sub(shelf.used.elapsed())
        };
        shelves.iter().map(next).min()
    }

    pub fn clear(&self) {
        self.shelves().clear();
    }

    /// Sandboxes that are ready: for one caller, or for all.
    pub fn count(&self, caller: Option<&str>) -> usize {
        let shelves = self.shelves();
        let own = shelves.iter().filter(|shelf| caller.is_none_or(|caller| caller == shelf.blueprint.caller));
        own.flat_map(|shelf| &shelf.waiting).filter(|waiting| waiting.is_ready.get().is_some()).count()
    }
}

/// An empty shelf counts as one.
fn held(shelves: &[Shelf]) -> usize {
    shelves.iter().map(|shelf| shelf.waiting.len().max(1)).sum()
}

impl Core {
    /// A sandbox that is ready for its code or command, and whether it already was.
    ///
    /// `primed` is the same blueprint with the script's leading imports done, which is used if one is ready.
    pub async fn obtain(
        self: &Arc<Self>,
        blueprint: &Arc<Blueprint>,
        primed: Option<Arc<Blueprint>>,
        grant: &Grant,
    ) -> Result<(Parked, bool), Early> {
        if self.may_park(blueprint, grant) {
            if self.settings().config.always_parked {
                self.park_and_wait(blueprint, &grant.policy).await;
            }
            let mut taken = primed.and_then(|primed| self.take_primed(primed, &grant.policy));
            if taken.is_none() {
                taken = self.pool.take(blueprint, false);
                self.restock(blueprint.clone(), &grant.policy);
            }
            if let Some(Waiting { unclaimed, is_ready, task }) = taken {
                let was_ready = is_ready.get().is_some();
                drop(unclaimed);
                // It has seen no code, so if it died, another can take its place.
                if let Some(parked) =
                    task.await.ok().flatten().filter(|parked| !parked.is_dead() && !self.launcher.has_died())
                {
                    return Ok((parked, was_ready));
                }
            }
        }
        Ok((self.build(blueprint, &grant.policy, Timing::Now).await?, false))
    }

    fn may_park(&self, blueprint: &Blueprint, grant: &Grant) -> bool {
        let runs_code = |name: &str| CODE_VARIABLES.contains(&name);
        let starts_early = blueprint.command.runner && grant.policy.env.keys().any(|name| runs_code(&name.0));
        grant.may_park && !starts_early && self.settings().config.max_parked > 0
    }

    /// One that is still importing is left, since a plain sandbox is as quick. A template's child is worth the wait.
    fn take_primed(self: &Arc<Self>, primed: Arc<Blueprint>, policy: &Arc<Policy>) -> Option<Waiting> {
        let mut taken = self.pool.take(&primed, true);
        if taken.is_none() && self.has_template_with_imports(&primed, policy) {
            self.restock(primed.clone(), policy);
            taken = self.pool.take(&primed, false);
        }
        self.restock(primed, policy);
        taken
    }

    /// Returns once a sandbox is ready for `blueprint`, or has failed.
    async fn park_and_wait(self: &Arc<Self>, blueprint: &Arc<Blueprint>, policy: &Arc<Policy>) {
        self.restock(blueprint.clone(), policy);
        while self.pool.is_building(blueprint) {
            tokio::time::sleep(REFILL_DELAY).await;
        }
    }

    /// Has sandboxes parked for the runners that a new client is most likely to call.
    pub async fn expect(self: &Arc<Self>, caller: &super::Caller, runners: &[Runner]) {
        let settings = self.settings();
        let Some(grant) = settings
            .grant(caller, &Default::default())
            .ok()
            .filter(|grant| grant.may_park && settings.config.max_parked > 0)
        else {
            return;
        };
        for runner in runners {
            // The call itself will report whatever is wrong.
            if let Some(Ok((blueprint, _))) = self
                .closing
                .run_until_cancelled(self.blueprint(&settings, caller, &grant, Some(*runner)))
                .await
                && self.may_park(&blueprint, &grant)
            {
                self.restock(Arc::new(blueprint), &grant.policy);
            }
        }
    }

    fn restock(self: &Arc<Self>, blueprint: Arc<Blueprint>, policy: &Arc<Policy>) {
        let start = |trial: Arc<Trial>| {
            let (unclaimed, claimed) = oneshot::channel();
            let is_ready = Arc::new(std::sync::OnceLock::new());
            let (core, blueprint, policy, ready) =
                (self.clone(), blueprint.clone(), policy.clone(), is_ready.clone());
            let park = async move { core.park(&blueprint, &policy, &trial, claimed, &ready).await };
            let closing = self.closing.clone();
            Waiting {
                unclaimed,
                is_ready,
                task: AbortOnDropHandle::new(
                    self.tasks.spawn(async move { closing.run_until_cancelled(park).await.flatten() }),
                ),
            }
        };
        self.pool.stock(&blueprint, self.settings().config.max_parked, start);
        self.pool_grew.notify_one();
    }

    async fn park(
        &self,
        blueprint: &Blueprint,
        policy: &Policy,
        trial: &Trial,
        mut claimed: oneshot::Receiver<()>,
        ready: &std::sync::OnceLock<()>,
    ) -> Option<Parked> {
        let was_claimed = tokio::time::timeout(REFILL_DELAY, &mut claimed).await.is_ok();
        // A call that finds none starts its own, and reports the cause.
        let built = if blueprint.is_primed() {
            self.build_primed(blueprint, policy, trial).await
        } else {
            self.build(blueprint, policy, Timing::Ahead).await
        };
        let mut parked = built.ok()?;
        ready.get_or_init(|| ());
        if was_claimed {
            return Some(parked);
        }
        let (Parked { request, confined, .. }, settings) = (&mut parked, self.settings());
        let warming = async {
            for pause in blueprint.warm_ups {
                if !settings.config.always_parked {
                    tokio::time::sleep(Duration::from_millis(*pause)).await;
                }
                warm_up(request).await;
            }
        };
        // Packages' code has run in a primed one, so it is held to a run's limits while it waits.
        let watching = async {
            if blueprint.is_primed() {
                let (folders, floor) = (blueprint.writable_folders(), settings.config.min_free_disk.0);
                let mut disk = DiskWatch::new(None, folders, disk::limit_of(policy), floor);
                let (timeout, cancel) = (policy.limits.max_timeout, &CancellationToken::new());
                let _ = Watch { policy, timeout, cancel, disk: &mut disk, signals: None }
                    .until_end(confined)
                    .await;
            }
        };
        tokio::select! {
            biased;
            _ = claimed => Some(parked),
            _ = async { tokio::join!(warming, watching) } => (!blueprint.is_primed()).then_some(parked),
        }
    }
}
