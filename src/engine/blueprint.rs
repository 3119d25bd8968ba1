//! From a grant to the plan and command of its sandbox.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::denials::Sight;
use super::disk::DiskWatch;
use super::outcome::{Denial, DenialKind, Outcome, Verdict};
use super::settings::{Caller, Grant, Settings};
use super::view::{self, Guarded, Identities};
use super::{Core, blocking};
use crate::egress::STAND_INS;
use crate::error::{Error, Result};
use crate::packages::{Environment, Manager};
use crate::policy::network::Network;
use crate::policy::{self, Policy, Syscall};
use crate::runtime::{self, GO_CACHE, Kind, Runner, Runtimes, Tree, WORKSPACE};
use crate::sandbox::seccomp::Overrides;
use crate::sandbox::{Access, Command, Entry, Limits, Owner, Plan};

/// Where programs look when no variable tells them.
const USUAL_CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Everything that makes one sandbox differ from another. Equal blueprints give interchangeable sandboxes.
#[derive(Clone, PartialEq)]
pub struct Blueprint {
    pub caller: String,
    /// Its runner can come from a template.
    pub may_fork: bool,
    /// See [`Runner::warm_ups`].
    pub warm_ups: &'static [u64],
    pub command: Command,
    pub stdin_is_file: bool,
    /// Python statements that its runner does while it waits.
    pub imports: Vec<String>,
    identities: Identities,
    pub network: Option<Arc<Network>>,
    pub tools: Option<crate::upstream::Access>,
    /// Held, so that the cache keeps them.
    pub environments: Vec<(Manager, Arc<Environment>)>,
    /// Why packages that the run should have are missing.
    pub lacking: Option<String>,
    pub plan: Plan,
}

impl Blueprint {
    /// The same sandbox, with the imports that `code` starts with done while it waits, if there are any.
    pub fn primed(&self, code: &str, policy: &Policy) -> Option<Self> {
        // A library looks for its settings where a variable such as `MATPLOTLIBRC` says, and they may yet change.
        let names_a_path = policy.env.values().any(|value| value.0.starts_with(['/', '.']));
        if !self.may_fork || names_a_path {
            return None;
        }
        let imports = runtime::leading_imports(code);
        (!imports.is_empty()).then(|| Self { imports, ..self.clone() })
    }

    pub fn is_primed(&self) -> bool {
        !self.imports.is_empty()
    }

    /// The host folders that its run can write.
    pub fn writable_folders(&self) -> Vec<PathBuf> {
        self.plan
            .binds()
            .filter(|(_, bind)| bind.access == Access::Write)
            .map(|(_, bind)| bind.source.clone().into())
            .collect()
    }

    /// The requirements that are met, in the spelling that runners compare.
    pub fn have(&self) -> Vec<String> {
        self.environments
            .iter()
            .flat_map(|(_, environment)| &environment.lock.requested)
            .map(ToString::to_string)
            .collect()
    }

    pub fn sight(&self, policy: &Policy) -> Sight {
        Sight::new(policy, &self.plan, Path::new(&self.command.cwd))
    }
}

/// A call that ends before any of its code runs.
pub type Early = Box<Outcome>;

impl From<Error> for Early {
    fn from(error: Error) -> Self {
        Box::new(Outcome::failed(Verdict::SetupFailed, error))
    }
}

pub fn refusal(target: &str, error: String, hint: &str) -> Early {
    let denial = Denial { kind: DenialKind::Limit, target: target.into(), hint: hint.into() };
    Box::new(Outcome::failed(Verdict::Refused, error).with_denial(denial))
}

impl Core {
    /// Without a `runner`, the command's `argv` is left for the caller to fill in.
    pub async fn blueprint(
        self: &Arc<Self>,
        settings: &Arc<Settings>,
        caller: &Caller,
        grant: &Grant,
        runner: Option<Runner>,
    ) -> Result<(Blueprint, DiskWatch), Early> {
        let policy = &grant.policy;
        if policy.limits.cpus.is_some() && !self.launcher.cgroups().is_some_and(|cgroups| cgroups.has_cpu()) {
            let error = format!(
                "policy `{}` sets limits.cpus, which only a delegated cgroup can enforce",
                policy.name
            );
            return Err(refusal(
                "cpus",
                error,
                "remove limits.cpus, or run as the systemd service, which has a cgroup",
            ));
        }
        let runtimes = self.runtimes(runner.and_then(Runner::kind)).await;
        let mut blueprint = self.bare_blueprint(caller, policy, &runtimes);
        blueprint.may_fork = runner.and_then(Runner::kind) == Some(Kind::Python) && grant.may_park;
        blueprint.stdin_is_file = runner.is_some();
        blueprint.warm_ups = runner.map_or(&[], Runner::warm_ups);
        if policy.network.is_enabled() {
            self.add_network(&mut blueprint, policy).await?;
        }
        let Blueprint { plan, command, identities, .. } = &mut blueprint;

        if let Ok(go) = runtimes.get(Kind::Go) {
            let cache = self.go_cache.built(go);
            go.add_go_environment(cache.is_some(), &mut command.env);
            plan.tree.extend(
                cache.map(|cache| (GO_CACHE.into(), Entry::bind(cache, Access::Read, Owner::System))),
            );
        }
        let workspace = self.lease(&caller.name, grant).await?;
        if let Some(workspace) = &workspace {
            plan.tree.insert(WORKSPACE.into(), Entry::bind(workspace.files(), Access::Write, Owner::Payload));
            identities.push(workspace.identity);
        }
        let hidden = policy
            .filesystem
            .hide
            .iter()
            .map(|path| view::resolve(&path.0))
            .filter(|path| runtime::is_system_path(path));
        let hidden: Vec<PathBuf> = hidden.chain(settings.private_in_system.iter().cloned()).collect();
        identities.extend(view::hide_in_system(&mut plan.tree, &hidden));
        self.show_packages(&mut blueprint, caller, grant, &runtimes, runner.and_then(Runner::kind)).await?;
        let Blueprint { plan, command, .. } = &mut blueprint;
        if let Some(kind) = runner.and_then(Runner::kind) {
            plan.tree.extend(
                self.head_start(kind, &runtimes)
                    .await
                    .iter()
                    .map(|(path, entry)| (path.clone(), entry.clone())),
            );
        }
        if let Some(runner) = runner {
            runner.prepare(&runtimes, plan.relay.is_some(), command, &mut plan.tree)?;
        }
        command.env.extend(policy.env.iter().map(|(name, value)| (name.0.clone(), value.0.clone())));
        if runner.and_then(Runner::kind) == Some(Kind::Python) {
            runtime::hold_back_packages(&mut command.env);
        }

        self.add_tools(&mut blueprint, settings, policy).await?;

        let Blueprint { plan, identities, .. } = &mut blueprint;
        if policy.views().next().is_some() {
            let (tree, views) =
                self.add_views(std::mem::take(&mut plan.tree), settings, policy, &runtimes).await?;
            plan.tree = tree;
            identities.extend(views);
        }
        let disk = self.watch_disk(settings, &caller.name, policy, workspace, plan).await?;
        Ok((blueprint, disk))
    }

    /// The system, the runtimes and the policy's limits, with no workspace and no other view.
    pub fn bare_blueprint(&self, caller: &Caller, policy: &Policy, runtimes: &Runtimes) -> Blueprint {
        let limits = Limits {
            memory: policy.limits.memory.0,
            tasks: policy.limits.processes.get().min(1 << 22),
            open_files: policy.limits.open_files.get(),
            disk: policy.limits.disk.0,
            inodes: policy.limits.inodes.get().min(1 << 31),
            cpu_time: policy.limits.cpu_time.map(|time| time.0),
            cpus: policy.limits.cpus.map(|cores| cores.0),
        };
        let threads = runtime::thread_budget(&limits, self.cores);
        let mut tree = runtimes.tree.clone();
        // libc counts cores here, and Python's pools go by that.
        tree.insert("/sys/devices/system/cpu/online".into(), Entry::file(format!("0-{}\n", threads - 1)));
        tree.insert(WORKSPACE.into(), Entry::Scratch);
        let mut env = runtime::base_environment(threads);
        runtime::announce_memory(limits.memory, &mut tree, &mut env);
        let names = |calls: &[Syscall]| calls.iter().map(|call| call.0.clone()).collect();
        let syscalls = Overrides { allow: names(&policy.syscalls.allow), deny: names(&policy.syscalls.deny) };
        let cwd = policy.start_in.clone().unwrap_or_else(|| WORKSPACE.into()).into();
        Blueprint {
            caller: caller.name.clone(),
            command: Command { env, cwd, ..Command::default() },
            identities: Vec::new(),
            network: None,
            may_fork: false,
            warm_ups: &[],
            stdin_is_file: false,
            imports: Vec::new(),
            tools: None,
            environments: Vec::new(),
            lacking: None,
            plan: Plan {
                tree,
                limits,
                metering: self.metering(),
                syscalls,
                trace_paths: false,
                relay: None,
                service: None,
                host_id: self.host_id,
            },
        }
    }

    pub async fn add_network(&self, blueprint: &mut Blueprint, policy: &Policy) -> Result<()> {
        if blueprint.network.is_some() {
            return Ok(());
        }
        let network = Arc::new(policy.network.clone());
        let relay = self.egress.relay(network.clone()).await?;
        // No view can cover it there.
        let bundle = format!("{}/ca-certificates.crt", runtime::OWN_DIR);
        blueprint.command.env.extend(relay.env(&bundle));
        let tree = &mut blueprint.plan.tree;
        tree.insert(bundle.clone().into(), Entry::File(relay.ca_bundle()));
        // A policy that shows the host's own /etc has that instead.
        if !tree.iter().any(|(path, entry)| {
            Path::new(USUAL_CA_BUNDLE).starts_with(path) && matches!(entry, Entry::Bind(_))
        }) {
            tree.insert(USUAL_CA_BUNDLE.into(), Entry::Symlink(bundle.into()));
        }
        (blueprint.plan.relay, blueprint.network) = (Some(STAND_INS), Some(network));
        Ok(())
    }

    async fn add_views(
        &self,
        mut tree: Tree,
        settings: &Arc<Settings>,
        policy: &Arc<Policy>,
        runtimes: &Arc<Runtimes>,
    ) -> Result<(Tree, Identities)> {
        let (settings, policy, runtimes, finder) =
            (settings.clone(), policy.clone(), runtimes.clone(), self.finder());
        blocking(move || {
            let ourselves = std::env::current_exe().ok();
            let servers = settings.servers.program_files();
            let programs = runtimes.host_paths();
            let other_policies = settings.policies.values().flat_map(|policy| &policy.sources);
            let trusted = ourselves
                .iter()
                .chain(other_policies)
                .chain(&servers)
                .map(PathBuf::as_path)
                .chain(programs)
                .collect();
            let views = settings.policies.values().flat_map(|policy| policy.views());
            let writable =
                views.filter(|view| view.writes == policy::Writes::Kept).map(|view| view.host).collect();
            let guarded = Guarded {
                private: &settings.private_paths,
                trusted,
                search: &finder.search,
                secrets: &settings.secret_files,
                writable,
            };
            let identities = view::add(&mut tree, &policy, &guarded)?;
            Ok((tree, identities))
        })
        .await
    }
}
