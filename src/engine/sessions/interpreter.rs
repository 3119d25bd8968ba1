//! A session's running interpreter.

use std::sync::Arc;

use crate::blocking::blocking;
use crate::engine::admission::{Grant, SessionMemory};
use crate::engine::disk::DiskWatch;
use crate::engine::planner::Planner;
use crate::engine::pool::Pool;
use crate::engine::run::{Run, output_limits};
use crate::engine::spec::Spec;
use crate::error::{Context, Result};
use crate::languages::{Manager, toolchain_of};
use crate::packages::{Environment, Staging};
use crate::policy::Policy;
use crate::protocol::Failure;

pub struct Interpreter {
    pub run: Run,
    pub policy: Arc<Policy>,
    pub spec: Spec,
    /// Mounted where an environment would be, and given links to each new one's files.
    packages: Arc<Staging>,
    /// Held, so that the cache keeps it for the next call.
    linked: Option<Arc<Environment>>,
    _memory: Arc<SessionMemory>,
}

impl Interpreter {
    pub async fn start(
        planner: &Planner,
        pool: &Pool,
        grant: &Grant,
        manager: Manager,
        (mut spec, disk): (Spec, DiskWatch),
        memory: Arc<SessionMemory>,
    ) -> Result<Self, Failure> {
        let runtimes = planner.installed.known();
        let runtime = runtimes.get(toolchain_of(manager))?;
        let packages = planner.installs.cache().stage(&manager.folders(runtime));
        let packages = Arc::new(packages.cannot(|| "make the session's folder")?);
        spec.show_packages(manager, &packages.folder, true, runtime);
        spec.environments.retain(|(owner, _)| *owner != manager);
        // A session lives too long to hold a template, and imports what it likes.
        spec.may_fork = false;
        let spec = Arc::new(spec);
        let mut run = pool.build(&spec, grant).await?;
        run.begin(disk, output_limits(&grant.policy))?;
        let spec = Arc::unwrap_or_clone(spec);
        Ok(Self { run, policy: grant.policy.clone(), spec, packages, linked: None, _memory: memory })
    }

    /// Whether it can go on where a new one would be made from `spec`. One that can write its workspace keeps that
    /// right when the disk runs short, and is ended only if it writes.
    pub fn suits(&mut self, grant: &Grant, spec: &Spec, disk: &DiskWatch) -> bool {
        let identity = |disk: &DiskWatch| disk.workspace().map(|workspace| workspace.identity);
        self.policy == grant.policy
            && self.spec.tools == spec.tools
            && identity(self.run.disk()) == identity(disk)
            && (self.spec.workspace_can_grow() || !spec.workspace_can_grow())
    }

    /// Links in the workspace's packages. Returns whether they have changed.
    pub async fn link(&mut self, environment: Option<Arc<Environment>>) -> Result<bool> {
        let Some(environment) = environment.filter(|environment| self.linked.as_ref() != Some(environment))
        else {
            return Ok(false);
        };
        let from = environment.clone();
        let packages = self.packages.clone();
        blocking(move || packages.mirror(&from)).await.cannot(|| "link the session's packages")?;
        self.linked = Some(environment);
        Ok(true)
    }
}
