//! The engine's side of a [`wire`] socket, which must not block.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::wire;
use crate::sys::fd;

pub fn register(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    fcntl(&socket, F_SETFL(OFlag::O_NONBLOCK))?;
    fd::watch(socket, Interest::READABLE | Interest::WRITABLE)
}

pub async fn send(
    socket: &AsyncFd<OwnedFd>,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    // A new socket is writable before the reactor has said so.
    match wire::send(socket, message, fds) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            socket.async_io(Interest::WRITABLE, |socket| wire::send(socket, message, fds)).await
        }
        other => other,
    }
}

pub fn has_hung_up(socket: &AsyncFd<OwnedFd>) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(0)
}
