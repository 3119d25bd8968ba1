//! Serves a connection to an engine, from the daemon's socket or from within `sandboxctl`.

#[cfg(feature = "http")]
mod ask;
mod damage;
pub mod messages;
pub mod survey;
pub mod tokens;
pub mod tools;
pub mod workspace;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Shutdown, shutdown};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use crate::api::mcp::lines::{Line, Lines};
use crate::connections::Share;
use crate::engine::{Caller, Engine};
use crate::error::{Context, Result};
use crate::sys::fd;
use messages::{Opening, Wants};

/// What is reserved for work that reads the whole history.
const HISTORY_ANSWER: usize = 64 << 20;

/// One run's relay alone can need more descriptors than the usual soft limit.
pub fn raise_descriptor_limit() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).cannot(|| "read the descriptor limit")?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).cannot(|| "raise the descriptor limit")
}

/// Who is at the other end, by the kernel's word.
pub fn identify(stream: &UnixStream) -> std::io::Result<Caller> {
    let peer = stream.peer_cred()?;
    let mut groups = fd::peer_groups(stream.as_fd())?;
    groups.push(peer.gid());
    Ok(Caller::user(peer.uid(), groups))
}

/// Serves a connection of the only caller that the engine has.
pub async fn serve(engine: Engine, caller: Caller, stream: UnixStream) {
    serve_within(engine, caller, stream, Arc::default(), CancellationToken::new()).await;
}

/// Serves one connection, until `close` fires: MCP, unless its first line is from `sandboxctl`.
pub async fn serve_within(
    engine: Engine,
    mut caller: Caller,
    stream: UnixStream,
    share: Arc<Share>,
    close: CancellationToken,
) {
    // A hang-up is always reported, and with no other interest it is all that is; a half-close is not.
    let hang_up =
        stream.as_fd().try_clone_to_owned().and_then(|socket| fd::watch(socket, Interest::PRIORITY));
    let Ok(hang_up) = hang_up.inspect_err(|error| tracing::warn!(%error, "cannot watch a connection")) else {
        return;
    };
    let gone = CancellationToken::new();

    let (reader, writer) = stream.into_split();
    let mut lines = Lines::with_share(reader, share.clone());
    let conversation = async {
        let wants = match gone.run_until_cancelled(lines.next()).await.flatten() {
            None => return,
            Some(Line::Whole(line))
                if let Some(Opening::Sandboxctl { pinned, wants }) = Opening::parse(&line) =>
            {
                caller.pinned = pinned;
                wants
            }
            Some(line) => {
                lines.put_back(line);
                Wants::Mcp
            }
        };
        match wants {
            Wants::Mcp => crate::api::mcp::serve(engine, caller, lines, writer, gone.clone()).await,
            Wants::Status => {
                messages::answer(&writer, &messages::Answer::Status(engine.status(&caller).await), &[]).await
            }
            Wants::History(count) => {
                // The answer is large, however small the question.
                let Some(_room) = gone.run_until_cancelled(share.reserve(HISTORY_ANSWER)).await else {
                    return;
                };
                let answer = messages::Answer::History(engine.history(&caller, count).await);
                messages::answer_large(&writer, answer).await
            }
            Wants::Damaged => {
                let Some(_room) = gone.run_until_cancelled(share.reserve(HISTORY_ANSWER)).await else {
                    return;
                };
                let answer = messages::Answer::Damaged(damage::report(&engine, &caller).await);
                messages::answer(&writer, &answer, &[]).await
            }
            Wants::Inventory => {
                let answer = messages::Answer::Inventory(Box::new(engine.inventory().await));
                messages::answer(&writer, &answer, &[]).await
            }
            Wants::TryInstalls => {
                if let Some(trials) = gone.run_until_cancelled(Box::pin(engine.try_installs(&caller))).await {
                    messages::answer(&writer, &messages::Answer::TriedInstalls(trials), &[]).await
                }
            }
            Wants::Tools(question) => {
                let reply = Box::pin(tools::answer(&engine, &caller, question)).await;
                messages::answer(&writer, &messages::Answer::Tools(reply), &[]).await
            }
            #[cfg(feature = "http")]
            Wants::Ask(question) => Box::pin(ask::serve(&engine, caller, question, &writer, &gone)).await,
            Wants::Tokens(order) => {
                let reply = tokens::answer(&engine, &caller, order).await;
                messages::answer(&writer, &messages::Answer::Tokens(reply), &[]).await
            }
            Wants::WarmUp => {
                messages::answer(&writer, &messages::Answer::WarmedUp(engine.warm_up_as(&caller).await), &[])
                    .await
            }
            Wants::ClearCache(only) => {
                messages::answer(
                    &writer,
                    &messages::Answer::Cleared(engine.clear_cache(&caller, only).await),
                    &[],
                )
                .await
            }
            Wants::Workspace(order) => {
                let (engine, caller, writer, gone) = (&engine, &caller, &writer, &gone);
                workspace::Conversation { engine, caller, lines, writer, gone }.serve(order).await
            }
            Wants::Exec(exec) => messages::serve_exec(&engine, &caller, exec, lines, &writer, &gone).await,
        }
    };
    tokio::pin!(conversation);
    tokio::select! {
        biased;
        () = &mut conversation => return,
        _ = hang_up.ready(Interest::PRIORITY) => {}
        // From here on it is as if the client had hung up.
        () = close.cancelled() => drop(shutdown(hang_up.as_raw_fd(), Shutdown::Both)),
    }
    gone.cancel();
    conversation.await;
}
