//! The calls on workspaces and their files, which take no slot.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::admission::{Call, Caller};
use super::facade::Engine;
use super::sessions::Entered;
#[cfg(feature = "http")]
use super::workspaces::{Download, FileLink, LinkFault};
use super::workspaces::{Files, SessionFiles};
use crate::error::Result;
use crate::protocol::{Failure, Outcome, Terms, Verdict, WorkspaceSummary};

impl Engine {
    /// Does some work on a workspace as a call, which the history records with the hash of `subject`.
    pub(crate) async fn file_call<T>(
        &self,
        caller: &Caller,
        (tool, subject): (&str, &Path),
        terms: &Terms,
        work: impl AsyncFnOnce(Files) -> Result<T, Failure>,
    ) -> (Outcome, Option<T>) {
        self.conclude_file_call(self.open_call(caller, tool, subject.as_os_str().as_bytes()), terms, work)
            .await
    }

    async fn conclude_file_call<T>(
        &self,
        mut call: Call<'_>,
        terms: &Terms,
        work: impl AsyncFnOnce(Files) -> Result<T, Failure>,
    ) -> (Outcome, Option<T>) {
        let done = match call.grant(terms) {
            Ok(grant) => work(Files::new(self.parts.file_work.clone(), grant)).await,
            Err(failure) => Err(failure),
        };
        let (outcome, value) = match done {
            Ok(value) => (Outcome { outcome: Verdict::Ok, ..Outcome::default() }, Some(value)),
            Err(failure) => (failure.into(), None),
        };
        (call.close(outcome, false), value)
    }

    /// Checks the terms. Nothing is opened or made yet.
    pub(crate) fn files(&self, caller: &Caller, terms: &Terms) -> Result<Files, Failure> {
        Ok(Files::new(self.parts.file_work.clone(), self.parts.admission.grant(caller, terms)?))
    }

    pub(crate) async fn workspaces(&self, caller: &Caller) -> Result<Vec<WorkspaceSummary>> {
        self.parts.file_work.summaries(&caller.name).await
    }

    /// As [`Self::file_call`], with the files that the session `name` sees, and with its rights. A new one is started.
    /// Without a name, it is a session of its own, which ends with the call.
    pub(crate) async fn session_file_call<T>(
        &self,
        caller: &Caller,
        (tool, subject): (&str, &Path),
        terms: &Terms,
        name: Option<&str>,
        work: impl AsyncFnOnce(Files) -> Result<T, Failure>,
    ) -> (Outcome, Option<T>) {
        let mut call = self.open_call(caller, tool, subject.as_os_str().as_bytes());
        let ready = async {
            call.check_open()?;
            let mut grant = call.grant(terms)?;
            call.use_draft(&mut grant).await.map(|()| grant)
        };
        let ready: Result<_, Failure> = ready.await;
        let own_name = format!("files-{:x}", crate::store::fresh_id());
        let mut notice = None;
        let mut created_files = None;
        let enter = async |files: Files| {
            let mut grant = ready?;
            let Entered { visit, spec, disk } =
                Box::pin(self.parts.sessions.enter(&mut grant, name.unwrap_or(&own_name), None)).await?;
            notice = visit.take_notice();
            created_files = Some(visit.created_files().clone());
            let visibility = spec.visibility(&grant.policy);
            let session = SessionFiles::new(
                visit.link().files(),
                disk.workspace().cloned(),
                visibility,
                name.is_some(),
            );
            work(files.in_session(session)).await
        };
        let (mut outcome, value) = self.conclude_file_call(call, terms, enter).await;
        if name.is_none() {
            self.parts.sessions.close(&caller.name, Some(&own_name)).await;
        }
        notice.into_iter().for_each(|notice| outcome.add_notice(notice));
        if let Some(created_files) = created_files {
            created_files.name(&mut outcome).await;
        }
        (outcome, value)
    }

    /// Ends the sessions of the caller's pinned workspace, and deletes it.
    pub(crate) async fn remove_workspace(&self, caller: &Caller) -> Outcome {
        let name = Path::new(caller.pinned.workspace.as_deref().unwrap_or_default());
        let remove = async |files: Files| {
            let _pause = self.parts.sessions.close_workspace(&caller.name, files.name()).await;
            files.remove_workspace().await
        };
        self.file_call(caller, ("workspace rm", name), &Terms::default(), remove).await.0
    }

    /// The link's file, and the file of the token that issued it.
    #[cfg(feature = "http")]
    pub(crate) async fn follow_link(
        &self,
        link: FileLink,
    ) -> Result<(Download, std::path::PathBuf), LinkFault> {
        self.parts.file_work.follow(link, &self.tokens()).await
    }
}
