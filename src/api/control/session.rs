//! `sandboxctl session`, on the engine's side.

use std::os::fd::{AsFd, OwnedFd};

use tokio::net::unix::OwnedWriteHalf;

use super::replies::send;
use crate::api::mcp::lines::{Line, Lines};
use crate::engine::{Caller, Engine, no_such_session};
use crate::error::{Error, Result};
use crate::protocol::{ControlReply, SessionReply, SessionRequest, Terms};
use crate::store::fresh_id;

pub async fn serve(
    engine: &Engine,
    caller: &Caller,
    request: SessionRequest,
    lines: Lines,
    writer: &OwnedWriteHalf,
) {
    let reply = match request {
        SessionRequest::List => Ok(SessionReply::Listed(engine.sessions(caller))),
        SessionRequest::Close(name) => {
            match engine.close_session_in(caller, &name, &Terms::default()).await {
                Ok(0) => Err(Error::new(no_such_session(&name))),
                closed => closed.map(|_| SessionReply::Done).map_err(Error::from),
            }
        }
        SessionRequest::Reach(name) => lend_sockets(engine, caller, &name, lines, writer).await,
    };
    send(writer, &ControlReply::Session(reply), &[]).await;
}

async fn lend_sockets(
    engine: &Engine,
    caller: &Caller,
    name: &str,
    mut lines: Lines,
    writer: &OwnedWriteHalf,
) -> Result<SessionReply> {
    let network = engine.session_network(caller, name)?;
    let lend = async {
        let mut socket = None::<OwnedFd>;
        loop {
            let ticket = fresh_id();
            let fds = Vec::from_iter(socket.iter().map(AsFd::as_fd));
            send(writer, &ControlReply::Session(Ok(SessionReply::Reached { ticket })), &fds).await;
            // The client's connection must end when the client closes it.
            drop(socket);
            let Some(Line::Whole(line)) = lines.next().await else { return };
            if serde_json::from_slice(&line).ok() != Some(ticket) {
                return;
            }
            socket = network.socket().await;
        }
    };
    tokio::select! {
        () = lend => {}
        () = network.hold() => {}
    }
    Ok(SessionReply::Ended)
}
