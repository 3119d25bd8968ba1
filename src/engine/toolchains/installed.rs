//! Keeps the list of installed runtimes current, so that adding one needs no restart.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::blocking::blocking;
use crate::config::RuntimePaths;
use crate::error::Result;
use crate::languages::{Finder, Manager, Probed, Runtimes, Toolchain, toolchain_of};
use crate::store::Store;

pub struct Installed {
    store: Store,
    current: RwLock<Discovered>,
}

struct Discovered {
    finder: Arc<Finder>,
    runtimes: Arc<Runtimes>,
}

impl Discovered {
    /// Blocks.
    fn find(configured: RuntimePaths, store: &Store, afresh: bool) -> Result<Self> {
        let finder = Finder::new(configured, store)?;
        Ok(Self { runtimes: Arc::new(finder.find(afresh)), finder: Arc::new(finder) })
    }
}

impl Installed {
    /// Blocks.
    pub fn new(configured: RuntimePaths, store: &Store) -> Result<Self> {
        Ok(Self { current: RwLock::new(Discovered::find(configured, store, false)?), store: store.clone() })
    }

    pub async fn reload(&self, configured: RuntimePaths) -> Result<()> {
        let store = self.store.clone();
        let found = blocking(move || Discovered::find(configured, &store, true)).await?;
        *self.current.write() = found;
        Ok(())
    }

    pub fn finder(&self) -> Arc<Finder> {
        self.current.read().finder.clone()
    }

    /// As they were last found.
    pub fn known(&self) -> Arc<Runtimes> {
        self.current.read().runtimes.clone()
    }

    /// Looks again if a runtime has changed, or if the one that is `needed` was missing.
    pub async fn runtimes(&self, needed: Option<&dyn Toolchain>) -> Arc<Runtimes> {
        let known = self.known();
        if known.is_current() && needed.is_none_or(|toolchain| known.get(toolchain).is_ok()) {
            return known;
        }
        let finder = self.finder();
        let found = Arc::new(blocking(move || finder.find(false)).await);
        self.current.write().runtimes = found.clone();
        found
    }

    /// The name of the manager's own installer and what was found of it, if it has one.
    pub async fn installer(&self, manager: Manager) -> Option<(&'static str, Probed)> {
        let installer = manager.installer()?;
        let finder = self.finder();
        let runtimes = self.runtimes(None).await;
        let find = move || finder.find_installer(installer, runtimes.get(toolchain_of(manager)).ok());
        Some((installer.name(), blocking(find).await))
    }

    /// A start goes by earlier probes, which miss what leaves the binaries alone, such as a shim's new target.
    pub async fn probe_again(&self) {
        let finder = self.finder();
        let asked = finder.clone();
        let found = blocking(move || asked.find(true)).await;
        let mut current = self.current.write();
        // A reload may have done better meanwhile, and a probe also fails for want of descriptors.
        let is_whole = current.runtimes.available().all(|(toolchain, _)| found.get(toolchain).is_ok());
        if Arc::ptr_eq(&current.finder, &finder) && is_whole {
            current.runtimes = Arc::new(found);
        }
    }
}
