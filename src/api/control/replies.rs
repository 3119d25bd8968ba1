//! Writes replies to `sandboxctl`. A client that has gone is noticed elsewhere, so nothing here fails.

use std::os::fd::{AsFd, BorrowedFd};

use tokio::io::Interest;
use tokio::net::unix::OwnedWriteHalf;

use crate::blocking::blocking;
use crate::protocol::ControlReply;
use crate::sys::fd;

pub async fn send(writer: &OwnedWriteHalf, reply: &ControlReply, fds: &[BorrowedFd<'_>]) {
    if let Ok(line) = serde_json::to_vec(reply) {
        write_line(writer, line, fds).await;
    }
}

/// As [`send`], for a reply that takes too long to build and encode on the engine's thread.
pub async fn send_large(writer: &OwnedWriteHalf, build: impl FnOnce() -> ControlReply + Send + 'static) {
    if let Ok(line) = blocking(move || serde_json::to_vec(&build())).await {
        write_line(writer, line, &[]).await;
    }
}

async fn write_line(writer: &OwnedWriteHalf, mut line: Vec<u8>, mut fds: &[BorrowedFd<'_>]) {
    line.push(b'\n');
    let socket = writer.as_ref();
    let mut rest = &line[..];
    while !rest.is_empty() {
        let Ok(sent) = socket.async_io(Interest::WRITABLE, || fd::send(socket.as_fd(), rest, fds)).await
        else {
            return;
        };
        rest = &rest[sent..];
        fds = &[];
    }
}
