//! Makes one environment: from the cache if it is there, or else by an installer in a sandbox of its own.

mod background;
mod records;
mod trial;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::chore::{Chore, roomy_policy};
use super::provision::Provided;
use super::settings::{Caller, Grant};
use super::{Core, Verdict, blocking};
use crate::error::{Context, Error, Result};
use crate::packages::{self, Damage, Environment, Job, Lock, Manager, Requirement, Staging};
use crate::policy::network::Network;
use crate::runtime::{GO_CACHE, Runtime};
use crate::sandbox::{Access, Entry, Owner};
use crate::store::take_turn;
use background::{Background, Places};

/// Answers kept in memory, which spares a call with preloaded packages the disk.
const MAX_REMEMBERED: usize = 256;

/// How long a failure stands for calls that may not need the packages at all.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// The installs under way, and what recent ones came to.
#[derive(Default)]
pub struct Attempts {
    answers: Mutex<HashMap<String, Arc<Lock>>>,
    failures: Mutex<HashMap<String, (Instant, Error)>>,
    places: Places,
    /// Those that add to a workspace.
    pub additions: Background<Result<Provided>>,
    /// Those that make an environment which a run should have had already.
    restores: Background<Result<Arc<Environment>>>,
    notices: records::Notices,
}

impl Attempts {
    fn failures(&self) -> std::sync::MutexGuard<'_, HashMap<String, (Instant, Error)>> {
        let mut failures = self.failures.lock().expect("not poisoned");
        failures.retain(|_, (when, _)| when.elapsed() < RETRY_AFTER);
        failures
    }
}

/// Who wants which manager's packages.
pub struct Installing<'a> {
    pub core: &'a Arc<Core>,
    pub caller: &'a Caller,
    pub grant: &'a Grant,
    pub manager: Manager,
    pub runtime: &'a Runtime,
    /// Try even if the same has just failed.
    pub insists: bool,
}

/// The names under which a request's answer is kept.
struct Keys {
    shared: String,
    /// For what packages' own code built, which is never given to another caller.
    private: String,
}

impl Installing<'_> {
    /// Like [`Self::environment`], but an install goes on if this call is cancelled.
    pub async fn environment_for_run(
        &self,
        base: &Arc<Lock>,
        new: &[Requirement],
    ) -> Result<Arc<Environment>> {
        if let Some(environment) = self.known(base, new).await? {
            return Ok(Arc::new(environment));
        }
        let (manager, runtime, insists) = (self.manager, self.runtime.clone(), self.insists);
        let key = self.keys(base, new).private;
        let (base, new) = (base.clone(), new.to_vec());
        let install = async move |core, caller, grant| {
            let installing = Installing {
                core: &core,
                caller: &caller,
                grant: &grant,
                manager,
                runtime: &runtime,
                insists,
            };
            installing.environment(&base, &new).await.map(Arc::new)
        };
        self.core.attempts.restores.run(key, self.core, self.caller, self.grant, install).await?
    }

    /// The environment of `base` with `new` added. With nothing new, that of `base` exactly.
    pub async fn environment(&self, base: &Arc<Lock>, new: &[Requirement]) -> Result<Environment> {
        if let Some(environment) = self.known(base, new).await? {
            return Ok(environment);
        }
        let (keys, wanted) = (self.keys(base, new), list(if new.is_empty() { &base.requested } else { new }));
        self.grant.progress.say(format!("installing {wanted}"));
        let turnstile = self.core.packages.turnstile(&keys.shared);
        let _turn = take_turn(&turnstile).await.cannot(|| format!("install {wanted}"))?;
        if let Some(environment) = self.known(base, new).await? {
            return Ok(environment);
        }
        self.install(base, new, &keys).await.map_err(|error| {
            let error = Error { message: format!("cannot install {wanted}: {}", error.message), ..error };
            self.core.attempts.failures().insert(keys.private, (Instant::now(), error.clone()));
            error
        })
    }

    /// The environment if it is in the cache, or the error if its install has just failed.
    async fn known(&self, base: &Arc<Lock>, new: &[Requirement]) -> Result<Option<Environment>> {
        if let Some(environment) = new.is_empty().then(|| self.get(base)).flatten() {
            return Ok(Some(environment));
        }
        let keys = self.keys(base, new);
        for key in [&keys.shared, &keys.private] {
            match self.answer(key) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(damage) => self.core.repair_cache(self.caller, self.grant, damage).await?,
            }
        }
        match self.core.attempts.failures().get(&keys.private) {
            Some((_, error)) if !self.insists => Err(error.clone()),
            _ => Ok(None),
        }
    }

    fn keys(&self, base: &Lock, new: &[Requirement]) -> Keys {
        let mirrors = self.core.settings().config.packages.mirrors(&self.manager.to_string());
        let key = |caller: Option<&str>| {
            let hash = packages::hash(&(self.runtime.fingerprint(), base.digest(), new, &mirrors, caller));
            format!("{}-{hash}", self.manager)
        };
        Keys { shared: key(None), private: key(Some(&self.caller.name)) }
    }

    /// Looks at every file of the environment of `lock`, and sets it aside if it is damaged.
    pub async fn check(&self, lock: &Arc<Lock>) -> Result<()> {
        let (cache, manager, runtime) = (self.core.packages.clone(), self.manager, self.runtime.clone());
        let lock = lock.clone();
        match blocking(move || cache.damage(manager, &runtime, &lock)).await {
            Some(damage) => self.core.repair_cache(self.caller, self.grant, damage).await,
            None => Ok(()),
        }
    }

    async fn install(&self, base: &Arc<Lock>, new: &[Requirement], keys: &Keys) -> Result<Environment> {
        let action = || "add it to the cache";
        let (staging, built) = self.run_installer(base, new).await?;
        let built_for = built.then(|| self.caller.name.clone()).or(base.built_for.clone());
        let (cache, manager, runtime) = (self.core.packages.clone(), self.manager, self.runtime.clone());
        let staging = Arc::new(staging);
        // Under the old lock's name, a build's output would reach those who trust that no code made it.
        let lock = if new.is_empty() && base.built_for == built_for {
            base.clone()
        } else {
            let (staging, asked) = (staging.clone(), base.extended(new, built_for));
            Arc::new(blocking(move || staging.read_lock(manager, asked)).await.cannot(action)?)
        };
        // A damaged copy would keep its place.
        self.check(&lock).await?;

        let key = if lock.built_for.is_some() { &keys.private } else { &keys.shared }.clone();
        let preloads = packages::preloads(&self.grant.policy)?;
        let is_preload = base.requested.is_empty() && new.iter().all(|wanted| preloads.contains(wanted));
        let user = (!is_preload).then(|| self.caller.name.clone());
        let published = blocking(move || {
            let environment = cache.publish(&staging, manager, &runtime, &lock)?;
            cache.remember(&key, &lock)?;
            user.map_or(Ok(()), |user| cache.add_user(&environment, &user))?;
            std::io::Result::Ok(environment)
        });
        let environment = published.await.cannot(action)?;
        self.tidy_later(self.get(&environment.lock));
        Ok(environment)
    }

    fn tidy_later(&self, new: Option<Environment>) {
        let (cache, most) = (self.core.packages.clone(), self.core.settings().config.packages.cache_size.0);
        self.core.tasks.spawn(blocking(move || {
            if let Err(error) = new.map_or(Ok(()), |new| new.sync()).and_then(|()| cache.trim(most)) {
                tracing::warn!(%error, "cannot tidy the package cache");
            }
        }));
    }

    fn get(&self, lock: &Arc<Lock>) -> Option<Environment> {
        self.core.packages.get(self.manager, self.runtime, lock)
    }

    fn answer(&self, request: &str) -> Result<Option<Environment>, Damage> {
        let mut answers = self.core.attempts.answers.lock().expect("not poisoned");
        if let Some(environment) = answers.get(request).and_then(|lock| self.get(lock)) {
            return Ok(Some(environment));
        }
        if answers.len() >= MAX_REMEMBERED {
            answers.clear();
        }
        let Some(lock) = self.core.packages.answer(request)? else { return Ok(None) };
        answers.insert(request.into(), lock.clone());
        Ok(self.get(&lock))
    }

    /// Returns the filled folder, and whether packages' own code had to run for it.
    async fn run_installer(&self, base: &Arc<Lock>, new: &[Requirement]) -> Result<(Staging, bool)> {
        let job = Job { manager: self.manager, base, new, may_build: false, is_trial: false };
        let (staging, mut chore) = self.attempt(&job, open_network()?).await?;
        if chore.failure.is_none() {
            return Ok((staging, false));
        }
        drop(staging);

        let settings = self.core.settings();
        let (config, mut hint) = (&settings.config.packages, None);
        let logins = config.logins(&self.manager.to_string());
        let said = chore.output.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let signs = ["no usable wheels", "building from source is disabled", "marked as `--no-build`"];
        if self.manager == Manager::Pip && signs.iter().any(|sign| said.contains(sign)) {
            if !config.build_from_source {
                hint = Some("set `packages.build_from_source = true` in the config");
            } else if !logins.is_empty() {
                hint = Some("nothing is built from source, since the build would see the mirror's password");
            } else {
                let network = self.build_network(&chore).await?;
                self.grant.progress.say("building from source".into());
                let (staging, built) = self.attempt(&Job { may_build: true, ..job }, network).await?;
                if built.failure.is_none() {
                    return Ok((staging, true));
                }
                chore = built;
            }
        }
        if chore.verdict == Verdict::Timeout {
            hint = Some("raise `packages.timeout` in the config");
        }
        Err(Error { message: self.explain(&chore), hint: hint.map(String::from) })
    }

    /// Why an installer failed, without the mirrors' passwords.
    fn explain(&self, chore: &Chore) -> String {
        let failure = chore.failure.as_deref().unwrap_or_default();
        let unreached =
            chore.network.failed.iter().map(|failed| format!("\n{}: {}", failed.target, failed.cause));
        let verb = if chore.verdict == Verdict::Timeout || chore.has_exited { "" } else { "failed: " };
        let message =
            format!("the installer {verb}{failure}\n{}{}", chore.output, unreached.collect::<String>());
        let logins = self.core.settings().config.packages.logins(&self.manager.to_string());
        logins.iter().fold(message, |message, login| message.replace(login, "")).trim_end().into()
    }

    /// A build reaches only the hosts that the installer uses: those it `tried`, and where it fetches a wheel.
    async fn build_network(&self, tried: &Chore) -> Result<Network> {
        let any_wheel = [Requirement::parse(Manager::Pip, "setuptools", None)?];
        let job = Job {
            manager: Manager::Pip,
            base: &Lock::default(),
            new: &any_wheel,
            may_build: false,
            is_trial: false,
        };
        let (_, fetched) = self.attempt(&job, open_network()?).await?;
        network(tried.network.hosts.iter().chain(&fetched.network.hosts).map(|used| {
            if used.host.contains(':') {
                format!("[{}]:{}", used.host, used.port)
            } else {
                format!("{}:{}", used.host, used.port)
            }
        }))
    }

    async fn attempt(&self, job: &Job<'_>, network: Network) -> Result<(Staging, Chore)> {
        let (core, manager) = (self.core, self.manager);
        let (settings, runtimes) = (core.settings(), core.runtimes(None).await);
        let mut policy = roomy_policy();
        policy.network = network;
        let mut blueprint = core.bare_blueprint(self.caller, &policy, &runtimes);
        core.add_network(&mut blueprint, &policy).await?;
        // A mirror on the host's loopback is outside too.
        blueprint.plan.relay = "127.0.0.0/8".parse().ok();
        super::view::hide_in_system(&mut blueprint.plan.tree, &settings.private_in_system);
        job.prepare(self.runtime, &mut blueprint.command);

        let tree = &mut blueprint.plan.tree;
        let shown = |path: &std::path::Path| {
            let real = path
                .canonicalize()
                .and_then(|real| Ok((real.metadata()?, real)))
                .cannot(|| format!("open {}", path.display()));
            real.map(|(file, real)| Entry::bind(real, Access::Read, Owner::of(&file)))
        };
        for (name, value) in settings.config.packages.mirrors(&manager.to_string()) {
            for folder in value.split([',', '|']).filter_map(|url| url.strip_prefix("file://")) {
                tree.insert(folder.trim_end_matches('/').into(), shown(folder.as_ref())?);
            }
            blueprint.command.env.insert(name, value);
        }
        match manager {
            Manager::Pip => core.uv().await.runtime?.show(&["uv"], tree),
            Manager::Go => {
                core.build_go_cache().await?;
                tree.extend(
                    core.go_cache
                        .built(self.runtime)
                        .map(|cache| (GO_CACHE.into(), Entry::bind(cache, Access::Discard, Owner::System))),
                );
            }
            Manager::Npm => {}
        }

        let staging = self.stage(job).await.cannot(|| "make a folder in the cache")?;
        tree.insert(manager.place().into(), Entry::bind(&staging.folder, Access::Write, Owner::Payload));
        if let Some(base) = &staging.base {
            tree.insert(packages::BASE.into(), Entry::bind(&base.folder, Access::Read, Owner::System));
        }
        let timeout = if job.is_trial { trial::timeout() } else { settings.config.packages.timeout };
        let chore = core.run_chore(&blueprint, &staging.folder, timeout).await?;
        Ok((staging, chore))
    }

    async fn stage(&self, job: &Job<'_>) -> std::io::Result<Staging> {
        // uv keeps what is there already, and so its versions.
        let extends = self.manager == Manager::Pip && !job.new.is_empty();
        let seed = self.get(&Arc::new(job.base.clone())).filter(|_| extends);
        let (cache, folders, inputs, owner) =
            (self.core.packages.clone(), self.manager.folders(self.runtime), job.inputs(), self.core.host_id);
        blocking(move || {
            let mut staging = cache.stage(&folders)?;
            seed.map_or(Ok(()), |seed| staging.extend(seed))?;
            for (path, content) in inputs.iter().map(|(name, content)| (staging.folder.join(name), content)) {
                std::fs::write(&path, content)
                    .and_then(|()| std::os::unix::fs::chown(&path, owner, owner))?;
            }
            Ok(staging)
        })
        .await
    }
}

/// For an installer that runs no package's code. Registries and mirrors may be anywhere.
fn open_network() -> Result<Network> {
    network(["*:*".into()])
}

fn network(allow: impl IntoIterator<Item = String>) -> Result<Network> {
    let table = serde_json::json!({ "allow": Vec::from_iter(allow), "allow_private": ["0.0.0.0/0", "::/0"] });
    serde_json::from_value(table).cannot(|| "set up the installer's network")
}

pub fn list(requirements: &[Requirement]) -> String {
    requirements.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
