//! Bounds how much of some kind of work each caller has under way.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub struct CallerTurns {
    per_caller: usize,
    callers: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl CallerTurns {
    pub fn new(per_caller: usize) -> Self {
        Self { per_caller, callers: Mutex::default() }
    }

    /// A caller is remembered only while someone holds its semaphore.
    pub fn of(&self, caller: &str) -> Arc<Semaphore> {
        let mut callers = self.callers.lock();
        if let Some(turns) = callers.get(caller).and_then(Weak::upgrade) {
            return turns;
        }
        callers.retain(|_, turns| turns.strong_count() > 0);
        let turns = Arc::new(Semaphore::new(self.per_caller));
        callers.insert(caller.into(), Arc::downgrade(&turns));
        turns
    }
}
