//! Turns a request for a sandbox into a policy's name and what narrows it.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use super::address::{fresh_id, header_text};
use super::error::{E2bError, E2bResult, parse};
use super::sandbox::{E2bSandbox, Lifetime, OwnerKey, SandboxOptions, SandboxTokens, end_after};
use super::table::SandboxTable;
use crate::engine::{Caller, Engine, Narrowing};
use crate::policy::network::Rule;
use crate::policy::{Cores, EnvName, EnvValue, Size};

/// The SDKs' own defaults, which mean the caller's default policy.
const DEFAULT_TEMPLATES: [&str; 2] = ["base", "code-interpreter-v1"];

const ALL_TRAFFIC: &str = "0.0.0.0/0";

/// A sandbox keeps most of its request.
const MAX_REQUEST: usize = 128 << 10;

/// Whatever else a request asks for is refused, so that nothing is left undone in silence.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NewSandbox {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    cpu_count: Option<NonZeroU16>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<NonZeroU32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<u32>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Value>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<EnvName, EnvValue>>,
}

#[rustfmt::skip]
const KNOWN: [&str; 13] = [
    "templateID", "timeout", "cpuCount", "memoryMB", "autoPause", "autoPauseMemory", "autoResume",
    "pausedRetentionSeconds", "allow_internet_access", "network", "metadata", "envVars",
    // Every sandbox is.
    "secure",
];

#[derive(Deserialize)]
struct AutoResume {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkRequest {
    allow_public_traffic: Option<bool>,
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    mask_request_host: Option<String>,
}

const KNOWN_OF_NETWORK: [&str; 4] = ["allowPublicTraffic", "allowOut", "denyOut", "maskRequestHost"];

pub async fn create(
    engine: &Engine,
    table: &Arc<SandboxTable>,
    key: &OwnerKey,
    headers: &HeaderMap,
    body: &[u8],
) -> E2bResult<Arc<E2bSandbox>> {
    if body.len() > MAX_REQUEST {
        return Err(E2bError::invalid(format!(
            "a request for a sandbox can have at most {} KiB",
            MAX_REQUEST >> 10
        )));
    }
    let idempotency_key = header_text(headers, "idempotency-key").map(String::from);
    if idempotency_key.is_some() {
        let mut own = table.owned_by(&key.name).into_iter();
        if let Some(earlier) = own.find(|sandbox| sandbox.options.idempotency_key == idempotency_key) {
            return Ok(earlier);
        }
    }
    let asked: NewSandbox = parse(body)?;
    refuse_unknown(&parse(body)?, &KNOWN, "")?;
    let network = asked.network.clone().unwrap_or_default();
    refuse_unknown(&network, &KNOWN_OF_NETWORK, "network.")?;
    let network: Option<NetworkRequest> = parse(network.to_string().as_bytes())?;
    let network = network.unwrap_or_default();
    if asked.auto_pause == Some(true) && asked.auto_pause_memory == Some(false) {
        return Err(without_memory());
    }
    let end = end_after(asked.timeout)?;
    let template = asked.template.unwrap_or_else(|| DEFAULT_TEMPLATES[0].into());
    let narrowing = Narrowing {
        policy: (!DEFAULT_TEMPLATES.contains(&&*template)).then(|| template.clone()),
        memory: asked.memory_mb.map(|megabytes| Size(u64::from(megabytes.get()) << 20)),
        cpus: asked.cpu_count.map(|count| Cores(count.get().into())),
        hosts: hosts(&network, asked.allow_internet_access == Some(false))?,
        env: asked.env_vars.unwrap_or_default(),
    };
    let options = SandboxOptions {
        template,
        metadata: asked.metadata.unwrap_or_default(),
        pauses_at_timeout: asked.auto_pause == Some(true),
        resumes_at_request: asked.auto_resume.is_some_and(|resume| resume.enabled),
        is_public: network.allow_public_traffic != Some(false),
        masked_host: network.mask_request_host,
        network: asked.network,
        idempotency_key,
    };
    let retention = asked.paused_retention_seconds.map(|seconds| Duration::from_secs(seconds.into()));

    let id = fresh_id(headers);
    let session =
        engine.hold_session(&Caller::token(&key.name), &id, narrowing, table.shares.clone()).await?;
    let sandbox = Arc::new(E2bSandbox {
        id,
        session,
        options,
        started: SystemTime::now(),
        tokens: Mutex::new(SandboxTokens::new(key.clone())),
        lifetime: watch::Sender::new(Lifetime { end, is_paused: false, retention }),
        contexts: Mutex::default(),
        samples: Mutex::default(),
        watches: Mutex::default(),
    });
    table.add(sandbox.clone());
    Ok(sandbox)
}

pub fn without_memory() -> E2bError {
    E2bError::not_supported(
        "snapshots of the file system alone; a pause keeps the processes and their memory",
    )
}

fn refuse_unknown(object: &Value, known: &[&str], prefix: &str) -> E2bResult<()> {
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty() && !prefix.is_empty(),
        other => other.is_null() || *other == false,
    };
    let mut members = object.as_object().into_iter().flatten();
    match members.find(|(name, value)| !known.contains(&name.as_str()) && !is_empty(value)) {
        Some((name, _)) => Err(E2bError::not_supported(format!("the option `{prefix}{name:.64}`"))),
        None => Ok(()),
    }
}

/// `None` leaves the policy's network as it is. As at E2B, `allowOut` is the exceptions to a denial.
fn hosts(network: &NetworkRequest, denies_all: bool) -> E2bResult<Option<Vec<Rule>>> {
    let denied = network.deny_out.as_deref().unwrap_or_default();
    if !denies_all && !denied.iter().any(|range| range == ALL_TRAFFIC) {
        return match denied {
            [] => Ok(None),
            _ => Err(E2bError::not_supported(
                "denying some addresses; deny all traffic, and list hosts to allow",
            )),
        };
    }
    let rule = |host: &String| match host.strip_suffix("/32").unwrap_or(host) {
        range if range.contains('/') => {
            Err(E2bError::not_supported(format!("the range `{range:.64}`; list hosts")))
        }
        host => host.parse().map_err(E2bError::invalid),
    };
    network.allow_out.iter().flatten().map(rule).collect::<E2bResult<_>>().map(Some)
}
