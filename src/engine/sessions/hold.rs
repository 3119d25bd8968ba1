//! A session that its holder opens and closes. It does not expire, and no call starts it afresh.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::keeper::Sessions;
use super::registry::SessionKey;
use super::session::Session;
use super::visits::{Entered, Visit, has_ended};
use crate::engine::admission::Grant;
use crate::engine::spec::Spec;
use crate::policy::Policy;
use crate::protocol::Failure;

pub struct SessionHold {
    sessions: Sessions,
    session: Arc<Session>,
}

impl Sessions {
    /// Starts a session in the workspace for held ones. Its calls all get the policy `for_calls`.
    pub async fn hold(
        &self,
        grant: &Grant,
        name: &str,
        for_calls: Arc<Policy>,
    ) -> Result<(SessionHold, Arc<Spec>), Failure> {
        let key = SessionKey::new(grant, name)?;
        let started = self.start(&key, grant, None).await?;
        let Entered { visit, spec, .. } = started.ok_or_else(|| Failure::refused("that name is taken"))?;
        visit.session.held_policy.get_or_init(|| for_calls);
        Ok((SessionHold { sessions: self.clone(), session: visit.session.clone() }, spec))
    }
}

impl SessionHold {
    /// For work that starts no command. The session ends here if a reload has changed its policy.
    pub async fn visit(&self, mut grant: Grant) -> Result<Visit, Failure> {
        self.session.apply_hold(&mut grant)?;
        if !self.session.has_policy_of(&grant) {
            self.close(Some("its policy changed".into()));
        }
        self.sessions.visit(&self.session.key).await.ok_or_else(has_ended)
    }

    pub fn files(&self) -> crate::sandbox::SessionFs {
        self.session.link.files()
    }

    /// An unconnected TCP socket, which reaches the session's loopback.
    pub async fn socket(&self) -> Option<OwnedFd> {
        self.session.link.lend_socket().await
    }

    /// Stops its processes, or lets them go on. False if they were in that state already.
    pub fn set_paused(&self, is_paused: bool) -> bool {
        self.session.is_paused.send_if_modified(|state| {
            let is_change = std::mem::replace(state, is_paused) != is_paused;
            if is_change {
                self.session.link.set_paused(is_paused);
            }
            is_change
        })
    }

    pub fn pauses(&self) -> tokio::sync::watch::Receiver<bool> {
        self.session.is_paused.subscribe()
    }

    /// Ends an interpreter, with its variables.
    pub async fn end_interpreter(&self, name: &str) {
        let _turn = self.session.turn.lock().await;
        let mut runners = self.session.runners.lock();
        runners.interpreters.remove(name);
        runners.lost.remove(name);
    }

    /// Kills its processes at once.
    pub fn close(&self, cause: Option<String>) {
        self.sessions.close_session(&self.session, cause);
        self.session.link.stop();
    }

    pub fn is_ending(&self) -> bool {
        self.session.closing.is_cancelled() || self.session.link.is_dead()
    }

    /// Waits until nothing of it is left.
    pub async fn closed(&self) {
        self.session.closed.cancelled().await;
    }

    /// Why it has ended, unless someone closed it. Only the first to ask is told.
    pub fn take_cause(&self) -> Option<String> {
        self.sessions.registry.lock().take_loss(&self.session.key)
    }
}
