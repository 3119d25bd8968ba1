//! The engine's ends of a payload's standard streams, and of a runner's pipes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use nix::fcntl::OFlag;
use nix::unistd::{fchown, pipe2};
use tokio::io::Interest;

use super::wire;
use crate::error::{Context, Result};
use crate::sys::fd;

/// Other tasks may run after each chunk of this size.
const STDIN_CHUNK: usize = 256 << 10;

/// Our ends of a payload's pipes. A caller's own descriptors are never passed in: the payload could reopen
/// them with more rights through `/proc/self/fd`.
pub struct Streams {
    /// A pipe, or a socket: on which the file is sent, or to a session's spawner.
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub request: OwnedFd,
    pub reply: OwnedFd,
}

impl Streams {
    /// Also returns the payload's descriptors 0 to 4. `host_id` is its uid, when we are root.
    pub(super) fn open(host_id: Option<u32>, stdin_is_socket: bool) -> io::Result<(Self, [OwnedFd; 5])> {
        let pipe = || {
            let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
            // Opening /dev/stdout checks the pipe's owner.
            host_id.map_or(Ok(()), |id| fchown(&reader, Some(id.into()), Some(id.into())))?;
            nix::Result::Ok((reader, writer))
        };
        let stdin = if stdin_is_socket { wire::pair()? } else { pipe()? };
        let stdout = pipe()?;
        let stderr = pipe()?;
        let request = pipe()?;
        let reply = pipe()?;
        let ours =
            Self { stdin: stdin.1, stdout: stdout.0, stderr: stderr.0, request: request.1, reply: reply.0 };
        Ok((ours, [stdin.0, stdout.1, stderr.1, request.0, reply.1]))
    }
}

/// Returns once init has made the file for [`fill_stdin`], or has failed. A runner that is ready has it already.
pub async fn await_stdin(socket: &OwnedFd) -> io::Result<()> {
    fd::watch(socket.try_clone()?, Interest::READABLE)?.readable().await.map(drop)
}

/// Writes a runner's standard input, before its code runs. `socket` is the `stdin` of its [`Streams`].
pub async fn fill_stdin(socket: &OwnedFd, input: &[u8]) -> Result<()> {
    if input.is_empty() {
        return Ok(());
    }
    let fill = async {
        // It was sent before the runner started.
        let file = wire::receive::<()>(socket)?.and_then(|((), mut fds)| fds.pop());
        let mut file = File::from(file.ok_or(io::ErrorKind::BrokenPipe)?);
        for chunk in input.chunks(STDIN_CHUNK) {
            file.write_all(chunk)?;
            tokio::task::yield_now().await;
        }
        io::Result::Ok(())
    };
    fill.await.cannot(|| "store standard input, which counts towards limits.disk")
}
