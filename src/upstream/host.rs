//! What servers need from the engine.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use crate::config::ServerProgram;
use crate::error::Result;

/// Starts a server's program in a sandbox. It is given the server's name and its policy's.
pub type StartConfined =
    Box<dyn Fn(String, String, ServerProgram) -> BoxFuture<'static, Result<Pipes>> + Send + Sync>;

/// What the engine lends to every server.
pub struct ServerHost {
    pub cache: PathBuf,
    /// What no server may see.
    pub private: Vec<PathBuf>,
    pub confine: StartConfined,
}

/// A started program's streams. It ends when `stdin` is closed.
pub struct Pipes {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// If it is in a sandbox: what ends that when dropped, and why it ended.
    pub sandbox: Option<(DropGuard, oneshot::Receiver<String>)>,
}
