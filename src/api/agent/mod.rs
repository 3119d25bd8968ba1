//! Answers a request in plain language: a model calls the caller's own tools until it can sum up.
//!
//! The model is trusted no more than an MCP client is. What it sends is bounded, and runs under the caller's policy.

#![forbid(unsafe_code)]

mod completion;
mod context;
mod conversation;
mod endpoint;
mod key;
mod report;
mod sessions;

use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::engine::{Caller, Engine, Progress};
use crate::policy::Size;
use crate::protocol::{Failure, Outcome, Verdict};
use conversation::AgentLoop;
use endpoint::ModelEndpoint;
pub use report::AgentReport;

/// Its name in the history.
const TOOL: &str = "ask";

/// With its parameters.
const MAX_REQUEST: Size = Size(256 << 10);

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub request: String,
    pub parameters: Map<String, Value>,
}

impl Question {
    /// As the model reads it.
    fn text(&self) -> String {
        if self.parameters.is_empty() {
            return self.request.clone();
        }
        format!("{}\n\nParameters, as JSON:\n{}", self.request, json!(self.parameters))
    }
}

/// Always leaves a record, so it must be run to its end: `gone` is the way to stop it.
pub async fn ask(
    engine: &Engine,
    mut caller: Caller,
    question: Question,
    progress: Progress,
    gone: &CancellationToken,
) -> AgentReport {
    let since = Instant::now();
    // A path in the report would mean nothing if the model could choose where it is.
    caller.pinned.workspace.get_or_insert_with(|| "default".into());
    let text = question.text();
    let mut call = engine.open_call(&caller, TOOL, text.as_bytes());
    let settings = call.settings.clone();
    let cancel = call.cancel.clone();
    let bounds = &settings.config.agent;
    let mut conversation = AgentLoop::new(engine, &caller, &call.record.run_id, progress, &cancel);

    let (done, is_late) = {
        let work = async {
            if question.request.trim().is_empty() {
                return Err(Failure::refused("the request is empty"));
            }
            if text.len() as u64 > MAX_REQUEST.0 {
                let error = format!("the request and its parameters are over {MAX_REQUEST}");
                return Err(Failure::refused(format!("{error}; put data in a workspace file")));
            }
            if !settings.may_ask(&caller) {
                return Err(Failure::refused("the config does not give this caller the agent"));
            }
            call.admit_without_slot(bounds.max_concurrent.get())?;
            let endpoint = ModelEndpoint::open(settings.config.clone()).await?;
            conversation.run(&endpoint, &call, &text, bounds.max_rounds.get()).await
        };
        // Cancelled and not dropped, so that a run under way is recorded too.
        tokio::pin!(work);
        let (done, is_late) = tokio::select! {
            done = &mut work => (Some(done), false),
            () = gone.cancelled() => (None, false),
            () = tokio::time::sleep(bounds.timeout.0) => (None, true),
        };
        cancel.cancel();
        let done = match done {
            Some(done) => done,
            None => work.await,
        };
        (done, is_late)
    };
    let mut outcome = match done {
        Ok(()) => Outcome { outcome: Verdict::Ok, ..Outcome::default() },
        Err(_) if is_late => {
            Outcome::failed(Verdict::Timeout, format!("timed out after {} (agent.timeout)", bounds.timeout))
        }
        Err(failure) => failure.into(),
    };

    let mut report = conversation.finish().await;
    report.metrics.total_time_ms = since.elapsed().as_micros() as f64 / 1000.0;
    outcome.result = Some(report.summary.clone().into());
    call.record.metrics = Some(json!(report.metrics));
    report.ended(call.close(outcome, true));
    report
}
