//! Sessions that are started ahead, for a workspace in which one session follows another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::account::plan;
use super::registry::SessionKey;
use super::session::{Interpreter, Session};
use super::standby::Standby;
use crate::engine::admission::Grant;
use crate::engine::disk::DiskWatch;
use crate::engine::planner::Planner;
use crate::engine::pool::{Pool, may_park};
use crate::engine::run::{CommandKind, SessionProcess};
use crate::engine::spec::Spec;
use crate::languages::{Mode, Runner, SHELL};
use crate::protocol::Failure;

const MAX_SPARES: usize = 4;
const MAX_RECENT: usize = 256;

/// How long a spare waits, and how soon a session must follow another for one to be started.
const SPARE_LASTS: Duration = Duration::from_secs(60);

/// Long enough for the first answer of the session before it to leave.
const START_DELAY: Duration = Duration::from_millis(3);

/// A session's key without its name, and the toolchain of its first call.
type SpareKey = (SessionKey, Option<&'static str>);

pub struct Spares {
    planner: Arc<Planner>,
    pool: Arc<Pool>,
    /// When each kind of session was last started.
    recent: Mutex<LruCache<SpareKey, Instant>>,
    waiting: Mutex<LruCache<SpareKey, Spare>>,
}

struct Spare {
    /// Dropping it tells the task that a call wants the session.
    unclaimed: oneshot::Sender<()>,
    task: AbortOnDropHandle<Option<Option<Prepared>>>,
}

/// With the spec that it was started for.
type Prepared = (Session, Arc<Spec>);

impl Spares {
    pub fn new(planner: Arc<Planner>, pool: Arc<Pool>) -> Self {
        Self {
            planner,
            pool,
            recent: Mutex::new(LruCache::new(MAX_RECENT)),
            waiting: Mutex::new(LruCache::new(MAX_SPARES)),
        }
    }

    /// A session that has seen no code, with the spec of its first command and the watch for its disks.
    pub async fn obtain(
        &self,
        key: &SessionKey,
        grant: &Grant,
        runner: Option<Runner>,
    ) -> Result<(Session, Arc<Spec>, DiskWatch), Failure> {
        let kind =
            (SessionKey { name: String::new(), ..key.clone() }, runner.map(|runner| runner.toolchain.name()));
        let obtained = match self.claim(&kind, grant, runner).await? {
            Some(obtained) => obtained,
            None => start(&self.planner, key.clone(), grant, runner).await?,
        };
        let last = self.recent.lock().insert(kind.clone(), Instant::now());
        if last.is_some_and(|last| last.elapsed() < SPARE_LASTS) && may_park(&obtained.1, grant) {
            self.restock(kind, grant, runner);
        }
        Ok(obtained)
    }

    /// It is matched by its whole spec, so a changed policy, workspace or view never finds an old one.
    async fn claim(
        &self,
        kind: &SpareKey,
        grant: &Grant,
        runner: Option<Runner>,
    ) -> Result<Option<(Session, Arc<Spec>, DiskWatch)>, Failure> {
        let Some(Spare { unclaimed, task }) = self.waiting.lock().remove(kind) else { return Ok(None) };
        drop(unclaimed);
        let Ok(Some(Some((session, planned)))) = task.await else { return Ok(None) };
        let (spec, disk) = plan(&self.planner, grant, runner, &session.packages).await?;
        let has_runner =
            !session.runners.lock().interpreters.values().any(|interpreter| interpreter.process.is_dead());
        let is_usable = spec == planned
            && *session.link.policy() == grant.policy
            && has_runner
            && !session.link.is_dead();
        Ok(is_usable.then_some((session, spec, disk)))
    }

    fn restock(&self, kind: SpareKey, grant: &Grant, runner: Option<Runner>) {
        let (unclaimed, mut claimed) = oneshot::channel();
        let planner = self.planner.clone();
        let key = kind.0.clone();
        let grant = Grant { progress: Default::default(), ..grant.clone() };
        let wait = async move {
            let was_claimed = tokio::time::timeout(START_DELAY, &mut claimed).await.is_ok();
            // If this fails, the call starts its own and reports why.
            let spare = start_with_runner(&planner, key, &grant, runner).await.ok()?;
            (was_claimed || tokio::time::timeout(SPARE_LASTS, claimed).await.is_ok()).then_some(spare)
        };
        let cleared = self.pool.next_clear();
        let task = self
            .planner
            .host
            .tasks
            .spawn_until_closing(async { cleared.run_until_cancelled_owned(wait).await? });
        self.waiting.lock().insert(kind, Spare { unclaimed, task: AbortOnDropHandle::new(task) });
    }
}

async fn start(
    planner: &Planner,
    key: SessionKey,
    grant: &Grant,
    runner: Option<Runner>,
) -> Result<(Session, Arc<Spec>, DiskWatch), Failure> {
    let packages = planner.session_packages(grant, runner).await?;
    let (spec, disk) = plan(planner, grant, runner, &packages).await?;
    Ok((Session::start(planner, key, grant, packages, &spec).await?, spec, disk))
}

async fn start_with_runner(
    planner: &Planner,
    key: SessionKey,
    grant: &Grant,
    runner: Option<Runner>,
) -> Result<Prepared, Failure> {
    let (session, spec, _) = start(planner, key, grant, runner).await?;
    match runner {
        Some(Runner { toolchain, mode: Mode::Handler }) => {
            let mut process =
                SessionProcess::start(&session.link, spec.session_command(), CommandKind::Interpreter)
                    .await?;
            process.await_runner().await?;
            session
                .runners
                .lock()
                .interpreters
                .insert(toolchain.name().into(), Interpreter { process, environment: None });
        }
        Some(runner) if runner.toolchain == SHELL.toolchain => {
            session.runners.lock().standby =
                Some(Standby::new(&planner.host.tasks, &session.link, None, &spec, true));
        }
        _ => {}
    }
    Ok((session, spec))
}
