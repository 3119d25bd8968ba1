//! The live sandboxes by id. Each is ended or paused at its timeout.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use hashlink::LruCache;
use parking_lot::Mutex;

use super::sandbox::E2bSandbox;
use crate::engine::HeldShares;

/// Sandboxes whose end a request can still learn the cause of.
const MAX_REMEMBERED: usize = 1024;

pub struct SandboxTable {
    live: Mutex<HashMap<String, Arc<E2bSandbox>>>,
    causes: Mutex<LruCache<String, String>>,
    pub(super) shares: Arc<HeldShares>,
}

impl Default for SandboxTable {
    fn default() -> Self {
        Self {
            live: Mutex::default(),
            causes: Mutex::new(LruCache::new(MAX_REMEMBERED)),
            shares: Arc::default(),
        }
    }
}

impl SandboxTable {
    pub(super) fn add(self: &Arc<Self>, sandbox: Arc<E2bSandbox>) {
        self.live.lock().insert(sandbox.id.clone(), sandbox.clone());
        let table = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = sandbox.session.closed() => {}
                never = keep_time(&sandbox) => match never {},
            }
            if let Some(cause) = sandbox.session.take_cause() {
                table.causes.lock().insert(sandbox.id.clone(), cause);
            }
            table.live.lock().remove(&sandbox.id);
        });
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<E2bSandbox>> {
        self.live.lock().get(id).filter(|sandbox| !sandbox.session.is_ending()).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<E2bSandbox>> {
        self.live.lock().values().cloned().collect()
    }

    /// Those of the token with this name.
    pub(super) fn owned_by(&self, name: &str) -> Vec<Arc<E2bSandbox>> {
        let mut sandboxes = self.all();
        sandboxes.retain(|sandbox| sandbox.tokens.lock().key.name == name && !sandbox.session.is_ending());
        sandboxes
    }

    pub(super) fn why_absent(&self, id: &str) -> String {
        self.causes.lock().peek(id).cloned().unwrap_or_else(|| "it has ended, or never was".into())
    }
}

async fn keep_time(sandbox: &E2bSandbox) -> std::convert::Infallible {
    let mut changes = sandbox.lifetime.subscribe();
    loop {
        let lifetime = *changes.borrow_and_update();
        match lifetime.due().map(|due| due.duration_since(SystemTime::now())) {
            None => drop(changes.changed().await),
            Some(Ok(left)) => drop(tokio::time::timeout(left, changes.changed()).await),
            Some(Err(_)) if sandbox.options.pauses_at_timeout && !lifetime.is_paused => drop(sandbox.pause()),
            Some(Err(_)) => {
                sandbox.session.close("it reached its timeout");
                return std::future::pending().await;
            }
        }
    }
}
