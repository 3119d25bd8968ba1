//! What an engine tells a caller about itself and about that caller's runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::admission::{Caller, Grant, HttpHooks};
use super::facade::Engine;
use crate::error::Result;
use crate::languages::{Runtime, TOOLCHAINS, Toolchain, managers};
use crate::policy::Policy;
use crate::protocol::{Inventory, RuntimeStatus, Status, Terms, label};
use crate::store::{History, Record, Store, Tokens, Workspaces};

/// What a caller's code can count on, for the tools' descriptions.
pub struct Offer {
    /// The default first.
    pub policies: Vec<Arc<Policy>>,
    /// By the toolchain's name.
    pub versions: BTreeMap<&'static str, String>,
    /// The languages that are defined by data, and are installed.
    pub languages: Vec<String>,
    /// The upstream servers that those policies reach.
    pub servers: Vec<String>,
}

impl Offer {
    pub fn has(&self, toolchain: &dyn Toolchain) -> bool {
        toolchain.discovery().is_none() || self.versions.contains_key(toolchain.name())
    }
}

fn describe(found: Result<&Runtime>) -> RuntimeStatus {
    match found {
        Ok(runtime) => RuntimeStatus::Found {
            version: runtime.version.clone(),
            path: runtime.program.display().to_string(),
        },
        Err(error) => RuntimeStatus::Missing { error: error.message, hint: error.hint },
    }
}

impl Engine {
    pub(crate) async fn status(&self, caller: &Caller) -> Status {
        let parts = &self.parts;
        let installed = &parts.planner.installed;
        let mut runtimes = indexmap::IndexMap::new();
        for toolchain in TOOLCHAINS.into_iter().filter(|toolchain| toolchain.discovery().is_some()) {
            let found = installed.runtimes(Some(toolchain)).await;
            runtimes.insert(toolchain.name().into(), describe(found.get(toolchain)));
        }
        let mut has_installers = true;
        for manager in managers() {
            has_installers &=
                installed.installer(manager).await.is_none_or(|(_, found)| found.runtime.is_ok());
        }
        let settings = self.settings();
        let only = settings.restricted_to(caller);
        let capacity = parts.admission.queue.capacity();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            caller: caller.name.clone(),
            limit_mode: parts.planner.host.machine.metering,
            landlock_abi: crate::sys::process::landlock_abi().ok(),
            policies: settings.allowed(caller).into_iter().map(String::from).collect(),
            runtimes,
            has_installers,
            install_dir: parts.store.runtimes(),
            max_concurrent: capacity.slots,
            memory_budget_bytes: capacity.memory,
            running: parts.admission.running(only),
            queued: parts.admission.queue.waiting(only),
            parked: parts.pool.count(only),
            sessions: parts.sessions.names(only),
            session_memory_bytes: parts.sessions.memory(only),
            http: self.http().map(|http| http.url.clone()),
        }
    }

    pub(crate) async fn inventory(&self) -> Inventory {
        let planner = &self.parts.planner;
        let runtimes = planner.installed.runtimes(None).await;
        let mut inventory = Inventory::default();
        for (toolchain, probed) in runtimes.all() {
            inventory
                .too_old
                .extend(probed.too_old.clone().map(|program| (toolchain.name().into(), program)));
            let is_built =
                probed.runtime.as_ref().is_ok_and(|it| planner.build_caches.built(toolchain, it).is_some());
            if toolchain.build_cache().is_some() && !is_built {
                inventory.unbuilt.push(toolchain.name().into());
            }
        }
        for manager in managers() {
            let Some((name, probed)) = planner.installed.installer(manager).await else { continue };
            inventory.too_old.extend(probed.too_old.map(|program| (name.into(), program)));
            inventory.installers.insert(name.into(), describe(probed.runtime.as_ref().map_err(Clone::clone)));
        }
        for (name, found) in self.settings().definitions(&runtimes).survey() {
            inventory.languages.push((name.into(), found.map(|language| language.program)));
        }
        inventory
    }

    pub(crate) fn offer(&self, caller: &Caller) -> Offer {
        let settings = self.settings();
        let as_offered = |Grant { mut policy, timeout, .. }| {
            let limits = &mut Arc::make_mut(&mut policy).limits;
            limits.timeout = timeout;
            limits.max_timeout = caller.pinned.timeout.unwrap_or(limits.max_timeout);
            policy
        };
        let policies: Vec<_> = Grant::all(&settings, caller).into_iter().map(as_offered).collect();
        let servers = settings.servers.list.iter().map(|server| server.name.clone());
        let runtimes = self.parts.planner.installed.known_for(policies.first().map(Arc::as_ref));
        Offer {
            servers: servers
                .filter(|name| policies.iter().any(|policy| policy.tools.reaches(name)))
                .collect(),
            policies,
            languages: settings.definitions(&runtimes).installed().map(String::from).collect(),
            versions: runtimes
                .available()
                .map(|(toolchain, it)| (toolchain.name(), it.version.clone()))
                .collect(),
        }
    }

    /// The policy that these terms come to, if they are allowed.
    pub(crate) fn policy_for(&self, caller: &Caller, terms: &Terms) -> Result<Arc<Policy>> {
        Ok(self.parts.admission.grant(caller, terms)?.policy)
    }

    /// The newest `count` records that the caller may see.
    pub(crate) async fn history(&self, caller: &Caller, count: u32) -> Result<Vec<Record>> {
        let settings = self.settings();
        self.parts.admission.recorder.newest(&settings.config, settings.restricted_to(caller), count).await
    }

    pub(crate) async fn log_start(&self, socket: &std::path::Path) {
        let status = self.status(&Caller::myself()).await;
        for runtime in status.runtimes.values() {
            if let RuntimeStatus::Missing { error, hint } = runtime {
                tracing::warn!("{error}; {}", hint.as_deref().unwrap_or_default());
            }
        }
        tracing::info!(limits = label(status.limit_mode), "listening on {}", socket.display());
    }

    pub(crate) fn is_admin(&self, caller: &Caller) -> bool {
        self.settings().is_admin(caller)
    }

    pub(crate) fn offers(&self, caller: &Caller, tool: &str, needs_code_mode: bool) -> bool {
        self.settings().offers(caller, tool, needs_code_mode)
    }

    pub(crate) fn attach_http(&self, hooks: HttpHooks) {
        self.parts.admission.recorder.http.get_or_init(|| hooks);
    }

    pub(crate) fn http(&self) -> Option<&HttpHooks> {
        self.parts.admission.recorder.http.get()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.parts.store
    }

    pub(crate) fn history_store(&self) -> &History {
        &self.parts.admission.recorder.history
    }

    pub(crate) fn workspace_store(&self) -> &Workspaces {
        &self.parts.planner.leases.workspaces
    }

    pub(crate) fn tokens(&self) -> Tokens {
        Tokens::new(self.parts.store.root())
    }
}
