//! What `sandboxctl` asks for beyond MCP. It is private between the two programs: a line of JSON each way.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::api::mcp::lines::{Line, Lines};
use crate::blocking::blocking;
use crate::engine::{Attachment, Caller, Engine, Started};
use crate::error::Result;
use crate::languages::Manager;
use crate::protocol::denials::Visibility;
use crate::protocol::{Exec, Outcome, Status, Terms, Trace};
use crate::protocol::{InstallTrial, Inventory};
use crate::store::{Damaged, Record};
use crate::sys::fd;

/// A connection's first line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opening {
    Sandboxctl { pinned: Terms, wants: Wants },
}

#[derive(Serialize, Deserialize)]
pub enum Wants {
    /// The rest of the connection is MCP.
    Mcp,
    Status,
    History(u32),
    /// Checks the stored state, and lists what has been set aside.
    Damaged,
    Inventory,
    TryInstalls,
    Tools(super::tools::Question),
    #[cfg(feature = "http")]
    Ask(crate::api::agent::Question),
    Tokens(super::tokens::Order),
    WarmUp,
    ClearCache(Option<Manager>),
    /// Each further line is the number of a signal to pass on.
    Exec(Exec),
    Workspace(super::workspace::Order),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Status(Status),
    History(Result<Vec<Record>>),
    Damaged(Result<Vec<Damaged>>),
    Inventory(Box<Inventory>),
    TriedInstalls(BTreeMap<String, Result<InstallTrial>>),
    Tools(Result<super::tools::Reply>),
    /// What the agent is busy with.
    #[cfg(feature = "http")]
    Activity(String),
    #[cfg(feature = "http")]
    Asked(Box<crate::api::agent::Report>),
    Tokens(Result<super::tokens::Reply>),
    WarmedUp(Result<Vec<String>>),
    /// How many environments were removed, and how many are in use.
    Cleared(Result<(usize, usize)>),
    /// Carries the command's three streams, so that their bytes never pass through the daemon.
    Started {
        visibility: Visibility,
        output_limit: u64,
    },
    Ended(Box<Outcome>, Trace),
    Workspace(Result<super::workspace::Reply>),
}

impl Opening {
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line).ok()
    }
}

/// A client that has gone is noticed elsewhere.
pub async fn answer(writer: &OwnedWriteHalf, answer: &Answer, fds: &[BorrowedFd<'_>]) {
    if let Ok(line) = serde_json::to_vec(answer) {
        send(writer, line, fds).await;
    }
}

/// As [`answer`], for one that takes too long to encode on the engine's thread.
pub async fn answer_large(writer: &OwnedWriteHalf, answer: Answer) {
    if let Ok(line) = blocking(move || serde_json::to_vec(&answer)).await {
        send(writer, line, &[]).await;
    }
}

async fn send(writer: &OwnedWriteHalf, mut line: Vec<u8>, mut fds: &[BorrowedFd<'_>]) {
    line.push(b'\n');
    let (socket, mut rest) = (writer.as_ref(), &line[..]);
    while !rest.is_empty() {
        let Ok(sent) = socket.async_io(Interest::WRITABLE, || fd::send(socket.as_fd(), rest, fds)).await
        else {
            return;
        };
        (rest, fds) = (&rest[sent..], &[]);
    }
}

pub async fn serve_exec(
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
        if let Ok(Started { streams, visibility, output_limit }) = started.await {
            answer(
                writer,
                &Answer::Started { visibility, output_limit },
                &streams.each_ref().map(AsFd::as_fd),
            )
            .await;
        }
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
        .0
    };
    let (outcome, trace) = tokio::select! {
        ended = run => ended,
        never = pass_signals => match never {},
    };
    answer(writer, &Answer::Ended(Box::new(outcome), trace), &[]).await;
}
