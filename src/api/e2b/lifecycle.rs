//! The routes that take an API key: they create, find, pause and kill its own sandboxes.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;

use super::address::domain;
use super::create::{create, without_memory};
use super::error::{E2bError, E2bResult, parse};
use super::listing::list;
use super::metrics::metrics;
use super::sandbox::{E2bSandbox, OwnerKey, end_after};
use super::table::SandboxTable;
use crate::engine::Engine;

const TEMPLATE_BUILDS: &str = "template builds; a template's name picks one of your policies";

/// The first parts of E2B's other paths, each with what it is for.
const UNSUPPORTED: [(&str, &str); 6] = [
    ("templates", TEMPLATE_BUILDS),
    ("snapshots", "snapshots"),
    ("volumes", "volumes"),
    ("secrets", "stored secrets; a policy's `network.secrets` does that"),
    ("events", "events"),
    ("unstable", "E2B's unstable routes"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SandboxChange {
    timeout: Option<u64>,
    /// In place of `timeout`, for a refresh.
    duration: Option<u64>,
    memory: Option<bool>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<Value>,
    cpu_count: Option<Value>,
    paused_retention_seconds: Option<u32>,
}

/// The parts of a path, without its version.
fn parts_of(path: &str) -> Vec<&str> {
    let path = ["/v2/", "/v3/", "/"].iter().find_map(|version| path.strip_prefix(version));
    path.unwrap_or_default().split('/').collect()
}

pub fn is_lifecycle_path(path: &str) -> bool {
    let first = parts_of(path)[0];
    first == "sandboxes" || UNSUPPORTED.iter().any(|(name, _)| *name == first)
}

pub async fn serve_lifecycle(
    engine: &Engine,
    table: &Arc<SandboxTable>,
    key: &OwnerKey,
    request: &Parts,
    body: &[u8],
) -> E2bResult {
    let parts = parts_of(request.uri.path());
    if let Some((_, what)) = UNSUPPORTED.iter().find(|(name, _)| *name == parts[0]) {
        return Err(E2bError::not_supported(what));
    }
    let details = |status: StatusCode, sandbox: &E2bSandbox| {
        (status, Json(sandbox.details(key, domain(&request.headers)))).into_response()
    };
    let (id, action) = match (&request.method, &parts[1..]) {
        (&Method::GET, []) => return list(table, &key.name, &request.uri),
        (&Method::POST, []) => {
            let sandbox = create(engine, table, key, &request.headers, body).await?;
            return Ok(details(StatusCode::CREATED, &sandbox));
        }
        (_, ["metrics"]) => return Err(E2bError::not_supported("the metrics of several sandboxes at once")),
        (_, [id]) => (*id, ""),
        (_, [id, action]) => (*id, *action),
        _ => return Err(E2bError::not_supported("this route")),
    };
    // Another caller's is not told from one that never was.
    let sandbox = table.get(id).filter(|sandbox| sandbox.tokens.lock().key.name == key.name);
    let sandbox = sandbox.ok_or_else(|| E2bError::not_found(format!("there is no sandbox `{id:.64}`")))?;
    let change: SandboxChange = parse(body)?;
    if change.memory == Some(false) {
        return Err(without_memory());
    }
    match (request.method.as_str(), action) {
        ("GET", "") => Ok(details(StatusCode::OK, &sandbox)),
        ("GET", "metrics") => metrics(&sandbox, &request.uri).await,
        ("POST", "connect" | "resume") => {
            if change.memory_mb.is_some() || change.cpu_count.is_some() {
                return Err(E2bError::not_supported("resizing a sandbox"));
            }
            let was_paused = sandbox.resume(end_after(change.timeout)?);
            Ok(details(if was_paused { StatusCode::CREATED } else { StatusCode::OK }, &sandbox))
        }
        (method, action) => act(&sandbox, method, action, change).await,
    }
}

/// The actions that have no reply but their status.
async fn act(sandbox: &E2bSandbox, method: &str, action: &str, change: SandboxChange) -> E2bResult<Response> {
    match (method, action) {
        ("DELETE", "") => {
            sandbox.session.close("it was killed");
            sandbox.session.closed().await;
        }
        ("POST", "timeout" | "refreshes") => {
            let end = end_after(change.timeout.or(change.duration))?;
            let is_set = sandbox.lifetime.send_if_modified(|lifetime| {
                if !lifetime.is_paused {
                    lifetime.end = if action == "timeout" { end } else { end.max(lifetime.end) };
                }
                !lifetime.is_paused
            });
            if !is_set {
                return Err(E2bError::not_found("the sandbox is paused; connect to it first"));
            }
        }
        ("POST", "pause") => {
            if !sandbox.pause() {
                return Err(E2bError::new(StatusCode::CONFLICT, "the sandbox is paused already"));
            }
        }
        ("PUT", "paused-retention") => sandbox.lifetime.send_modify(|lifetime| {
            lifetime.retention =
                change.paused_retention_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        }),
        (_, "fork") => return Err(E2bError::not_supported("forks, which copy a virtual machine's memory")),
        (_, "snapshots") => {
            return Err(E2bError::not_supported("snapshots, which copy a virtual machine's memory"));
        }
        (_, "network") => return Err(E2bError::not_supported("changing the network of a running sandbox")),
        _ => return Err(E2bError::not_supported(format!("{method:.16} of a sandbox's `{action:.64}`"))),
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
