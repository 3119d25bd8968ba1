//! A process of a held session, as its callers see it. Any number can follow its output, and it outlasts them.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::policy::{EnvName, EnvValue};
use crate::protocol::Outcome;
use crate::sandbox::ProcessStatus;
use crate::sys::tty;

/// Chunks that wait for one follower. When they are not taken, the process waits too.
const MAX_WAITING: usize = 4;

#[derive(Default)]
pub struct ProcessRequest {
    pub argv: Vec<String>,
    pub env: BTreeMap<EnvName, EnvValue>,
    pub cwd: Option<PathBuf>,
    /// Rows and columns.
    pub terminal: Option<(u16, u16)>,
    /// Otherwise its first read finds the end.
    pub takes_input: bool,
    /// Time in a pause does not count.
    pub timeout: Option<Duration>,
    /// The caller's own name for it.
    pub tag: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProcessOutput {
    Stdout,
    Stderr,
    Terminal,
}

#[derive(Clone)]
pub enum ProcessEvent {
    Output(ProcessOutput, Bytes),
    Ended(Arc<ProcessEnd>),
}

pub type ProcessEvents = mpsc::Receiver<ProcessEvent>;

pub struct ProcessEnd {
    pub outcome: Outcome,
    /// The signal that killed it.
    pub signal: Option<i32>,
    pub session_has_ended: bool,
}

impl ProcessEnd {
    pub(super) fn signal_of(status: ProcessStatus) -> Option<i32> {
        match status {
            ProcessStatus::Signaled(signal) => Some(signal),
            ProcessStatus::Killed => Some(libc::SIGKILL),
            _ => None,
        }
    }
}

pub struct HeldProcess {
    /// As the session sees it.
    pub pid: i32,
    pub request: ProcessRequest,
    /// The master of its terminal.
    pub(super) terminal: Option<Arc<AsyncFd<OwnedFd>>>,
    pub(super) input: tokio::sync::Mutex<Option<Arc<AsyncFd<OwnedFd>>>>,
    pub(super) signals: mpsc::Sender<i32>,
    pub(super) kill: CancellationToken,
    pub(super) exited: CancellationToken,
    /// `None` once they have been told of its end.
    pub(super) followers: Mutex<Option<Vec<mpsc::Sender<ProcessEvent>>>>,
}

impl HeldProcess {
    /// What it prints from now on, and then its end. `None` if that has come.
    pub fn follow(&self) -> Option<ProcessEvents> {
        let (sender, events) = mpsc::channel(MAX_WAITING);
        let mut followers = self.followers.lock();
        let followers = followers.as_mut()?;
        followers.retain(|follower| !follower.is_closed());
        followers.push(sender);
        Some(events)
    }

    /// False if no one follows it.
    pub(super) async fn publish(&self, event: ProcessEvent) -> bool {
        let followers = match event {
            ProcessEvent::Ended(_) => self.followers.lock().take(),
            ProcessEvent::Output(..) => self.followers.lock().clone(),
        };
        let mut is_followed = false;
        for follower in followers.into_iter().flatten() {
            is_followed |= follower.send(event.clone()).await.is_ok();
        }
        is_followed
    }

    /// Waits until it has taken all of `bytes`.
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let input = self.input.lock().await;
        let input = input.as_ref().ok_or_else(|| io::Error::other("its standard input is not open"))?;
        while !bytes.is_empty() {
            let write = input.async_io(Interest::WRITABLE, |fd| Ok(nix::unistd::write(fd, bytes)?));
            let count = self.exited.run_until_cancelled(write).await.ok_or(io::ErrorKind::BrokenPipe)??;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    pub async fn close_input(&self) -> io::Result<()> {
        if self.terminal.is_some() {
            return Err(io::Error::other("it is on a terminal; send Ctrl-D (0x04) instead"));
        }
        self.input.lock().await.take();
        Ok(())
    }

    /// To these rows and columns.
    pub fn resize(&self, size: (u16, u16)) -> io::Result<()> {
        let terminal = self.terminal.as_ref().ok_or_else(|| io::Error::other("it has no terminal"))?;
        Ok(tty::resize(terminal.as_fd(), size)?)
    }

    /// SIGKILL also ends all that it has started, and returns once it is gone.
    pub async fn signal(&self, signal: i32) {
        if signal == libc::SIGKILL {
            self.kill.cancel();
            self.exited.cancelled().await;
        } else {
            // It may have ended.
            let _ = self.signals.send(signal).await;
        }
    }
}
