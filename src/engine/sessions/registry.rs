//! The sessions, by their names.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::session::Session;

/// Ended sessions are remembered up to this number, so that their next call can be told.
const MAX_REMEMBERED: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub caller: String,
    pub workspace: String,
    pub policy: String,
    pub name: String,
    pub toolchain: &'static str,
}

#[derive(Default)]
pub struct Registry(Mutex<HashMap<SessionKey, Arc<Session>>>);

impl Registry {
    pub fn entry(&self, key: SessionKey) -> Arc<Session> {
        let mut sessions = self.0.lock();
        if sessions.len() >= MAX_REMEMBERED {
            sessions.retain(|_, session| Arc::strong_count(session) > 1);
        }
        sessions.entry(key).or_default().clone()
    }

    pub fn all(&self, is_chosen: impl Fn(&SessionKey) -> bool) -> Vec<Arc<Session>> {
        self.0.lock().iter().filter(|(key, _)| is_chosen(key)).map(|(_, session)| session.clone()).collect()
    }

    /// The keys of those that have an interpreter.
    pub fn live(&self, is_chosen: impl Fn(&SessionKey) -> bool) -> Vec<SessionKey> {
        let sessions = self.0.lock();
        let live = sessions.iter().filter(|(key, session)| is_chosen(key) && session.is_live());
        live.map(|(key, _)| key.clone()).collect()
    }
}
