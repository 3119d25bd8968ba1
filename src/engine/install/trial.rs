//! What `doctor` and `setup` ask of an engine: its programs, and whether it can install a package.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;

use super::{Installing, open_network};
use crate::engine::provision::permit;
use crate::engine::settings::{Caller, Grant};
use crate::engine::{Core, Engine, Terms, Verdict, blocking};
use crate::error::{Context, Error, Result};
use crate::packages::{Job, Lock, Manager, Requirement, Trial};
use crate::policy::Span;
use crate::runtime::{Inventory, Kind, Probed};

/// Small packages with no dependencies.
const SAMPLES: [(Manager, &str); 2] = [(Manager::Pip, "six"), (Manager::Npm, "ms")];

pub(super) fn timeout() -> Span {
    Span::seconds(15)
}

impl Core {
    pub async fn uv(&self) -> Probed {
        let (finder, runtimes) = (self.finder(), self.runtimes(None).await);
        blocking(move || finder.find_uv(runtimes.get(Kind::Python).ok())).await
    }

    /// Runs the installer as for a call, but past the cache, and keeps nothing.
    async fn try_install(
        self: &Arc<Self>,
        caller: &Caller,
        grant: &Grant,
        sample: Requirement,
    ) -> Result<Trial> {
        if let Err(refusal) = permit(&self.settings().config.packages, &sample, true) {
            return Ok(Trial::Untried(refusal.message));
        }
        let manager = sample.manager;
        let runtimes = self.runtimes(None).await;
        let Ok(runtime) = runtimes.get(manager.runtime()) else {
            return Ok(Trial::Untried(format!("it needs {}", manager.runtime())));
        };
        if manager == Manager::Pip && self.uv().await.runtime.is_err() {
            return Ok(Trial::Untried("it needs uv".into()));
        }

        let _place = self.attempts.places.take(caller, &grant.progress).await;
        let installing = Installing { core: self, caller, grant, manager, runtime, insists: true };
        let (base, new) = (Lock::default(), [sample]);
        let job = Job { manager, base: &base, new: &new, may_build: false, is_trial: true };
        let (staging, chore) = installing.attempt(&job, open_network()?).await?;
        if chore.failure.is_none() {
            let lock = blocking(move || staging.read_lock(manager, Lock::default())).await;
            return Ok(Trial::Installed(super::list(&lock.cannot(|| "read what was installed")?.installed)));
        }
        if let Some(failed) = chore.network.failed.first() {
            return Ok(Trial::Unreachable(format!("{}: {}", failed.target, failed.cause)));
        }
        if chore.verdict == Verdict::Timeout {
            return Ok(Trial::Unreachable(format!("there was no answer within {}", timeout())));
        }
        Err(Error::new(format!("cannot install {}: {}", new[0], installing.explain(&chore))))
    }
}

impl Engine {
    pub(crate) async fn inventory(&self) -> Inventory {
        let (runtimes, uv) = (self.core.runtimes(None).await, self.core.uv().await);
        let mut probed: Vec<_> =
            Kind::ALL.iter().map(|kind| (kind.to_string(), runtimes.probed(*kind))).collect();
        probed.push(("uv".into(), &uv));
        Inventory {
            too_old: probed
                .into_iter()
                .filter_map(|(name, probed)| Some((name, probed.too_old.clone()?)))
                .collect(),
            go_is_built: runtimes.get(Kind::Go).is_ok_and(|go| self.core.go_cache.built(go).is_some()),
            uv: uv.runtime,
        }
    }

    /// Installs a sample package with pip and with npm, if a policy of this caller's ever installs.
    pub(crate) async fn try_installs(&self, caller: &Caller) -> BTreeMap<Manager, Result<Trial>> {
        let settings = self.core.settings();
        let grant_for = |name: &str| {
            settings.grant(caller, &Terms { policy: Some(name.into()), ..Terms::default() }).ok()
        };
        let mut grants = settings.allowed(caller).into_iter().filter_map(grant_for);
        let grant =
            grants.find(|grant| grant.policy.packages.install || !grant.policy.packages.preload.is_empty());
        let trials = SAMPLES.map(async |(manager, name)| {
            let sample = Requirement::parse(manager, name, None).expect("a plain name");
            let trial = match &grant {
                Some(grant) => self.core.try_install(caller, grant, sample).await,
                None => Ok(Trial::Untried("no policy installs packages".into())),
            };
            (manager, trial)
        });
        join_all(trials).await.into_iter().collect()
    }
}
