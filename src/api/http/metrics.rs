//! `/metrics`: the runs since the daemon started, by any route. A caller sees its own, and an admin everyone's.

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
    let status = app.engine.status(&caller).await;
    let mut registry = Registry::with_prefix("sandboxd");
    for (name, help, value) in [
        ("running", "Runs in progress", status.running.len()),
        ("queued", "Calls that wait for a slot", status.queued),
        ("parked", "Sandboxes kept ready", status.parked),
        ("sessions", "Live interpreters", status.sessions.len()),
        ("slots", "The most runs at once, for all callers together", status.max_concurrent),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    let only = (!app.engine.is_admin(&caller)).then_some(status.caller);
    registry.register_collector(Box::new(VisibleTallies(app.metrics.clone(), only)));
    let mut body = String::new();
    text::encode(&mut body, &registry).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}
