//! The specs that are in use, by their inputs. Making one again, and comparing it, takes a tenth of a short call.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use hashlink::LruCache;
use parking_lot::Mutex;

use super::inputs::SpecInputs;
use crate::engine::admission::Settings;
use crate::engine::spec::Spec;
use crate::languages::{Runner, Runtimes, Tree};
use crate::policy::Policy;

const MAX_SPECS: usize = 256;

/// It holds none of them, since a spec keeps its packages and its image from being removed.
pub struct RecentSpecs(Mutex<LruCache<SpecKey, Weak<Spec>>>);

/// All of the inputs but the packages, which the spec itself has.
#[derive(PartialEq)]
struct SpecKey {
    settings: ByAddress<Settings>,
    caller: String,
    policy: SharedPolicy,
    runner: Option<Runner>,
    session: Option<PathBuf>,
    runtimes: ByAddress<Runtimes>,
    ca_bundle: Option<ByAddress<[u8]>>,
    build_caches: Vec<Option<PathBuf>>,
    toolchain_folders: Tree,
    workspace: Option<(PathBuf, (u64, u64))>,
    startup_cache: Option<ByAddress<Tree>>,
}

impl Eq for SpecKey {}

impl Hash for SpecKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let workspace = self.workspace.as_ref().map(|(_, identity)| identity);
        (&self.caller, workspace, &self.session).hash(state);
    }
}

/// Equal only for the same allocation.
struct ByAddress<T: ?Sized>(Weak<T>);

impl<T: ?Sized> ByAddress<T> {
    fn of(value: &Arc<T>) -> Self {
        Self(Arc::downgrade(value))
    }
}

impl<T: ?Sized> PartialEq for ByAddress<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

/// Most calls share one, but a quota gives each call a copy.
struct SharedPolicy(Arc<Policy>);

impl PartialEq for SharedPolicy {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl SpecKey {
    fn new(inputs: &SpecInputs) -> Self {
        // With no `..`, a new input cannot be forgotten here.
        let SpecInputs {
            grant,
            runner,
            session,
            runtimes,
            network,
            build_caches,
            toolchain_folders,
            workspace,
            packages: _,
            startup_cache,
        } = inputs;
        Self {
            settings: ByAddress::of(&grant.settings),
            caller: grant.caller.clone(),
            policy: SharedPolicy(grant.policy.clone()),
            runner: *runner,
            session: session.map(|packages| packages.top().into()),
            runtimes: ByAddress::of(runtimes),
            ca_bundle: network.as_ref().map(|(_, relay)| ByAddress::of(&relay.ca_bundle())),
            build_caches: build_caches.clone(),
            toolchain_folders: toolchain_folders.clone(),
            workspace: workspace.as_ref().map(|it| (it.files().into(), it.identity)),
            startup_cache: startup_cache.as_ref().map(ByAddress::of),
        }
    }
}

impl Default for RecentSpecs {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_SPECS)))
    }
}

impl RecentSpecs {
    pub(super) fn find(&self, inputs: &SpecInputs) -> Option<Arc<Spec>> {
        let key = is_reusable(inputs).then(|| SpecKey::new(inputs))?;
        let spec = self.0.lock().get(&key)?.upgrade()?;
        let packages = &inputs.packages;
        (spec.environments == packages.environments && spec.lacking == packages.lacking()).then_some(spec)
    }

    pub(super) fn keep(&self, inputs: &SpecInputs, spec: &Arc<Spec>) {
        if is_reusable(inputs) {
            self.0.lock().insert(SpecKey::new(inputs), Arc::downgrade(spec));
        }
    }
}

/// A call that may not park has variables of its own, which may be secret and must not outlast it.
fn is_reusable(inputs: &SpecInputs) -> bool {
    inputs.grant.may_park && inputs.are_complete()
}
