//! A session's packages. It sees folders of its own, which get links to each new environment's files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::engine::spec::Spec;
use crate::error::{Context, Result};
use crate::languages::{BuildCache, Manager, Runtimes, Toolchain, toolchain_of};
use crate::packages::{Cache, Environment, Locks, Staging};
use crate::policy::WorkspaceMode;
use crate::sandbox::{Access, Owner};

pub struct SessionPackages {
    staging: Arc<Staging>,
    /// Those that have a folder.
    managers: Vec<Manager>,
    /// Toolchains whose build cache had not been made when the session began.
    late_caches: HashSet<&'static str>,
    linked: Arc<tokio::sync::Mutex<Linked>>,
    /// What has been installed, where there is no workspace to record it.
    transient: Mutex<Locks>,
}

#[derive(Default)]
struct Linked {
    /// Held, so that the cache keeps them for the next call.
    environments: HashMap<&'static str, Arc<Environment>>,
    caches: HashSet<&'static str>,
}

fn cache_folder(toolchain: &dyn Toolchain) -> String {
    format!("{}-cache", toolchain.name())
}

impl SessionPackages {
    pub fn new(
        cache: &Cache,
        grant: &Grant,
        runtimes: &Runtimes,
        lacks_build_cache: impl Fn(&'static dyn Toolchain) -> bool,
    ) -> Result<Self> {
        let policy = &grant.policy;
        let may_have_packages = policy.packages.install
            || !policy.packages.preload.is_empty()
            || policy.filesystem.workspace == WorkspaceMode::Persistent;
        let mut managers = Vec::new();
        let mut late_caches = HashSet::new();
        let mut folders = Vec::new();
        for (toolchain, runtime) in runtimes.available() {
            if let Some(manager) = toolchain.package_manager().filter(|_| may_have_packages) {
                managers.push(manager);
                folders.push(manager.to_string());
                folders.extend(manager.folders(runtime).iter().map(|name| format!("{manager}/{name}")));
            }
            if lacks_build_cache(toolchain) {
                late_caches.insert(toolchain.name());
                folders.push(cache_folder(toolchain));
            }
        }
        let staging = Arc::new(cache.stage(&folders).cannot(|| "make the session's folder")?);
        Ok(Self { staging, managers, late_caches, linked: Arc::default(), transient: Mutex::default() })
    }

    /// Gives a new call what earlier ones have installed, or keeps what this one has.
    pub fn share_transient(&self, grant: &mut Grant) {
        let mut kept = self.transient.lock();
        if grant.transient.is_empty() {
            grant.transient.clone_from(&kept);
        } else {
            kept.clone_from(&grant.transient);
        }
    }

    /// The host folder that has all of its own.
    pub fn top(&self) -> &Path {
        &self.staging.folder
    }

    pub(super) async fn link_all(
        &self,
        environments: &[(Manager, Arc<Environment>)],
        used: Option<Manager>,
    ) -> Result<()> {
        for (manager, environment) in environments.iter().filter(|(it, _)| self.managers.contains(it)) {
            // That of a manager which this call does not use may lack the preloads.
            self.link(*manager, environment.clone(), used.is_none_or(|used| used == *manager)).await?;
        }
        Ok(())
    }

    /// Shows the session's folders in place of the environments.
    pub(super) fn show(&self, spec: &mut Spec, runtimes: &Runtimes) {
        for &manager in &self.managers {
            if let Ok(runtime) = runtimes.get(toolchain_of(manager)) {
                spec.show_packages(manager, &self.folder(manager.name()), true, runtime);
            }
        }
    }

    /// Gives the session this environment. One that it has already stays, unless this `replaces` it.
    pub(super) async fn link(
        &self,
        manager: Manager,
        environment: Arc<Environment>,
        replaces: bool,
    ) -> Result<()> {
        let mut linked = self.linked.clone().lock_owned().await;
        let earlier = linked.environments.get(manager.name());
        if earlier.is_some_and(|earlier| *earlier == environment || !replaces) {
            return Ok(());
        }
        let staging = self.staging.clone();
        // The lock goes with the work, which a cancelled call does not stop.
        let link = move || {
            linked.environments.remove(manager.name());
            staging.mirror(manager.name(), &environment.folder)?;
            linked.environments.insert(manager.name(), environment);
            std::io::Result::Ok(())
        };
        blocking(link).await.cannot(|| "link the session's packages")
    }

    fn late_cache(&self, toolchain: &dyn Toolchain) -> Option<&'static dyn BuildCache> {
        toolchain.build_cache().filter(|_| self.late_caches.contains(toolchain.name()))
    }

    /// Shows a folder in place of a build cache that was missing.
    pub fn show_build_cache(&self, spec: &mut Spec, toolchain: &dyn Toolchain) {
        if let Some(cache) = self.late_cache(toolchain) {
            spec.bind(cache.place(), self.folder(&cache_folder(toolchain)), Access::Read, Owner::System);
        }
    }

    /// Fills that folder, now that the cache is `built`.
    pub async fn link_build_cache(&self, toolchain: &'static dyn Toolchain, built: &Path) -> Result<()> {
        let Some(cache) = self.late_cache(toolchain) else { return Ok(()) };
        let name = cache_folder(toolchain);
        let built = built.to_owned();
        let mut linked = self.linked.clone().lock_owned().await;
        if !linked.caches.contains(toolchain.name()) {
            let staging = self.staging.clone();
            let link = move || staging.mirror(&name, &built).map(|()| linked.caches.insert(toolchain.name()));
            blocking(link).await.cannot(|| format!("link {}", cache.title()))?;
        }
        Ok(())
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.top().join(name)
    }
}
