//! Keeps the sessions within the machine's memory and descriptors, and closes those that are idle for too long.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::account::HELD_WORKSPACE;
use super::registry::{Registered, Registry, SessionKey, SessionRoom};
use super::session::Session;
use super::spares::Spares;
use crate::connections::within_descriptor_limit;
use crate::engine::admission::{Admission, Grant};
use crate::engine::installs::Delivery;
use crate::engine::planner::Planner;
use crate::engine::pool::Pool;
use crate::protocol::Failure;

/// What init, the spawner and the kernel's namespaces take, which a session's own figure leaves out.
const OVERHEAD: u64 = 1 << 20;

/// A session takes 8 to 14 of our descriptors, and sessions may have about half of them all.
const DESCRIPTORS_EACH: u64 = 24;

/// Of the caller's sessions, in the refusal of one more.
const MAX_NAMED: usize = 8;

pub type SessionTable = Registry<Arc<Session>>;

#[derive(Clone)]
pub struct Sessions {
    pub(super) registry: Arc<Mutex<SessionTable>>,
    pub(super) admission: Arc<Admission>,
    pub(super) planner: Arc<Planner>,
    pub(super) spares: Arc<Spares>,
}

/// Has its keeper close it. With a `cause`, its next call is told of that.
fn begin_closing(registry: &mut SessionTable, key: &SessionKey, cause: Option<String>) {
    let Some(entry) = registry.entries.get_mut(key).filter(|entry| !entry.is_closing) else { return };
    entry.is_closing = true;
    entry.session.closing.cancel();
    if let Some(cause) = cause {
        registry.remember_loss(key, cause);
    }
}

impl Sessions {
    pub fn new(admission: Arc<Admission>, planner: Arc<Planner>, pool: Arc<Pool>) -> Self {
        let spares = Arc::new(Spares::new(planner.clone(), pool));
        Self { registry: Arc::default(), admission, planner, spares }
    }

    /// Fails if the caller can have no more sessions. It may close another caller's to make room.
    pub(super) fn make_room(&self, registry: &mut SessionTable, grant: &Grant) -> Result<(), Failure> {
        let max_own = grant.config().max_sessions;
        match registry.room_for(&grant.caller, max_own, within_descriptor_limit(DESCRIPTORS_EACH)) {
            SessionRoom::Free => return Ok(()),
            SessionRoom::InsteadOf(key) => {
                let cause = "the machine had all the sessions that it can, and another caller needed one";
                begin_closing(registry, &key, Some(cause.into()));
                return Ok(());
            }
            SessionRoom::None => {}
        }
        let own =
            Vec::from_iter(registry.live().map(|(key, _)| key).filter(|key| key.caller == grant.caller));
        // The caller's other workspaces may be other people's.
        let mut names =
            Vec::from_iter(own.iter().filter(|key| key.workspace == grant.workspace).map(|key| &*key.name));
        names.sort();
        names.dedup();
        names.truncate(MAX_NAMED);
        let error = if grant.workspace == HELD_WORKSPACE {
            "there is no room for another sandbox; kill one, or try again later".into()
        } else if names.is_empty() {
            "there is no room for a session now; try again later, or call without `session`".into()
        } else {
            format!(
                "there is no room for another session; close one of yours ({}) with close_session",
                names.join(", ")
            )
        };
        let hint = match own.len() >= max_own {
            true => "raise `max_sessions` in the config",
            false => "raise the daemon's limit on open files",
        };
        Err(Failure::at_limit("max_sessions", error, hint))
    }

    /// Takes charge of a new session, whose first call is using it.
    pub(super) fn add(&self, registry: &mut SessionTable, session: Arc<Session>) {
        let key = session.key.clone();
        *session.earlier_end.lock() = registry.take_loss(&key);
        self.planner.host.tasks.spawn(self.clone().keep(session.clone()));
        let entry = Registered {
            session,
            visitors: 1,
            last_used: Instant::now(),
            memory: OVERHEAD,
            is_closing: false,
        };
        registry.entries.insert(key, entry);
    }

    /// As [`begin_closing`], but never for a later session of the same name.
    pub(super) fn close_session(&self, session: &Session, cause: Option<String>) {
        let mut registry = self.registry.lock();
        if !session.closing.is_cancelled() {
            begin_closing(&mut registry, &session.key, cause);
        }
    }

    /// Changes a session's entry, and then closes what idle sessions have no memory for.
    pub(super) fn update(&self, session: &Session, change: impl FnOnce(&mut Registered<Arc<Session>>)) {
        let mut registry = self.registry.lock();
        // A later session may have its name.
        let entry = registry.entries.get_mut(&session.key);
        if let Some(entry) = entry.filter(|entry| std::ptr::eq(&*entry.session, session)) {
            change(entry);
        }
        self.balance(&mut registry);
    }

    /// Idle sessions may use three quarters of the budget, so that calls still run.
    pub(super) fn balance(&self, registry: &mut SessionTable) {
        let queue = &self.admission.queue;
        let max = queue.capacity().memory / 4 * 3;
        while let Some(key) = registry.over_memory(max) {
            let cause = "memory ran short, and it was the longest idle session of the caller that held most";
            begin_closing(registry, &key, Some(cause.into()));
        }
        queue.set_session_memory(registry.idle_memory());
    }

    async fn keep(self, session: Arc<Session>) {
        let _closed = session.closed.clone().drop_guard();
        let port = session.install_port.lock().take();
        let delivery = Delivery::Link(&session.packages);
        let cause = tokio::select! {
            cause = self.until_due(&session) => cause,
            never = session.install_requests.serve(&self.planner.installs, port, delivery) => match never {},
        };
        begin_closing(&mut self.registry.lock(), &session.key, cause);
        session.shut_down().await;
        let mut registry = self.registry.lock();
        registry.entries.remove(&session.key);
        self.balance(&mut registry);
    }

    /// Waits until the session must close. Returns the cause, unless it is closing already or the engine is.
    async fn until_due(&self, session: &Session) -> Option<String> {
        let mut memory = session.link.memory();
        loop {
            let idle = self.admission.settings().config.session_idle;
            let left = {
                let mut registry = self.registry.lock();
                let entry = &registry.entries[&session.key];
                let is_idle = entry.visitors == 0 && session.key.workspace != HELD_WORKSPACE;
                let left = if is_idle { idle.0.saturating_sub(entry.last_used.elapsed()) } else { idle.0 };
                if left.is_zero() && is_idle {
                    // Under the lock, so that no call enters it now.
                    begin_closing(&mut registry, &session.key, Some(format!("it was idle for {idle}")));
                }
                left
            };
            tokio::select! {
                biased;
                () = session.closing.cancelled() => return None,
                () = self.planner.host.tasks.closing.cancelled() => return None,
                () = session.link.ended() => return Some(session.link.cause()),
                Ok(()) = memory.changed() => {
                    let bytes = *memory.borrow_and_update();
                    self.update(session, |entry| entry.memory = OVERHEAD + bytes);
                }
                () = tokio::time::sleep(left) => {}
            }
        }
    }
}
