//! Runs a manager's installer in a sandbox of its own.

use std::os::unix::fs::chown;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::engine::run::{HelperReport, SandboxHost, helper_policy, run_helper};
use crate::engine::spec::Spec;
use crate::engine::toolchains::{BuildCaches, BuildWait, Installed};
use crate::engine::turns::CallerTurns;
use crate::error::{Context, Error, Result};
use crate::languages::{InstallJob, Manager, Requirement, Runtime, toolchain_of};
use crate::packages::{BASE, Cache, Lock, Staging};
use crate::policy::Span;
use crate::policy::network::Network;
use crate::protocol::Verdict;
use crate::sandbox::{Access, Owner};

/// A further one waits, and is dropped if its call is cancelled meanwhile.
const MAX_INSTALLS_PER_CALLER: usize = 4;

pub(super) const TRIAL_TIMEOUT: Span = Span(std::time::Duration::from_secs(15));

pub struct Installer {
    pub(super) host: Arc<SandboxHost>,
    pub(super) installed: Arc<Installed>,
    pub(super) cache: Cache,
    build_caches: BuildCaches,
    turns: CallerTurns,
}

/// Who wants which manager's packages.
#[derive(Clone, Copy)]
pub struct InstallTarget<'a> {
    pub grant: &'a Grant,
    pub manager: Manager,
    pub runtime: &'a Runtime,
    /// The new packages get their latest versions, even if they are installed.
    pub upgrades: bool,
}

impl<'a> InstallTarget<'a> {
    pub fn new(grant: &'a Grant, manager: Manager, runtime: &'a Runtime) -> Self {
        Self { grant, manager, runtime, upgrades: false }
    }
}

/// What an installer may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Install,
    /// Also build source-only packages, which runs their code.
    Build,
    Trial,
}

impl Installer {
    pub fn new(
        host: Arc<SandboxHost>,
        installed: Arc<Installed>,
        build_caches: BuildCaches,
        cache: Cache,
    ) -> Self {
        Self { host, installed, cache, build_caches, turns: CallerTurns::new(MAX_INSTALLS_PER_CALLER) }
    }

    pub(super) async fn take_turn(&self, grant: &Grant) -> OwnedSemaphorePermit {
        let turns = self.turns.of(&grant.caller);
        if turns.available_permits() == 0 {
            grant.progress.say("waiting for your other installs".into());
        }
        turns.acquire_owned().await.expect("it is never closed")
    }

    /// Returns the filled folder, and whether packages' own code had to run for it.
    pub(super) async fn install(
        &self,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        new: &[Requirement],
    ) -> Result<(Staging, bool)> {
        let (staging, mut report) =
            self.attempt(target, base, new, Purpose::Install, open_network()?).await?;
        if report.failure.is_none() {
            return Ok((staging, false));
        }
        drop(staging);

        let config = &target.grant.config().packages;
        let mut hint = None;
        if let Some(needs_none) = target.manager.needs_build(&report.output) {
            if !config.build_from_source {
                hint = Some("set `packages.build_from_source = true` in the config");
            } else if !target.manager.logins(config).is_empty() {
                hint = Some("nothing is built from source, since the build would see the mirror's password");
            } else {
                let network = self.build_network(target, &report, needs_none).await?;
                target.grant.progress.say("building from source".into());
                let (staging, built) = self.attempt(target, base, new, Purpose::Build, network).await?;
                if built.failure.is_none() {
                    return Ok((staging, true));
                }
                report = built;
            }
        }
        if report.verdict == Verdict::Timeout {
            hint = Some("raise `packages.timeout` in the config");
        }
        Err(Error::new(explain(target, &report)).maybe_hint(hint))
    }

    /// A build reaches only the hosts that the installer uses: those it `tried`, and those that `sample` comes from.
    async fn build_network(
        &self,
        target: InstallTarget<'_>,
        tried: &HelperReport,
        sample: &str,
    ) -> Result<Network> {
        let sample = [Requirement::parse(target.manager, sample, None)?];
        let (_, fetched) =
            self.attempt(target, &Arc::default(), &sample, Purpose::Install, open_network()?).await?;
        network(tried.network.hosts.iter().chain(&fetched.network.hosts).map(|used| {
            if used.host.contains(':') {
                format!("[{}]:{}", used.host, used.port)
            } else {
                format!("{}:{}", used.host, used.port)
            }
        }))
    }

    pub(super) async fn attempt(
        &self,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        new: &[Requirement],
        purpose: Purpose,
        network: Network,
    ) -> Result<(Staging, HelperReport)> {
        let InstallTarget { grant, manager, runtime, upgrades } = target;
        let job = InstallJob {
            requested: base.requested_with(new),
            new,
            installed: &base.installed,
            lock_files: &base.files,
            upgrades,
            may_build: purpose == Purpose::Build,
            is_trial: purpose == Purpose::Trial,
        };
        let mut spec = self.spec(target, &network).await?;
        spec.command.env.insert("OUT".into(), manager.place());
        spec.command.env.insert("NO_COLOR".into(), "1".into());
        spec.command.argv = manager.install_command(&job, runtime, &mut spec.command.env);

        let staging = self.stage(target, base, &job).await.cannot(|| "make a folder in the cache")?;
        spec.bind(&manager.place(), &staging.folder, Access::Write, Owner::Payload);
        if let Some(base) = &staging.base {
            spec.bind(BASE, &base.environment.folder, Access::Read, Owner::System);
        }
        let config = grant.config();
        let timeout = if job.is_trial { TRIAL_TIMEOUT } else { config.packages.timeout };
        let report = run_helper(&self.host, spec, &staging.folder, config.min_free_disk, timeout).await?;
        Ok((staging, report))
    }

    /// A sandbox with the installer, its mirrors and `network`.
    async fn spec(
        &self,
        InstallTarget { grant, manager, runtime, .. }: InstallTarget<'_>,
        network: &Network,
    ) -> Result<Spec> {
        let toolchain = toolchain_of(manager);
        let runtimes = self.installed.for_policy(&grant.policy, None).await?;
        // What this installs is filed under `runtime`, and so must not come from another image.
        if runtimes.image.is_some() && runtimes.get(toolchain)? != runtime {
            return Err(Error::new("the image was replaced meanwhile").hint("try again"));
        }
        let runtimes = runtimes.origin(toolchain);
        let policy = helper_policy();
        let mut spec = Spec::on(self.host.machine, &grant.caller, &policy, runtimes);
        self.host.add_network(&mut spec, network).await?;
        // A mirror on the host's loopback is outside too.
        spec.plan.relay = "127.0.0.0/8".parse().ok();
        spec.hide_in_system(&grant.settings, &policy);

        for (name, value) in manager.mirrors(&grant.config().packages) {
            for folder in value.split([',', '|']).filter_map(|url| url.strip_prefix("file://")) {
                let action = || format!("open {folder}");
                let real = Path::new(folder).canonicalize().cannot(action)?;
                let owner = Owner::of(&real.metadata().cannot(action)?);
                spec.bind(folder.trim_end_matches('/'), real, Access::Read, owner);
            }
            spec.command.env.insert(name, value);
        }
        if let Some((name, installer)) = self.installed.installer(manager).await {
            installer.runtime?.show(&[name], &mut spec.plan.tree);
        }
        runtimes.make_room_in_image(&mut spec.plan.tree)?;
        let wait = BuildWait::new(grant.progress.clone());
        self.build_caches.build_for(toolchain, runtimes, grant.config().min_free_disk, &wait).await?;
        let cache = self.build_caches.built(toolchain, runtime);
        spec.add_runtime(
            toolchain,
            runtime,
            cache.as_deref().map(|cache| (cache, Access::Discard, Owner::System)),
        );
        Ok(spec)
    }

    async fn stage(
        &self,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        job: &InstallJob<'_>,
    ) -> std::io::Result<Staging> {
        let InstallTarget { manager, runtime, .. } = target;
        let records = manager.install_records().filter(|_| !job.new.is_empty());
        let seed = records.and_then(|records| Some((self.cache.get(manager, runtime, base)?, records)));
        let cache = self.cache.clone();
        let folders = manager.folders(runtime);
        let inputs = manager.inputs(job);
        let owner = self.host.machine.host_id;
        blocking(move || {
            let mut staging = cache.stage(&folders)?;
            if let Some((base, records)) = seed {
                staging.extend(base, records)?;
            }
            for (name, content) in inputs {
                let path = staging.folder.join(name);
                std::fs::write(&path, content)?;
                chown(&path, owner, owner)?;
            }
            Ok(staging)
        })
        .await
    }
}

/// Why an installer failed, without the mirrors' passwords.
pub fn explain(target: InstallTarget, report: &HelperReport) -> String {
    let failure = report.failure.as_deref().unwrap_or_default();
    let unreached =
        report.network.failed.iter().map(|failed| format!("\n{}: {}", failed.target, failed.cause));
    let verb = if report.verdict == Verdict::Timeout || report.has_exited { "" } else { "failed: " };
    let message =
        format!("the installer {verb}{failure}\n{}{}", report.output, unreached.collect::<String>());
    let logins = target.manager.logins(&target.grant.config().packages);
    logins.iter().fold(message, |message, login| message.replace(login, "")).trim_end().into()
}

/// For an installer that runs no package's code. Registries and mirrors may be anywhere.
pub fn open_network() -> Result<Network> {
    network(["*:*".into()])
}

fn network(allow: impl IntoIterator<Item = String>) -> Result<Network> {
    let table = serde_json::json!({ "allow": Vec::from_iter(allow), "allow_private": ["0.0.0.0/0", "::/0"] });
    serde_json::from_value(table).cannot(|| "set up the installer's network")
}
