//! One connection to an engine: lines of JSON, and the descriptors that come with them.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use serde::{Deserialize, Serialize};

use super::output::printable;
use crate::error::{Context, Error, Result};
use crate::protocol::{ControlReply, Version};
use crate::sys::fd;

/// JSON-RPC's code for a line that is not a request.
const INVALID_REQUEST: i32 = -32600;

pub struct ControlConnection {
    pub stream: UnixStream,
    buffer: Vec<u8>,
    /// Those that came with the lines so far.
    pub fds: Vec<OwnedFd>,
}

impl ControlConnection {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, buffer: Vec::new(), fds: Vec::new() }
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&self.stream).write_all(&line)
    }

    /// Whether a whole line has been read already, so that the socket need not become readable for it.
    pub fn has_line(&self) -> bool {
        self.buffer.contains(&b'\n')
    }

    /// The next reply, or `None` if the connection ends. Fails if the daemon turns the connection down.
    pub fn receive(&mut self) -> Result<Option<ControlReply>> {
        let Some(line) = self.receive_line() else { return Ok(None) };
        let reply = serde_json::from_slice(&line);
        if reply.is_err()
            && let Ok(RpcRefusal { error }) = serde_json::from_slice(&line)
        {
            // A daemon that knows no protocol version takes our opening for MCP.
            if error.code == INVALID_REQUEST {
                return Err(Version::current().mismatch_with(&Version::unversioned()));
            }
            return Err(Error::new(printable(&error.message)));
        }
        match reply.cannot(|| "read the daemon's reply")? {
            ControlReply::Mismatch(daemon) => Err(Version::current().mismatch_with(&daemon)),
            ControlReply::Refused(error) => Err(error),
            reply => Ok(Some(reply)),
        }
    }

    /// `None` if the connection ends first.
    pub fn receive_line(&mut self) -> Option<Vec<u8>> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.buffer.split_off(searched + end + 1);
                return Some(std::mem::replace(&mut self.buffer, rest));
            }
            searched = self.buffer.len();
            let mut chunk = [0; 8192];
            let (count, fds) = fd::receive(self.stream.as_fd(), &mut chunk).ok()?;
            if count == 0 {
                return None;
            }
            self.buffer.extend(&chunk[..count]);
            self.fds.extend(fds);
        }
    }
}

#[derive(Deserialize)]
struct RpcRefusal {
    error: RpcError,
}

#[derive(Deserialize)]
pub struct RpcError {
    code: i32,
    pub message: String,
}
