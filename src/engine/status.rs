//! What an engine tells a caller about itself and about that caller's runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::call::Running;
use super::settings::Caller;
use super::{Engine, blocking};
use crate::error::Result;
use crate::policy::Policy;
use crate::runtime::Kind;
use crate::sandbox::Metering;
use crate::store::{History, Record, Store, Tokens, Workspaces};

/// Counts and lists are the caller's own, unless it is an admin.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub caller: String,
    pub limit_mode: Metering,
    pub landlock_abi: Option<u32>,
    pub policies: Vec<String>,
    pub runtimes: BTreeMap<Kind, RuntimeStatus>,
    pub has_uv: bool,
    /// Where this engine looks for what `setup` installs.
    pub install_dir: std::path::PathBuf,
    pub max_concurrent: usize,
    pub memory_budget_bytes: u64,
    pub running: Vec<Running>,
    pub queued: usize,
    pub parked: usize,
    pub sessions: Vec<String>,
    /// Where it serves HTTP.
    pub http: Option<String>,
}

/// The HTTP listener, as the engine knows it.
pub struct Front {
    pub url: String,
    /// Is shown each call as it ends.
    pub observe: Box<dyn Fn(&Record) + Send + Sync>,
    /// Is told the name of each caller whose data is deleted.
    pub forget: Box<dyn Fn(&str) + Send + Sync>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RuntimeStatus {
    Found { version: String, path: String },
    Missing { error: String, hint: Option<String> },
}

/// What a caller's code can count on, for the tools' descriptions.
pub struct Offer {
    /// The default first.
    pub policies: Vec<Arc<Policy>>,
    pub versions: BTreeMap<Kind, String>,
    /// The upstream servers that those policies reach.
    pub servers: Vec<String>,
}

impl Engine {
    /// The caller's name, or `None` for one that may see everyone's runs.
    fn confined_to<'a>(&self, caller: &'a Caller) -> Option<&'a str> {
        (!self.core.settings().is_admin(caller)).then_some(&caller.name)
    }

    pub(crate) async fn status(&self, caller: &Caller) -> Status {
        let (core, only) = (&self.core, self.confined_to(caller));
        let mut runtimes = BTreeMap::new();
        for kind in Kind::ALL {
            let status = match core.runtimes(Some(kind)).await.get(kind) {
                Ok(runtime) => RuntimeStatus::Found {
                    version: runtime.version.clone(),
                    path: runtime.program.display().to_string(),
                },
                Err(error) => RuntimeStatus::Missing { error: error.message, hint: error.hint },
            };
            runtimes.insert(kind, status);
        }
        let has_uv = core.uv().await.runtime.is_ok();
        let capacity = core.queue.capacity();
        let running = core.running.lock().expect("not poisoned");
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            caller: caller.name.clone(),
            limit_mode: core.metering(),
            landlock_abi: crate::sys::process::landlock_abi().ok(),
            policies: core.settings().allowed(caller).into_iter().map(String::from).collect(),
            runtimes,
            has_uv,
            install_dir: core.store.runtimes(),
            max_concurrent: capacity.slots,
            memory_budget_bytes: capacity.memory,
            running: running
                .iter()
                .filter(|run| only.is_none_or(|name| name == run.caller))
                .cloned()
                .collect(),
            queued: core.queue.waiting(only),
            parked: core.pool.count(only),
            sessions: core.sessions.names(only),
            http: core.front.get().map(|front| front.url.clone()),
        }
    }

    pub(crate) fn attach(&self, front: Front) {
        self.core.front.get_or_init(|| front);
    }

    pub(crate) fn store(&self) -> &Store {
        &self.core.store
    }

    pub(crate) fn history_store(&self) -> &History {
        &self.core.history
    }

    pub(crate) fn workspace_store(&self) -> &Workspaces {
        &self.core.workspaces
    }

    pub(crate) fn front(&self) -> Option<&Front> {
        self.core.front.get()
    }

    pub(crate) fn tokens(&self) -> Tokens {
        Tokens::new(self.core.store.root())
    }

    pub(crate) async fn log_start(&self, socket: &std::path::Path) {
        let status = self.status(&Caller::myself()).await;
        for runtime in status.runtimes.values() {
            if let RuntimeStatus::Missing { error, hint } = runtime {
                tracing::warn!("{error}; {}", hint.as_deref().unwrap_or_default());
            }
        }
        tracing::info!(limits = super::label(status.limit_mode), "listening on {}", socket.display());
    }

    /// The newest `count` records that the caller may see.
    pub(crate) async fn history(&self, caller: &Caller, count: u32) -> Result<Vec<Record>> {
        let (core, only) = (self.core.clone(), self.confined_to(caller).map(String::from));
        blocking(move || {
            core.history.flush(core.settings().config.history.max_records)?;
            core.history.newest(only.as_deref(), count)
        })
        .await
    }

    pub(crate) fn is_admin(&self, caller: &Caller) -> bool {
        self.core.settings().is_admin(caller)
    }

    /// Whether the config lets this caller have an MCP tool. Some need a server or a skill to be of use.
    pub(crate) fn offers(&self, caller: &Caller, tool: &str, needs_code_mode: bool) -> bool {
        let settings = self.core.settings();
        let has_code_mode = !settings.servers.list.is_empty() || !settings.skill_dirs.is_empty();
        (has_code_mode || !needs_code_mode)
            && settings.listed_tools(caller).is_none_or(|listed| listed.iter().any(|name| name == tool))
    }

    pub(crate) fn offer(&self, caller: &Caller) -> Offer {
        let current = self.core.current();
        let settings = &current.settings;
        let granted = |name: &str| {
            let terms = super::Terms { policy: Some(name.into()), ..Default::default() };
            let grant = settings.grant(caller, &terms).ok()?;
            let mut policy = grant.policy;
            let limits = &mut Arc::make_mut(&mut policy).limits;
            (limits.timeout, limits.max_timeout) =
                (grant.timeout, caller.pinned.timeout.unwrap_or(limits.max_timeout));
            Some(policy)
        };
        let policies: Vec<_> = settings.allowed(caller).into_iter().filter_map(granted).collect();
        let servers = settings.servers.list.iter().map(|server| server.name.clone());
        Offer {
            servers: servers
                .filter(|name| policies.iter().any(|policy| policy.tools.reaches(name)))
                .collect(),
            policies,
            versions: current
                .runtimes
                .available()
                .map(|(kind, runtime)| (kind, runtime.version.clone()))
                .collect(),
        }
    }
}
