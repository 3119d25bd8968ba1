//! `sandboxctl ask`, on the engine's side.

use serde_json::{Map, Value, json};
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::sync::CancellationToken;

use super::replies::send;
use crate::api::agent::{self, AgentReport, Question};
use crate::engine::{Caller, Engine, Progress};
use crate::error::Error;
use crate::protocol::{ControlReply, Verdict};

pub async fn serve(
    engine: &Engine,
    caller: Caller,
    request: String,
    parameters: Map<String, Value>,
    writer: &OwnedWriteHalf,
    gone: &CancellationToken,
) {
    let question = Question { request, parameters };
    let (tell, mut activity) = tokio::sync::watch::channel(String::new());
    // Ends when the agent does, which drops the sender.
    let pass_on = async {
        while activity.changed().await.is_ok() {
            let now = activity.borrow_and_update().clone();
            send(writer, &ControlReply::Activity(now), &[]).await;
        }
    };
    let (report, ()) =
        tokio::join!(agent::ask(engine, caller, question, Progress(Some(tell)), gone), pass_on);
    send(writer, &ControlReply::Asked(json!(report)), &[]).await;
}

pub fn refusal(error: &Error) -> ControlReply {
    let report =
        AgentReport { outcome: Verdict::Refused, error: Some(error.to_string()), ..AgentReport::default() };
    ControlReply::Asked(json!(report))
}
