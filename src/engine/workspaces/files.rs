//! A caller's access to one workspace's files, or to all that a session sees.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use nix::errno::Errno;
use tokio::sync::OwnedSemaphorePermit;

use super::file_work::FileWork;
use super::in_session::{SessionFiles, inside, session_path};
use crate::drafts::layers_of;
use crate::engine::admission::Grant;
use crate::engine::disk;
use crate::error::{Error, ErrorKind};
use crate::languages::{MNT_DATA, WORKSPACE};
use crate::paths;
use crate::policy::{Mount, Writes};
use crate::protocol::{Denial, DenialKind, Failure, Verdict, denials};
use crate::sandbox::Limit;
use crate::store::{
    Allowance, FileStamp, Folder, Lease, MAX_DEPTH, NoRoom, Page, Precondition, Scope, SessionTree, Upload,
    Usage,
};

const MAX_PAGE_ENTRIES: usize = 200;

/// An edit starts again only when another write has succeeded.
const MAX_EDIT_ATTEMPTS: usize = 64;

/// About what a folder takes on disk.
const BLOCK: u64 = 4096;

/// One workspace, as a caller's terms allow it to be used.
pub struct Files {
    pub(super) work: Arc<FileWork>,
    pub(super) grant: Grant,
    session: Option<Arc<SessionFiles>>,
}

/// The path from the top of the workspace, for one that is relative to `/workspace` or starts with it.
pub fn workspace_path(given: &Path) -> Result<PathBuf, Failure> {
    check_no_nul(given)?;
    let whole = paths::normalize(&inside(given));
    let path = whole.strip_prefix(WORKSPACE).or_else(|_| whole.strip_prefix(MNT_DATA));
    let path = path.map_err(|_| invalid_path(given, "is outside /workspace"))?;
    Ok(path.components().filter(|part| *part != Component::CurDir).collect())
}

fn check_no_nul(given: &Path) -> Result<(), Failure> {
    if given.as_os_str().as_bytes().contains(&0) {
        return Err(invalid_path(given, "holds a NUL character"));
    }
    Ok(())
}

fn check_depth(path: &Path) -> Result<(), Failure> {
    if path.components().count() > MAX_DEPTH {
        return Err(invalid(format!("a path can have at most {MAX_DEPTH} parts")));
    }
    Ok(())
}

fn invalid_path(given: &Path, why: &str) -> Failure {
    invalid(format!("the path `{:.200}` {why}", paths::to_text(given)))
}

fn invalid(message: String) -> Failure {
    Failure::refused(Error::new(message).or_kind(ErrorKind::InvalidInput))
}

/// What a caller can do about a failed file call.
fn kind_of(cause: &io::Error) -> ErrorKind {
    use io::ErrorKind as Io;
    match cause.kind() {
        Io::NotFound => ErrorKind::NotFound,
        Io::InvalidFilename => ErrorKind::InvalidInput,
        Io::PermissionDenied => ErrorKind::Refused,
        Io::IsADirectory | Io::NotADirectory | Io::DirectoryNotEmpty | Io::InvalidInput | Io::WouldBlock => {
            ErrorKind::Conflict
        }
        _ if cause.raw_os_error() == Some(libc::ELOOP) => ErrorKind::Conflict,
        _ => ErrorKind::Other,
    }
}

/// Our own errors have a kind and no number.
fn errno_of(cause: &io::Error) -> Option<Errno> {
    let usual = [Errno::ENOENT, Errno::EACCES, Errno::EISDIR, Errno::ENOTDIR, Errno::EINVAL];
    let of_kind = || usual.into_iter().find(|errno| io::Error::from(*errno).kind() == cause.kind());
    cause.raw_os_error().map(Errno::from_raw).or_else(of_kind)
}

pub(super) fn absent() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOENT)
}

impl Files {
    /// Nothing is opened or made yet.
    pub fn new(work: Arc<FileWork>, grant: Grant) -> Self {
        Self { work, grant, session: None }
    }

    /// Has [`Self::read`], [`Self::list`], [`Self::write`] and [`Self::edit`] act as the session does.
    pub fn in_session(self, session: SessionFiles) -> Self {
        Self { session: Some(session.into()), ..self }
    }

    /// The form of a caller's path that the other methods take, and that results show.
    pub fn resolve(&self, given: &Path) -> Result<PathBuf, Failure> {
        match self.session {
            Some(_) => {
                check_no_nul(given).map(|()| session_path(given, self.grant.policy.start_in.as_deref()))
            }
            None => workspace_path(given),
        }
    }

    /// Under `--here` a path starts in the project, which only a sandbox sees as the code does.
    pub fn needs_sandbox(&self, given: &Path) -> bool {
        self.grant.policy.start_in.is_some() && !given.starts_with(WORKSPACE)
    }

    /// Refuses a write that the next call would not see, or that a draft has no room for.
    async fn check_project_write(
        &self,
        session: &SessionFiles,
        path: &Path,
        bytes: u64,
    ) -> Result<(), Failure> {
        let policy = &self.grant.policy;
        let whole = paths::normalize(&inside(path));
        let place = |view: &Mount| view.inside.clone().unwrap_or_else(|| view.host.clone());
        let views = policy.views().filter(|view| whole.starts_with(place(view)));
        let writes = views.max_by_key(place).map_or(Writes::Discarded, |view| view.writes);
        if writes == Writes::Discarded && !session.is_lasting && !whole.starts_with(WORKSPACE) {
            let error = Error::new(format!(
                "a write to `{:.200}` would be discarded with this call",
                paths::to_text(path)
            ));
            let hint = "name a `session`, or write to /workspace; the user can keep the project's changes with --review";
            return Err(Failure::refused(error.hint(hint)));
        }
        let Some(layers) = policy.draft.as_deref().filter(|_| writes == Writes::Drafted).map(layers_of)
        else {
            return Ok(());
        };
        let allowance = self.allowance().await;
        let check = move || {
            let after = Usage::of(&layers)?.plus(Usage { bytes, inodes: 1 });
            if after.exceeds(allowance.limit) {
                let lack = if after.bytes > allowance.limit.bytes { NoRoom::Bytes } else { NoRoom::Inodes };
                return Err(io::Error::other(lack));
            }
            allowance.check_floor(&layers, bytes)
        };
        self.attempt("write", path, check).await
    }

    pub fn name(&self) -> &str {
        &self.grant.workspace
    }

    /// Runs blocking work on `path`, and words its failure as "cannot VERB PATH".
    pub async fn attempt<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        self.work.in_turn(&self.grant.caller, work).await.map_err(|cause| self.failure_at(verb, path, cause))
    }

    /// As [`Self::attempt`], for work that asks the session. It gets the absolute path.
    async fn ask_session<T: Send + 'static>(
        &self,
        session: &Arc<SessionFiles>,
        verb: &str,
        path: &Path,
        work: impl FnOnce(&SessionTree, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let asked = session.clone();
        let whole = inside(path);
        let done = self.work.in_sessions.run(&self.grant.caller, move || work(&asked.tree, &whole)).await;
        done.map_err(|cause| {
            let denial = session.denial(path, &cause);
            denial.into_iter().fold(self.failure_at(verb, path, cause), Failure::with_denial)
        })
    }

    /// Runs blocking work on the files of the session that [`Self::in_session`] gave it.
    #[cfg(feature = "http")]
    pub async fn in_tree<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(&SessionTree, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        self.ask_session(self.session.as_ref().expect("it has a session"), verb, path, work).await
    }

    pub(super) fn failure_at(&self, verb: &str, path: &Path, cause: io::Error) -> Failure {
        let top = if path.is_absolute() { String::new() } else { format!("{WORKSPACE}/") };
        self.failure(&format!("{verb} `{top}{:.200}`", paths::to_text(path)), cause)
    }

    pub(super) fn failure(&self, action: &str, cause: io::Error) -> Failure {
        let error = Error::new(format!("cannot {action}: {cause}")).or_kind(kind_of(&cause));
        match cause.downcast::<NoRoom>() {
            Ok(lack) => Failure::new(Verdict::Disk, error).with_denial(self.denial(lack)),
            Err(cause) => {
                errno_of(&cause).into_iter().fold(Failure::new(Verdict::Error, error), Failure::with_errno)
            }
        }
    }

    fn denial(&self, lack: NoRoom) -> Denial {
        let policy = &self.grant.policy;
        let limit = |which| denials::reached_by("workspace", &policy.name, &policy.limits, which).1;
        match lack {
            NoRoom::Bytes if self.grant.quota.disk == Some(policy.limits.disk) => {
                let hint = format!(
                    "the quota is {}; delete files, or raise `quota.disk` for this caller in the config",
                    policy.limits.disk
                );
                Denial::new(DenialKind::Limit, "disk", hint)
            }
            NoRoom::Bytes | NoRoom::FileSize | NoRoom::Temporary => limit(Limit::Disk),
            NoRoom::Inodes => limit(Limit::Inodes),
            NoRoom::Floor => denials::disk_floor(),
        }
    }

    pub(super) async fn lease(&self) -> Result<Lease, Failure> {
        self.work.leases.open(&self.grant).await?.ok_or_else(|| self.keeps_no_files())
    }

    /// Fails if the workspace has not been made.
    pub(super) async fn existing_lease(&self) -> Result<Lease, Failure> {
        let leases = &self.work.leases;
        let owner = leases.owner(&self.grant).ok_or_else(|| self.keeps_no_files())?;
        let opened = leases.workspaces.open_existing(owner, self.name()).await;
        opened.map(Lease::counted_as_use).map_err(|error| Failure::new(Verdict::Error, error))
    }

    pub(super) fn keeps_no_files(&self) -> Failure {
        let name = &self.grant.policy.name;
        let error = format!(
            "policy `{name}` keeps no files: each run's /workspace starts empty and is gone after it"
        );
        let line = "filesystem.workspace = \"persistent\"";
        let denial = denials::denial(DenialKind::File, WORKSPACE, "the policy keeps no files", name, line);
        Failure::refused(error).with_denial(denial.lacking(denials::Lack::LastingFiles))
    }

    /// Runs `work` on the workspace's folder. Looking does not make a workspace: `work` then gets `None`.
    /// The lease is for a caller that goes on using what `work` opened.
    pub async fn look<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(Option<Folder>, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Option<Lease>), Failure> {
        let workspace = match self.existing_lease().await {
            Err(failure) if failure.kind() == ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        let inner = path.to_owned();
        let work = move || {
            let folder = workspace.as_ref().map(|workspace| workspace.folder()).transpose()?;
            Ok((work(folder, &inner)?, workspace))
        };
        self.attempt(verb, path, work).await
    }

    /// Runs `work` on the regular file at `path`.
    pub async fn read<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(File) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Option<Lease>), Failure> {
        if let Some(held) = self.work.held.open(&self.grant.caller, self.name(), path) {
            return Ok((self.attempt("read", path, move || work(held?)).await?, None));
        }
        if let Some(session) = &self.session {
            let read = self.ask_session(session, "read", path, move |tree, path| work(tree.read(path)?));
            return Ok((read.await?, None));
        }
        self.look("read", path, move |folder, path| work(folder.ok_or_else(absent)?.read(path)?)).await
    }

    /// A page of the folder at `path`, from the entry `from` on. A workspace that has not been made yet is empty.
    pub async fn list(&self, path: &Path, scope: Scope, from: PathBuf) -> Result<Page, Failure> {
        if let Some(session) = &self.session {
            let list = move |tree: &SessionTree, path: &Path| tree.list(path, scope, &from, MAX_PAGE_ENTRIES);
            return self.ask_session(session, "list", path, list).await;
        }
        let listed = self.look("list", path, move |workspace, path| match workspace {
            Some(workspace) => Ok(workspace.subfolder(path)?.list(scope, &from, MAX_PAGE_ENTRIES)?),
            None if path == Path::new("") => Ok(Page::default()),
            None => Err(absent()),
        });
        Ok(listed.await?.0)
    }

    /// Makes or replaces a file.
    pub async fn write(&self, path: &Path, content: Bytes) -> Result<(), Failure> {
        // Writes in a session would not otherwise count each other's bytes.
        let _turn = if self.session.is_some() { Some(self.turn_to_edit().await) } else { None };
        self.write_if(path, content, None).await.map(drop)
    }

    async fn turn_to_edit(&self) -> OwnedSemaphorePermit {
        let edits = self.work.edits.of(&format!("{}/{}", self.grant.caller, self.name()));
        edits.acquire_owned().await.expect("it is never closed")
    }

    /// False if the precondition did not hold.
    async fn write_if(
        &self,
        path: &Path,
        content: Bytes,
        precondition: Option<Precondition>,
    ) -> Result<bool, Failure> {
        if let Some(session) = &self.session {
            check_depth(path)?;
            self.check_project_write(session, path, content.len() as u64).await?;
            let allowance = self.allowance().await;
            let write =
                move |tree: &SessionTree, path: &Path| tree.write(path, &content, precondition, allowance);
            let is_written = self.ask_session(session, "write", path, write).await?;
            if let Some(workspace) = &session.tree.workspace {
                disk::measure_later(Arc::clone(workspace), &self.work.leases.tasks);
            }
            return Ok(is_written);
        }
        let mut upload = self.begin_upload(path, content.len() as u64).await?;
        upload.precondition = precondition;
        Ok(self.finish_upload(upload, content, 0o644).await?.is_some())
    }

    /// Replaces a file with what `change` makes of it. If another writer comes between, it starts again.
    pub async fn edit<T: Send + 'static>(
        &self,
        path: &Path,
        change: impl Fn(&File) -> io::Result<(Vec<u8>, T)> + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        let _turn = self.turn_to_edit().await;
        let change = Arc::new(change);
        for _ in 0..MAX_EDIT_ATTEMPTS {
            // Held open until the write, so that its inode's number is not given to another file.
            let ((stamp, file), _lease) =
                self.read(path, |file| Ok((FileStamp::of(&file.metadata()?), file))).await?;
            let change = change.clone();
            let ((content, report), _file) =
                self.attempt("edit", path, move || Ok((change(&file)?, file))).await?;
            if self.write_if(path, content.into(), Some(Box::new(move |now| now == Some(stamp)))).await? {
                return Ok(report);
            }
        }
        Err(self.failure_at("edit", path, io::Error::other("something else keeps writing to it")))
    }

    pub async fn allowance(&self) -> Allowance {
        self.work.leases.allowance(&self.grant).await
    }

    /// Fails at once if there is no room for the `announced` size.
    pub async fn begin_upload(&self, path: &Path, announced: u64) -> Result<Upload, Failure> {
        self.begin_upload_within(path, self.allowance().await, announced).await
    }

    pub(super) async fn begin_upload_within(
        &self,
        path: &Path,
        allowance: Allowance,
        announced: u64,
    ) -> Result<Upload, Failure> {
        let workspace = self.lease_to_write(path).await?;
        let target = path.to_owned();
        self.attempt("write", path, move || Upload::begin(workspace, &target, allowance, announced)).await
    }

    async fn lease_to_write(&self, path: &Path) -> Result<Lease, Failure> {
        check_depth(path)?;
        self.lease().await
    }

    /// Adds `rest` to the upload and puts the file in place, with `mode` if it is new. `None` if the upload's
    /// precondition did not hold.
    pub async fn finish_upload(
        &self,
        mut upload: Upload,
        rest: Bytes,
        mode: u32,
    ) -> Result<Option<FileStamp>, Failure> {
        let workspace = Arc::clone(&upload.workspace);
        let path = upload.path.clone();
        let commit = move || {
            io::Write::write_all(&mut upload, &rest)?;
            upload.commit(mode)
        };
        let stamp = self.attempt("write", &path, commit).await?;
        disk::measure_later(workspace, &self.work.leases.tasks);
        Ok(stamp)
    }

    /// Makes a folder, or a symlink to `target`, and the folders on the way.
    pub async fn make(&self, path: &Path, target: Option<PathBuf>) -> Result<(), Failure> {
        let allowance = self.allowance().await;
        let workspace = self.lease_to_write(path).await?;
        disk::measure_later(Arc::clone(&workspace), &self.work.leases.tasks);
        let inner = path.to_owned();
        let make = move || {
            let folder = workspace.folder()?;
            let inodes = 1 + folder.missing_parents(&inner) as u64;
            let growth = Usage { bytes: inodes * BLOCK, inodes };
            allowance.check_growth(&workspace, growth)?;
            allowance.check_floor(workspace.home(), growth.bytes)?;
            workspace.assume_growth(growth);
            match target {
                Some(target) => folder.put_symlink(&target, &inner, workspace.home()),
                None => folder.make_folders(&inner).map(drop),
            }
        };
        self.attempt("make", path, make).await
    }
}
