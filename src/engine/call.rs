//! What every call goes through: admission before its run, and the record after it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::blueprint::{Early, refusal};
use super::outcome::{Outcome, Verdict, label};
use super::queue::{Claim, Ticket};
use super::request::Terms;
use super::settings::{Caller, Grant, Settings};
use super::watch::milliseconds;
use super::{Core, blocking};
use crate::policy::Size;
use crate::store::Record;

/// Records gather for this long, so that a burst is one transaction.
const FLUSH_AFTER: Duration = Duration::from_millis(200);

/// Of code or output, where the operator asks for them.
const LONGEST_KEPT: usize = 16 << 10;
const DENIALS_KEPT: usize = 8;

/// One call, from its arrival.
pub struct Call<'a> {
    pub caller: &'a Caller,
    pub settings: Arc<Settings>,
    /// Fires when the caller gives up, or the engine stops.
    pub cancel: CancellationToken,
    pub record: Record,
    /// What was known to be lacking before the run. It matters only if the run fails.
    pub foreseen: Vec<super::Denial>,
    /// The interpreter that it is for, among its workspace's and policy's.
    pub session: Option<String>,
    since: Instant,
    core: &'a Core,
    _open: TaskTrackerToken,
}

/// A run in progress, as `status` shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Running {
    pub run_id: String,
    pub caller: String,
    pub policy: String,
    pub tool: String,
    pub started: String,
}

impl<'a> Call<'a> {
    pub fn new(core: &'a Core, caller: &'a Caller, tool: &str, code: &[u8]) -> Self {
        let settings = core.settings();
        let record = Record {
            // Each RandomState has its own key.
            run_id: format!("{:016x}", RandomState::new().hash_one(())),
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            caller: caller.name.clone(),
            tool: tool.into(),
            code_hash: blake3::hash(code).to_string(),
            code: settings.config.history.keep_code.then(|| shorten(&String::from_utf8_lossy(code))),
            ..Record::default()
        };
        Self {
            caller,
            settings,
            cancel: core.stopping.child_token(),
            record,
            foreseen: Vec::new(),
            session: None,
            since: Instant::now(),
            core,
            _open: core.calls.token(),
        }
    }

    pub fn running(&self) -> Running {
        let Record { run_id, caller, policy, tool, started, .. } = self.record.clone();
        Running { run_id, caller, policy, tool, started }
    }

    pub fn cancelled() -> Early {
        Box::new(Outcome::failed(Verdict::Cancelled, "the run was cancelled"))
    }

    /// Runs `work`, which is given this call's own token, and fires that when `cancel` does.
    pub async fn linked<T>(
        own: CancellationToken,
        cancel: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> T {
        tokio::pin!(work);
        tokio::select! {
            biased;
            () = cancel.cancelled() => own.cancel(),
            done = &mut work => return done,
        }
        work.await
    }

    /// Completes the outcome, and has it logged and recorded.
    pub fn close(mut self, core: &Arc<Core>, mut outcome: Outcome, handler: bool) -> Outcome {
        outcome.complete(handler);
        if !outcome.success {
            outcome.denials.append(&mut self.foreseen);
        }
        self.record.tool_calls = std::mem::take(&mut outcome.tool_records);
        outcome.duration_ms = milliseconds(self.since.elapsed());
        outcome.run_id.clone_from(&self.record.run_id);

        let history = &self.settings.config.history;
        let denials = outcome.denials.iter().take(DENIALS_KEPT);
        self.record.denials = denials.map(|denial| serde_json::json!({ "kind": denial.kind, "target": denial.target.chars().take(256).collect::<String>() })).collect();
        self.record.output = history.keep_output.then(|| shorten(&outcome.to_text()));
        let record = Record {
            outcome: label(outcome.outcome),
            duration_ms: outcome.duration_ms,
            cpu_ms: outcome.cpu_ms,
            peak_memory_bytes: outcome.peak_memory_bytes,
            ..self.record.clone()
        };
        let Record { run_id, caller, policy, tool, duration_ms, .. } = &record;
        tracing::info!(target: "run", run_id, caller, policy, tool, outcome = record.outcome, duration_ms, "run");
        core.front.get().inspect(|front| (front.observe)(&record));
        let (core, keep) = (core.clone(), history.max_records);
        let is_first = keep > 0 && core.history.add(record);
        if is_first && self.settings.config.is_brief {
            core.history
                .spool(keep)
                .unwrap_or_else(|error| tracing::warn!(%error, "a history record was lost"));
        } else if is_first {
            self.core.tasks.spawn(async move {
                core.closing.run_until_cancelled(tokio::time::sleep(FLUSH_AFTER)).await;
                if let Err(error) = blocking(move || core.history.flush(keep)).await {
                    tracing::warn!(%error, "history records were lost");
                }
            });
        }
        outcome
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.core.running.lock().expect("not poisoned").retain(|run| run.run_id != self.record.run_id);
    }
}

fn shorten(text: &str) -> String {
    crate::upstream::clip(text, LONGEST_KEPT).into()
}

impl Core {
    /// Fails once the engine is shutting down.
    pub fn takes_calls(&self) -> Result<(), Early> {
        match self.calls.is_closed() {
            true => Err(Box::new(Outcome::failed(Verdict::Refused, "sandboxd is shutting down; try again"))),
            false => Ok(()),
        }
    }

    /// Checks the terms, and waits for a slot. `bytes` is the size of what the call holds while it waits.
    pub async fn admit(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        terms: &Terms,
        bytes: usize,
        uses_go: bool,
    ) -> Result<(Grant, Ticket), Early> {
        self.takes_calls()?;
        let mut grant = call.settings.grant(call.caller, terms)?;
        call.record.policy.clone_from(&grant.policy.name);
        let capacity = self.queue.capacity();
        if grant.policy.limits.memory.0 > capacity.memory {
            Arc::make_mut(&mut grant.policy).limits.memory = Size(capacity.memory);
        }
        let claim = Claim {
            caller: call.caller.name.clone(),
            max_slots: grant.quota.concurrent.map_or(usize::MAX, usize::from),
            memory: grant.policy.limits.memory.0,
            weight: 1 + (bytes >> 20),
            session: call
                .session
                .as_ref()
                .map(|name| format!("{}/{}/{name}", grant.workspace, grant.policy.name)),
        };
        let mut ticket = self.queue.join(claim).ok_or_else(|| {
            let error = format!(
                "the queue is full ({} calls for each caller); try again when some have finished",
                capacity.queued
            );
            refusal("max_queued", error, "raise `max_queued` or `max_concurrent` in the config")
        })?;
        let waiting = async {
            ticket.admitted().await;
            if uses_go { self.build_go_cache().await } else { Ok(()) }
        };
        call.cancel.run_until_cancelled(waiting).await.ok_or_else(Call::cancelled)??;

        call.record.queued_ms = milliseconds(std::mem::replace(&mut call.since, Instant::now()).elapsed());
        self.running.lock().expect("not poisoned").push(call.running());
        Ok((grant, ticket))
    }
}
