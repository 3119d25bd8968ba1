//! The state that all requests share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use axum::http::HeaderValue;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::site::Site;
use super::tallies::Tallies;
use crate::api::e2b::SandboxTable;
use crate::api::mcp::lines::Line;
use crate::api::mcp::message::Aside;
use crate::connections::{ConnectionTable, EventLoops};
use crate::engine::{Caller, Engine};

pub struct App {
    pub engine: Engine,
    pub site: RwLock<Arc<Site>>,
    /// The connections that have shown a token, and the others.
    pub callers: ConnectionTable,
    pub strangers: ConnectionTable,
    pub connections_possible: usize,
    pub streams: SseStreams,
    pub calls: OpenCalls,
    pub sandboxes: Arc<SandboxTable>,
    pub metrics: Arc<Tallies>,
    pub layers: tokio::sync::OnceCell<Value>,
    pub loops: Arc<EventLoops>,
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

pub type AppState = axum::extract::State<Arc<App>>;

impl App {
    pub fn site(&self) -> Arc<Site> {
        self.site.read().clone()
    }
}

/// A caller with its pins. A stream's or a session's id means something only to requests that have the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PinnedCaller {
    name: String,
    workspace: Option<String>,
    policy: Option<String>,
}

impl PinnedCaller {
    pub fn of(Caller { name, pinned, .. }: &Caller) -> Self {
        Self { name: name.clone(), workspace: pinned.workspace.clone(), policy: pinned.policy.clone() }
    }
}

/// Where each open stream takes messages, by caller and id.
#[derive(Default)]
pub struct SseStreams(pub Mutex<HashMap<(PinnedCaller, String), mpsc::Sender<Line>>>);

/// Calls in progress, by caller, session and request id.
///
/// Before 2026-07-28 a client cancels with a request of its own, which names an id that other clients use too. The
/// session's id, which is only ever echoed, tells them apart.
#[derive(Default)]
pub struct OpenCalls(pub Mutex<HashMap<(PinnedCaller, HeaderValue, Value), Weak<Aside>>>);
