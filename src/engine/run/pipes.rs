//! Our ends of a run's pipes.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use bytes::Buf;
use nix::fcntl::{F_SETFL, F_SETPIPE_SZ, OFlag, fcntl, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::engine::live_output::{LiveOutput, Stream};
use crate::protocol::Capture;

const USUAL_PIPE: usize = 64 << 10;
const WIDE_PIPE: usize = 512 << 10;
const NARROW_PIPE: usize = 4 << 10;

/// Between a session's calls, the pause after each [`USUAL_PIPE`] that is read.
const SLOW_PAUSE: Duration = Duration::from_millis(10);

/// Writes everything. The program need not read it.
pub async fn feed(pipe: &mut Sender, bytes: &[u8]) {
    feed_both(pipe, bytes, &[]).await;
}

/// As [`feed`] of the two joined, without copying them.
pub async fn feed_both(pipe: &mut Sender, first: &[u8], second: &[u8]) {
    let mut rest = Buf::chain(first, second);
    if !rest.has_remaining() {
        return;
    }
    // A pipe that was just registered is writable before the reactor has said so.
    rest.advance(nix::sys::uio::writev(&*pipe, &[first, second].map(IoSlice::new)).unwrap_or(0));
    let _ = pipe.write_all_buf(&mut rest).await;
}

/// Lets a large request pass with fewer waits on each side. Refused once the user's pipes hold their share.
pub fn widen_for(pipe: &Sender, bytes: usize) {
    if bytes > WIDE_PIPE {
        let _ = fcntl(pipe, F_SETPIPE_SZ(WIDE_PIPE as i32));
    }
}

/// For the write end of a pipe that we have made.
pub fn sender(pipe: OwnedFd) -> io::Result<Sender> {
    fcntl(&pipe, F_SETFL(OFlag::O_NONBLOCK))?;
    Sender::from_owned_fd_unchecked(pipe)
}

/// Opens either end of a pipe afresh.
pub fn reopen(pipe: &impl AsRawFd, flags: OFlag) -> nix::Result<OwnedFd> {
    open(&*format!("/proc/self/fd/{}", pipe.as_raw_fd()), flags | OFlag::O_CLOEXEC, Mode::empty())
}

pub fn has_no_reader(pipe: &Sender) -> bool {
    poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(0)
}

/// A pipe that a run writes to, and what has been read from it.
pub struct Output {
    /// `None` once it has been handed to the caller.
    pipe: Option<Receiver>,
    capture: Capture,
    limit: u64,
    live: Option<(Stream, LiveOutput)>,
}

impl Output {
    /// For the read end of a pipe that we have made.
    pub fn new(pipe: OwnedFd, limit: u64) -> io::Result<Self> {
        fcntl(&pipe, F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self {
            pipe: Some(Receiver::from_owned_fd_unchecked(pipe)?),
            capture: Capture::new(limit),
            limit,
            live: None,
        })
    }

    pub fn set_limit(&mut self, limit: u64) {
        let earlier = std::mem::replace(&mut self.capture, Capture::new(limit));
        self.limit = limit;
        if earlier.size() > 0 {
            self.capture.push(earlier.finish().0.as_bytes());
        }
    }

    /// Also passes on what it holds and what it reads, until that is next taken.
    pub fn show_live(&mut self, stream: Stream, live: &LiveOutput) {
        if !live.is_wanted() {
            return;
        }
        if self.capture.size() > 0 {
            live.send(stream, self.capture.clone().finish().0.as_bytes());
        }
        self.live = Some((stream, live.clone()));
    }

    fn keep(&mut self, chunk: &[u8]) {
        self.capture.push(chunk);
        if let Some((stream, live)) = &self.live {
            live.send(*stream, chunk);
        }
    }

    pub fn hand_over(&mut self) -> io::Result<OwnedFd> {
        self.pipe.take().ok_or(io::ErrorKind::BrokenPipe)?.into_blocking_fd()
    }

    /// `None` at the end of the pipe.
    pub async fn read_byte(&mut self) -> Option<u8> {
        self.pipe.as_mut()?.read_u8().await.ok()
    }

    /// Reads for as long as it is polled.
    pub async fn read(&mut self) -> Infallible {
        self.read_until(|_| false).await;
        std::future::pending().await
    }

    /// As [`Self::read`], but a job that prints without end has to wait, and cannot keep the engine busy.
    pub async fn read_slowly(&mut self) -> Infallible {
        let mut count = 0;
        let mut is_enough = |chunk: &[u8]| {
            count = count % USUAL_PIPE + chunk.len();
            count >= USUAL_PIPE
        };
        while self.read_until(&mut is_enough).await {
            tokio::time::sleep(SLOW_PAUSE).await;
        }
        std::future::pending().await
    }

    /// A user's pipes share an allowance, which those of sleeping sessions must not use up. See pipe(7).
    pub fn set_narrow(&self, is_narrow: bool) {
        self.resize(if is_narrow { NARROW_PIPE } else { USUAL_PIPE });
    }

    /// Another way into the pipe.
    pub fn open_writer(&self) -> io::Result<Sender> {
        let pipe = self.pipe.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        Sender::from_owned_fd(reopen(pipe, OFlag::O_WRONLY)?)
    }

    /// Reads until a chunk ends a line, as a runner's reply does. At the end of the pipe it never returns.
    pub async fn read_line(&mut self) {
        if !self.read_until(|chunk| chunk.ends_with(b"\n")).await {
            std::future::pending().await
        }
    }

    async fn read_until(&mut self, mut is_last: impl FnMut(&[u8]) -> bool) -> bool {
        // Most runs print little, and fresh pages cost more than their whole output.
        let mut buffer = Vec::with_capacity(512);
        while let Some(pipe) = &mut self.pipe
            && let Ok(1..) = pipe.read_buf(&mut buffer).await
        {
            self.keep(&buffer);
            if is_last(&buffer) {
                return true;
            }
            let full_at = (buffer.len() == buffer.capacity()).then_some(buffer.len());
            buffer.clear();
            match full_at {
                Some(..USUAL_PIPE) => buffer.reserve(USUAL_PIPE),
                Some(USUAL_PIPE) => {
                    // Its two ends then wait for each other less often. Refused once the user's pipes hold their share.
                    self.resize(WIDE_PIPE);
                    buffer.reserve(WIDE_PIPE);
                }
                _ => {}
            }
        }
        false
    }

    fn resize(&self, bytes: usize) {
        if let Some(pipe) = &self.pipe {
            let _ = fcntl(pipe, F_SETPIPE_SZ(bytes as i32));
        }
    }

    /// What has been read, and what the pipe holds now.
    pub fn take(&mut self) -> Capture {
        self.read_what_is_there();
        self.live = None;
        std::mem::replace(&mut self.capture, Capture::new(self.limit))
    }

    pub fn read_what_is_there(&mut self) {
        let mut buffer = [0; 4096];
        // A pipe holds at most 1 MiB. The bound is for a writer that is still running.
        for _ in 0..512 {
            let Some(Ok(count @ 1..)) = self.pipe.as_ref().map(|pipe| nix::unistd::read(pipe, &mut buffer))
            else {
                break;
            };
            self.keep(&buffer[..count]);
        }
    }
}
