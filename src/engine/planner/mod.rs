//! Gathers all that a grant's sandbox is made from.

mod inputs;
mod recent;

use std::sync::Arc;

use self::inputs::SpecInputs;
pub use self::recent::RecentSpecs;
use super::admission::Grant;
use super::disk::DiskWatch;
use super::installs::{self, Installs, SessionPackages};
use super::run::SandboxHost;
use super::spec::Spec;
use super::toolchains::{BuildCaches, BuildWait, Installed, StartupCaches};
use super::upstream_tools::UpstreamTools;
use super::workspaces::Leases;
use crate::error::Result;
use crate::languages::{DEFINED, Runner, Toolchain, Tree};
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
    pub recent: RecentSpecs,
}

impl Planner {
    /// Without a `runner`, the command's `argv` is left for the caller to fill in.
    pub async fn plan(
        &self,
        grant: &Grant,
        runner: Option<Runner>,
    ) -> Result<(Arc<Spec>, DiskWatch), Failure> {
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
    ) -> Result<(Arc<Spec>, DiskWatch), Failure> {
        let policy = &grant.policy;
        if policy.limits.cpus.is_some() && !self.host.can_limit_cpus() {
            let error = format!(
                "policy `{}` sets limits.cpus, which only a delegated cgroup can enforce",
                policy.name
            );
            let hint = "remove limits.cpus, or run as the systemd service, which has a cgroup";
            return Err(Failure::at_limit("cpus", error, hint));
        }
        let inputs = self.gather(grant, runner, session).await?;
        let mut spec = match self.recent.find(&inputs) {
            Some(spec) => spec,
            None => {
                let spec = Arc::new(Box::pin(self.assemble(&inputs)).await?);
                self.recent.keep(&inputs, &spec);
                spec
            }
        };
        let disk = self.leases.watch_disk(grant, inputs.workspace, &mut spec).await?;
        Ok((spec, disk))
    }

    /// Does all that each call needs afresh.
    async fn gather<'a>(
        &self,
        grant: &'a Grant,
        runner: Option<Runner>,
        session: Option<&'a SessionPackages>,
    ) -> Result<SpecInputs<'a>, Failure> {
        let policy = &grant.policy;
        let toolchain = runner.map(|runner| runner.toolchain);
        let runtimes = self.installed.for_policy(policy, toolchain).await?;
        // The host's own were built before the call took a slot.
        if let Some(toolchain) = toolchain.filter(|_| runtimes.image.is_some()) {
            let wait = BuildWait::new(grant.progress.clone());
            self.build_caches.build_for(toolchain, &runtimes, grant.config().min_free_disk, &wait).await?;
        }
        let mut network = None;
        // Even a relay that allows nothing learns which hosts a build wants.
        if policy.network.is_enabled() || policy.filesystem.toolchains {
            network = Some(self.host.relay(&policy.network).await?);
        }
        let mut build_caches = Vec::new();
        for (toolchain, runtime) in runtimes.available() {
            let cache = self.build_caches.built(toolchain, runtime);
            if let Some((session, cache)) = session.zip(cache.as_deref()) {
                session.link_build_cache(toolchain, cache).await?;
            }
            build_caches.push(cache);
        }
        let mut toolchain_folders = Tree::new();
        if session.is_some() || toolchain == Some(DEFINED.toolchain) {
            grant.settings.definitions(&runtimes).show_folders(&mut toolchain_folders);
        }
        let workspace = self.leases.open(grant).await?;
        let manager = toolchain.and_then(|toolchain| toolchain.package_manager());
        let packages = self.installs.gather(grant, &runtimes, manager, session).await?;
        let mut startup_cache = None;
        if let Some(toolchain) = toolchain {
            startup_cache = self.startup_caches.entries(toolchain, &runtimes, grant.config()).await;
        }
        Ok(SpecInputs {
            grant,
            runner,
            session,
            runtimes,
            network,
            build_caches,
            toolchain_folders,
            workspace,
            packages,
            startup_cache,
        })
    }

    /// A step that reads more than the inputs must be named in [`SpecInputs::are_complete`].
    async fn assemble(&self, inputs: &SpecInputs<'_>) -> Result<Spec, Failure> {
        let &SpecInputs { grant, runner, session, ref runtimes, .. } = inputs;
        let policy = &grant.policy;
        let mut spec = Spec::on(self.host.machine, &grant.caller, policy, runtimes);
        spec.plan.is_session = session.is_some();
        spec.may_fork = grant.may_park && session.is_none();
        if let Some((network, relay)) = &inputs.network {
            spec.add_network(network.clone(), relay);
        }
        for ((toolchain, runtime), cache) in runtimes.available().zip(&inputs.build_caches) {
            let cache = cache.as_deref().map(|cache| (cache, Access::Read, Owner::System));
            spec.add_runtime(toolchain, runtime, cache);
            if let Some(session) = session {
                session.show_build_cache(&mut spec, toolchain);
                spec.add_runner_files(toolchain);
            }
        }
        spec.plan.tree.extend(inputs.toolchain_folders.clone());
        if let Some(workspace) = &inputs.workspace {
            spec.add_workspace(workspace);
        }
        spec.hide_in_system(&grant.settings, policy);
        inputs.packages.show(&mut spec, grant, runtimes, session)?;
        if let Some(files) = &inputs.startup_cache {
            spec.add_startup_cache(files);
        }
        if let Some(runner) = runner {
            spec.add_runner(runner, runtimes.get(runner.toolchain)?);
        }
        let toolchains = spec.add_user_toolchains(policy).await;
        spec.add_home(policy).await?;
        spec.add_variables(policy);
        installs::offer_installs(&mut spec, policy, runtimes);
        if let Some(access) = self.upstream.access(grant) {
            spec.add_tools(access).await?;
        }
        if policy.needs_views() {
            spec.add_views(grant, runtimes.clone(), self.installed.finder(), toolchains).await?;
        }
        if let Some(draft) = &grant.draft {
            spec.add_draft(draft).await?;
        }
        Ok(spec)
    }
}
