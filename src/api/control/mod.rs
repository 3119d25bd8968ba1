//! Serves a connection to an engine, from the daemon's socket or from within `sandboxctl`.

#[cfg(feature = "http")]
mod ask;
mod damage;
mod exec;
mod images;
mod mismatch;
mod replies;
mod session;
pub mod survey;
pub mod tokens;
mod tools;
mod workspace;

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{Shutdown, shutdown};
use serde_json::value::to_raw_value;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::sync::CancellationToken;

use crate::api::mcp::lines::{Line, Lines};
use crate::connections::Share;
use crate::engine::{Caller, Engine};
use crate::error::{Context, Result};
use crate::protocol::{ControlReply, ControlRequest, FirstLine, Opening, Service, Version};
use crate::sys::fd;
use replies::{send, send_large};
use workspace::WorkspaceHandler;

/// What is reserved for work that reads the whole history.
const HISTORY_BYTES: usize = 64 << 20;

/// One run's relay alone can need more descriptors than the usual soft limit.
pub fn raise_descriptor_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).cannot(|| "read the descriptor limit")?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).cannot(|| "raise the descriptor limit")
}

/// Who is at the other end, according to the kernel.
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
        let Some(line) = gone.run_until_cancelled(lines.next()).await.flatten() else { return };
        let first = match &line {
            Line::Whole(bytes) => FirstLine::parse(bytes),
            _ => FirstLine::Mcp,
        };
        let service = match first {
            FirstLine::Opening(Opening::Sandboxctl { pinned, wants }) => {
                // It holds a part of the caller's share of memory.
                drop(line);
                caller.pinned = pinned;
                wants
            }
            FirstLine::Mcp => {
                lines.put_back(line);
                Service::Mcp
            }
            FirstLine::OtherVersion => {
                return send(&writer, &ControlReply::Mismatch(Version::current()), &[]).await;
            }
            FirstLine::Unversioned(request) => {
                return send(&writer, &mismatch::refuse_unversioned(&request), &[]).await;
            }
        };
        match service {
            Service::Mcp => crate::api::mcp::serve(engine, caller, lines, writer, gone.clone()).await,
            Service::Status => send(&writer, &ControlReply::Status(engine.status(&caller).await), &[]).await,
            Service::Control { request, .. } => {
                Box::pin(serve_request(&engine, &caller, *request, lines, &writer, &share, &gone)).await
            }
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

async fn serve_request(
    engine: &Engine,
    caller: &Caller,
    request: ControlRequest,
    lines: Lines,
    writer: &OwnedWriteHalf,
    share: &Arc<Share>,
    gone: &CancellationToken,
) {
    let reply = match request {
        ControlRequest::History(count) => {
            // The reply is large, however small the request.
            let Some(_room) = gone.run_until_cancelled(share.reserve(HISTORY_BYTES)).await else { return };
            let records = engine.history(caller, count).await;
            let encode = |records| to_raw_value(&records).cannot(|| "write the history as JSON");
            return send_large(writer, move || ControlReply::History(records.and_then(encode))).await;
        }
        ControlRequest::Damaged => {
            let Some(_room) = gone.run_until_cancelled(share.reserve(HISTORY_BYTES)).await else { return };
            ControlReply::Damaged(damage::report(engine, caller).await)
        }
        ControlRequest::Survey => Box::pin(survey::answer(engine, caller, gone)).await,
        ControlRequest::Inventory => ControlReply::Inventory(Box::new(engine.inventory().await)),
        ControlRequest::TryInstalls => {
            let Some(trials) = gone.run_until_cancelled(Box::pin(engine.try_installs(caller))).await else {
                return;
            };
            ControlReply::TriedInstalls(trials)
        }
        ControlRequest::Tools(request) => {
            ControlReply::Tools(Box::pin(tools::answer(engine, caller, request)).await)
        }
        #[cfg(feature = "http")]
        ControlRequest::Ask { request, parameters } => {
            return Box::pin(ask::serve(engine, caller.clone(), request, parameters, writer, gone)).await;
        }
        #[cfg(not(feature = "http"))]
        ControlRequest::Ask { .. } => {
            let error = "this sandboxd was built without the `http` feature";
            ControlReply::Asked(serde_json::json!({ "summary": "", "outcome": "refused", "error": error }))
        }
        ControlRequest::Tokens(request) => {
            ControlReply::Tokens(tokens::answer(engine, caller, request).await)
        }
        ControlRequest::Images(request) => {
            ControlReply::Images(Box::pin(images::answer(engine, caller, request, writer, gone)).await)
        }
        ControlRequest::WarmUp => ControlReply::WarmedUp(engine.warm_up_as(caller).await),
        ControlRequest::ClearCache(only) => {
            ControlReply::Cleared(engine.clear_cache(caller, only.as_deref()).await)
        }
        ControlRequest::Workspace(request) => {
            return WorkspaceHandler { engine, caller, lines, writer, gone }.serve(request).await;
        }
        ControlRequest::OnBehalf { caller: name, request } => {
            match on_behalf(engine, caller, &name, &request).await {
                Ok(other) => {
                    return Box::pin(serve_request(engine, &other, *request, lines, writer, share, gone))
                        .await;
                }
                Err(error) => ControlReply::Refused(error),
            }
        }
        ControlRequest::Session(request) => {
            return session::serve(engine, caller, request, lines, writer).await;
        }
        ControlRequest::Exec(command) => {
            return exec::serve(engine, caller, command, lines, writer, gone).await;
        }
    };
    send(writer, &reply, &[]).await;
}

/// The caller that an admin's `request` is for. No other kind of request may run with that caller's rights.
async fn on_behalf(engine: &Engine, admin: &Caller, name: &str, request: &ControlRequest) -> Result<Caller> {
    if !matches!(request, ControlRequest::Workspace(_) | ControlRequest::Session(_)) {
        return Err("only workspaces and sessions can be managed for another caller".into());
    }
    engine.act_for(admin, Some(name)).await
}
