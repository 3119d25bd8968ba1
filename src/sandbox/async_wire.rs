//! The engine's side of a [`wire`] socket, which must not block.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::wire;
use crate::sys::fd;

/// The wait for room in a socket, where there is no descriptor to watch it with.
const FULL_PAUSE: Duration = Duration::from_millis(10);

/// Only for reading, or we would be woken each time that the other end takes a message.
pub fn register(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    fcntl(&socket, F_SETFL(OFlag::O_NONBLOCK))?;
    fd::watch(socket, Interest::READABLE)
}

pub async fn send(
    socket: &AsyncFd<OwnedFd>,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    loop {
        match wire::send(socket, message, fds) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            sent => return sent,
        }
        match socket.get_ref().try_clone().and_then(|copy| fd::watch(copy, Interest::WRITABLE)) {
            Ok(copy) => drop(copy.writable().await?),
            Err(_) => tokio::time::sleep(FULL_PAUSE).await,
        }
    }
}

pub fn has_hung_up(socket: &AsyncFd<OwnedFd>) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(0)
}
