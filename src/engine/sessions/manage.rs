//! Listing sessions, closing them, and reaching the servers inside them.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::keeper::Sessions;
use super::registry::SessionKey;
use super::session::Session;
use crate::engine::admission::{Caller, QueuePause};
use crate::protocol::{Failure, SessionSummary, Terms};

/// A way into one session's network.
pub struct SessionNetwork {
    sessions: Sessions,
    session: Arc<Session>,
}

/// Whether a caller's pins let it know of this session.
fn is_visible(key: &SessionKey, caller: &Caller) -> bool {
    let Terms { workspace, policy, .. } = &caller.pinned;
    key.caller == caller.name
        && workspace.as_ref().is_none_or(|pinned| *pinned == key.workspace)
        && policy.as_ref().is_none_or(|pinned| *pinned == key.policy)
}

impl Sessions {
    /// The names of live sessions: one caller's, or everyone's.
    pub fn names(&self, caller: Option<&str>) -> Vec<String> {
        let registry = self.registry.lock();
        let keys = registry
            .live()
            .map(|(key, _)| key)
            .filter(|key| caller.is_none_or(|caller| caller == key.caller));
        let mut names: Vec<String> = keys.map(|key| key.name.clone()).collect();
        names.sort();
        names
    }

    /// How many live sessions run on the image of this name.
    pub fn count_on(&self, image: &str) -> usize {
        let registry = self.registry.lock();
        let images = registry.live().filter_map(|(_, entry)| entry.session.image());
        images.filter(|held| held.0.root.image() == Some(image)).count()
    }

    /// The live sessions that the caller's pins let it see.
    pub fn list(&self, caller: &Caller) -> Vec<SessionSummary> {
        let registry = self.registry.lock();
        let mut visible = Vec::from_iter(registry.live().filter(|(key, _)| is_visible(key, caller)));
        visible.sort_by_key(|(key, _)| *key);
        let mut summaries = Vec::new();
        for (key, entry) in visible {
            let is_busy = entry.visitors > 0;
            summaries.push(SessionSummary {
                name: key.name.clone(),
                workspace: key.workspace.clone(),
                policy: key.policy.clone(),
                started: humantime::format_rfc3339_seconds(entry.session.started).to_string(),
                busy: is_busy,
                idle_seconds: if is_busy { 0 } else { entry.last_used.elapsed().as_secs() },
                memory_bytes: entry.memory,
            });
        }
        summaries
    }

    /// The memory of live sessions: one caller's, or everyone's.
    pub fn memory(&self, caller: Option<&str>) -> u64 {
        let registry = self.registry.lock();
        let entries = registry.live().filter(|(key, _)| caller.is_none_or(|caller| caller == key.caller));
        entries.map(|(_, entry)| entry.memory).sum()
    }

    /// Chooses the caller's sessions of this name in one workspace: the one that `terms` name, or else the default
    /// one, or else the only one that has such a session. Without a policy in `terms`, any policy matches.
    fn choose(
        &self,
        caller: &Caller,
        name: &str,
        terms: &Terms,
    ) -> Result<impl Fn(&SessionKey) -> bool + use<>, Failure> {
        let mut workspace = self.admission.grant(caller, terms)?.workspace;
        let policy = terms.policy.clone().or(caller.pinned.policy.clone());
        let owner = caller.name.clone();
        let own_name = name.to_owned();
        let is_named = move |key: &SessionKey| {
            key.caller == owner
                && key.name == own_name
                && policy.as_ref().is_none_or(|policy| *policy == key.policy)
        };
        let holders: BTreeSet<String> =
            self.find(&is_named).iter().map(|it| it.key.workspace.clone()).collect();
        if terms.workspace.is_none() && caller.pinned.workspace.is_none() && !holders.contains(&workspace) {
            if holders.len() > 1 {
                let names = Vec::from_iter(holders).join(", ");
                let error =
                    format!("several workspaces have a session `{name}` ({names:.400}); give `workspace`");
                return Err(Failure::refused(error));
            }
            workspace = holders.into_iter().next().unwrap_or(workspace);
        }
        Ok(move |key: &SessionKey| is_named(key) && key.workspace == workspace)
    }

    fn find(&self, is_chosen: impl Fn(&SessionKey) -> bool) -> Vec<Arc<Session>> {
        let registry = self.registry.lock();
        registry.live().filter(|(key, _)| is_chosen(key)).map(|(_, entry)| entry.session.clone()).collect()
    }

    /// Ends what [`Self::choose`] finds, once the calls that came earlier have ended. Returns how many there were.
    pub async fn close_in_workspace(
        &self,
        caller: &Caller,
        name: &str,
        terms: &Terms,
    ) -> Result<usize, Failure> {
        Ok(self.close_where(&caller.name, self.choose(caller, name, terms)?).await)
    }

    /// The same for the caller's sessions in every workspace: all, or those of one `name`.
    pub async fn close(&self, caller: &str, name: Option<&str>) -> usize {
        self.close_where(caller, |key| name.is_none_or(|name| name == key.name)).await
    }

    /// Ends a workspace's sessions with the commands that they are running, since it is about to be deleted. Calls
    /// that wait for them go on once the result is dropped.
    pub async fn close_workspace(&self, caller: &str, workspace: &str) -> QueuePause {
        let pause = self.admission.queue.pause(caller, workspace);
        let is_chosen = |key: &SessionKey| key.caller == caller && key.workspace == workspace;
        for session in self.find(is_chosen) {
            self.close_session(&session, Some("its workspace was deleted".into()));
        }
        self.await_closed(is_chosen).await;
        pause
    }

    async fn close_where(&self, caller: &str, is_chosen: impl Fn(&SessionKey) -> bool) -> usize {
        let is_chosen = |key: &SessionKey| key.caller == caller && is_chosen(key);
        let keys = Vec::from_iter(self.find(is_chosen).iter().map(|session| session.key.clone()));
        for key in &keys {
            self.admission.queue.outwait(key).await;
            // One of those calls may have ended it, and started another.
            for session in self.find(|live| live == key) {
                let _turn = session.turn.lock().await;
                self.close_session(&session, None);
            }
        }
        self.await_closed(is_chosen).await;
        self.registry.lock().forget_losses(caller, is_chosen);
        keys.len()
    }

    /// Waits for those that are closing, which hold their workspace until they have.
    async fn await_closed(&self, is_chosen: impl Fn(&SessionKey) -> bool) {
        let is_ending = |session: &&Arc<Session>| is_chosen(&session.key) && session.closing.is_cancelled();
        let ending = Vec::from_iter(
            self.registry.lock().entries.values().map(|it| &it.session).filter(is_ending).cloned(),
        );
        for session in ending {
            session.closed.cancelled().await;
        }
    }

    /// For the one session that [`Self::choose`] finds. It starts none.
    pub fn network(&self, caller: &Caller, name: &str, terms: &Terms) -> Result<SessionNetwork, Failure> {
        let mut found = self.find(self.choose(caller, name, terms)?);
        if found.len() > 1 {
            let policy = self.admission.grant(caller, terms)?.policy;
            found.retain(|session| session.key.policy == policy.name);
            if found.is_empty() {
                return Err(Failure::refused(format!(
                    "several policies have a session `{name}`; give `policy`"
                )));
            }
        }
        let session = found.pop().ok_or_else(|| Failure::refused(no_such_session(name)))?;
        Ok(SessionNetwork { sessions: self.clone(), session })
    }
}

pub fn no_such_session(name: &str) -> String {
    format!("there is no live session named `{name:.64}`")
}

impl SessionNetwork {
    /// An unconnected TCP socket, which reaches the session's loopback.
    pub async fn socket(&self) -> Option<OwnedFd> {
        self.session.link.lend_socket().await
    }

    /// Keeps the session from expiring, and returns once it has ended for another cause.
    pub async fn hold(&self) {
        loop {
            self.sessions.update(&self.session, |entry| entry.last_used = Instant::now());
            let pause =
                (self.sessions.admission.settings().config.session_idle.0 / 4).max(Duration::from_millis(10));
            if tokio::time::timeout(pause, self.session.link.ended()).await.is_ok() {
                return;
            }
        }
    }
}
