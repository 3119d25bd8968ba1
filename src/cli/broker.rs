//! `sandboxctl mcp connect`, which hands the Python package its connections to an engine.
//!
//! Standard input is a Unix socket of packets. Each packet is answered by one that has an MCP connection attached, or
//! else holds the text of an error. So a call passes through nothing but the engine.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{getppid, read};

use super::backend::Backend;
use super::connection::ControlConnection;
use crate::error::{Context, Error, Result};
use crate::protocol::Service;
use crate::sys::{fd, process};

/// Ends, and a local engine with it, when the socket is closed or the parent has ended.
pub fn main(choose: impl Fn() -> Result<Backend>) -> Result<u8> {
    // The parent's forks keep the socket open, and a death signal would come when only its thread ends.
    let parent = process::open_pidfd(getppid()).cannot(|| "watch the parent process")?;
    let requests = io::stdin();
    let mut backend = None;
    loop {
        let mut sources = [parent.as_fd(), requests.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            polled => polled.cannot(|| "wait for a request")?,
        };
        if sources[0].any() == Some(true) || read(&requests, &mut [0]) != Ok(1) {
            return Ok(0);
        }
        let sent = match connect(&mut backend, &choose) {
            Ok(connection) => fd::send(requests.as_fd(), &[0], &[connection.stream.as_fd()]),
            Err(error) => fd::send(requests.as_fd(), error.to_string().as_bytes(), &[]),
        };
        if sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Ok(0);
        }
        sent.cannot(|| "pass on a connection")?;
    }
}

/// A local engine that has failed is started again by the next request. A daemon stays the choice while it is down.
fn connect(kept: &mut Option<Backend>, choose: impl Fn() -> Result<Backend>) -> Result<ControlConnection> {
    let mut backend = kept.take().map_or_else(choose, Ok)?;
    let connection = backend.connect(Service::Mcp);
    let socket = backend.socket().map(Path::to_owned);
    if connection.is_ok() || socket.is_some() {
        *kept = Some(backend);
    }
    connection.map_err(|error| match socket {
        Some(socket) => Error::new(format!("no daemon answers at {}: {}", socket.display(), error.message))
            .hint("start sandboxd there again; the next call will use it"),
        None => error,
    })
}
