//! Logs each call, and keeps it in the history.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::blocking::blocking;
use crate::config::Config;
use crate::engine::tasks::Tasks;
use crate::error::Result;
use crate::store::{History, Record, Store};

/// Records gather for this long, so that a burst is one transaction.
const FLUSH_AFTER: Duration = Duration::from_millis(200);

/// A burst of calls or records leaves free pages in the heap of each thread that it touched, and they would add up.
const RELEASE_EVERY: u32 = 1000;

pub struct Recorder {
    pub history: Arc<History>,
    pub http: OnceLock<HttpHooks>,
    calls: AtomicU32,
    tasks: Tasks,
}

/// The HTTP listener, as the engine knows it.
pub struct HttpHooks {
    pub url: String,
    /// Is shown each call as it ends.
    pub observe: Box<dyn Fn(&Record) + Send + Sync>,
    /// Is told the name of each caller whose data is deleted.
    pub forget: Box<dyn Fn(&str) + Send + Sync>,
}

impl Recorder {
    pub fn new(store: &Store, tasks: Tasks) -> Self {
        Self { history: Arc::new(History::new(store)), http: OnceLock::new(), calls: 0.into(), tasks }
    }

    pub(super) fn add(&self, record: Record, config: &Config) {
        let Record { run_id, caller, policy, tool, outcome, duration_ms, .. } = &record;
        tracing::info!(target: "run", run_id, caller, policy, tool, outcome, duration_ms, "run");
        if let Some(http) = self.http.get() {
            (http.observe)(&record);
        }
        if self.calls.fetch_add(1, Ordering::Relaxed) % RELEASE_EVERY == RELEASE_EVERY - 1 {
            self.tasks.spawn_after(2 * FLUSH_AFTER, blocking(crate::sys::memory::release_free_pages));
        }
        let max_records = config.history.max_records;
        let starts_a_batch = max_records > 0 && self.history.add(record);
        if !starts_a_batch {
            return;
        }
        if config.is_brief {
            if let Err(error) = self.history.spool(max_records) {
                tracing::warn!(%error, "a history record was lost");
            }
            return;
        }
        let history = self.history.clone();
        self.tasks.spawn_after(FLUSH_AFTER, async move {
            if let Err(error) = blocking(move || history.flush(max_records)).await {
                tracing::warn!(%error, "history records were lost");
            }
        });
    }

    /// The newest `count` records: one caller's, or everyone's.
    pub async fn newest(&self, config: &Config, caller: Option<&str>, count: u32) -> Result<Vec<Record>> {
        let history = self.history.clone();
        let caller = caller.map(String::from);
        let max_records = config.history.max_records;
        blocking(move || {
            history.flush(max_records)?;
            history.newest(caller.as_deref(), count)
        })
        .await
    }
}
