//! What `doctor`, `setup` and `cache clear` ask about packages.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use super::admission::{Caller, Grant};
use super::facade::Engine;
use super::installs::try_install;
use crate::blocking::blocking;
use crate::error::{Context, Error, Result};
use crate::languages::{Requirement, manager_named, managers};
use crate::protocol::InstallTrial;

impl Engine {
    /// Installs each manager's sample package, if a policy of this caller's ever installs.
    pub(crate) async fn try_installs(&self, caller: &Caller) -> BTreeMap<String, Result<InstallTrial>> {
        let installs =
            |grant: &Grant| grant.policy.packages.install || !grant.policy.packages.preload.is_empty();
        let grant = Grant::all(&self.settings(), caller).into_iter().find(installs);
        let mut trials = Vec::new();
        for manager in managers() {
            let Some(sample) = manager.sample() else { continue };
            let sample = Requirement::parse(manager, sample, None).expect("a plain name");
            let grant = grant.as_ref();
            trials.push(async move {
                let trial = match grant {
                    Some(grant) => try_install(self.parts.planner.installs.installer(), grant, sample).await,
                    None => Ok(InstallTrial::Untried("no policy installs packages".into())),
                };
                (manager.name().to_owned(), trial)
            });
        }
        join_all(trials).await.into_iter().collect()
    }

    /// Checks the records of this caller's workspaces; for an admin, everyone's and the whole cache.
    pub(crate) async fn set_damaged_packages_aside(&self, caller: &Caller) -> Result<()> {
        let installs = &self.parts.planner.installs;
        if !self.is_admin(caller) {
            return installs.check_records(&caller.name).await;
        }
        for owner in self.parts.store.callers() {
            installs.check_records(&owner).await?;
        }
        let finder = self.parts.planner.installed.finder();
        if blocking(move || finder.repair_guest_files()).await? {
            self.parts.planner.startup_caches.forget().await;
            self.parts.pool.clear();
        }
        installs.check_cache().await
    }

    /// Empties the package cache, or one manager's part. Returns how many environments went, and how many are in use.
    pub(crate) async fn clear_cache(&self, caller: &Caller, only: Option<&str>) -> Result<(usize, usize)> {
        if !self.is_admin(caller) {
            return Err(Error::new("the cache is shared, so only an admin may clear it"));
        }
        let find = |name| manager_named(name).ok_or_else(|| format!("unknown package manager `{name}`"));
        let only = only.map(find).transpose()?;
        self.parts.pool.clear();
        let cache = self.parts.planner.installs.cache().clone();
        blocking(move || cache.clear(only)).await.cannot(|| "clear the package cache")
    }
}
