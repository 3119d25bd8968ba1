//! In a debug build, gives every call the kind of start that the tests name, to show that no result depends on it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::admission::{Grant, Settings};
use super::pool::Pool;
use super::spec::Spec;

static START: LazyLock<String> = LazyLock::new(|| std::env::var("SANDBOXD_TEST_START").unwrap_or_default());

fn is_parked() -> bool {
    *START == "parked" || *START == "forked"
}

pub fn adjust(mut settings: Settings) -> Settings {
    let config = &mut settings.config;
    if *START == "cold" {
        config.max_parked = Some(0);
    } else if is_parked() {
        config.max_parked = None;
        config.templates = *START == "forked";
    }
    settings
}

/// Returns once a sandbox is parked for `spec` and has warmed up, or has failed.
pub async fn park_first(pool: &Pool, spec: &Arc<Spec>, grant: &Grant) {
    if is_parked() && pool.expect(spec, grant) {
        while pool.is_building(spec) {
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
        let pauses = spec.runner.iter().flat_map(|runner| runner.warm_ups());
        tokio::time::sleep(Duration::from_millis(pauses.map(|pause| pause + 2).sum())).await;
    }
}
