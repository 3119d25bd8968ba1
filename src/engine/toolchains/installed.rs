//! Keeps the list of installed runtimes current, so that adding one needs no restart.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::blocking::blocking;
use crate::config::RuntimePaths;
use crate::error::{Error, ErrorKind, Result};
use crate::images::ImageStore;
use crate::languages::{Finder, Manager, Probed, Runtimes, Toolchain, toolchain_of};
use crate::policy::{ImageName, Policy};
use crate::store::Store;

pub struct Installed {
    store: Store,
    current: RwLock<Discovered>,
    image_store: ImageStore,
    /// Those of each image that a call has used.
    images: Mutex<HashMap<ImageName, Arc<Runtimes>>>,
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
        Ok(Self {
            current: RwLock::new(Discovered::find(configured, store, false)?),
            store: store.clone(),
            image_store: ImageStore::new(store),
            images: Mutex::default(),
        })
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

    /// As [`Self::runtimes`], but those of the policy's image if it has one.
    pub async fn for_policy(&self, policy: &Policy, needed: Option<&dyn Toolchain>) -> Result<Arc<Runtimes>> {
        let Some(name) = policy.image.clone() else {
            if policy.filesystem.root.is_read_only() {
                return Ok(self.runtimes(needed).await);
            }
            return Err(Error::new(format!("policy `{}` has a writable root, but no image", policy.name))
                .hint("set `image` in it; the host's own system is never writable")
                .or_kind(ErrorKind::Config));
        };
        let host = self.runtimes(None).await;
        if let Some(known) = self.known_image(&name).filter(|known| Arc::ptr_eq(known.of_host(), &host)) {
            return Ok(known);
        }
        let store = self.image_store.clone();
        let wanted = name.clone();
        let found = Arc::new(blocking(move || Runtimes::of_image(store.open(&wanted)?, host)).await?);
        self.images.lock().insert(name, found.clone());
        Ok(found)
    }

    /// As [`Self::known`], but those of the policy's image if it has one that can be read.
    pub fn known_for(&self, policy: Option<&Policy>) -> Arc<Runtimes> {
        let read =
            |name| Runtimes::of_image(self.image_store.open(name).ok()?, self.known()).ok().map(Arc::new);
        let name = policy.and_then(|policy| policy.image.as_ref());
        name.and_then(|name| self.known_image(name).or_else(|| read(name))).unwrap_or_else(|| self.known())
    }

    /// Another engine may have replaced or removed it.
    fn known_image(&self, name: &ImageName) -> Option<Arc<Runtimes>> {
        let known = self.images.lock().get(name).cloned()?;
        if self.image_store.id_of(name).is_ok_and(|id| known.image.iter().all(|it| it.stored.id() == id)) {
            return Some(known);
        }
        self.images.lock().remove(name);
        None
    }

    /// Lets go of the images that have lost their names. Returns whether there was one.
    pub fn forget_stale_images(&self) -> bool {
        let names: Vec<ImageName> = self.images.lock().keys().cloned().collect();
        names.iter().filter(|name| self.known_image(name).is_none()).count() > 0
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
