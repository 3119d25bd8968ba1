//! One sandbox: its session, its tokens and its lifetime.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::error::{E2bError, E2bResult};
use crate::engine::{ACCOUNT, ACCOUNT_HOME, HeldSession, HeldUsage, HeldWatch};
use crate::languages::Dialect;
use crate::store::random_text;

/// The SDKs offer a feature only from the version of E2B's agent that has it.
const ENVD_VERSION: &str = "0.6.4";

const DEFAULT_TIMEOUT: u64 = 300;
const MAX_TIMEOUT: u64 = 24 * 3600;

/// The token of ours that a lifecycle request came with.
#[derive(Clone)]
pub struct OwnerKey {
    pub name: String,
    /// It exists for as long as the token is valid.
    pub file: PathBuf,
}

/// What opens a sandbox, for as long as the `key` that was given them is valid.
#[derive(Clone)]
pub struct SandboxTokens {
    pub key: OwnerKey,
    /// For processes, files and code.
    pub access: String,
    /// For the servers of a sandbox that is not public. The SDKs also manage contexts with it.
    pub traffic: String,
}

impl SandboxTokens {
    pub fn new(key: OwnerKey) -> Self {
        Self { key, access: random_text(), traffic: random_text() }
    }
}

/// What its creator chose.
#[derive(Default)]
pub struct SandboxOptions {
    pub template: String,
    pub metadata: BTreeMap<String, String>,
    pub pauses_at_timeout: bool,
    pub resumes_at_request: bool,
    pub is_public: bool,
    /// The `Host` that its servers see, where `${PORT}` is their port.
    pub masked_host: Option<String>,
    /// As given, to show in its details.
    pub network: Option<Value>,
    pub idempotency_key: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Lifetime {
    /// Its timeout, or else when it was paused.
    pub end: SystemTime,
    pub is_paused: bool,
    /// How long it may stay paused.
    pub retention: Option<Duration>,
}

impl Lifetime {
    pub fn due(&self) -> Option<SystemTime> {
        if self.is_paused { self.end.checked_add(self.retention?) } else { Some(self.end) }
    }
}

/// An interpreter of the sandbox.
pub struct CodeContext {
    pub dialect: &'static Dialect,
    pub cwd: PathBuf,
    pub executions: u64,
}

pub struct E2bSandbox {
    pub id: String,
    pub session: Arc<HeldSession>,
    pub options: SandboxOptions,
    pub started: SystemTime,
    pub tokens: Mutex<SandboxTokens>,
    pub lifetime: watch::Sender<Lifetime>,
    pub contexts: Mutex<IndexMap<String, CodeContext>>,
    /// Its latest metrics.
    pub samples: Mutex<VecDeque<(SystemTime, HeldUsage)>>,
    /// Those that are polled.
    pub watches: Mutex<HashMap<String, Arc<HeldWatch>>>,
}

/// The time at which a timeout of these `seconds` ends.
pub fn end_after(seconds: Option<u64>) -> E2bResult<SystemTime> {
    match seconds.unwrap_or(DEFAULT_TIMEOUT) {
        seconds @ ..=MAX_TIMEOUT => Ok(SystemTime::now() + Duration::from_secs(seconds)),
        _ => Err(E2bError::invalid(format!("the timeout can be at most {MAX_TIMEOUT} seconds"))),
    }
}

pub fn timestamp(time: SystemTime) -> String {
    // The format has no room for others, and a file can have any time.
    let latest = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_micros(time.clamp(SystemTime::UNIX_EPOCH, latest)).to_string()
}

/// The absolute path for one that may start in the home folder.
pub fn resolve_path(given: &str) -> E2bResult<PathBuf> {
    if given.contains('\0') || given.len() >= libc::PATH_MAX as usize {
        return Err(E2bError::invalid("the path holds a NUL character, or is too long"));
    }
    let path = Path::new(given);
    Ok(crate::paths::normalize(&Path::new(ACCOUNT_HOME).join(path.strip_prefix("~").unwrap_or(path))))
}

impl E2bSandbox {
    pub fn is_paused(&self) -> bool {
        self.lifetime.borrow().is_paused
    }

    /// False if it was paused already.
    pub fn pause(&self) -> bool {
        self.lifetime.send_if_modified(|lifetime| {
            let is_change = self.session.set_paused(true);
            if is_change {
                *lifetime = Lifetime { end: SystemTime::now(), is_paused: true, ..*lifetime };
            }
            is_change
        })
    }

    /// Has it run until `end` at least. True if it was paused.
    pub fn resume(&self, end: SystemTime) -> bool {
        let mut was_paused = false;
        self.lifetime.send_modify(|lifetime| {
            was_paused = self.session.set_paused(false);
            *lifetime = Lifetime { end: end.max(lifetime.end), is_paused: false, ..*lifetime };
        });
        was_paused
    }

    /// Whether its one user is uid 0, as on a writable image.
    fn is_root(&self) -> bool {
        !self.session.policy.filesystem.root.is_read_only()
    }

    /// Fails for any user but the one that the sandbox has.
    pub fn check_user(&self, name: Option<&str>) -> E2bResult<()> {
        match name {
            None | Some("" | ACCOUNT) => Ok(()),
            Some("root") if self.is_root() => Ok(()),
            Some(name) => Err(E2bError::not_supported(format!(
                "the user `{name:.64}`; this sandbox has only `{ACCOUNT}`, and `root` needs a policy with a writable image"
            ))),
        }
    }

    /// As a list shows it.
    pub fn summary(&self) -> Value {
        let lifetime = *self.lifetime.borrow();
        let limits = &self.session.policy.limits;
        json!({
            "sandboxID": self.id,
            "templateID": self.options.template,
            "alias": self.options.template,
            "clientID": "sandboxd",
            "envdVersion": ENVD_VERSION,
            "state": if lifetime.is_paused { "paused" } else { "running" },
            "startedAt": timestamp(self.started),
            "endAt": timestamp(lifetime.end),
            "pausedRetentionSeconds": lifetime.retention.map(|time| time.as_secs()),
            "expiresAt": lifetime.due().filter(|_| lifetime.is_paused).map(timestamp),
            "cpuCount": self.session.cores(),
            "memoryMB": limits.memory.0 >> 20,
            "diskSizeMB": limits.disk.0 >> 20,
            "metadata": self.options.metadata,
        })
    }

    /// With its tokens. They are replaced if the key that they were given to has been.
    pub fn details(&self, key: &OwnerKey, domain: String) -> Value {
        let mut tokens = self.tokens.lock();
        if tokens.key.file != key.file {
            *tokens = SandboxTokens::new(key.clone());
        }
        let options = &self.options;
        let mut details = self.summary();
        details["domain"] = domain.into();
        details["envdAccessToken"] = tokens.access.clone().into();
        details["trafficAccessToken"] = tokens.traffic.clone().into();
        details["allowInternetAccess"] = self.session.policy.network.is_enabled().into();
        details["lifecycle"] = json!({
            "onTimeout": if options.pauses_at_timeout { "pause" } else { "kill" },
            "autoResume": options.resumes_at_request,
        });
        if let Some(network) = &options.network {
            details["network"] = network.clone();
        }
        details
    }
}
