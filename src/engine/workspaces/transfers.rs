//! Streams a file in or out, in memory that does not grow with it.
//!
//! A thread is held only while it moves one batch, and the next batch is on its way meanwhile.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, IoSlice, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::file_work::FileWork;
use super::files::{Files, absent};
use crate::blocking::blocking;
use crate::engine::disk;
use crate::protocol::Failure;
use crate::store::{self, Excerpt, FileStamp, Lease, Page, Precondition, Scope, Upload};

const LARGE_BATCH: usize = 1 << 20;
const SMALL_BATCH: usize = 64 << 10;

/// Even a piece of one byte can keep a whole buffer alive, so it counts as this much.
const MIN_PIECE: usize = 32 << 10;

/// The size of a transfer's batches, for as long as this is held.
struct BatchSize {
    bytes: usize,
    _permit: Option<OwnedSemaphorePermit>,
}

impl FileWork {
    fn batch_size(&self) -> BatchSize {
        let permit = self.large_buffers.clone().try_acquire_owned().ok();
        BatchSize { bytes: if permit.is_some() { LARGE_BATCH } else { SMALL_BATCH }, _permit: permit }
    }
}

/// An open file, whose workspace cannot expire meanwhile.
pub struct Download {
    pub metadata: Metadata,
    pub image_type: Option<&'static str>,
    file: Arc<File>,
    workspace: Lease,
    work: Arc<FileWork>,
    /// Whose turns its reads take.
    reader: String,
}

pub enum FileOrFolder {
    File(Box<Download>),
    Folder(Page),
}

pub struct Received {
    pub size: u64,
    /// `None` if the precondition did not hold, and nothing was written.
    pub stamp: Option<FileStamp>,
}

impl Download {
    /// Blocks.
    pub(super) fn open(
        work: Arc<FileWork>,
        reader: String,
        workspace: Lease,
        path: &Path,
    ) -> io::Result<Self> {
        let file = workspace.folder()?.read(path)?;
        let image_type = Excerpt::read(&file, store::Range::WHOLE, 16)?.image_type();
        Ok(Self { metadata: file.metadata()?, image_type, file: file.into(), workspace, work, reader })
    }

    /// The bytes in `range`. They end early if the file becomes shorter, or its workspace is deleted.
    pub fn stream(self, range: Range<u64>) -> impl Stream<Item = Bytes> + use<> {
        let (sender, mut receiver) = mpsc::channel(1);
        // A task of its own, which can give up the lease while a stalled client asks for nothing.
        tokio::spawn(self.workspace.removal().run_until_cancelled_owned(self.send(range, sender)));
        futures_util::stream::poll_fn(move |context| receiver.poll_recv(context))
    }

    async fn send(self, mut range: Range<u64>, sender: mpsc::Sender<Bytes>) {
        let batch = self.work.batch_size();
        let mut sent = VecDeque::<Bytes>::new();
        while !range.is_empty() {
            // A new buffer would cost a page fault for each of its pages.
            let free = sent.pop_front_if(|oldest| oldest.is_unique());
            let length = (range.end - range.start).min(batch.bytes as u64) as usize;
            let file = self.file.clone();
            let read = move || {
                let mut buffer = free.map_or_else(|| BytesMut::zeroed(length), BytesMut::from);
                buffer.truncate(length);
                file.read_exact_at(&mut buffer, range.start).map(|()| buffer.freeze())
            };
            let bytes = match self.work.in_turn(&self.reader, read).await {
                Ok(bytes) => bytes,
                Err(error) => return tracing::debug!(%error, "a download ends early"),
            };
            range.start += bytes.len() as u64;
            sent.push_back(bytes.clone());
            if sender.send(bytes).await.is_err() {
                return;
            }
        }
    }
}

impl Files {
    /// Opens a regular file, or lists a folder. The workspace must exist.
    pub async fn open_or_list(
        &self,
        path: &Path,
        scope: Scope,
        from: PathBuf,
    ) -> Result<FileOrFolder, Failure> {
        let workspace = self.existing_lease().await?;
        let work = self.work.clone();
        let reader = self.grant.caller.clone();
        let inner = path.to_owned();
        let open = move || match Download::open(work, reader, workspace, &inner) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => Ok(None),
            Err(error) if error.kind() == ErrorKind::NotADirectory => Err(absent()),
            opened => opened.map(Some),
        };
        match self.attempt("read", path, open).await? {
            Some(download) => Ok(FileOrFolder::File(download.into())),
            None => self.list(path, scope, from).await.map(FileOrFolder::Folder),
        }
    }

    /// Makes or replaces a file with all the `pieces`. A failure leaves nothing, not even a new workspace.
    pub async fn receive(
        &self,
        path: &Path,
        announced: u64,
        precondition: Option<Precondition>,
        pieces: impl Stream<Item = Result<Bytes, Failure>> + Unpin,
    ) -> Result<Received, Failure> {
        let workspaces = self.work.leases.workspaces.clone();
        let is_new = !workspaces.exists(&self.grant.caller, self.name());
        let receive = async {
            let mut upload = self.begin_upload(path, announced).await?;
            upload.precondition = precondition;
            let upload = self.fill(upload, pieces).await?;
            let size = upload.size;
            Ok(Received { size, stamp: self.finish_upload(upload, Bytes::new(), 0o644).await? })
        };
        let received = receive.await;
        if is_new && !matches!(received, Ok(Received { stamp: Some(_), .. })) {
            let caller = self.grant.caller.clone();
            let name = self.name().to_owned();
            self.work
                .in_long_turn(&self.grant.caller, move || workspaces.remove_if_empty(&caller, &name))
                .await;
        }
        received
    }

    async fn fill(
        &self,
        mut upload: Upload,
        pieces: impl Stream<Item = Result<Bytes, Failure>> + Unpin,
    ) -> Result<Upload, Failure> {
        let path = upload.path.clone();
        let removal = upload.workspace.removal();
        let batch_size = self.work.batch_size();
        let mut arrivals = Arrivals { pieces, batch: Vec::new(), bytes: 0, end: None };
        loop {
            if arrivals.batch.is_empty() && arrivals.end.is_none() {
                removal.run_until_cancelled(arrivals.take_one()).await;
            }
            if removal.is_cancelled() {
                arrivals.end = Some(Err(Self::being_removed()));
            }
            match arrivals.end {
                Some(Ok(())) if arrivals.batch.is_empty() => return Ok(upload),
                Some(Err(failure)) => {
                    // Closing a file that has no name frees its blocks, which takes time.
                    blocking(move || drop(upload)).await;
                    return Err(failure);
                }
                _ => {}
            }
            let batch = std::mem::take(&mut arrivals.batch);
            arrivals.bytes = 0;
            let write = move || {
                let pieces = Vec::from_iter(batch.iter().map(|piece| IoSlice::new(piece)));
                upload.write_vectored(&pieces).map(|_| upload)
            };
            upload = tokio::select! {
                biased;
                written = self.attempt("write", &path, write) => written?,
                never = arrivals.take_up_to(batch_size.bytes) => never,
            };
        }
    }

    /// Deletes a file, a symlink or a folder, which must be empty unless `recursive`.
    pub async fn remove(&self, path: &Path, recursive: bool) -> Result<(), Failure> {
        let workspace = self.existing_lease().await?;
        let measured = Arc::clone(&workspace);
        let inner = path.to_owned();
        let remove = move || workspace.folder()?.remove(&inner, recursive);
        let removed = if recursive {
            self.work.in_long_turn(&self.grant.caller, remove).await
        } else {
            self.work.in_turn(&self.grant.caller, remove).await
        };
        disk::measure_later(measured, &self.work.leases.tasks);
        removed
            .map_err(|cause| match cause.kind() {
                ErrorKind::DirectoryNotEmpty if !recursive => io::Error::new(
                    cause.kind(),
                    "the folder is not empty; set `recursive` to delete all that is in it",
                ),
                _ => cause,
            })
            .map_err(|cause| self.failure_at("delete", path, cause))
    }
}

/// What has arrived of an upload, and is still to be written.
struct Arrivals<S> {
    pieces: S,
    batch: Vec<Bytes>,
    bytes: usize,
    end: Option<Result<(), Failure>>,
}

impl<S: Stream<Item = Result<Bytes, Failure>> + Unpin> Arrivals<S> {
    /// Safe to cancel.
    async fn take_one(&mut self) {
        match self.pieces.next().await {
            Some(Ok(piece)) => {
                self.bytes += piece.len().max(MIN_PIECE);
                self.batch.push(piece);
            }
            Some(Err(failure)) => self.end = Some(Err(failure)),
            None => self.end = Some(Ok(())),
        }
    }

    /// Never ends, and is safe to cancel.
    async fn take_up_to<T>(&mut self, max_bytes: usize) -> T {
        while self.bytes < max_bytes && self.end.is_none() {
            self.take_one().await;
        }
        std::future::pending().await
    }
}
