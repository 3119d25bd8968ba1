//! A caller's access to its workspaces' files, from outside any sandbox.

mod saved;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::blueprint::{Early, refusal};
use super::call::Call;
use super::outcome::{Denial, DenialKind, Outcome, Verdict};
use super::request::Terms;
use super::settings::{Caller, Grant};
use super::{Core, Engine, blocking, denials, disk};
use crate::error::{Context, Error, Result};
use crate::paths;
use crate::policy::{self, Span};
use crate::runtime::WORKSPACE;
use crate::sandbox::Limit;
use crate::store::{DEEPEST, Effort, Folder, Lease, Mark, NOBODY, NoRoom, Upload, Usage, fresh_id};

/// Starts the name of a workspace that is lent to runs under an ephemeral policy.
pub const LENT: &str = "lent-for-out-";

/// For each caller, at once.
const MOST_LENT: usize = 16;

/// Of file work at once, which bounds the threads and the memory that it takes; and of one caller's.
const MAX_TURNS: usize = 16;
const MAX_CALLER_TURNS: usize = 4;

pub struct FileWork {
    turns: Semaphore,
    caller_turns: Mutex<HashMap<String, Weak<Semaphore>>>,
    /// Callers' names, each with a workspace's.
    lent: Mutex<HashSet<(String, String)>>,
    held: saved::Held,
}

impl Default for FileWork {
    fn default() -> Self {
        Self {
            turns: Semaphore::new(MAX_TURNS),
            caller_turns: Mutex::default(),
            lent: Mutex::default(),
            held: Default::default(),
        }
    }
}

impl FileWork {
    async fn in_turn<T: Send + 'static>(&self, caller: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
        let own = self.turns_of(caller);
        let _own_turn = own.acquire().await;
        let _turn = self.turns.acquire().await;
        blocking(work).await
    }

    fn turns_of(&self, caller: &str) -> Arc<Semaphore> {
        let mut all = self.caller_turns.lock().expect("not poisoned");
        all.retain(|_, turns| turns.strong_count() > 0);
        let turns = all.get(caller).and_then(Weak::upgrade);
        let turns = turns.unwrap_or_else(|| Arc::new(Semaphore::new(MAX_CALLER_TURNS)));
        all.insert(caller.into(), Arc::downgrade(&turns));
        turns
    }
}

/// What `workspace list` shows.
#[derive(Serialize, Deserialize)]
pub struct WorkspaceSummary {
    pub name: String,
    pub bytes: u64,
    pub files: u64,
}

/// One workspace, as a caller's terms allow it to be used.
pub struct Files {
    core: Arc<Core>,
    caller: String,
    grant: Grant,
}

/// Notes what is written in a workspace, for `run --out`.
pub struct Collection {
    /// The workspace that the run must name.
    pub name: String,
    workspace: Lease,
    mark: Mark,
    /// After `workspace`, which must be free when this is dropped.
    _loan: Option<Loan>,
}

struct Loan {
    core: Arc<Core>,
    key: (String, String),
}

fn failure(outcome: Verdict, error: impl ToString) -> Early {
    Box::new(Outcome::failed(outcome, error))
}

/// The path from the top of the workspace, for one that is relative to `/workspace` or starts with it.
pub fn workspace_path(given: &Path) -> Result<PathBuf, Early> {
    let refuse =
        |why: &str| failure(Verdict::Refused, format!("the path `{:.200}` {why}", paths::to_text(given)));
    let whole = paths::normalize(&Path::new(WORKSPACE).join(given));
    let path = whole.strip_prefix(WORKSPACE).map_err(|_| refuse("is outside /workspace"))?;
    match path.as_os_str().as_bytes().contains(&0) {
        true => Err(refuse("holds a NUL character")),
        false => Ok(path.components().filter(|part| *part != Component::CurDir).collect()),
    }
}

impl Core {
    /// The host folder that a run's `/workspace` is, made if it is new. `None` if it is an empty one in memory.
    pub async fn lease(&self, caller: &str, grant: &Grant) -> Result<Option<Lease>, Early> {
        let Some(keeper) = self.keeper(caller, grant) else { return Ok(None) };
        if let Some(most) = grant.quota.workspaces.filter(|_| keeper == caller) {
            let names = self.workspaces.names(caller);
            if names.len() >= most && !names.contains(&grant.workspace) {
                let error =
                    format!("the quota of {most} workspaces is used up; use one of: {}", names.join(", "));
                return Err(refusal(
                    "workspaces",
                    error,
                    "raise `quota.workspaces` for this caller in the config",
                ));
            }
        }
        self.check_room_for_workspace(keeper, &grant.workspace).await?;
        Ok(Some(self.workspaces.open(keeper, &grant.workspace).await?))
    }

    /// Under whose name the workspace is stored.
    fn keeper<'a>(&self, caller: &'a str, grant: &Grant) -> Option<&'a str> {
        if grant.policy.filesystem.workspace == policy::Workspace::Persistent {
            return Some(caller);
        }
        let lent = self.file_work.lent.lock().expect("not poisoned");
        lent.contains(&(caller.into(), grant.workspace.clone())).then_some(NOBODY)
    }
}

impl Engine {
    /// Checks the terms. Nothing is opened or made yet.
    pub(crate) fn files(&self, caller: &Caller, terms: &Terms) -> Result<Files, Early> {
        let grant = self.core.settings().grant(caller, terms)?;
        Ok(Files { core: self.core.clone(), caller: caller.name.clone(), grant })
    }

    /// The timeout that these terms come to, if they are allowed.
    pub(crate) fn timeout(&self, caller: &Caller, terms: &Terms) -> Option<Span> {
        self.core.settings().grant(caller, terms).ok().map(|grant| grant.timeout)
    }

    /// Does some work on a workspace as a call, which the history records with the hash of `subject`.
    pub(crate) async fn file_call<T>(
        &self,
        caller: &Caller,
        (tool, subject): (&str, &Path),
        terms: &Terms,
        work: impl AsyncFnOnce(Files) -> Result<T, Early>,
    ) -> (Outcome, Option<T>) {
        let mut call = Call::new(&self.core, caller, tool, subject.as_os_str().as_bytes());
        let done = match self.files(caller, terms) {
            Ok(files) => {
                call.record.policy.clone_from(&files.grant.policy.name);
                work(files).await
            }
            Err(early) => Err(early),
        };
        let (outcome, value) = match done {
            Ok(value) => (Outcome { outcome: Verdict::Ok, ..Outcome::default() }, Some(value)),
            Err(early) => (*early, None),
        };
        (call.close(&self.core, outcome, false), value)
    }

    /// The caller's workspaces, by name, each measured now.
    pub(crate) async fn workspaces(&self, caller: &Caller) -> Result<Vec<WorkspaceSummary>> {
        let mut names = self.core.workspaces.names(&caller.name);
        names.sort();
        let mut summaries = Vec::new();
        for name in names {
            // Opening one that was removed meanwhile would make it again.
            if self.core.workspaces.exists(&caller.name, &name) {
                let workspace = self.core.workspaces.open(&caller.name, &name).await?;
                let Usage { bytes, inodes } =
                    self.core.file_work.in_turn(&caller.name, move || workspace.measure()).await?;
                summaries.push(WorkspaceSummary { name, bytes, files: inodes });
            }
        }
        Ok(summaries)
    }
}

impl Files {
    pub fn name(&self) -> &str {
        &self.grant.workspace
    }

    /// Runs blocking work on `path`, and words its failure as "cannot VERB PATH".
    pub async fn attempt<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, Early> {
        self.core.file_work.in_turn(&self.caller, work).await.map_err(|cause| {
            let error = format!("cannot {verb} `{WORKSPACE}/{:.200}`: {cause}", paths::to_text(path));
            match cause.downcast::<NoRoom>() {
                Ok(lack) => Box::new(Outcome::failed(Verdict::Disk, error).with_denial(self.denial(lack))),
                Err(_) => failure(Verdict::Error, error),
            }
        })
    }

    fn denial(&self, lack: NoRoom) -> Denial {
        let (policy, kind) = (&self.grant.policy, DenialKind::Limit);
        let denial = |target: &str, hint: String| Denial { kind, target: target.into(), hint };
        let limit = |which| {
            let (sentence, denial) = denials::reached(&policy.name, &policy.limits, which);
            Denial {
                hint: denial.hint.replacen(&sentence, &sentence.replacen("run", "workspace", 1), 1),
                ..denial
            }
        };
        match lack {
            NoRoom::Bytes if self.grant.quota.disk == Some(policy.limits.disk) => denial(
                "disk",
                format!(
                    "the quota is {}; delete files, or raise `quota.disk` for this caller in the config",
                    policy.limits.disk
                ),
            ),
            NoRoom::Bytes => limit(Limit::Disk),
            NoRoom::Inodes => limit(Limit::Inodes),
            NoRoom::Floor => denial(
                "min_free_disk",
                "free some space on the host, or lower `min_free_disk` in the config".into(),
            ),
        }
    }

    async fn lease(&self) -> Result<Lease, Early> {
        self.core.lease(&self.caller, &self.grant).await?.ok_or_else(|| {
            let name = &self.grant.policy.name;
            let error = format!(
                "policy `{name}` keeps no files: each run's /workspace starts empty and is gone after it"
            );
            let hint = format!(
                "choose another policy, or in policy `{name}` set filesystem.workspace = \"persistent\""
            );
            let denial = Denial { kind: DenialKind::File, target: WORKSPACE.into(), hint };
            Box::new(Outcome::failed(Verdict::Refused, error).with_denial(denial))
        })
    }

    /// Runs `work` on the workspace's folder. Looking does not make a workspace: `work` then gets `None`.
    /// The lease is for a caller that goes on using what `work` opened.
    pub async fn look<T: Send + 'static>(
        &self,
        verb: &str,
        path: &Path,
        work: impl FnOnce(Option<Folder>, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<(T, Option<Lease>), Early> {
        let keeper = self.core.keeper(&self.caller, &self.grant);
        let is_new = keeper.is_some_and(|keeper| !self.core.workspaces.exists(keeper, self.name()));
        let (workspace, inner) = (if is_new { None } else { Some(self.lease().await?) }, path.to_owned());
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
    ) -> Result<(T, Option<Lease>), Early> {
        if let Some(held) = self.open_held(path) {
            return Ok((self.attempt("read", path, move || work(held?)).await?, None));
        }
        let absent = || io::Error::from_raw_os_error(libc::ENOENT);
        self.look("read", path, move |folder, path| work(folder.ok_or_else(absent)?.read(path)?)).await
    }

    pub async fn begin_upload(&self, path: &Path) -> Result<Upload, Early> {
        self.begin_upload_within(path, disk::limit_of(&self.grant.policy)).await
    }

    async fn begin_upload_within(&self, path: &Path, limit: Usage) -> Result<Upload, Early> {
        if path.components().count() > DEEPEST {
            return Err(failure(Verdict::Refused, format!("a path can have at most {DEEPEST} parts")));
        }
        let (workspace, target) = (self.lease().await?, path.to_owned());
        let floor = self.core.upload_floor(&self.caller).await;
        self.attempt("write", path, move || Upload::begin(workspace, &target, limit, floor)).await
    }

    /// Adds `rest` to the upload and puts the file in place, with `mode` if it is new. Returns its size.
    pub async fn finish_upload(&self, mut upload: Upload, rest: Bytes, mode: u32) -> Result<u64, Early> {
        let (workspace, path) = (Arc::clone(&upload.workspace), upload.path.clone());
        let commit = move || {
            io::Write::write_all(&mut upload, &rest).and_then(|()| upload.commit(mode)).map(|()| upload.size)
        };
        let size = self.attempt("write", &path, commit).await?;
        disk::measure_later(workspace, &self.core.tasks, self.core.closing.clone());
        Ok(size)
    }

    pub async fn remove_workspace(&self) -> Result<(), Early> {
        let (core, caller, name) = (self.core.clone(), self.caller.clone(), self.name().to_owned());
        let removed =
            self.core.file_work.in_turn(&self.caller, move || core.workspaces.remove(&caller, &name)).await;
        removed.map_err(|error| failure(Verdict::Error, error))
    }

    /// Under an ephemeral policy, this lends the caller an empty workspace until the collection is dropped.
    pub async fn collect(mut self) -> Result<Collection, Early> {
        let mut loan = None;
        if self.grant.policy.filesystem.workspace == policy::Workspace::Ephemeral {
            self.grant.workspace = format!("{LENT}{:016x}", fresh_id());
            let (key, mut lent) = (
                (self.caller.clone(), self.name().into()),
                self.core.file_work.lent.lock().expect("not poisoned"),
            );
            if lent.iter().filter(|(caller, _)| *caller == self.caller).count() >= MOST_LENT {
                return Err(failure(
                    Verdict::Refused,
                    format!("at most {MOST_LENT} runs can use --out at once"),
                ));
            }
            lent.insert(key.clone());
            loan = Some(Loan { core: self.core.clone(), key });
        }
        let workspace = self.lease().await?;
        Ok(Collection { name: self.grant.workspace, mark: workspace.changes.mark(), workspace, _loan: loan })
    }
}

impl Collection {
    /// Every regular file written since it began.
    pub async fn written(&self) -> Result<Vec<OsString>> {
        let (workspace, mark) = (self.workspace.clone(), self.mark.clone());
        let search = move || workspace.changes.since(&mark, &workspace.folder()?, usize::MAX, Effort::Whole);
        let written = blocking(search).await.cannot(|| "list the files that the run wrote")?;
        match written.omitted {
            0 => Ok(written.paths.into_iter().map(Into::into).collect()),
            count => {
                Err(Error::new(format!("{count} of the run's files have paths that are too long to open")))
            }
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.core.file_work.lent.lock().expect("not poisoned").remove(&self.key);
        let (core, name) = (self.core.clone(), self.key.1.clone());
        self.core.tasks.spawn(async move {
            // Another engine's sweep may have been first, and a later one gets what is still in use.
            if let Err(error) = blocking(move || core.workspaces.remove(NOBODY, &name)).await {
                tracing::debug!(%error);
            }
        });
    }
}
