//! All the configured servers, and what is kept of them together.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::catalog::UpstreamTool;
use super::host::ServerHost;
use super::index::Index;
use super::names::identifiers;
use super::server::UpstreamServer;
use crate::config::Servers;

/// A tool, and where it is from.
#[derive(Clone)]
pub struct Listed {
    pub(super) server: Arc<UpstreamServer>,
    pub tool: Arc<UpstreamTool>,
}

/// The configured servers. Dropping it stops them.
pub struct Upstream {
    pub(super) config: Servers,
    pub(super) servers: Vec<Arc<UpstreamServer>>,
    pub(super) host: Arc<ServerHost>,
    /// Counts the changes to any catalog.
    changes: Arc<AtomicU64>,
    /// The folders of wrappers, each with the count at which it was last written.
    pub(super) views: tokio::sync::Mutex<HashMap<PathBuf, u64>>,
    pub(super) index: Mutex<Option<(u64, Index, Vec<Listed>)>>,
}

impl Upstream {
    /// Starts nothing, and reads nothing.
    pub fn new(config: Servers, host: ServerHost) -> Self {
        let host = Arc::new(host);
        let changes = Arc::<AtomicU64>::default();
        let modules = identifiers(config.list.iter().map(|server| &*server.name));
        let servers = config.list.iter().zip(modules);
        let servers = servers
            .map(|(server, module)| {
                Arc::new(UpstreamServer::new(server.clone(), module, host.clone(), changes.clone()))
            })
            .collect();
        Self { config, servers, host, changes, views: Default::default(), index: Mutex::default() }
    }

    pub fn file(&self) -> &Path {
        &self.config.file
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes.load(Ordering::Relaxed)
    }

    pub(super) async fn known_tools(&self) -> Vec<Listed> {
        let mut all = Vec::new();
        for server in &self.servers {
            if let Some(catalog) = server.known().await {
                all.extend(
                    catalog.tools.iter().map(|tool| Listed { server: server.clone(), tool: tool.clone() }),
                );
            }
        }
        all
    }
}
