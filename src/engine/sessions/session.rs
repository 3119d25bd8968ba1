//! One session, and the keeper that looks after its interpreter between calls.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::interpreter::Interpreter;
use crate::engine::admission::{Admission, SessionMemory};
use crate::engine::run::Watch;
use crate::engine::tasks::Tasks;
use crate::protocol::{Outcome, Verdict};

/// In a run of calls, the next comes within this time, and there is nothing for a keeper to do.
const KEEP_AFTER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Session {
    pub state: tokio::sync::Mutex<SessionState>,
    /// Calls that want it, for which the keeper lets go.
    wanted: watch::Sender<usize>,
    /// Held by the interpreter alone, so that live sessions can be counted without the lock.
    pub memory: Mutex<Weak<SessionMemory>>,
}

#[derive(Default)]
pub struct SessionState {
    pub interpreter: Option<Interpreter>,
    /// Why the last interpreter ended, until a result has said so.
    pub lost: Option<String>,
}

/// Starts keepers.
#[derive(Clone)]
pub struct Keepers {
    pub admission: Arc<Admission>,
    pub tasks: Tasks,
}

/// Has the keeper let go. However the wait ends, an interpreter that is left then gets a keeper again.
pub struct Wanted {
    pub session: Arc<Session>,
    keepers: Keepers,
}

impl Session {
    pub fn is_live(&self) -> bool {
        self.memory.lock().strong_count() > 0
    }
}

impl Keepers {
    pub fn claim(&self, session: Arc<Session>) -> Wanted {
        session.wanted.send_modify(|count| *count += 1);
        Wanted { session, keepers: self.clone() }
    }

    async fn keep(self, session: Arc<Session>) {
        let mut state = session.state.lock().await;
        let Some(Interpreter { run, policy, .. }) = &mut state.interpreter else { return };
        let mut wanted = session.wanted.subscribe();
        let mut wanted = std::pin::pin!(async { drop(wanted.wait_for(|count| *count > 0).await) });
        if tokio::time::timeout(KEEP_AFTER, &mut wanted).await.is_ok() {
            return;
        }
        let idle = self.admission.settings().config.session_idle;
        let outcome = match run.idle(Watch::new(policy, idle, &self.tasks.closing), wanted).await {
            Ok(None) => return,
            Ok(Some(ended)) => ended.outcome(policy, ""),
            Err(error) => Outcome::failed(Verdict::Error, error),
        };
        state.lost = Some(match outcome.outcome {
            Verdict::Timeout => format!("it was idle for {idle}"),
            _ => format!("between calls, {}", outcome.error.as_deref().unwrap_or("it exited")),
        });
        state.interpreter = None;
    }
}

impl Drop for Wanted {
    fn drop(&mut self) {
        self.session.wanted.send_modify(|count| *count -= 1);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.keepers.tasks.tracker.spawn_on(self.keepers.clone().keep(self.session.clone()), &runtime);
        }
    }
}
