//! Upstream MCP servers, as code in a run sees them.
//!
//! A run has read-only `wrappers`, and a port on its own loopback where the `broker` answers. The broker applies
//! the policy (`access`) and passes each call to a `server`, which connects when first needed (`link`, `transport`)
//! and keeps its `catalog` of tools on disk.
//!
//! What a run sends is hostile, and what a server sends is only ever data.

#![forbid(unsafe_code)]

mod access;
mod broker;
mod catalog;
mod discovery;
mod link;
mod nulls;
mod reply;
mod search;
mod server;
mod transport;
mod wrappers;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

pub use access::{Access, Listed, Report};
pub use broker::{ADDRESS, Broker};
pub use discovery::{Samples, draft_samples, read_samples};
pub use search::{Index, Text};
pub use transport::Pipes;
#[cfg(feature = "http")]
pub use transport::{Web, explain};
pub use wrappers::{OWN_MODULES, write_files};

use crate::config::{Program, Servers};
use crate::error::Result;
use server::Server;

/// Starts a server's program in a sandbox. It is given the server's name and its policy's.
pub type Confine = Box<dyn Fn(String, String, Program) -> BoxFuture<'static, Result<Pipes>> + Send + Sync>;

/// What the engine lends to every server.
pub struct Host {
    pub cache: PathBuf,
    /// What no server may see.
    pub private: Vec<PathBuf>,
    pub confine: Confine,
}

/// The configured servers. Dropping it stops them.
pub struct Upstream {
    config: Servers,
    servers: Vec<Arc<Server>>,
    host: Arc<Host>,
    /// Counts the changes to any catalog.
    changes: Arc<AtomicU64>,
    /// The folders of wrappers, each with the count at which it was last written.
    views: tokio::sync::Mutex<HashMap<PathBuf, u64>>,
    index: Mutex<Option<(u64, Index, Vec<Listed>)>>,
}

impl Upstream {
    /// Starts nothing, and reads nothing.
    pub fn new(config: Servers, host: Host) -> Self {
        let (host, changes) = (Arc::new(host), Arc::<AtomicU64>::default());
        let modules = wrappers::identifiers(config.list.iter().map(|server| &*server.name));
        let servers = config.list.iter().zip(modules);
        let servers = servers
            .map(|(server, module)| {
                Arc::new(Server::new(server.clone(), module, host.clone(), changes.clone()))
            })
            .collect();
        Self { config, servers, host, changes, views: Default::default(), index: Mutex::default() }
    }

    pub fn file(&self) -> &Path {
        &self.config.file
    }

    fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }
}

/// No update under these locks can be left half done.
/// The start of a text that may be of any length.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
