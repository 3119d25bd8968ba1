//! The engine's end of a session's spawner, which starts its commands and opens its files.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::{Mode, fstat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use tokio::io::unix::AsyncFd;

use super::async_wire::{has_hung_up, register, send};
use super::plan::SessionCommand;
use super::protocol::{CommandId, FileRequest, SpawnerRequest};
use super::streams::Streams;
use super::wire;
use crate::error::{Context, Result};

/// The session's code can slow the spawner down, but must not hold one of our threads for ever.
const FILE_TIMEOUT_MS: u16 = 10_000;

/// A session's one confined parent. What it starts shares its Landlock domain, and so can signal the rest.
#[derive(Clone)]
pub struct Spawner {
    socket: Arc<AsyncFd<OwnedFd>>,
    host_id: Option<u32>,
}

/// A session's files, as its own code could use them. Paths are resolved inside the sandbox. Each call blocks.
pub struct SessionFs(Spawner);

impl Spawner {
    /// `socket` is the `stdin` of the sandbox's [`Streams`].
    pub fn new(socket: OwnedFd, host_id: Option<u32>) -> Result<Self> {
        Ok(Self { socket: Arc::new(register(socket).cannot(|| "watch the session's spawner")?), host_id })
    }

    /// Asks for a command to be started. Init reports what becomes of it.
    pub async fn start(
        &self,
        id: CommandId,
        command: SessionCommand,
        stdin_is_file: bool,
    ) -> io::Result<Streams> {
        let (streams, theirs) = Streams::open(self.host_id, stdin_is_file)?;
        send(&self.socket, &SpawnerRequest::Start(id, command), &theirs.each_ref().map(AsFd::as_fd)).await?;
        Ok(streams)
    }

    pub fn is_dead(&self) -> bool {
        has_hung_up(&self.socket)
    }

    pub fn files(&self) -> SessionFs {
        SessionFs(self.clone())
    }
}

impl SessionFs {
    /// Only regular files and folders can be opened, but for `O_PATH`.
    pub fn open(&self, path: &Path, flags: OFlag, mode: Mode) -> io::Result<OwnedFd> {
        let request = FileRequest::Open { path: path.into(), flags: flags.bits(), mode: mode.bits() };
        let file = self.ask(request)?.ok_or(Errno::EBADF)?;
        if flags.contains(OFlag::O_PATH) {
            return Ok(file);
        }
        // Many of those go by the rights and namespaces of whoever reads them, which would be ours.
        if fstatfs(&file)?.filesystem_type() == PROC_SUPER_MAGIC {
            return Err(io::Error::other("it is in /proc, which only the session's code can read"));
        }
        match fstat(&file)?.st_mode & libc::S_IFMT {
            libc::S_IFREG | libc::S_IFDIR => Ok(file),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    pub fn mkdir(&self, path: &Path, mode: Mode) -> io::Result<()> {
        self.ask(FileRequest::MakeFolder { path: path.into(), mode: mode.bits() }).map(drop)
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.ask(FileRequest::Rename { from: from.into(), to: to.into() }).map(drop)
    }

    pub fn unlink(&self, path: &Path) -> io::Result<()> {
        self.ask(FileRequest::Remove { path: path.into() }).map(drop)
    }

    /// A file, or a folder with all that it holds.
    #[cfg(feature = "http")]
    pub fn remove_all(&self, path: &Path) -> io::Result<()> {
        self.ask(FileRequest::RemoveAll { path: path.into() }).map(drop)
    }

    /// The uid that we see on the session's own files.
    #[cfg(feature = "http")]
    pub fn owner(&self) -> u32 {
        self.0.host_id.unwrap_or_else(|| nix::unistd::geteuid().as_raw())
    }

    fn ask(&self, request: FileRequest) -> io::Result<Option<OwnedFd>> {
        let has_ended = || io::Error::other("the session has ended");
        let (answers, theirs) = wire::pair()?;
        let socket = self.0.socket.get_ref();
        wait(socket, PollFlags::POLLOUT)?;
        wire::send(socket, &SpawnerRequest::File(request), &[theirs.as_fd()])
            .map_err(|error| if error.kind() == io::ErrorKind::BrokenPipe { has_ended() } else { error })?;
        drop(theirs);
        wait(&answers, PollFlags::POLLIN)?;
        let (answer, mut fds) = wire::receive::<Result<(), i32>>(&answers)?.ok_or_else(has_ended)?;
        answer.map(|()| fds.pop()).map_err(io::Error::from_raw_os_error)
    }
}

fn wait(socket: &OwnedFd, ready: PollFlags) -> io::Result<()> {
    loop {
        match poll(&mut [PollFd::new(socket.as_fd(), ready)], PollTimeout::from(FILE_TIMEOUT_MS)) {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::TimedOut, "the session does not answer")),
            Err(Errno::EINTR) => {}
            other => return Ok(other.map(drop)?),
        }
    }
}
