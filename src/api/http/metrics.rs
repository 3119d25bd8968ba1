//! `/metrics`: the runs since the daemon started, by any route. A caller sees its own, unless its rule says more.

use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::app::AppState;
use super::tallies::VisibleTallies;
use crate::engine::Caller;

pub async fn scrape(app: AppState, caller: Extension<Caller>) -> impl IntoResponse {
    let sees_all = app.engine.settings().sees_all_metrics(&caller);
    let status = app.engine.status(&if sees_all { Caller::myself() } else { caller.0 }).await;
    let mut registry = Registry::with_prefix("sandboxd");
    for (name, help, value) in [
        ("running", "Runs in progress", status.running.len()),
        ("queued", "Calls that wait for a slot", status.queued),
        ("parked", "Sandboxes kept ready", status.parked),
        ("sessions", "Live sessions", status.sessions.len()),
        ("session_memory_bytes", "What the live sessions use", status.session_memory_bytes as usize),
        ("slots", "The most runs at once, for all callers together", status.max_concurrent),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let only = (!sees_all).then_some(status.caller);
    registry.register_collector(Box::new(VisibleTallies(app.metrics.clone(), only)));
    let mut body = String::new();
    text::encode(&mut body, &registry).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}
