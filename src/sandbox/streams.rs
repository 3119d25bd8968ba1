//! The engine's ends of a payload's standard streams, and of a runner's pipes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use super::wire;
use crate::error::{Context, Result};

/// Other tasks may run after each chunk of this size.
const STDIN_CHUNK: usize = 256 << 10;

/// Our ends of a payload's pipes. A caller's own descriptors are never passed in: the payload could reopen
/// them with more rights through `/proc/self/fd`.
pub struct Streams {
    /// A pipe, or a socket on which init sends the file.
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub request: OwnedFd,
    pub reply: OwnedFd,
}

/// Writes a runner's standard input, before its code runs. `socket` is the `stdin` of its [`Streams`].
pub async fn fill_stdin(socket: &OwnedFd, input: &[u8]) -> Result<()> {
    if input.is_empty() {
        return Ok(());
    }
    let fill = async {
        // Init sent it before the runner started.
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
