//! Gives an environment: from the cache if it is there, or else from an installer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;

use super::background::Background;
use super::damage::Repairs;
use super::installer::{InstallTarget, Installer};
use crate::blocking::blocking;
use crate::error::{Context, Error, Result};
use crate::languages::Requirement;
use crate::packages::{self, Cache, Damage, Environment, Lock};
use crate::store::take_turn;

/// Answers kept in memory, which spares a call with preloaded packages the disk.
const MAX_REMEMBERED: usize = 256;

/// How long a failure stands for calls that may not need the packages at all.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Environments {
    pub installer: Installer,
    repairs: Arc<Repairs>,
    /// The lock that each request came to.
    answers: Mutex<LruCache<String, Arc<Lock>>>,
    failures: Mutex<HashMap<String, (Instant, Error)>>,
    /// Installs of what a run should have had already.
    restores: Background<Result<Arc<Environment>>>,
}

/// What to do about an install that has just failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    Now,
    Later,
}

/// The names under which a request's answer is kept.
struct Keys {
    shared: String,
    /// For what packages' own code built, which is never given to another caller.
    private: String,
}

impl Keys {
    fn new(
        InstallTarget { grant, manager, runtime, .. }: InstallTarget,
        base: &Lock,
        new: &[Requirement],
    ) -> Self {
        let mirrors = manager.mirrors(&grant.config().packages);
        let key = |caller: Option<&str>| {
            format!(
                "{manager}-{}",
                packages::hash(&(runtime.fingerprint(), base.digest(), new, &mirrors, caller))
            )
        };
        Self { shared: key(None), private: key(Some(&grant.caller)) }
    }
}

impl Environments {
    pub fn new(installer: Installer, repairs: Arc<Repairs>) -> Self {
        Self {
            installer,
            repairs,
            answers: Mutex::new(LruCache::new(MAX_REMEMBERED)),
            failures: Mutex::default(),
            restores: Background::default(),
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.installer.cache
    }

    pub fn cached(&self, target: InstallTarget, lock: &Arc<Lock>) -> Option<Environment> {
        self.cache().get(target.manager, target.runtime, lock)
    }

    /// Like [`Self::get`], but an install goes on if this call is cancelled.
    pub async fn get_for_run(
        self: &Arc<Self>,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        new: &[Requirement],
        retry: Retry,
    ) -> Result<Arc<Environment>> {
        if let Some(environment) = self.known(target, base, new, retry).await? {
            return Ok(Arc::new(environment));
        }
        let key = Keys::new(target, base, new).private;
        let own = self.clone();
        let manager = target.manager;
        let runtime = target.runtime.clone();
        let base = base.clone();
        let new = new.to_vec();
        let install = async move |grant| {
            let target = InstallTarget::new(&grant, manager, &runtime);
            own.get(target, &base, &new, retry).await.map(Arc::new)
        };
        self.restores.run(key, &self.installer, target.grant, install).await?
    }

    /// The environment of `base` with `new` added. With nothing new, that of `base` exactly.
    pub async fn get(
        &self,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        new: &[Requirement],
        retry: Retry,
    ) -> Result<Environment> {
        if let Some(environment) = self.known(target, base, new, retry).await? {
            return Ok(environment);
        }
        let keys = Keys::new(target, base, new);
        let wanted = Requirement::list(if new.is_empty() { &base.requested } else { new });
        target.grant.progress.say(format!("installing {wanted}"));
        let _turn =
            take_turn(&self.cache().turnstile(&keys.shared)).await.cannot(|| format!("install {wanted}"))?;
        if let Some(environment) = self.known(target, base, new, retry).await? {
            return Ok(environment);
        }
        self.install(target, base, new, &keys).await.map_err(|error| {
            let error = Error { message: format!("cannot install {wanted}: {}", error.message), ..error };
            let mut failures = self.failures.lock();
            failures.retain(|_, (when, _)| when.elapsed() < RETRY_AFTER);
            failures.insert(keys.private, (Instant::now(), error.clone()));
            error
        })
    }

    /// The environment if it is in the cache, or the error if its install has just failed.
    async fn known(
        &self,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        new: &[Requirement],
        retry: Retry,
    ) -> Result<Option<Environment>> {
        if new.is_empty()
            && let Some(environment) = self.cached(target, base)
        {
            return Ok(Some(environment));
        }
        if target.upgrades {
            return Ok(None);
        }
        let keys = Keys::new(target, base, new);
        for key in [&keys.shared, &keys.private] {
            match self.answer(target, key) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(damage) => self.repairs.repair_cache(target.grant, damage).await?,
            }
        }
        match self.failures.lock().get(&keys.private) {
            Some((when, error)) if retry == Retry::Later && when.elapsed() < RETRY_AFTER => {
                Err(error.clone())
            }
            _ => Ok(None),
        }
    }

    fn answer(&self, target: InstallTarget, request: &str) -> Result<Option<Environment>, Damage> {
        let mut answers = self.answers.lock();
        if let Some(environment) = answers.get(request).and_then(|lock| self.cached(target, lock)) {
            return Ok(Some(environment));
        }
        let Some(lock) = self.cache().answer(request)? else { return Ok(None) };
        answers.insert(request.into(), lock.clone());
        Ok(self.cached(target, &lock))
    }

    /// Looks at every file of the environment of `lock`, and sets it aside if it is damaged.
    pub async fn check(&self, target: InstallTarget<'_>, lock: &Arc<Lock>) -> Result<()> {
        let cache = self.cache().clone();
        let manager = target.manager;
        let runtime = target.runtime.clone();
        let lock = lock.clone();
        match blocking(move || cache.damage(manager, &runtime, &lock)).await {
            Some(damage) => self.repairs.repair_cache(target.grant, damage).await,
            None => Ok(()),
        }
    }

    async fn install(
        &self,
        target: InstallTarget<'_>,
        base: &Arc<Lock>,
        new: &[Requirement],
        keys: &Keys,
    ) -> Result<Environment> {
        let InstallTarget { grant, manager, runtime, upgrades } = target;
        let action = || "add it to the cache";
        let (staging, was_built) = self.installer.install(target, base, new).await?;
        let built_for = was_built.then(|| grant.caller.clone()).or(base.built_for.clone());
        let staging = Arc::new(staging);
        // Under the old lock's name, a build's output would reach those who trust that no code made it.
        let lock = if new.is_empty() && base.built_for == built_for {
            base.clone()
        } else {
            let staging = staging.clone();
            let asked = base.extended(new, built_for);
            Arc::new(blocking(move || staging.read_lock(manager, asked)).await.cannot(action)?)
        };
        // A damaged copy would keep its place.
        self.check(target, &lock).await?;

        let key = if lock.built_for.is_some() { &keys.private } else { &keys.shared }.clone();
        let preloads = packages::preloads(&grant.policy)?;
        let is_preload = base.requested.is_empty() && new.iter().all(|wanted| preloads.contains(wanted));
        let user = (!is_preload).then(|| grant.caller.clone());
        let cache = self.cache().clone();
        let runtime = runtime.clone();
        let published = blocking(move || {
            let environment = cache.publish(&staging, manager, &runtime, &lock)?;
            if !upgrades {
                cache.remember(&key, &lock)?;
            }
            if let Some(user) = user {
                cache.add_user(&environment, &user)?;
            }
            std::io::Result::Ok(environment)
        });
        let environment = published.await.cannot(action)?;
        self.tidy_later(self.cached(target, &environment.lock), grant.config().packages.cache_size.0);
        Ok(environment)
    }

    fn tidy_later(&self, new: Option<Environment>, max_bytes: u64) {
        let cache = self.cache().clone();
        self.installer.host.tasks.spawn(blocking(move || {
            if let Err(error) = new.map_or(Ok(()), |new| new.sync()).and_then(|()| cache.trim(max_bytes)) {
                tracing::warn!(%error, "cannot tidy the package cache");
            }
        }));
    }
}
