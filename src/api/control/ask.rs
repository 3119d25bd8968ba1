//! `sandboxctl ask`, on the engine's side.

use tokio::net::unix::OwnedWriteHalf;
use tokio_util::sync::CancellationToken;

use super::messages::{Answer, answer};
use crate::api::agent::{self, Question};
use crate::engine::{Caller, Engine, Progress};

pub async fn serve(
    engine: &Engine,
    caller: Caller,
    question: Question,
    writer: &OwnedWriteHalf,
    gone: &CancellationToken,
) {
    let (tell, mut activity) = tokio::sync::watch::channel(String::new());
    // Ends when the agent does, which drops the sender.
    let pass_on = async {
        while activity.changed().await.is_ok() {
            let now = activity.borrow_and_update().clone();
            answer(writer, &Answer::Activity(now), &[]).await;
        }
    };
    let (report, ()) =
        tokio::join!(agent::ask(engine, caller, question, Progress(Some(tell)), gone), pass_on);
    answer(writer, &Answer::Asked(Box::new(report)), &[]).await;
}
