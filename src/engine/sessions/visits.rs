//! Entering a session, which starts it if it is new.

use std::sync::Arc;
use std::time::Instant;

use super::account::{HELD_WORKSPACE, plan};
use super::keeper::Sessions;
use super::registry::SessionKey;
use super::session::Session;
use crate::engine::admission::{Grant, LENT};
use crate::engine::disk::DiskWatch;
use crate::engine::installs::InstallRequests;
use crate::engine::run::{Attendance, SessionLink};
use crate::engine::spec::{CreatedFiles, Spec};
use crate::languages::Runner;
use crate::policy::is_plain_name;
use crate::protocol::{Failure, Outcome};

/// One call's use of a session, which is not idle until this is dropped.
pub struct Visit {
    pub(super) sessions: Sessions,
    pub(super) session: Arc<Session>,
    _attendance: Attendance,
}

pub struct Entered {
    pub visit: Visit,
    /// Its command is the one to start.
    pub spec: Arc<Spec>,
    /// Only for the list of files that the call writes.
    pub disk: DiskWatch,
}

impl SessionKey {
    pub fn new(grant: &Grant, name: &str) -> Result<Self, Failure> {
        if !is_plain_name(name) {
            return Err(Failure::refused(
                "that is no session: its name is 1 to 64 letters, digits, `.`, `_` or `-`, and starts with neither `.` nor `-`",
            ));
        }
        if grant.workspace.starts_with(LENT) {
            return Err(Failure::refused(
                "--out cannot be used in a session whose policy keeps no workspace",
            ));
        }
        Ok(Self {
            caller: grant.caller.clone(),
            workspace: grant.workspace.clone(),
            name: name.into(),
            policy: grant.policy.name.clone(),
        })
    }
}

impl Sessions {
    /// The grant gets the session's memory limit, and the packages that its earlier calls installed.
    pub async fn enter(
        &self,
        grant: &mut Grant,
        name: &str,
        runner: Option<Runner>,
    ) -> Result<Entered, Failure> {
        let key = SessionKey::new(grant, name)?;
        loop {
            let Some(visit) = self.visit(&key).await else {
                if key.workspace == HELD_WORKSPACE {
                    return Err(has_ended());
                }
                match self.start(&key, grant, runner).await? {
                    Some(entered) => return Ok(entered),
                    None => continue,
                }
            };
            visit.session.apply_hold(grant)?;
            visit.session.share_memory_limit(grant)?;
            let (spec, disk) = visit.plan(grant, runner).await?;
            if visit.session.suits(grant, &spec, &disk) {
                return Ok(Entered { visit, spec, disk });
            }
            let cause = match visit.session.image() {
                Some(old) if Some(old) != spec.image.as_ref() => {
                    "its image was replaced, and any changes to it are gone"
                }
                _ => "its policy or its workspace changed",
            };
            self.close_session(&visit.session, Some(cause.into()));
        }
    }

    /// `None` if there is no such session. One that is ending is waited for, since it may still be writing.
    pub(super) async fn visit(&self, key: &SessionKey) -> Option<Visit> {
        loop {
            let closed = {
                let mut registry = self.registry.lock();
                let entry =
                    registry.entries.get_mut(key).filter(|entry| !entry.session.closed.is_cancelled())?;
                let session = entry.session.clone();
                if !entry.is_closing && !session.link.is_dead() {
                    entry.visitors += 1;
                    self.balance(&mut registry);
                    return Some(Visit::new(self, session));
                }
                session.closed.clone()
            };
            closed.cancelled().await;
        }
    }

    /// `None` if another call has started it meanwhile.
    pub(super) async fn start(
        &self,
        key: &SessionKey,
        grant: &Grant,
        runner: Option<Runner>,
    ) -> Result<Option<Entered>, Failure> {
        self.make_room(&mut self.registry.lock(), grant)?;
        let (mut session, spec, disk) = self.spares.obtain(key, grant, runner).await?;
        let own_disk = disk.of_workspace();
        session.open(key.clone(), disk);
        let session = Arc::new(session);

        let mut registry = self.registry.lock();
        if registry.entries.get(key).is_some_and(|entry| !entry.session.closed.is_cancelled()) {
            return Ok(None);
        }
        self.make_room(&mut registry, grant)?;
        self.add(&mut registry, session.clone());
        Ok(Some(Entered { visit: Visit::new(self, session), spec, disk: own_disk }))
    }
}

impl Visit {
    fn new(sessions: &Sessions, session: Arc<Session>) -> Self {
        Self { sessions: sessions.clone(), _attendance: session.link.attend(), session }
    }

    pub fn link(&self) -> &SessionLink {
        &self.session.link
    }

    pub fn install_requests(&self) -> &InstallRequests {
        &self.session.install_requests
    }

    /// Links in the packages that have been installed since, and gives the spec of a command to start now.
    pub async fn plan(
        &self,
        grant: &mut Grant,
        runner: Option<Runner>,
    ) -> Result<(Arc<Spec>, DiskWatch), Failure> {
        self.session.packages.share_transient(grant);
        let (spec, disk) = plan(&self.sessions.planner, grant, runner, &self.session.packages).await?;
        *self.session.last_spec.lock() = Some(spec.clone());
        Ok((spec, disk))
    }

    /// Says that the session started afresh, if no result has yet.
    pub fn take_notice(&self) -> Option<String> {
        let name = &self.session.key.name;
        let cause = self.session.earlier_end.lock().take()?;
        Some(format!(
            "session `{name}` started afresh, without its earlier variables: {cause}; its processes and temporary \
             files are gone too"
        ))
    }

    pub fn created_files(&self) -> &CreatedFiles {
        &self.session.created_files
    }

    /// Says if the session started afresh, what it has made that the host would run, and if it has now ended.
    pub async fn add_notices(&self, outcome: &mut Outcome) {
        self.created_files().name(outcome).await;
        let name = &self.session.key.name;
        let has_ended = self.session.closing.is_cancelled() || self.link().is_dead();
        let ended = has_ended.then(|| format!("session `{name}` has ended, and its variables are lost"));
        outcome.notice = join_notices([self.take_notice(), outcome.notice.take(), ended]);
    }
}

/// For a held session, which no call starts afresh.
pub fn has_ended() -> Failure {
    Failure::refused("the sandbox has ended")
}

pub fn join_notices(notices: [Option<String>; 3]) -> Option<String> {
    notices.into_iter().flatten().reduce(|first, second| format!("{first}\n{second}"))
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.sessions.update(&self.session, |entry| {
            entry.visitors -= 1;
            entry.last_used = Instant::now();
        });
    }
}
