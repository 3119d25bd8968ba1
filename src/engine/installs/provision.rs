//! Which packages a run gets: its workspace's, its policy's preloads, and what its code turns out to need.

use std::collections::HashSet;
use std::sync::Arc;

use super::additions::{Added, Additions, Reason};
use super::damage::Repairs;
use super::environments::{Environments, Retry};
use super::installer::{InstallTarget, Installer};
use super::records::Records;
use super::rules;
use super::run_packages::RunPackages;
use super::session_packages::SessionPackages;
use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::engine::denials::missing_module;
use crate::engine::pool::Pool;
use crate::engine::workspaces::Leases;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::languages::{Manager, Requirement, Runtimes, Toolchain, toolchain_of};
use crate::packages::{Cache, Environment, Guesses, Needs, preloads};
use crate::policy::WorkspaceMode;
use crate::protocol::{Denial, DenialKind, Failure, Outcome, Verdict, denials};
use crate::store::Store;

const RUNTIMES_DAMAGED: &str =
    "the list of runtimes was damaged and has been set aside; they were looked for again";

/// Of the failed requests of one run, in its result.
const MAX_CAUSES: usize = 4;

pub struct Installs {
    additions: Arc<Additions>,
    repairs: Arc<Repairs>,
    leases: Arc<Leases>,
}

/// What was done about a script's needs. What it still lacks matters only if it then fails.
#[derive(Default)]
pub struct Provided {
    added: Added,
    /// Imports that were not guessed at, each with what to say if it fails.
    unfamiliar: Vec<(String, Error)>,
    /// Where the policy installs nothing.
    refused: Vec<Denial>,
}

impl Provided {
    pub(super) fn installed(&self) -> &[String] {
        &self.added.installed
    }

    /// A running program cannot declare a package, as a script can before it starts.
    pub(super) fn hint_at_command(&mut self, manager: Manager, grant: &Grant) {
        for (name, error) in self.unfamiliar.iter_mut().filter(|(_, error)| error.kind != ErrorKind::Refused)
        {
            let way = match grant.policy.network.is_enabled() && !grant.at_terminal {
                true => "add it with install_package".into(),
                false => format!("run `{manager} install {name}` first"),
            };
            error.hint = Some(format!(
                "if it is a package and not a module of your own, {way}; your own project, installed from the disk, lasts only in a session or a venv"
            ));
        }
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.added.installed.extend(later.added.installed);
        self.added.failures.extend(later.added.failures);
        self.unfamiliar.extend(later.unfamiliar);
    }

    /// Why the code may lack the module that it failed for.
    fn causes(&self, outcome: &Outcome) -> Vec<&Error> {
        let missing = missing_module(outcome).unwrap_or_default();
        let is_missing = |name: &str| {
            missing.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
        };
        let unfamiliar = self.unfamiliar.iter().filter(|(name, _)| is_missing(name)).map(|(_, error)| error);
        self.added.failures.iter().chain(unfamiliar).collect()
    }

    /// For code whose error we have: the causes follow it.
    pub fn add_to_error(self, outcome: &mut Outcome) {
        let causes = self.causes(outcome);
        if let Some(error) = &mut outcome.error {
            error.extend(causes.iter().map(|cause| format!("\n\n{cause}")));
        }
        outcome.installed.splice(..0, self.added.installed);
    }

    /// For what was asked for while the code ran: the causes become denials.
    pub(super) fn add_late(self, outcome: &mut Outcome) {
        if outcome.error.is_some() {
            let target = missing_module(outcome).unwrap_or_else(|| "import".into());
            let causes = self.causes(outcome);
            outcome.denials.extend(causes.iter().take(MAX_CAUSES).map(|cause| as_denial(&target, cause)));
        }
        outcome.installed.extend(self.added.installed);
    }

    /// For a script whose output went straight to its caller: the causes become denials.
    pub fn add_to_denials(self, toolchain: &dyn Toolchain, outcome: &mut Outcome) {
        if outcome.error.is_some() {
            let failures = self.added.failures.iter().chain(self.unfamiliar.iter().map(|(_, error)| error));
            outcome.denials.extend(self.refused);
            outcome.denials.extend(failures.map(|failure| as_denial(toolchain.name(), failure)));
        }
        outcome.installed.splice(..0, self.added.installed);
    }
}

fn as_denial(target: &str, cause: &Error) -> Denial {
    let hint = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    Denial::new(DenialKind::Package, target, hint)
}

impl Installs {
    pub fn new(store: &Store, installer: Installer, leases: Arc<Leases>, pool: Arc<Pool>) -> Self {
        let repairs = Arc::new(Repairs::new(store.root().into(), pool));
        let environments = Arc::new(Environments::new(installer, repairs.clone()));
        let records = Records::new(leases.workspaces.clone(), repairs.clone());
        Self { additions: Arc::new(Additions::new(environments, records)), repairs, leases }
    }

    pub fn installer(&self) -> &Installer {
        &self.additions.environments.installer
    }

    pub fn cache(&self) -> &Cache {
        self.additions.environments.cache()
    }

    /// Finds a run's packages. It goes ahead without those that cannot be had, as it may need none of them.
    ///
    /// `used` is the only manager whose packages the run's code can import, if that is known.
    pub async fn gather(
        &self,
        grant: &Grant,
        runtimes: &Runtimes,
        used: Option<Manager>,
        session: Option<&SessionPackages>,
    ) -> Result<RunPackages> {
        let found = self.find(grant, runtimes, used, Retry::Later).await?;
        if let Some(session) = session {
            session.link_all(&found.environments, used).await?;
        }
        Ok(found)
    }

    /// The one that a run would get now.
    pub(super) async fn environment(
        &self,
        grant: &Grant,
        manager: Manager,
    ) -> Result<Option<Arc<Environment>>> {
        let runtimes = self.installer().installed.for_policy(&grant.policy, None).await?;
        let found = self.find(grant, &runtimes, Some(manager), Retry::Later).await?;
        Ok(found.environments.into_iter().find(|(owner, _)| *owner == manager).map(|(_, found)| found))
    }

    /// The environments of a run. One that has left the cache is made again if the run may use it.
    async fn find(
        &self,
        grant: &Grant,
        runtimes: &Runtimes,
        used: Option<Manager>,
        retry: Retry,
    ) -> Result<RunPackages> {
        let environments = &self.additions.environments;
        let mut locks = self.additions.records.locks(grant).await?;
        let preloads = preloads(&grant.policy)?;
        let mut found = RunPackages::default();
        for (toolchain, runtime) in runtimes.available() {
            let Some(manager) = toolchain.package_manager() else { continue };
            let is_used = used.is_none_or(|used| used == manager);
            let target = InstallTarget::new(grant, manager, runtime);
            let mut note =
                |made: Result<Arc<Environment>>| made.map_err(|error| found.failures.push(error)).ok();
            let mut environment = match locks.remove(&manager) {
                Some(lock) if is_used && grant.policy.packages.install => {
                    note(environments.get_for_run(target, &lock, &[], retry).await)
                }
                lock => lock.and_then(|lock| environments.cached(target, &lock)).map(Arc::new),
            };
            let own = environment.as_ref().map(|own| own.lock.clone()).unwrap_or_default();
            let is_lacking = |wanted: &&Requirement| {
                wanted.manager == manager && own.requested.iter().all(|own| own.name != wanted.name)
            };
            let lacking: Vec<Requirement> = preloads.iter().filter(is_lacking).cloned().collect();
            if is_used && !lacking.is_empty() {
                environment =
                    note(environments.get_for_run(target, &own, &lacking, retry).await).or(environment);
            }
            found.environments.extend(environment.map(|environment| (manager, environment)));
        }
        Ok(found)
    }

    /// Installs what a script needs, if the policy allows that. A declared dependency must succeed, where a guess may
    /// fail.
    pub async fn provide(
        &self,
        grant: &mut Grant,
        manager: Manager,
        needs: &Needs,
    ) -> Result<Provided, Failure> {
        if !grant.policy.packages.install {
            let guesses = needs.guessed(manager, |_| false).unwrap_or_default();
            let wanted = guesses.wanted.iter().chain(guesses.unfamiliar.keys());
            let refused =
                wanted.map(|wanted| denials::no_installs(&grant.policy.name, &wanted.name)).collect();
            return Ok(Provided { refused, ..Provided::default() });
        }
        let failed = |error| Failure::new(Verdict::Error, error);
        let lease = self.leases.open(grant).await?;
        // What is declared is the script's own word on where its imports come from.
        let declared = needs.declared(manager).map_err(Failure::refused)?;
        if !declared.is_empty() {
            let added = self.additions.add(grant, lease, declared, Reason::Declared).await.map_err(failed)?;
            return Ok(Provided { added, ..Provided::default() });
        }

        let settings = grant.settings.clone();
        let config = &settings.config.packages;
        let Guesses { mut wanted, mut unfamiliar } = self.guess(grant, manager, needs).await?;
        wanted.retain(|package| !grant.failed_imports.contains(package));
        unfamiliar.retain(|package, _| !grant.failed_imports.contains(package));
        let tried = wanted.clone();
        let mut refusals = Vec::new();
        wanted.retain(|wanted| {
            rules::check_asked(config, wanted).map_err(|error| refusals.push(error)).is_ok()
        });
        let mut provided = Provided::default();
        if !wanted.is_empty() {
            provided.added =
                self.additions.add(grant, lease, wanted, Reason::Guessed).await.map_err(failed)?;
        }
        provided.added.failures.extend(refusals);
        if !provided.added.failures.is_empty() {
            grant.failed_imports.extend(tried);
        }
        grant.failed_imports.extend(unfamiliar.keys().cloned());
        for (package, name) in unfamiliar {
            let error = rules::check_asked(config, &package)
                .err()
                .unwrap_or_else(|| not_guessed(manager, &name, grant.at_terminal));
            provided.unfamiliar.push((name, error));
        }
        Ok(provided)
    }

    /// Installs what a run has asked for by name. All of it must succeed.
    pub(super) async fn provide_named(
        &self,
        grant: &mut Grant,
        wanted: Vec<Requirement>,
        upgrade: bool,
    ) -> Result<Provided> {
        let lease = self.leases.open(grant).await?;
        let reason = if upgrade { Reason::Upgraded } else { Reason::Named };
        let added = self.additions.add(grant, lease, wanted, reason).await?;
        Ok(Provided { added, ..Provided::default() })
    }

    /// A package that the workspace or the operator has chosen before is no guess.
    async fn guess(&self, grant: &Grant, manager: Manager, needs: &Needs) -> Result<Guesses, Failure> {
        let locks = self.additions.records.locks(grant).await?;
        let preloads = preloads(&grant.policy)?;
        let recorded =
            locks.get(&manager).into_iter().flat_map(|lock| lock.requested.iter().chain(&lock.installed));
        let chosen: HashSet<&String> =
            recorded.chain(&preloads).filter(|own| own.manager == manager).map(|own| &own.name).collect();
        let is_trusted = |package: &Requirement| {
            chosen.contains(&package.name) || rules::may_guess(&grant.config().packages, package)
        };
        needs.guessed(manager, is_trusted).map_err(Failure::refused)
    }

    /// The `install_package` tool.
    pub async fn install(
        &self,
        grant: &mut Grant,
        wanted: &[Requirement],
        in_session: bool,
    ) -> Result<Outcome, Failure> {
        let policy = &grant.policy;
        let names = Requirement::list(wanted);
        if !policy.packages.install {
            let refusal = Failure::refused(format!("policy `{}` installs no packages", policy.name));
            return Err(refusal.with_denial(denials::no_installs(&policy.name, &names)));
        }
        if policy.filesystem.workspace == WorkspaceMode::Ephemeral && !in_session {
            return Err(Failure::refused(format!(
                "policy `{}` keeps no workspace to install into; import the package, and that run gets it",
                policy.name
            )));
        }
        for package in wanted {
            rules::check_asked(&grant.config().packages, package).map_err(Failure::refused)?;
        }
        let lease = self.leases.open(grant).await?;
        Ok(match self.additions.add(grant, lease, wanted.into(), Reason::Named).await {
            Ok(Added { installed, .. }) => {
                let said = if installed.is_empty() {
                    format!("{names} was installed already\n")
                } else {
                    format!("installed {}\n", installed.join(", "))
                };
                Outcome {
                    outcome: Verdict::Ok,
                    exit_code: Some(0),
                    stdout: Some(said),
                    installed,
                    ..Outcome::default()
                }
            }
            Err(error) => Outcome {
                exit_code: Some(1),
                stderr: Some(error.to_string()),
                ..Outcome::failed(Verdict::Error, error.message.lines().next().unwrap_or_default())
            },
        })
    }

    /// Installs the policy's `preload` list, and returns its packages with their versions.
    pub async fn preload(&self, mut grant: Grant) -> Result<Vec<String>> {
        Arc::make_mut(&mut grant.policy).filesystem.workspace = WorkspaceMode::Ephemeral;
        let runtimes = self.installer().installed.for_policy(&grant.policy, None).await?;
        for wanted in preloads(&grant.policy)? {
            runtimes.get(toolchain_of(wanted.manager))?;
        }
        let found = self.find(&grant, &runtimes, None, Retry::Now).await?;
        if let Some(error) = found.failures.into_iter().next() {
            return Err(error);
        }
        let installed = found.environments.iter().flat_map(|(_, environment)| &environment.lock.installed);
        Ok(installed.map(ToString::to_string).collect())
    }

    /// Tells of damage that was found on the way to this outcome.
    pub fn add_damage_notices(&self, grant: &Grant, outcome: &mut Outcome) {
        let mut notices = self.repairs.take_notices(grant);
        if self.installer().installed.finder().take_damage() {
            notices.push(RUNTIMES_DAMAGED);
        }
        if !notices.is_empty() {
            notices.extend(outcome.notice.as_deref());
            outcome.notice = Some(notices.join("\n"));
        }
    }

    /// Sets the damaged records of this caller's workspaces aside.
    pub async fn check_records(&self, caller: &str) -> Result<()> {
        self.additions.records.check_all(caller).await
    }

    /// Sets the damaged parts of the cache aside.
    pub async fn check_cache(&self) -> Result<()> {
        let cache = self.cache().clone();
        for damage in blocking(move || cache.all_damage()).await.cannot(|| "check the package cache")? {
            self.repairs.set_aside(damage).await?;
        }
        Ok(())
    }
}

/// A person at a terminal has no tools.
fn not_guessed(manager: Manager, name: &str, at_terminal: bool) -> Error {
    let tool = if at_terminal { "" } else { "add it with install_package, or " };
    let other_way = manager.how_to_declare(name);
    Error::new(format!("`{name}` is not one of the widely used packages that an import installs"))
        .hint(format!("if it is a package and not a module of your own, {tool}{other_way}"))
}
