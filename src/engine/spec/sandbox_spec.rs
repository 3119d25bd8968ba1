//! Everything that makes one sandbox differ from another.

use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::image::HeldImage;
use super::view::{self, Guarded, Identities, ViewGuards};
use crate::blocking::blocking;
use crate::egress::{Relay, STAND_INS};
use crate::engine::admission::{Grant, Settings};
use crate::engine::denials;
use crate::error::Result;
use crate::languages::{
    self, Finder, Forking, MNT_DATA, Manager, Mode, OWN_DIR, Runner, RunnerSetup, Runtime, Runtimes,
    TOOLCHAINS, Toolchain, Tree, WORKSPACE,
};
use crate::packages::Environment;
use crate::paths::{is_system_path, resolve};
use crate::policy::network::Network;
use crate::policy::toolchains::UserToolchains;
use crate::policy::{Policy, SyscallName, Writes, extend_search_path};
use crate::protocol::denials::Visibility;
use crate::sandbox::seccomp::SyscallOverrides;
use crate::sandbox::{
    Access, Bind, CacheFile, Command, Entry, Metering, Owner, Plan, ResourceLimits, SessionCommand,
};
use crate::store::Workspace;
use crate::upstream;

/// Where programs look when no variable tells them.
const USUAL_CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// What every spec takes from the host.
#[derive(Clone, Copy)]
pub struct HostFacts {
    pub cores: usize,
    pub metering: Metering,
    /// The payload's uid, when we are root.
    pub host_id: Option<u32>,
}

/// Equal specs give interchangeable sandboxes.
#[derive(Clone, PartialEq)]
pub struct Spec {
    pub caller: String,
    /// The toolchain whose runner the command starts.
    pub runner: Option<&'static dyn Toolchain>,
    /// Its runner can come from a template.
    pub may_fork: bool,
    /// Statements that its runner does while it waits.
    pub imports: Vec<String>,
    pub command: Command,
    /// In a session, the files for the command to start with, since the tree is made already.
    startup_files: Vec<CacheFile>,
    identities: Identities,
    pub(super) guards: ViewGuards,
    pub network: Option<Arc<Network>>,
    pub tools: Option<upstream::ToolAccess>,
    /// Held, so that the cache keeps them.
    pub environments: Vec<(Manager, Arc<Environment>)>,
    pub image: Option<HeldImage>,
    /// Why packages that the run should have are missing.
    pub lacking: Option<String>,
    pub plan: Plan,
}

impl Eq for Spec {}

/// Only the parts that are cheap to hash, and that most often differ.
impl Hash for Spec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.caller, self.runner.map(Toolchain::name), &self.imports, &self.identities).hash(state);
    }
}

impl Spec {
    /// The system, the runtimes in `tree` and the policy's limits, with no workspace, other view or command.
    pub fn new(machine: HostFacts, caller: &str, policy: &Policy, mut tree: Tree) -> Self {
        let limits = ResourceLimits {
            memory: policy.limits.memory.0,
            tasks: policy.limits.processes.get().min(1 << 22),
            open_files: policy.limits.open_files.get(),
            disk: policy.limits.disk.0,
            inodes: policy.limits.inodes.get().min(1 << 31),
            cpu_time: policy.limits.cpu_time.map(|time| time.0),
            cpus: policy.limits.cpus.map(|cores| cores.0),
        };
        let threads = languages::thread_budget(&limits, machine.cores);
        // Libraries count cores and memory here.
        tree.insert("/sys/devices/system/cpu/online".into(), Entry::file(format!("0-{}\n", threads - 1)));
        tree.insert("/sys/fs/cgroup/memory.max".into(), Entry::file(format!("{}\n", limits.memory)));
        tree.insert(WORKSPACE.into(), Entry::Scratch);
        // A runtime may be installed there.
        if !tree.keys().any(|path| Path::new(path).starts_with("/mnt")) {
            tree.insert(MNT_DATA.into(), Entry::Symlink(WORKSPACE.into()));
        }
        let names = |calls: &[SyscallName]| calls.iter().map(|call| call.0.clone()).collect();
        let syscalls =
            SyscallOverrides { allow: names(&policy.syscalls.allow), deny: names(&policy.syscalls.deny) };
        let cwd = policy.start_in.clone().unwrap_or_else(|| WORKSPACE.into()).into();
        Self {
            caller: caller.into(),
            runner: None,
            may_fork: false,
            imports: Vec::new(),
            command: Command { env: languages::environment(&limits, threads), cwd, ..Command::default() },
            startup_files: Vec::new(),
            identities: Vec::new(),
            guards: ViewGuards::default(),
            network: None,
            tools: None,
            environments: Vec::new(),
            image: None,
            lacking: None,
            plan: Plan {
                tree,
                limits,
                metering: machine.metering,
                syscalls,
                trace_paths: false,
                relay: None,
                service: None,
                install_port: None,
                host_id: machine.host_id,
                is_session: false,
                draft: None,
                is_uid_zero: false,
                renames_folders: policy
                    .mounts
                    .iter()
                    .any(|it| matches!(it.writes, Writes::Discarded | Writes::Drafted)),
            },
        }
    }

    /// As [`Self::new`], on the host's system or the image that `runtimes` are of.
    pub fn on(machine: HostFacts, caller: &str, policy: &Policy, runtimes: &Arc<Runtimes>) -> Self {
        let Some(image) = &runtimes.image else {
            return Self::new(machine, caller, policy, runtimes.tree.clone());
        };
        let is_writable = !policy.filesystem.root.is_read_only();
        let tree = if is_writable { &image.writable_tree } else { &runtimes.tree };
        let mut spec = Self::new(machine, caller, policy, tree.clone());
        runtimes.add_image_variables(&mut spec.command.env);
        if is_writable {
            spec.plan.is_uid_zero = true;
            spec.plan.renames_folders = true;
            let variables = [("USER", "root"), ("LOGNAME", "root"), ("DEBIAN_FRONTEND", "noninteractive")];
            spec.command.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
        }
        spec.image = Some(HeldImage(runtimes.clone()));
        spec
    }

    /// The variables that its image sets, with their values.
    pub fn image_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.image.iter().flat_map(|image| image.0.image_variables())
    }

    pub fn bind(&mut self, place: &str, source: impl AsRef<Path>, access: Access, owner: Owner) {
        self.plan.tree.insert(place.into(), Entry::bind(source.as_ref(), access, owner));
    }

    pub fn add_network(&mut self, network: Arc<Network>, relay: &Relay) {
        // No view can cover it there.
        let bundle = format!("{OWN_DIR}/ca-certificates.crt");
        self.command.env.extend(relay.env(&bundle));
        let tree = &mut self.plan.tree;
        tree.insert(bundle.clone().into(), Entry::File(relay.ca_bundle()));
        // A policy that shows the host's own /etc has that instead.
        let covers_it = |(path, entry): (&_, &Entry)| {
            Path::new(USUAL_CA_BUNDLE).starts_with(path) && matches!(entry, Entry::Bind(_))
        };
        if !tree.iter().any(covers_it) {
            tree.insert(USUAL_CA_BUNDLE.into(), Entry::Symlink(bundle.into()));
        }
        self.plan.relay = Some(STAND_INS);
        self.network = Some(network);
    }

    /// Sets a runtime's variables, and shows its build cache from the host's `folder`, if that has been made.
    pub fn add_runtime(
        &mut self,
        toolchain: &dyn Toolchain,
        runtime: &Runtime,
        cache: Option<(&Path, Access, Owner)>,
    ) {
        toolchain.add_runtime_variables(runtime, cache.is_some(), &mut self.command.env);
        if let Some(((folder, access, owner), cache)) = cache.zip(toolchain.build_cache()) {
            self.bind(cache.place(), folder, access, owner);
        }
    }

    pub fn add_workspace(&mut self, workspace: &Workspace) {
        self.bind(WORKSPACE, workspace.files(), Access::Write, Owner::Payload);
        self.identities.push(workspace.identity);
    }

    /// Lets the run read its workspace and delete from it, and no more.
    pub fn forbid_workspace_growth(&mut self) {
        if let Some(Entry::Bind(Bind { access, owner: Owner::Payload, .. })) =
            self.plan.tree.get_mut(OsStr::new(WORKSPACE))
        {
            *access = Access::Shrink;
        }
    }

    pub fn workspace_can_grow(&self) -> bool {
        let entry = self.plan.tree.get(OsStr::new(WORKSPACE));
        !matches!(entry, Some(Entry::Bind(bind)) if bind.access == Access::Shrink)
    }

    /// Masks what the policy hides, and what is ours, in the folders that every run sees.
    pub fn hide_in_system(&mut self, settings: &Settings, policy: &Policy) {
        if self.image.is_some() {
            return;
        }
        let hidden = policy.filesystem.hide.iter().map(|path| resolve(&path.0));
        let mut hidden: Vec<PathBuf> = hidden.filter(|path| is_system_path(path)).collect();
        hidden.extend_from_slice(&settings.private_in_system);
        self.identities.extend(view::hide_in_system(&mut self.plan.tree, &hidden));
    }

    /// Shows a manager's packages in `folder`. If it `is_live`, more are still being added.
    pub fn show_packages(&mut self, manager: Manager, folder: &Path, is_live: bool, runtime: &Runtime) {
        manager.show(folder, is_live, runtime, &mut self.plan.tree, &mut self.command.env);
    }

    /// Adds what a toolchain's runner needs to the tree.
    pub fn add_runner_files(&mut self, toolchain: &dyn Toolchain) {
        toolchain.add_runner_files(&self.command.cwd, &mut self.plan.tree);
    }

    pub fn add_startup_cache(&mut self, files: &Tree) {
        for (path, entry) in files {
            match entry {
                Entry::File(content) if self.plan.is_session => {
                    self.startup_files.push(CacheFile { path: path.clone(), content: content.clone() })
                }
                _ => drop(self.plan.tree.insert(path.clone(), entry.clone())),
            }
        }
    }

    /// Makes the command start this runner.
    pub fn add_runner(&mut self, runner: Runner, runtime: &Runtime) {
        self.add_runner_files(runner.toolchain);
        self.runner = Some(runner.toolchain);
        self.command.runner = true;
        self.command.env.insert("NO_COLOR".into(), "1".into());
        runner.toolchain.start_runner(RunnerSetup {
            runtime,
            mode: runner.mode,
            has_network: self.plan.relay.is_some(),
            in_session: self.plan.is_session,
            command: &mut self.command,
        });
    }

    /// Its command, for a session's spawner.
    pub fn session_command(&self) -> SessionCommand {
        SessionCommand {
            command: self.command.clone(),
            files: self.startup_files.clone(),
            ..SessionCommand::default()
        }
    }

    /// Adds the policy's variables, which come after ours.
    pub fn add_variables(&mut self, policy: &Policy) {
        let env = &mut self.command.env;
        for (name, value) in &policy.env {
            let inherited = env.get("PATH").filter(|_| name.0 == "PATH");
            let value =
                inherited.map_or(value.0.clone(), |inherited| extend_search_path(&value.0, inherited));
            env.insert(name.0.clone(), value);
        }
        if let Some(toolchain) = self.runner {
            toolchain.finish_runner_variables(&mut self.command.env);
        }
    }

    pub async fn add_tools(&mut self, access: upstream::ToolAccess) -> Result<()> {
        access.show(&mut self.plan.tree, &mut self.command.env).await?;
        let imports = access.imports();
        for toolchain in TOOLCHAINS {
            toolchain.add_tool_imports(&imports, &mut self.plan.tree);
        }
        self.plan.service = Some(upstream::ADDRESS);
        self.tools = Some(access);
        Ok(())
    }

    /// Adds the policy's host paths, less what must stay hidden or read-only.
    pub async fn add_views(
        &mut self,
        grant: &Grant,
        runtimes: Arc<Runtimes>,
        finder: Arc<Finder>,
        toolchains: UserToolchains,
    ) -> Result<()> {
        let mut tree = std::mem::take(&mut self.plan.tree);
        let settings = grant.settings.clone();
        let policy = grant.policy.clone();
        let add = move || {
            let program = std::env::current_exe().ok();
            let ourselves = Vec::from_iter(
                program.into_iter().flat_map(|file| [file.with_file_name("sandboxctl"), file]),
            );
            let servers = settings.servers.program_files();
            let policy_files = settings.policies.values().flat_map(|policy| &policy.sources);
            let own_files = ourselves.iter().chain(policy_files).chain(&servers).map(PathBuf::as_path);
            let views = settings.policies.values().flat_map(|policy| policy.views());
            let guarded = Guarded {
                private: &settings.private_paths,
                trusted: own_files.chain(runtimes.of_host().host_paths()).collect(),
                search: &finder.search,
                secrets: &settings.secret_files,
                writable: views.filter(|view| view.writes == Writes::Kept).map(|view| view.host).collect(),
            };
            let found = view::add(&mut tree, &policy, &toolchains, &guarded)?;
            runtimes.make_room_in_image(&mut tree).map(|()| (tree, found))
        };
        let (tree, (identities, guards)) = blocking(add).await?;
        self.guards = guards;
        self.plan.tree = tree;
        self.identities.extend(identities);
        Ok(())
    }

    /// How its runner forks, if it may.
    pub fn forking(&self) -> Option<&'static dyn Forking> {
        if self.may_fork { self.runner?.forking() } else { None }
    }

    /// The same sandbox, with the imports that `code` starts with done while it waits, if there are any.
    pub fn with_imports_of(&self, code: &str, mode: Mode, policy: &Policy) -> Option<Self> {
        // A library may look for its settings where a variable says, and they may yet change.
        let from_image = self.image_variables().filter(|(name, _)| *name != "PATH").map(|(_, value)| value);
        if policy.env.values().map(|value| &*value.0).chain(from_image).any(|it| it.starts_with(['/', '.'])) {
            return None;
        }
        let imports = self.forking()?.leading_imports(code, mode);
        (!imports.is_empty()).then(|| Self { imports, ..self.clone() })
    }

    pub fn has_imports(&self) -> bool {
        !self.imports.is_empty()
    }

    /// The host folders that its run can write.
    pub fn writable_folders(&self) -> Vec<PathBuf> {
        let writable = self.plan.binds().filter(|(_, bind)| bind.access == Access::Write);
        writable.map(|(_, bind)| bind.source.clone().into()).collect()
    }

    pub fn environment(&self, manager: Manager) -> Option<&Arc<Environment>> {
        self.environments.iter().find(|(owner, _)| *owner == manager).map(|(_, environment)| environment)
    }

    /// The requirements that are met, in the spelling that runners compare.
    pub fn requirements_met(&self) -> Vec<String> {
        let requested = self.environments.iter().flat_map(|(_, environment)| &environment.lock.requested);
        requested.map(ToString::to_string).collect()
    }

    pub fn visibility(&self, policy: &Policy) -> Visibility {
        let image = self.image.as_ref().map(|image| image.0.root.id());
        let mut visibility = denials::visibility(policy, &self.plan, Path::new(&self.command.cwd), image);
        self.guards.places.iter().for_each(|(path, place)| visibility.add(path, *place));
        visibility
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::Language;
    use crate::policy::{EnvName, EnvValue, Size};

    const MACHINE: HostFacts = HostFacts { cores: 64, metering: Metering::Watchdog, host_id: None };

    fn python(policy: &Policy) -> Spec {
        let mut spec = Spec::new(MACHINE, "caller", policy, Tree::new());
        let runner = Runner { toolchain: Language::Python.dialect().toolchain, mode: Mode::Handler };
        spec.add_runner(runner, &Runtime::default());
        spec.add_variables(policy);
        Spec { may_fork: true, ..spec }
    }

    fn with_variable(name: &str, value: &str) -> Policy {
        Policy { env: [(EnvName(name.into()), EnvValue(value.into()))].into(), ..Policy::default() }
    }

    #[test]
    fn pools_of_threads_are_sized_by_the_limits_and_not_by_the_host() {
        let mut policy = Policy::default();
        policy.limits.memory = Size(256 << 20);
        assert_eq!(python(&policy).command.env["OMP_NUM_THREADS"], "2");
    }

    #[test]
    fn the_policys_variables_win_and_make_another_sandbox() {
        let spec = python(&with_variable("NO_COLOR", "0"));
        assert_eq!(spec.command.env["NO_COLOR"], "0");
        assert!(spec != python(&Policy::default()) && spec == python(&with_variable("NO_COLOR", "0")));
    }

    #[test]
    fn imports_are_done_ahead_only_where_no_variable_names_a_path() {
        let imports = |policy: Policy| {
            python(&policy).with_imports_of("import csv", Mode::Handler, &policy).map(|it| it.imports)
        };
        assert_eq!(imports(with_variable("A", "b")), Some(vec!["import csv".into()]));
        assert_eq!(imports(with_variable("A", "/workspace/settings")), None);
    }

    #[test]
    fn only_a_lasting_workspace_can_be_kept_from_growing() {
        let mut spec = python(&Policy::default());
        spec.forbid_workspace_growth();
        assert!(spec.workspace_can_grow());
        spec.bind(WORKSPACE, "/host", Access::Write, Owner::Payload);
        assert_eq!(spec.writable_folders(), [Path::new("/host")]);
        spec.forbid_workspace_growth();
        assert!(!spec.workspace_can_grow() && spec.writable_folders().is_empty());
    }

    #[test]
    fn a_file_error_is_a_denial_only_outside_the_view() {
        let policy = Policy::default();
        let targets = |error| {
            Vec::from_iter(python(&policy).visibility(&policy).infer(error).into_iter().map(|it| it.target))
        };
        assert_eq!(targets("cat: /srv/a: No such file or directory"), ["/srv/a"]);
        assert_eq!(targets("cat: /workspace/a: No such file or directory"), [""; 0]);
    }
}
