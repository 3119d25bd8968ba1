//! A held session's files. Each call is recorded, and takes an absolute path inside the sandbox.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::process::{ProcessEvent, ProcessRequest};
use super::session::{HeldSession, record};
use crate::protocol::{Failure, Outcome};
use crate::store::{Attributes, EntryFacts, EntryWriter, SessionTree};

const CHUNK: u64 = 256 << 10;

type FileResult<T> = Result<T, Box<Outcome>>;

/// A regular file that is open for reading.
pub struct OpenedEntry {
    file: Arc<File>,
    pub size: u64,
    position: u64,
}

impl HeldSession {
    pub(super) async fn file_call<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(&SessionTree, &Path) -> io::Result<T> + Send + 'static,
    ) -> FileResult<T> {
        let mut call =
            self.parts.admission.open(&self.caller, &format!("file {verb}"), path.as_os_str().as_bytes());
        call.in_session = true;
        let done = async {
            let _visit = self.hold.visit(call.grant(&self.terms)?).await?;
            self.files.in_tree(verb, path, work).await
        };
        let done = done.await;
        record(call, done)
    }

    /// With the attributes whose names start with `prefix`.
    pub async fn describe(&self, path: &Path, prefix: &'static str) -> FileResult<EntryFacts> {
        self.file_call("find", path, move |tree, path| tree.describe(path, prefix)).await
    }

    pub async fn list(&self, path: &Path, depth: usize, prefix: &'static str) -> FileResult<Vec<EntryFacts>> {
        self.file_call("list", path, move |tree, path| tree.describe_beneath(path, depth, prefix)).await
    }

    /// Fails unless there is a folder that the session can read.
    pub async fn check_folder(&self, path: &Path) -> FileResult<()> {
        let open = self.files.in_tree("enter", path, |tree, path| tree.open_folder(path).map(drop));
        open.await.map_err(|failure| Outcome::from(failure).into())
    }

    /// Makes those above it too. False if it was there.
    pub async fn make_folder(&self, path: &Path) -> FileResult<bool> {
        self.file_call("make", path, |tree, path| tree.make_folder(path)).await
    }

    /// With all that it holds. It need not exist.
    pub async fn remove(&self, path: &Path) -> FileResult<()> {
        let remove = |tree: &SessionTree, path: &Path| match tree.fs.remove_all(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        self.file_call("remove", path, remove).await
    }

    pub async fn rename(self: &Arc<Self>, from: &Path, to: PathBuf) -> FileResult<()> {
        let argv = ["mv".as_ref(), "--".as_ref(), from, &to].map(|word| word.to_string_lossy().into_owned());
        let rename = move |tree: &SessionTree, from: &Path| match tree.rename(from, &to) {
            // `mv` would put it inside a folder.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => match tree.open_folder(&to) {
                Ok(_) => Err(ErrorKind::IsADirectory.into()),
                Err(_) => Ok(false),
            },
            renamed => renamed.map(|()| true),
        };
        if self.file_call("move", from, rename).await? {
            return Ok(());
        }
        // The home folder and /tmp are mounts of their own, so this takes a copy.
        let (_, mut events) =
            self.start_process(ProcessRequest { argv: argv.into(), ..Default::default() }).await?;
        let mut said = Vec::new();
        while let Some(event) = events.recv().await {
            match event {
                ProcessEvent::Output(_, text) if said.len() < 1024 => said.extend(text),
                ProcessEvent::Ended(end) if end.outcome.success => return Ok(()),
                _ => {}
            }
        }
        Err(Outcome::from(Failure::refused(String::from_utf8_lossy(&said).trim_end())).into())
    }

    pub async fn open_file(&self, path: &Path) -> FileResult<OpenedEntry> {
        let open = |tree: &SessionTree, path: &Path| {
            let file = tree.read(path)?;
            Ok(OpenedEntry { size: file.metadata()?.len(), file: file.into(), position: 0 })
        };
        self.file_call("read", path, open).await
    }

    /// Makes or empties a file. Its attributes with this `prefix` become the given ones.
    pub async fn create_file(
        &self,
        path: &Path,
        prefix: &'static str,
        attributes: Attributes,
    ) -> FileResult<EntryWriter> {
        let allowance = self.files.allowance().await;
        self.file_call("write", path, move |tree, path| tree.create(path, (prefix, &attributes), allowance))
            .await
    }

    /// Runs `work` with what [`Self::create_file`] gave. The session's limits are watched meanwhile.
    pub async fn continue_writing<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> FileResult<T> {
        let write = async {
            let _visit = self.hold.visit(self.parts.admission.grant(&self.caller, &self.terms)?).await?;
            self.files.in_tree("write", path, |_, _| work()).await
        };
        write.await.map_err(|failure| Outcome::from(failure).into())
    }
}

impl OpenedEntry {
    /// `None` at the size that it had when it was opened.
    pub async fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        let mut chunk = vec![0; (self.size - self.position).min(CHUNK) as usize];
        if chunk.is_empty() {
            return Ok(None);
        }
        let file = self.file.clone();
        let position = self.position;
        self.position += chunk.len() as u64;
        crate::blocking::blocking(move || {
            file.read_exact_at(&mut chunk, position).map(|()| Some(chunk.into()))
        })
        .await
    }
}
