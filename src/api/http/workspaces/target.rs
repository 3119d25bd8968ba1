//! The workspace that a request names, and a call on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;

use crate::api::http::app::App;
use crate::api::http::error::HttpError;
use crate::engine::{Caller, Engine, Files, check_workspace_name, workspace_path};
use crate::error::Error;
use crate::protocol::{Failure, Outcome, Terms, Verdict, denials};
use crate::tools::{self, files::unescape};

/// Each route says which of these it takes.
#[derive(Deserialize)]
pub struct WorkspaceQuery {
    pub caller: Option<String>,
    policy: Option<String>,
    #[serde(default)]
    pub recursive: bool,
    #[serde(default)]
    pub cursor: String,
}

pub struct WorkspaceTarget {
    pub engine: Engine,
    /// Whose token the request has.
    sender: Caller,
    /// Whose workspace it is, with that workspace pinned.
    pub owner: Caller,
    pub name: String,
    /// What follows `files/` in the URL.
    pub path: PathBuf,
    pub query: WorkspaceQuery,
}

impl FromRequestParts<Arc<App>> for WorkspaceTarget {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, app: &Arc<App>) -> Result<Self, HttpError> {
        let Query(query) = Query::<WorkspaceQuery>::try_from_uri(&head.uri)?;
        let sender = head.extensions.get::<Caller>().expect("the guard gives one").clone();
        let mut owner = app.engine.act_for(&sender, query.caller.as_deref()).await?;
        // axum's own parameters must be UTF-8, and a file's name need not be.
        let mut parts = head.uri.path().trim_start_matches("/api/v1/workspaces/").splitn(3, '/');
        let name = unescape(parts.next().unwrap_or_default()).to_string_lossy().into_owned();
        check_workspace_name(&name)?;
        let path = workspace_path(&unescape(parts.nth(1).unwrap_or_default())).map_err(Error::from)?;
        owner.pinned =
            Terms { workspace: Some(name.clone()), policy: query.policy.clone(), ..Terms::default() };
        Ok(Self { engine: app.engine.clone(), sender, owner, name, path, query })
    }
}

impl WorkspaceTarget {
    /// These routes give a token nothing that neither `tool` nor its own code could do.
    pub fn require(&self, tool: &str) -> Result<(), HttpError> {
        if self.engine.offers(&self.sender, tool, false)
            || tools::reaches_upstream(&self.engine, &self.sender)
        {
            return Ok(());
        }
        let error = Error::new(format!("this needs the tool `{tool}`, or one that runs code"))
            .hint("add it to `tools` in the config");
        Err(HttpError(StatusCode::FORBIDDEN, error))
    }

    /// Does `work` as a call, which the history has as `action`.
    pub async fn call<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        action: &str,
        subject: &Path,
        work: impl FnOnce(Files) -> F,
    ) -> Result<T, HttpError> {
        let work = async |files| work(files).await;
        let (outcome, done) =
            self.engine.file_call(&self.owner, (action, subject), &Terms::default(), work).await;
        done.ok_or_else(|| failure(&outcome))
    }
}

pub fn failure(outcome: &Outcome) -> HttpError {
    let error = outcome.to_error().expect("a failure has a cause");
    match outcome.outcome {
        Verdict::Disk if outcome.denials.contains(&denials::disk_floor()) => {
            HttpError(StatusCode::INSUFFICIENT_STORAGE, error)
        }
        Verdict::Disk => HttpError(StatusCode::PAYLOAD_TOO_LARGE, error),
        Verdict::Timeout => HttpError(StatusCode::REQUEST_TIMEOUT, error),
        _ => error.into(),
    }
}
