//! A sandbox's metrics. A sample is taken at each request, so that an idle sandbox costs nothing.

use std::time::SystemTime;

use axum::Json;
use axum::http::Uri;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;

use super::error::{E2bResult, parse_query};
use super::sandbox::{E2bSandbox, timestamp};

const MAX_SAMPLES: usize = 100;

/// In seconds since 1970.
#[derive(Deserialize)]
struct MetricsQuery {
    start: Option<u64>,
    end: Option<u64>,
}

pub async fn metrics(sandbox: &E2bSandbox, uri: &Uri) -> E2bResult {
    let query: MetricsQuery = parse_query(uri)?;
    let session = &sandbox.session;
    let fresh = if sandbox.is_paused() { None } else { Some((SystemTime::now(), session.usage().await?)) };
    let mut samples = sandbox.samples.lock();
    samples.extend(fresh);
    if samples.len() > MAX_SAMPLES {
        samples.pop_front();
    }
    let wanted = query.start.unwrap_or(0)..=query.end.unwrap_or(u64::MAX);
    let limits = &session.policy.limits;
    let listed = samples.iter().filter_map(|(time, usage)| {
        let seconds = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
        wanted.contains(&seconds).then(|| {
            json!({
                "timestamp": timestamp(*time),
                "timestampUnix": seconds,
                "cpuCount": session.cores(),
                "cpuUsedPct": 100.0 * usage.cores / session.cores() as f64,
                "memUsed": usage.memory,
                "memTotal": limits.memory.0,
                "memCache": usage.file_bytes,
                "diskUsed": usage.file_bytes,
                "diskTotal": limits.disk.0,
            })
        })
    });
    Ok(Json(Vec::from_iter(listed)).into_response())
}
