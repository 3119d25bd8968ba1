//! Gathers all that a grant's sandbox is made from.

use std::sync::Arc;

use super::admission::Grant;
use super::disk::DiskWatch;
use super::installs::{self, Installs, SessionPackages};
use super::run::SandboxHost;
use super::spec::Spec;
use super::toolchains::{BuildCaches, BuildWait, Installed, StartupCaches};
use super::upstream_tools::UpstreamTools;
use super::workspaces::Leases;
use crate::error::Result;
use crate::languages::{DEFINED, Runner, Toolchain};
use crate::protocol::Failure;
use crate::sandbox::{Access, Owner};

pub struct Planner {
    pub host: Arc<SandboxHost>,
    pub installed: Arc<Installed>,
    pub build_caches: BuildCaches,
    pub startup_caches: StartupCaches,
    pub leases: Arc<Leases>,
    pub installs: Arc<Installs>,
    pub upstream: UpstreamTools,
}

impl Planner {
    /// Without a `runner`, the command's `argv` is left for the caller to fill in.
    pub async fn plan(&self, grant: &Grant, runner: Option<Runner>) -> Result<(Spec, DiskWatch), Failure> {
        self.plan_in(grant, runner, None).await
    }

    /// The folders for a new session's packages.
    pub async fn session_packages(&self, grant: &Grant, runner: Option<Runner>) -> Result<SessionPackages> {
        let runtimes =
            self.installed.for_policy(&grant.policy, runner.map(|runner| runner.toolchain)).await?;
        let lacks_build_cache = |toolchain: &'static dyn Toolchain| {
            let is_built =
                runtimes.get(toolchain).is_ok_and(|it| self.build_caches.built(toolchain, it).is_some());
            toolchain.build_cache().is_some() && !is_built
        };
        SessionPackages::new(self.installs.cache(), grant, &runtimes, lacks_build_cache)
    }

    /// With a `session`'s packages, the plan is that of its sandbox, and the command is one to start there.
    pub async fn plan_in(
        &self,
        grant: &Grant,
        runner: Option<Runner>,
        session: Option<&SessionPackages>,
    ) -> Result<(Spec, DiskWatch), Failure> {
        let policy = &grant.policy;
        if policy.limits.cpus.is_some() && !self.host.can_limit_cpus() {
            let error = format!(
                "policy `{}` sets limits.cpus, which only a delegated cgroup can enforce",
                policy.name
            );
            let hint = "remove limits.cpus, or run as the systemd service, which has a cgroup";
            return Err(Failure::at_limit("cpus", error, hint));
        }
        let toolchain = runner.map(|runner| runner.toolchain);
        let runtimes = self.installed.for_policy(policy, toolchain).await?;
        // The host's own were built before the call took a slot.
        if let Some(toolchain) = toolchain.filter(|_| runtimes.image.is_some()) {
            let wait = BuildWait::new(grant.progress.clone());
            self.build_caches.build_for(toolchain, &runtimes, grant.config().min_free_disk, &wait).await?;
        }
        let mut spec = Spec::on(self.host.machine, &grant.caller, policy, &runtimes);
        spec.plan.is_session = session.is_some();
        spec.may_fork = grant.may_park && session.is_none();
        // Even a relay that allows nothing learns which hosts a build wants.
        if policy.network.is_enabled() || policy.filesystem.toolchains {
            self.host.add_network(&mut spec, &policy.network).await?;
        }
        for (toolchain, runtime) in runtimes.available() {
            let cache = self.build_caches.built(toolchain, runtime);
            spec.add_runtime(
                toolchain,
                runtime,
                cache.as_deref().map(|cache| (cache, Access::Read, Owner::System)),
            );
            if let Some(session) = session {
                session.show_build_cache(&mut spec, toolchain, cache.as_deref()).await?;
                spec.add_runner_files(toolchain);
            }
        }

        if session.is_some() || toolchain == Some(DEFINED.toolchain) {
            grant.settings.definitions(&runtimes).show_folders(&mut spec.plan.tree);
        }

        let workspace = self.leases.open(grant).await?;
        if let Some(workspace) = &workspace {
            spec.add_workspace(workspace);
        }
        spec.hide_in_system(&grant.settings, policy);
        let manager = toolchain.and_then(|toolchain| toolchain.package_manager());
        self.installs.show(&mut spec, grant, &runtimes, manager, session).await?;

        if let Some(runner) = runner {
            let cached = self.startup_caches.entries(runner.toolchain, &runtimes, grant.config()).await;
            spec.add_startup_cache(&cached);
            spec.add_runner(runner, runtimes.get(runner.toolchain)?);
        }
        let toolchains = spec.add_user_toolchains(policy).await;
        spec.add_home(policy).await?;
        spec.add_variables(policy);
        installs::offer_installs(&mut spec, policy, &runtimes);
        if let Some(access) = self.upstream.access(grant) {
            spec.add_tools(access).await?;
        }
        if policy.needs_views() {
            spec.add_views(grant, runtimes, self.installed.finder(), toolchains).await?;
        }
        if let Some(draft) = &grant.draft {
            spec.add_draft(draft).await?;
        }
        let disk = self.leases.watch_disk(grant, workspace, &mut spec).await?;
        Ok((spec, disk))
    }
}
