//! What every call passes through: admission before its run, and the record after it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, RwLock};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::caller::Caller;
use super::grant::Grant;
use super::queue::{Capacity, Claim, Queue, Ticket};
use super::reader::reader;
use super::recorder::Recorder;
use super::settings::Settings;
use crate::blocking::blocking;
use crate::drafts::{DraftKeeper, DraftUse};
use crate::error::Result;
use crate::policy::Size;
use crate::protocol::denials::Reader;
use crate::protocol::{Denial, Failure, Outcome, Running, Terms, Verdict, label, milliseconds};
use crate::store::{Record, fresh_id};
use crate::upstream::clip;

/// Of code or output in a record, where the operator asks for them.
const MAX_RECORDED_TEXT: usize = 16 << 10;
const MAX_RECORDED_DENIALS: usize = 8;

pub struct Admission {
    settings: RwLock<Arc<Settings>>,
    pub queue: Queue,
    pub recorder: Recorder,
    /// The memory that the host lets us have.
    host_memory: u64,
    running: Mutex<Vec<Running>>,
    calls: TaskTracker,
    /// Cancels every call.
    stopping: CancellationToken,
    draft: Arc<DraftKeeper>,
}

/// One call, from its arrival.
pub struct Call<'a> {
    pub caller: &'a Caller,
    pub settings: Arc<Settings>,
    /// Fires when the caller gives up, or the engine stops.
    pub cancel: CancellationToken,
    pub record: Record,
    /// What was known to be lacking before the run. It matters only if the run fails.
    pub foreseen: Vec<Denial>,
    pub in_session: bool,
    since: Instant,
    admission: &'a Admission,
    draft_use: Option<DraftUse>,
    /// A shutdown waits for it.
    open: Option<TaskTrackerToken>,
}

/// What a call needs beside a slot.
#[derive(Default)]
pub struct Demand {
    /// The size of what it holds while it waits.
    pub bytes: usize,
    /// The session that it waits for, among its workspace's and policy's.
    pub session: Option<String>,
}

impl Admission {
    pub fn new(settings: Arc<Settings>, recorder: Recorder, host_memory: u64) -> Self {
        Self {
            queue: Queue::new(capacity(&settings, host_memory)),
            settings: RwLock::new(settings),
            recorder,
            host_memory,
            running: Mutex::default(),
            calls: TaskTracker::new(),
            stopping: CancellationToken::new(),
            draft: Arc::default(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// New calls get the new settings, and those under way keep theirs.
    pub fn reload(&self, settings: Arc<Settings>) {
        self.queue.resize(capacity(&settings, self.host_memory));
        *self.settings.write() = settings;
    }

    /// For work that is no call of its own.
    pub fn grant(&self, caller: &Caller, terms: &Terms) -> Result<Grant, Failure> {
        Grant::new(&self.settings(), caller, terms)
    }

    /// The history keeps the hash of `code`.
    pub fn open<'a>(&'a self, caller: &'a Caller, tool: &str, code: &[u8]) -> Call<'a> {
        let settings = self.settings();
        let record = Record {
            run_id: format!("{:016x}", fresh_id()),
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            caller: caller.name.clone(),
            tool: tool.into(),
            code_hash: blake3::hash(code).to_string(),
            code: settings.config.history.keep_code.then(|| shorten(&String::from_utf8_lossy(code))),
            ..Record::default()
        };
        Call {
            caller,
            settings,
            cancel: self.stopping.child_token(),
            record,
            foreseen: Vec::new(),
            in_session: false,
            since: Instant::now(),
            admission: self,
            draft_use: None,
            open: Some(self.calls.token()),
        }
    }

    /// The runs under way: one caller's, or everyone's.
    pub fn running(&self, caller: Option<&str>) -> Vec<Running> {
        let running = self.running.lock();
        running.iter().filter(|run| caller.is_none_or(|name| name == run.caller)).cloned().collect()
    }

    pub fn cancel_all(&self) {
        self.stopping.cancel();
    }

    /// Refuses new calls, lets the others finish for `grace`, and cancels the rest.
    pub async fn drain(&self, grace: Duration) {
        self.calls.close();
        if tokio::time::timeout(grace, self.calls.wait()).await.is_err() {
            self.cancel_all();
            self.calls.wait().await;
        }
    }
}

fn capacity(settings: &Settings, host_memory: u64) -> Capacity {
    let config = &settings.config;
    // Whole MiB, so that it reads well as a run's limit.
    let memory = config.memory_budget.map_or((host_memory / 4 * 3) >> 20 << 20, |budget| budget.0);
    let slots = config.max_concurrent();
    let spare_slots = config.spare_slots.unwrap_or(slots / 2);
    // Room for one run is kept, unless that would leave a caller with no more than one.
    let usual_run = settings.policies[&config.default_policy].limits.memory.0;
    let spare_memory = if spare_slots > 0 && memory / 3 >= usual_run { usual_run } else { 0 };
    Capacity { slots, spare_slots, memory, spare_memory, queued: config.max_queued }
}

impl Call<'_> {
    /// Fails once the engine is shutting down.
    pub fn check_open(&self) -> Result<(), Failure> {
        if self.admission.calls.is_closed() {
            return Err(Failure::refused("sandboxd is shutting down; try again"));
        }
        Ok(())
    }

    /// Checks the terms, for a call that needs no slot.
    pub fn grant(&mut self, terms: &Terms) -> Result<Grant, Failure> {
        let grant = Grant::new(&self.settings, self.caller, terms)?;
        self.record.policy.clone_from(&grant.policy.name);
        Ok(grant)
    }

    /// Who reads its hints. `None` until its terms have been accepted.
    pub fn reader(&self) -> Option<Reader> {
        let policy = self.settings.policies.get(&self.record.policy)?;
        let budget = Size(self.admission.queue.capacity().memory);
        Some(Reader { in_session: self.in_session, ..reader(&self.settings, self.caller, policy, budget) })
    }

    /// Checks the terms, and waits for a slot and then for `preparation`. The call's time counts from the slot.
    pub async fn admit(
        &mut self,
        terms: &Terms,
        demand: Demand,
        preparation: impl Future<Output = Result<()>>,
    ) -> Result<(Grant, Ticket), Failure> {
        self.check_open()?;
        self.in_session |= demand.session.is_some();
        let mut grant = self.grant(terms)?;
        let queue = &self.admission.queue;
        let capacity = queue.capacity();
        if grant.policy.limits.memory.0 > capacity.memory {
            Arc::make_mut(&mut grant.policy).limits.memory = Size(capacity.memory);
        }
        let claim = Claim {
            caller: grant.caller.clone(),
            max_slots: grant.quota.concurrent.map_or(usize::MAX, usize::from),
            memory: grant.policy.limits.memory.0,
            weight: 1 + (demand.bytes >> 20),
            session: demand.session.map(|name| grant.session(name)),
        };
        let mut ticket = queue.join(claim).ok_or_else(|| {
            let max = capacity.queued;
            let error =
                format!("the queue is full ({max} calls for each caller); try again when some have finished");
            Failure::at_limit("max_queued", error, "raise `max_queued` or `max_concurrent` in the config")
        })?;
        self.unless_cancelled(ticket.admitted()).await?;
        self.record.queued_ms = milliseconds(self.since.elapsed());
        self.since = Instant::now();
        self.unless_cancelled(preparation).await??;
        self.use_draft(&mut grant).await?;
        self.admission.running.lock().push(self.as_running());
        Ok((grant, ticket))
    }

    /// Readies the policy's draft, if it has one, and keeps it from being applied or discarded during the call.
    pub async fn use_draft(&mut self, grant: &mut Grant) -> Result<(), Failure> {
        let Some(home) = grant.policy.draft.clone() else { return Ok(()) };
        let keeper = self.admission.draft.clone();
        let payload_uid = grant.config().payload_uid.get();
        let (view, held) =
            self.unless_cancelled(blocking(move || keeper.begin(&home, payload_uid))).await??;
        grant.draft = Some(view);
        self.draft_use = Some(held);
        Ok(())
    }

    /// For a call that only makes other calls. It takes no slot, but its caller may have at most `max` of its kind.
    pub fn admit_without_slot(&mut self, max: usize) -> Result<(), Failure> {
        self.check_open()?;
        self.grant(&Terms::default())?;
        let own = self.as_running();
        let mut running = self.admission.running.lock();
        if running.iter().filter(|run| run.caller == own.caller && run.tool == own.tool).count() >= max {
            let error = format!("you have as many requests under way as you may ({max}); try again later");
            return Err(Failure::refused(error));
        }
        running.push(own);
        Ok(())
    }

    /// For a call that goes on as a job of its session. It is no longer listed as running, or waited for.
    pub fn detach(&mut self) {
        self.admission.running.lock().retain(|run| run.run_id != self.record.run_id);
        self.open.take();
    }

    fn as_running(&self) -> Running {
        let Record { run_id, caller, policy, tool, started, .. } = self.record.clone();
        Running { run_id, caller, policy, tool, started }
    }

    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.cancel.run_until_cancelled(work).await.ok_or_else(Failure::cancelled)
    }

    /// Ties this call to its caller's own token.
    pub fn link(&self, cancel: &CancellationToken) -> CancelLink {
        CancelLink { from: cancel.clone(), to: self.cancel.clone() }
    }

    /// Completes the outcome, and has it logged and recorded.
    pub fn close(mut self, mut outcome: Outcome, is_handler: bool) -> Outcome {
        if let Some(notice) = self.draft_use.as_mut().and_then(|draft| draft.notice.take()) {
            outcome.add_notice(notice);
        }
        outcome.complete(is_handler);
        if !outcome.success {
            outcome.denials.append(&mut self.foreseen);
        }
        if !outcome.denials.is_empty()
            && let Some(reader) = self.reader()
        {
            outcome.denials.iter_mut().for_each(|denial| denial.word_for(&reader));
        }
        outcome.duration_ms = milliseconds(self.since.elapsed());
        outcome.run_id.clone_from(&self.record.run_id);

        let config = &self.settings.config;
        let denials = outcome.denials.iter().take(MAX_RECORDED_DENIALS);
        let record = Record {
            outcome: label(outcome.outcome),
            error: recorded_error(&outcome, config.history.keep_output),
            exit_code: outcome.exit_code,
            duration_ms: outcome.duration_ms,
            cpu_ms: outcome.cpu_ms,
            peak_memory_bytes: outcome.peak_memory_bytes,
            denials: denials
                .map(|it| json!({ "kind": it.kind, "target": format!("{:.256}", it.target) }))
                .collect(),
            tool_calls: std::mem::take(&mut outcome.tool_records),
            output: config.history.keep_output.then(|| shorten(&outcome.to_text())),
            ..self.record.clone()
        };
        self.admission.recorder.add(record, config);
        outcome
    }
}

pub struct CancelLink {
    from: CancellationToken,
    to: CancellationToken,
}

impl CancelLink {
    /// Sees the call's `work` to its end, and cancels the call if the caller's token fires meanwhile.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> T {
        let follow = async {
            self.from.cancelled().await;
            self.to.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = follow => never,
            done = work => done,
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.detach();
    }
}

/// Once code has run, the error may be its output. After the first line of ours comes what an installer printed.
fn recorded_error(outcome: &Outcome, keeps_output: bool) -> Option<String> {
    let error = outcome.error.as_deref()?;
    if keeps_output {
        return Some(shorten(error));
    }
    let first_line = error.lines().next()?;
    matches!(outcome.outcome, Verdict::Refused | Verdict::SetupFailed).then(|| format!("{first_line:.256}"))
}

fn shorten(text: &str) -> String {
    clip(text, MAX_RECORDED_TEXT).into()
}
