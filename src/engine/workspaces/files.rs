//! A caller's access to one workspace's files.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::file_work::FileWork;
use crate::engine::admission::Grant;
use crate::engine::disk;
use crate::languages::WORKSPACE;
use crate::paths;
use crate::protocol::{Denial, DenialKind, Failure, Verdict, denials};
use crate::sandbox::Limit;
use crate::store::{Folder, Lease, MAX_DEPTH, NoRoom, Upload, Usage};

/// One workspace, as a caller's terms allow it to be used.
pub struct Files {
    pub(super) work: Arc<FileWork>,
    pub(super) grant: Grant,
}

/// The path from the top of the workspace, for one that is relative to `/workspace` or starts with it.
pub fn workspace_path(given: &Path) -> Result<PathBuf, Failure> {
    let refuse = |why: &str| Failure::refused(format!("the path `{:.200}` {why}", paths::to_text(given)));
    let whole = paths::normalize(&Path::new(WORKSPACE).join(given));
    let path = whole.strip_prefix(WORKSPACE).map_err(|_| refuse("is outside /workspace"))?;
    if path.as_os_str().as_bytes().contains(&0) {
        return Err(refuse("holds a NUL character"));
    }
    Ok(path.components().filter(|part| *part != Component::CurDir).collect())
}

impl Files {
    /// Nothing is opened or made yet.
    pub fn new(work: Arc<FileWork>, grant: Grant) -> Self {
        Self { work, grant }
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
        self.work.in_turn(&self.grant.caller, work).await.map_err(|cause| {
            let error = format!("cannot {verb} `{WORKSPACE}/{:.200}`: {cause}", paths::to_text(path));
            match cause.downcast::<NoRoom>() {
                Ok(lack) => Failure::new(Verdict::Disk, error).with_denial(self.denial(lack)),
                Err(_) => Failure::new(Verdict::Error, error),
            }
        })
    }

    fn denial(&self, lack: NoRoom) -> Denial {
        let policy = &self.grant.policy;
        let limit = |which| denials::reached_by("workspace", &policy.name, &policy.limits, which).1;
        match lack {
            NoRoom::Bytes if self.grant.quota.disk == Some(policy.limits.disk) => Denial {
                kind: DenialKind::Limit,
                target: "disk".into(),
                hint: format!(
                    "the quota is {}; delete files, or raise `quota.disk` for this caller in the config",
                    policy.limits.disk
                ),
            },
            NoRoom::Bytes => limit(Limit::Disk),
            NoRoom::Inodes => limit(Limit::Inodes),
            NoRoom::Floor => denials::disk_floor(),
        }
    }

    pub(super) async fn lease(&self) -> Result<Lease, Failure> {
        self.work.leases.open(&self.grant).await?.ok_or_else(|| {
            let name = &self.grant.policy.name;
            let error = format!(
                "policy `{name}` keeps no files: each run's /workspace starts empty and is gone after it"
            );
            let hint = format!(
                "choose another policy, or in policy `{name}` set filesystem.workspace = \"persistent\""
            );
            Failure::refused(error).with_denial(Denial {
                kind: DenialKind::File,
                target: WORKSPACE.into(),
                hint,
            })
        })
    }

    /// Runs `work` on the workspace's folder. Looking does not make a workspace: `work` then gets `None`.
    /// The lease is for a caller that goes on using what `work` opened.
    pub async fn look<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(Option<Folder>, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Option<Lease>), Failure> {
        let leases = &self.work.leases;
        let is_new =
            leases.owner(&self.grant).is_some_and(|owner| !leases.workspaces.exists(owner, self.name()));
        let workspace = if is_new { None } else { Some(self.lease().await?) };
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
        work: impl FnOnce(std::fs::File) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Option<Lease>), Failure> {
        if let Some(held) = self.work.held.open(&self.grant.caller, self.name(), path) {
            return Ok((self.attempt("read", path, move || work(held?)).await?, None));
        }
        let absent = || io::Error::from_raw_os_error(libc::ENOENT);
        self.look("read", path, move |folder, path| work(folder.ok_or_else(absent)?.read(path)?)).await
    }

    pub async fn begin_upload(&self, path: &Path) -> Result<Upload, Failure> {
        self.begin_upload_within(path, disk::limit_of(&self.grant.policy)).await
    }

    pub(super) async fn begin_upload_within(&self, path: &Path, limit: Usage) -> Result<Upload, Failure> {
        if path.components().count() > MAX_DEPTH {
            return Err(Failure::refused(format!("a path can have at most {MAX_DEPTH} parts")));
        }
        let workspace = self.lease().await?;
        let floor = self.work.leases.upload_floor(&self.grant).await;
        let target = path.to_owned();
        self.attempt("write", path, move || Upload::begin(workspace, &target, limit, floor)).await
    }

    /// Adds `rest` to the upload and puts the file in place, with `mode` if it is new. Returns its size.
    pub async fn finish_upload(&self, mut upload: Upload, rest: Bytes, mode: u32) -> Result<u64, Failure> {
        let workspace = Arc::clone(&upload.workspace);
        let path = upload.path.clone();
        let commit = move || {
            io::Write::write_all(&mut upload, &rest)?;
            upload.commit(mode)?;
            Ok(upload.size)
        };
        let size = self.attempt("write", &path, commit).await?;
        disk::measure_later(workspace, &self.work.leases.tasks);
        Ok(size)
    }

    pub async fn remove_workspace(&self) -> Result<(), Failure> {
        let workspaces = self.work.leases.workspaces.clone();
        let Grant { caller, workspace, .. } = self.grant.clone();
        let removed =
            self.work.in_turn(&self.grant.caller, move || workspaces.remove(&caller, &workspace)).await;
        removed.map_err(|error| Failure::new(Verdict::Error, error))
    }
}
