//! One session: its sandbox, and the runners that wait in it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::registry::SessionKey;
use super::standby::Standby;
use crate::engine::admission::Grant;
use crate::engine::disk::DiskWatch;
use crate::engine::installs::{InstallRequests, SessionPackages};
use crate::engine::planner::Planner;
use crate::engine::run::{InstallPort, Run, SessionLink, SessionProcess, output_limits};
use crate::engine::spec::{CreatedFiles, HeldImage, Spec};
use crate::packages::Environment;
use crate::policy::Policy;
use crate::protocol::Failure;
use crate::sandbox::DraftMount;
use crate::upstream::ToolAccess;

/// At a close, the time that interpreters get to exit, and then the time that other processes get after SIGTERM.
const EXIT_WITHIN: Duration = Duration::from_secs(3);
const DRAIN_WITHIN: Duration = Duration::from_secs(1);

pub struct Session {
    pub key: SessionKey,
    pub link: SessionLink,
    pub packages: SessionPackages,
    pub install_requests: InstallRequests,
    /// Until its keeper takes it.
    pub install_port: Mutex<Option<InstallPort>>,
    pub created_files: CreatedFiles,
    pub started: SystemTime,
    /// Held for a call, so that a close can wait for it.
    pub turn: Arc<tokio::sync::Mutex<()>>,
    pub runners: Mutex<Runners>,
    /// Held, so that the planner still has it for the next call.
    pub last_spec: Mutex<Option<Arc<Spec>>>,
    /// Why the last session of this name ended, until a result has said so.
    pub earlier_end: Mutex<Option<String>>,
    pub closing: CancellationToken,
    pub closed: CancellationToken,
    /// If it is held, the policy as its holder has narrowed it.
    pub held_policy: OnceLock<Arc<Policy>>,
    pub is_paused: watch::Sender<bool>,
    basis: Basis,
}

/// What its sandbox was made from, and cannot change.
struct Basis {
    /// As the operator wrote it, without a call's own terms.
    policy: Arc<Policy>,
    tools: Option<ToolAccess>,
    workspace: Option<(u64, u64)>,
    workspace_can_grow: bool,
    draft: Option<DraftMount>,
    image: Option<HeldImage>,
}

/// A call takes out the one that it uses.
#[derive(Default)]
pub struct Runners {
    /// By the toolchain's name, or by that of a cell's context.
    pub interpreters: HashMap<String, Interpreter>,
    /// Why an interpreter ended, until a result has said so.
    pub lost: HashMap<String, String>,
    pub standby: Option<Standby>,
    pub has_run_shell: bool,
}

pub struct Interpreter {
    pub process: SessionProcess,
    /// The packages that it has been told of.
    pub environment: Option<Arc<Environment>>,
}

fn named_policy(grant: &Grant) -> &Arc<Policy> {
    &grant.settings.policies[&grant.policy.name]
}

fn identity(disk: &DiskWatch) -> Option<(u64, u64)> {
    disk.workspace().map(|workspace| workspace.identity)
}

impl Session {
    /// Builds its sandbox. It takes no call before [`Self::open`].
    pub async fn start(
        planner: &Planner,
        key: SessionKey,
        grant: &Grant,
        packages: SessionPackages,
        spec: &Spec,
    ) -> Result<Self, Failure> {
        let basis = Basis {
            policy: named_policy(grant).clone(),
            tools: spec.tools.clone(),
            workspace: None,
            workspace_can_grow: spec.workspace_can_grow(),
            draft: spec.plan.draft.clone(),
            image: spec.image.clone(),
        };
        let mut run = Run::start(&planner.host, spec, None, false).await?;
        let install_port = Mutex::new(run.take_install_port());
        run.begin(DiskWatch::none(), output_limits(&grant.policy))?;
        Ok(Self {
            key,
            link: run.serve_session(&planner.host, grant.policy.clone())?,
            packages,
            install_requests: InstallRequests::new(&Grant { progress: Default::default(), ..grant.clone() }),
            install_port,
            created_files: spec.watch_created_files(),
            started: SystemTime::now(),
            turn: Arc::default(),
            runners: Mutex::default(),
            last_spec: Mutex::default(),
            earlier_end: Mutex::default(),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            held_policy: OnceLock::new(),
            is_paused: watch::Sender::new(false),
            basis,
        })
    }

    /// Gives it its name, and its hold on its workspace.
    pub fn open(&mut self, key: SessionKey, disk: DiskWatch) {
        self.key = key;
        self.started = SystemTime::now();
        self.basis.workspace = identity(&disk);
        self.link.watch_disk(disk);
    }

    pub fn image(&self) -> Option<&HeldImage> {
        self.basis.image.as_ref()
    }

    /// Whether it can go on where a new one would be made from `spec`. One that can write its workspace keeps that
    /// right when the disk runs short, and is ended only if it writes.
    pub fn suits(&self, grant: &Grant, spec: &Spec, disk: &DiskWatch) -> bool {
        let basis = &self.basis;
        self.has_policy_of(grant)
            && basis.tools == spec.tools
            && basis.draft == spec.plan.draft
            && basis.image == spec.image
            && basis.workspace == identity(disk)
            && (basis.workspace_can_grow || !spec.workspace_can_grow())
    }

    /// Gives the grant the policy of a held session, whichever front end it came through.
    pub fn apply_hold(&self, grant: &mut Grant) -> Result<(), Failure> {
        if *self.is_paused.borrow() {
            return Err(Failure::refused("the sandbox is paused"));
        }
        if let Some(policy) = self.held_policy.get() {
            grant.policy = policy.clone();
            grant.may_park = false;
        }
        Ok(())
    }

    pub fn has_policy_of(&self, grant: &Grant) -> bool {
        self.basis.policy == *named_policy(grant)
            && self.link.policy().limits.disk == grant.policy.limits.disk
    }

    /// Gives the grant the session's memory limit, which was set by its first call.
    pub fn share_memory_limit(&self, grant: &mut Grant) -> Result<(), Failure> {
        let own = self.link.policy().limits.memory;
        let asked = grant.policy.limits.memory;
        if asked == own || !self.has_policy_of(grant) {
            return Ok(());
        }
        if asked < own {
            let name = &self.key.name;
            return Err(Failure::refused(format!(
                "session `{name}` has a memory limit of {own}, so it cannot be held to {asked}; close it, or use another"
            )));
        }
        Arc::make_mut(&mut grant.policy).limits.memory = own;
        Ok(())
    }

    /// Ends it, and first lets its processes write out what they hold.
    pub async fn shut_down(&self) {
        let runners = std::mem::take(&mut *self.runners.lock());
        drop(runners.standby);
        let exits =
            Vec::from_iter(runners.interpreters.into_values().map(|interpreter| interpreter.process.close()));
        let all_exit = async {
            for exit in exits {
                exit.await;
            }
        };
        let _ = timeout(EXIT_WITHIN, all_exit).await;
        self.link.drain();
        if timeout(DRAIN_WITHIN, self.link.ended()).await.is_err() {
            self.link.stop();
            self.link.ended().await;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.link.stop();
    }
}
