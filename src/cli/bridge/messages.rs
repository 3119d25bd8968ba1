//! Passes an engine's MCP messages to a client on standard output.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};

use crate::cli::streams::write_all;
use crate::sys::fd::unread_output;

const NOTIFICATION: &[u8] = br#"{"jsonrpc":"2.0","method":"#;

const MAX_PAUSE_MS: u8 = 50;

/// Copies until either side closes.
///
/// A reply waits until the client has read the notifications before it. If the TypeScript SDK reads both at once, it
/// handles the reply first and fails on the notification, and Claude Code then drops the connection.
pub fn relay_messages(engine: File, client: &mut File) {
    let mut engine = BufReader::with_capacity(128 << 10, engine);
    let mut follows_notification = false;
    loop {
        let mut line = Vec::new();
        let Ok(1..) = engine.read_until(b'\n', &mut line) else { return };
        let is_notification = line.starts_with(NOTIFICATION);
        if follows_notification && !is_notification {
            wait_until_read(client);
        }
        follows_notification = is_notification;
        if write_all(client, &line).is_err() {
            return;
        }
    }
}

/// No event says that a pipe has become empty, so this looks again and again. It also ends if the client has gone.
fn wait_until_read(client: &File) {
    let mut pause_ms = 1;
    while unread_output(client.as_fd()).is_ok_and(|bytes| bytes > 0)
        && poll(&mut [PollFd::new(client.as_fd(), PollFlags::empty())], pause_ms) == Ok(0)
    {
        pause_ms = MAX_PAUSE_MS.min(2 * pause_ms);
    }
}
