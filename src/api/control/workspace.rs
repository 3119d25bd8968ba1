//! Serves `sandboxctl workspace` and `run --out`.
//!
//! A file's bytes go through a pipe of ours. A descriptor of the file itself could be reopened for writing.
//! A blocking thread moves what the pipe can take and then returns, so a stalled client holds no thread.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::Interest;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::sync::CancellationToken;

use super::replies::send;
use crate::api::mcp::lines::{Line, Lines};
use crate::engine::{Caller, Engine, Files, workspace_path};
use crate::error::{Context, Result};
use crate::protocol::{
    ControlReply, Failure, Outcome, Terms, TreeEntry, Verdict, WorkspaceReply, WorkspaceRequest,
};
use crate::store::{FileKind, Folder, Page, Scope};
use crate::sys::fd;

const CHUNK: usize = 256 << 10;

/// A thread is given up after this many chunks, so that other file work gets its turn.
const MAX_CHUNKS_PER_TURN: usize = 16;

pub struct WorkspaceHandler<'a> {
    pub engine: &'a Engine,
    pub caller: &'a Caller,
    pub lines: Lines,
    pub writer: &'a OwnedWriteHalf,
    pub gone: &'a CancellationToken,
}

impl WorkspaceHandler<'_> {
    pub async fn serve(mut self, request: WorkspaceRequest) {
        let Self { engine, caller, .. } = self;
        let terms = Terms::default();
        let reply = match request {
            WorkspaceRequest::List => engine.workspaces(caller).await.map(WorkspaceReply::Listed),
            WorkspaceRequest::Collect => self.collect().await,
            WorkspaceRequest::Remove => done((engine.remove_workspace(caller).await, None)),
            WorkspaceRequest::Copy { to } => {
                let copy = async |files: Files| files.copy_workspace(&to).await;
                done(engine.file_call(caller, ("workspace copy", to.as_ref()), &terms, copy).await)
            }
            WorkspaceRequest::Make { path, target } => {
                let make = async |files: Files| {
                    files.make(&workspace_path(path.as_ref())?, target.map(Into::into)).await
                };
                done(engine.file_call(caller, ("workspace cp", path.as_ref()), &terms, make).await)
            }
            WorkspaceRequest::Entries { path, from } => self.entries(path.as_ref(), from.into()).await,
            WorkspaceRequest::Upload { path, executable } => {
                let upload = async |files| self.upload(files, path.as_ref(), executable).await;
                done(engine.file_call(caller, ("workspace cp", path.as_ref()), &terms, upload).await)
            }
            WorkspaceRequest::Download { path } => {
                let download = async |files| self.download(files, path.as_ref()).await;
                done(engine.file_call(caller, ("workspace cp", path.as_ref()), &terms, download).await)
            }
        };
        send(self.writer, &ControlReply::Workspace(reply), &[]).await;
    }

    async fn upload(&mut self, files: Files, path: &Path, executable: bool) -> Result<(), Failure> {
        let path = workspace_path(path)?;
        let upload = files.begin_upload(&path, 0).await?;
        let removal = upload.workspace.removal();
        let upload = self
            .pump(
                &files,
                &path,
                (Interest::READABLE, executable, removal),
                upload,
                |upload, mut pipe, buffer| {
                    let count = pipe.read(buffer)?;
                    upload.write_all(&buffer[..count]).map(|()| count)
                },
            )
            .await?;
        // A client that is killed closes the pipe too.
        match self.lines.next().await {
            Some(Line::Whole(line)) if serde_json::from_slice(&line).ok() == Some(upload.size) => files
                .finish_upload(upload, bytes::Bytes::new(), if executable { 0o755 } else { 0o644 })
                .await
                .map(drop),
            _ => Err(abandon(upload, interrupted())),
        }
    }

    async fn download(&self, files: Files, path: &Path) -> Result<(), Failure> {
        let path = workspace_path(path)?;
        let ((metadata, file), lease) = files.read(&path, |file| Ok((file.metadata()?, file))).await?;
        let size = metadata.len();
        let executable = metadata.mode() & 0o100 != 0;
        let removal = lease.as_ref().map(|workspace| workspace.removal()).unwrap_or_default();
        self.pump(
            &files,
            &path,
            (Interest::WRITABLE, executable, removal),
            (file, 0),
            move |(file, sent), mut pipe, buffer| {
                let wanted = (size - *sent).min(CHUNK as u64) as usize;
                match file.read_at(&mut buffer[..wanted], *sent)? {
                    0 if wanted > 0 => Err(io::Error::other("it became shorter during the copy")),
                    count => pipe.write(&buffer[..count]).inspect(|count| *sent += *count as u64),
                }
            },
        )
        .await
        .map(drop)
    }

    /// Hands the client a pipe, and repeats `step` on our end until it moves no byte.
    async fn pump<T: Send + 'static>(
        &self,
        files: &Files,
        path: &Path,
        (ours, executable, removal): (Interest, bool, CancellationToken),
        mut state: T,
        step: impl Fn(&mut T, &File, &mut [u8]) -> io::Result<usize> + Copy + Send + 'static,
    ) -> Result<T, Failure> {
        let (mut pipe, readiness, theirs) = make_pipe(ours).cannot(|| "make a pipe")?;
        send(
            self.writer,
            &ControlReply::Workspace(Ok(WorkspaceReply::Pipe { executable })),
            &[theirs.as_fd()],
        )
        .await;
        drop(theirs);
        let mut buffer = vec![0; CHUNK];
        loop {
            let ready = tokio::select! {
                biased;
                () = self.gone.cancelled() => return Err(abandon(state, interrupted())),
                () = removal.cancelled() => return Err(abandon(state, Files::being_removed())),
                ready = readiness.ready(ours) => ready,
            };
            let mut ready = ready.cannot(|| "wait for the pipe")?;
            let turn = move || {
                let mut steps =
                    std::iter::repeat_with(|| step(&mut state, &pipe, &mut buffer)).take(MAX_CHUNKS_PER_TURN);
                match steps.find(|moved| !matches!(moved, Ok(1..))) {
                    Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => Err(error),
                    stop => Ok((stop, state, pipe, buffer)),
                }
            };
            let stop;
            (stop, state, pipe, buffer) =
                files.attempt(if ours.is_readable() { "write" } else { "read" }, path, turn).await?;
            match stop {
                Some(Ok(_)) => return Ok(state),
                Some(Err(_)) => ready.clear_ready(),
                None => {}
            }
        }
    }

    /// A page of all that is beneath the folder at `path`.
    async fn entries(&self, path: &Path, from: PathBuf) -> Result<WorkspaceReply> {
        let files = self.engine.files(self.caller, &Terms::default())?;
        let path = workspace_path(path)?;
        let Page { entries, next, .. } = files.list(&path, Scope::Everything, from).await?;
        let describe = move |workspace: Option<Folder>, top: &Path| {
            let workspace = workspace.ok_or(io::Error::from_raw_os_error(libc::ENOENT))?;
            let mut described = Vec::new();
            for (path, (kind, _)) in entries {
                let entry = match kind {
                    FileKind::File => TreeEntry::File,
                    FileKind::Directory => TreeEntry::Folder,
                    FileKind::Symlink => TreeEntry::Symlink(workspace.read_symlink(&top.join(&path))?.into()),
                    FileKind::Other => TreeEntry::Other,
                };
                described.push((path.into(), entry));
            }
            Ok(described)
        };
        let (entries, _) = files.look("list", &path, describe).await?;
        Ok(WorkspaceReply::Entries { entries, next: next.map(Into::into) })
    }

    async fn collect(&mut self) -> Result<WorkspaceReply> {
        let files = self.engine.files(self.caller, &Terms::default())?;
        let collection = files.collect().await?;
        send(
            self.writer,
            &ControlReply::Workspace(Ok(WorkspaceReply::Collecting(collection.name.clone()))),
            &[],
        )
        .await;
        while self.lines.next().await.is_some() {
            send(
                self.writer,
                &ControlReply::Workspace(collection.written().await.map(WorkspaceReply::Written)),
                &[],
            )
            .await;
        }
        Ok(WorkspaceReply::Done)
    }
}

/// Our end, which never blocks; the same for the reactor; and the client's.
fn make_pipe(ours: Interest) -> io::Result<(File, tokio::io::unix::AsyncFd<OwnedFd>, OwnedFd)> {
    let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    let (end, theirs) = if ours.is_readable() { (reader, writer) } else { (writer, reader) };
    fcntl(&end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // The usual size also works, with more turns.
    let _ = fcntl(&end, FcntlArg::F_SETPIPE_SZ(1 << 20));
    Ok((end.try_clone()?.into(), fd::watch(end, ours)?, theirs))
}

fn abandon(copy: impl Send + 'static, why: Failure) -> Failure {
    // Closing a file that has no name frees its blocks, which takes time.
    tokio::task::spawn_blocking(move || drop(copy));
    why
}

fn interrupted() -> Failure {
    Failure::new(Verdict::Cancelled, "the copy was interrupted")
}

fn done((outcome, _): (Outcome, Option<()>)) -> Result<WorkspaceReply> {
    outcome.to_error().map_or(Ok(WorkspaceReply::Done), Err)
}
