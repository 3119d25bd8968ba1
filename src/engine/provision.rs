//! Which packages a run gets: its workspace's, its policy's preloads, and what its code turns out to need.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use super::blueprint::{Blueprint, Early};
use super::call::Call;
use super::denials;
use super::install::{Installing, list};
use super::outcome::{Outcome, Verdict};
use super::request::Request;
use super::settings::{Caller, Grant};
use super::{Core, Engine, blocking};
use crate::error::{Context, Error, Result};
use crate::packages::{
    self, Environment, Guesses, Lock, Locks, Manager, Needs, Requirement, add_installer_hints, preloads,
};
use crate::policy::Workspace;
use crate::runtime::{Kind, Runtimes};
use crate::store::Lease;

/// What was done about a script's needs, for its result.
#[derive(Default, Clone)]
pub struct Provided {
    pub installed: Vec<String>,
    /// Guesses that could not be installed. They matter only if the script then fails.
    pub failures: Vec<Error>,
    /// Imports that were not guessed at, each with what to say if it fails.
    pub unfamiliar: Vec<(String, Error)>,
    /// The packages of a call that has no workspace to record them.
    transient: Locks,
}

impl Provided {
    pub fn add_to(self, mut outcome: Outcome) -> Outcome {
        let missing = outcome.missing_module().unwrap_or_default();
        let is_missing = |name: &str| {
            missing.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
        };
        let unfamiliar = self.unfamiliar.iter().filter(|(name, _)| is_missing(name)).map(|(_, error)| error);
        if let Some(error) = &mut outcome.error {
            error.extend(self.failures.iter().chain(unfamiliar).map(|failure| format!("\n\n{failure}")));
        }
        Outcome { installed: self.installed, ..outcome }
    }
}

/// Why packages are wanted.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
enum Reason {
    /// `install_package` names them. Recorded versions that can no longer be had give way to others.
    Named,
    /// The script declares them.
    Declared,
    /// The script's imports suggest them, so any may fail.
    Guessed,
}

/// What a run gets, and why it does not get the rest.
#[derive(Default)]
struct Found {
    environments: Vec<(Manager, Arc<Environment>)>,
    failures: Vec<Error>,
}

impl Core {
    /// Gives a run its packages. It goes ahead without those that cannot be had, as it may need none of them.
    pub async fn show_packages(
        self: &Arc<Self>,
        blueprint: &mut Blueprint,
        caller: &Caller,
        grant: &Grant,
        runtimes: &Runtimes,
        language: Option<Kind>,
    ) -> Result<()> {
        let found = self.environments(caller, grant, runtimes, language.map(Manager::from), false).await?;
        let (tree, env) = (&mut blueprint.plan.tree, &mut blueprint.command.env);
        for (manager, environment) in &found.environments {
            manager.show(&environment.folder, false, runtimes.get(manager.runtime())?, tree, env);
        }
        // deno finds its copy of a `jsr:` module by the URL that it came from.
        let mirrors = self.settings().config.packages.mirrors("npm");
        env.extend(mirrors.into_iter().filter(|(name, url)| name == "JSR_URL" && !url.contains('@')));
        if !grant.policy.network.is_enabled() {
            add_installer_hints(tree);
        }
        blueprint.environments = found.environments;
        blueprint.lacking = (found.failures.first())
            .map(|error| format!("this call ran without some of its packages: {:.1000}", error.message));
        Ok(())
    }

    /// The environments of a run. One that has left the cache is made again if the run's `language` uses it.
    async fn environments(
        self: &Arc<Self>,
        caller: &Caller,
        grant: &Grant,
        runtimes: &Runtimes,
        language: Option<Manager>,
        insists: bool,
    ) -> Result<Found> {
        let (mut locks, preloads) = (self.locks(caller, grant).await?, preloads(&grant.policy)?);
        let mut found = Found::default();
        for (manager, runtime) in runtimes.available().map(|(kind, runtime)| (Manager::from(kind), runtime)) {
            let is_used = language.is_none_or(|language| language == manager);
            let installing = Installing { core: self, caller, grant, manager, runtime, insists };
            let mut note =
                |made: Result<Arc<Environment>>| made.map_err(|error| found.failures.push(error)).ok();
            let mut environment = match locks.remove(&manager) {
                Some(lock) if is_used && grant.policy.packages.install => {
                    note(installing.environment_for_run(&lock, &[]).await)
                }
                lock => lock.and_then(|lock| self.packages.get(manager, runtime, &lock)).map(Arc::new),
            };
            let own = environment.as_ref().map(|own| own.lock.clone()).unwrap_or_default();
            let is_lacking = |wanted: &&Requirement| {
                wanted.manager == manager && own.requested.iter().all(|own| own.name != wanted.name)
            };
            let lacking: Vec<Requirement> = preloads.iter().filter(is_lacking).cloned().collect();
            if is_used && !lacking.is_empty() {
                environment = note(installing.environment_for_run(&own, &lacking).await).or(environment);
            }
            found.environments.extend(environment.map(|environment| (manager, environment)));
        }
        Ok(found)
    }

    /// Installs what a runner asked for. A declared dependency must succeed, where a guess may fail.
    pub async fn provide(
        self: &Arc<Self>,
        caller: &Caller,
        grant: &mut Grant,
        manager: Manager,
        needs: &Needs,
    ) -> Result<Provided, Early> {
        let as_refusal = |error| Box::new(Outcome::failed(Verdict::Refused, error));
        let as_failure = |error| Box::new(Outcome::failed(Verdict::Error, error));
        let lease = self.lease(&caller.name, grant).await?;
        // What is declared is the script's own word on where its imports come from.
        let declared = needs.declared().map_err(as_refusal)?;
        if !declared.is_empty() {
            return self
                .add_in_background(caller, grant, lease, declared, Reason::Declared)
                .await
                .map_err(as_failure);
        }

        let config = &self.settings().config.packages;
        let (locks, preloads) = (self.locks(caller, grant).await?, preloads(&grant.policy)?);
        let recorded =
            locks.get(&manager).into_iter().flat_map(|lock| lock.requested.iter().chain(&lock.installed));
        let chosen: HashSet<&String> =
            recorded.chain(&preloads).filter(|own| own.manager == manager).map(|own| &own.name).collect();
        let is_trusted = |package: &Requirement| {
            let allowed_by_name = config.allow.iter().flatten().filter(|pattern| !pattern.ends_with('*'));
            chosen.contains(&package.name)
                || allowed_by_name.chain(&config.guess).any(|name| package.matches(name))
        };
        let Guesses { mut wanted, unfamiliar } = needs.guessed(manager, is_trusted).map_err(as_refusal)?;
        let mut refusals = Vec::new();
        wanted.retain(|wanted| permit(config, wanted, true).map_err(|error| refusals.push(error)).is_ok());

        let mut provided = Provided::default();
        if !wanted.is_empty() {
            provided = self
                .add_in_background(caller, grant, lease, wanted, Reason::Guessed)
                .await
                .map_err(as_failure)?;
        }
        provided.failures.extend(refusals);
        for (package, name) in unfamiliar {
            let error = permit(config, &package, true).err().unwrap_or_else(|| not_guessed(&package, &name));
            provided.unfamiliar.push((name, error));
        }
        Ok(provided)
    }

    /// Adds packages of one manager to the workspace. That goes on if the call is cancelled, and a retry joins it.
    async fn add_in_background(
        self: &Arc<Self>,
        caller: &Caller,
        grant: &mut Grant,
        lease: Option<Lease>,
        wanted: Vec<Requirement>,
        reason: Reason,
    ) -> Result<Provided> {
        let key = packages::hash(&(&caller.name, &grant.workspace, &grant.policy.name, &wanted, reason));
        let add = async move |core: Arc<Core>, caller: Caller, mut grant: Grant| {
            let _lease = lease;
            let provided = match reason {
                Reason::Guessed => core.add_guesses(&caller, &mut grant, &wanted).await,
                _ => Provided {
                    installed: core.add_packages(&caller, &mut grant, &wanted, reason).await?,
                    ..Provided::default()
                },
            };
            Ok(Provided { transient: grant.transient, ..provided })
        };
        let mut provided = self.attempts.additions.run(key, self, caller, grant, add).await??;
        grant.transient = std::mem::take(&mut provided.transient);
        Ok(provided)
    }

    async fn add_guesses(
        self: &Arc<Self>,
        caller: &Caller,
        grant: &mut Grant,
        guessed: &[Requirement],
    ) -> Provided {
        let start = Instant::now();
        let is_late = || start.elapsed() >= self.settings().config.packages.timeout.0;
        let mut provided = Provided::default();
        match self.add_packages(caller, grant, guessed, Reason::Guessed).await {
            Ok(installed) => provided.installed = installed,
            Err(error) if guessed.len() == 1 || is_late() => provided.failures.push(error),
            // One wrong guess must not cost the others.
            Err(_) => {
                for wanted in guessed.chunks(1) {
                    match self.add_packages(caller, grant, wanted, Reason::Guessed).await {
                        Ok(installed) => provided.installed.extend(installed),
                        Err(error) => {
                            provided.failures.push(error);
                            if is_late() {
                                break;
                            }
                        }
                    }
                }
            }
        }
        provided
    }

    /// Returns the packages that the workspace did not have, with their versions.
    async fn add_packages(
        self: &Arc<Self>,
        caller: &Caller,
        grant: &mut Grant,
        new: &[Requirement],
        reason: Reason,
    ) -> Result<Vec<String>> {
        let (settings, manager) = (self.settings(), new[0].manager);
        new.iter().try_for_each(|wanted| permit(&settings.config.packages, wanted, true))?;
        let runtimes = self.runtimes(Some(manager.runtime())).await;
        let mut update = self.update_locks(caller, grant).await?;
        let base: Arc<Lock> = update.locks.get(&manager).cloned().unwrap_or_default();
        let runtime = runtimes.get(manager.runtime())?;
        let installing = Installing { core: self, caller, grant, manager, runtime, insists: true };
        // The new environment starts from the old one, so that its versions stay.
        let mut old = None;
        if !base.requested.is_empty() {
            // Lost files may be why the code lacks a module, and the new environment would lack them too.
            installing.check(&base).await?;
            old = match installing.environment(&base, &[]).await {
                Err(_) if reason == Reason::Named => None,
                old => Some(old?),
            };
        }
        // A call that ran at the same time may have added them.
        if old.is_some() && new.iter().all(|wanted| base.requested.contains(wanted)) {
            return Ok(Vec::new());
        }
        let from = old.as_ref().map_or(&base, |old| &old.lock);
        let environment = installing.environment(from, new).await?;
        let lock = environment.lock.clone();
        let added = || lock.installed.iter().filter(|package| !base.installed.contains(package));
        added().try_for_each(|package| permit(&settings.config.packages, package, false))?;
        let added = added().map(ToString::to_string).collect();
        update.locks.insert(manager, lock);
        let (cache, user) = (self.packages.clone(), caller.name.clone());
        blocking(move || cache.add_user(&environment, &user))
            .await
            .cannot(|| "write to the package cache")?;
        update.save(grant).await?;
        Ok(added)
    }

    /// The `install_package` tool.
    pub async fn run_install(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        request: &Request,
        wanted: &[Requirement],
    ) -> Result<Outcome, Early> {
        let (mut grant, _slot) = self.admit(call, &request.terms, 0, false).await?;
        grant.progress = request.progress.clone();
        let (policy, refuse) =
            (grant.policy.clone(), |error: String| Outcome::failed(Verdict::Refused, error));
        if !policy.packages.install {
            let denial = denials::no_installs(&policy.name, &list(wanted));
            return Ok(refuse(format!("policy `{}` installs no packages", policy.name)).with_denial(denial));
        }
        if policy.filesystem.workspace == Workspace::Ephemeral {
            return Ok(refuse(format!(
                "policy `{}` keeps no workspace to install into; import the package, and that run gets it",
                policy.name
            )));
        }
        if let Err(error) =
            wanted.iter().try_for_each(|wanted| permit(&call.settings.config.packages, wanted, true))
        {
            return Ok(refuse(error.to_string()));
        }
        let lease = self.lease(&call.caller.name, &grant).await?;
        let adding = self.add_in_background(call.caller, &mut grant, lease, wanted.into(), Reason::Named);
        let mut outcome = match call.cancel.run_until_cancelled(adding).await.ok_or_else(Call::cancelled)? {
            Ok(Provided { installed, .. }) => {
                let said = if installed.is_empty() {
                    format!("{} was installed already\n", list(wanted))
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
        };
        self.add_damage_notices(call.caller, &grant, &mut outcome);
        Ok(outcome)
    }
}

fn not_guessed(package: &Requirement, name: &str) -> Error {
    let other_way = match package.manager {
        Manager::Npm => format!("import it as `npm:{name}`"),
        _ => "declare it in a `# /// script` block".into(),
    };
    Error::new(format!("`{name}` is not one of the widely used packages that an import installs")).hint(
        format!(
            "if it is a package and not a module of your own, add it with install_package, or {other_way}"
        ),
    )
}

/// Checks the operator's lists. The allow-list covers only what was `asked` for, not what that depends on.
pub fn permit(config: &crate::config::Packages, package: &Requirement, asked: bool) -> Result<()> {
    let listed = |patterns: &[String]| patterns.iter().any(|pattern| package.matches(pattern));
    let refuse = |why: &str, hint: String| {
        Err(Error::new(format!("`{}` may not be installed: {why}", package.name)).hint(hint))
    };
    let host = package.name.split('/').next().unwrap_or_default();
    if listed(&config.deny) {
        refuse("the operator denies it", "take it out of `packages.deny` in the config".into())
    } else if asked && config.allow.as_deref().is_some_and(|allowed| !listed(allowed)) {
        refuse(
            "it is not on the operator's list",
            format!("add \"{}\" to `packages.allow` in the config", package.name),
        )
    } else if asked
        && package.manager == Manager::Go
        && !config.go_hosts.iter().any(|allowed| allowed == host)
    {
        refuse(
            "its host is not on the operator's list",
            format!("add \"{host}\" to `packages.go_hosts` in the config"),
        )
    } else {
        Ok(())
    }
}

impl Engine {
    /// Does ahead of time what a first call would wait for: installs every policy's `preload` list, and builds
    /// Go's standard library. Returns the preloaded packages, with their versions.
    pub async fn warm_up(&self) -> Result<Vec<String>> {
        self.warm_up_as(&Caller::myself()).await
    }

    pub(crate) async fn warm_up_as(&self, caller: &Caller) -> Result<Vec<String>> {
        let (core, settings, mut ready) = (&self.core, self.core.settings(), Vec::new());
        for name in settings.allowed(caller) {
            let Ok(mut grant) =
                settings.grant(caller, &super::Terms { policy: Some(name.into()), ..Default::default() })
            else {
                continue;
            };
            Arc::make_mut(&mut grant.policy).filesystem.workspace = Workspace::Ephemeral;
            let runtimes = core.runtimes(None).await;
            preloads(&grant.policy)?
                .iter()
                .try_for_each(|wanted| runtimes.get(wanted.manager.runtime()).map(drop))?;
            let found = core.environments(caller, &grant, &runtimes, None, true).await?;
            found.failures.into_iter().next().map_or(Ok(()), Err)?;
            for (_, environment) in found.environments {
                ready.extend(environment.lock.installed.iter().map(ToString::to_string));
            }
        }
        core.build_go_cache().await?;
        ready.sort();
        ready.dedup();
        Ok(ready)
    }

    /// Empties the package cache, or one manager's part. Returns how many environments went, and how many are in use.
    pub(crate) async fn clear_cache(&self, caller: &Caller, only: Option<Manager>) -> Result<(usize, usize)> {
        if !self.core.settings().is_admin(caller) {
            return Err(Error::new("the cache is shared, so only an admin may clear it"));
        }
        self.core.unpark();
        let cache = self.core.packages.clone();
        blocking(move || cache.clear(only)).await.cannot(|| "clear the package cache")
    }
}
