//! `sandboxctl exec`, on the engine's side.

use std::os::fd::AsFd;

use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::replies::send;
use crate::api::mcp::lines::{Line, Lines};
use crate::engine::{Attachment, Caller, Engine, Started};
use crate::protocol::{ControlReply, Exec};

pub async fn serve(
    engine: &Engine,
    caller: &Caller,
    exec: Exec,
    mut lines: Lines,
    writer: &OwnedWriteHalf,
    gone: &CancellationToken,
) {
    let (tell_started, started) = oneshot::channel();
    let (pass_signal, signals) = mpsc::channel(16);
    let hand_over = async {
        let Started { streams, visibility, output_limit, leftover } = started.await.ok()?;
        send(
            writer,
            &ControlReply::Started { visibility, output_limit },
            &streams.each_ref().map(AsFd::as_fd),
        )
        .await;
        leftover
    };
    let pass_signals = async {
        while let Some(Line::Whole(line)) = lines.next().await {
            // Signals merge anyway, so one that finds the queue full is dropped.
            let _ = serde_json::from_slice(&line).map(|signal| pass_signal.try_send(signal));
        }
        std::future::pending::<std::convert::Infallible>().await
    };
    let run = async {
        tokio::join!(
            engine.exec_as(caller, exec, Attachment { started: tell_started, signals }, gone),
            hand_over
        )
    };
    let ((outcome, trace), leftover) = tokio::select! {
        ended = run => ended,
        never = pass_signals => match never {},
    };
    // The client hangs up once it has read all that the command printed.
    let adoption = leftover.map(|leftover| leftover.adopt_after(gone.cancelled()));
    send(writer, &ControlReply::Ended(Box::new(outcome), trace), &[]).await;
    if let Some(adoption) = adoption {
        adoption.await;
    }
}
