//! What a spec is made from, as a call finds it.

use std::path::PathBuf;
use std::sync::Arc;

use crate::egress::Relay;
use crate::engine::admission::Grant;
use crate::engine::installs::{RunPackages, SessionPackages};
use crate::languages::{Runner, Runtimes, Tree};
use crate::policy::network::Network;
use crate::store::Lease;

pub struct SpecInputs<'a> {
    pub grant: &'a Grant,
    pub runner: Option<Runner>,
    pub session: Option<&'a SessionPackages>,
    pub runtimes: Arc<Runtimes>,
    pub network: Option<(Arc<Network>, Relay)>,
    /// For each available runtime, the folder of its build cache if that has been made.
    pub build_caches: Vec<Option<PathBuf>>,
    /// The toolchains of the languages that are defined by data.
    pub toolchain_folders: Tree,
    pub workspace: Option<Lease>,
    pub packages: RunPackages,
    pub startup_cache: Option<Arc<Tree>>,
}

impl SpecInputs<'_> {
    /// Whether they are all that the spec depends on. Other specs also take a fresh look at the host's files, at
    /// upstream servers or at a draft.
    pub fn are_complete(&self) -> bool {
        let Grant { settings, policy, draft, .. } = self.grant;
        let hides = !policy.filesystem.hide.is_empty() || !settings.private_in_system.is_empty();
        !hides
            && !policy.needs_views()
            && policy.home.is_none()
            && draft.is_none()
            && settings.servers.list.is_empty()
    }
}
