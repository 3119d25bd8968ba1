//! Gives runs their upstream tools.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::admission::Grant;
use crate::config::ServerProgram;
use crate::error::Result;
use crate::upstream::{Pipes, ServerHost, ToolAccess, Upstream};

/// Starts a server in a sandbox, given its name, its policy's name and its command.
pub type Confine =
    Arc<dyn Fn(String, String, ServerProgram) -> BoxFuture<'static, Result<Pipes>> + Send + Sync>;

pub struct UpstreamTools {
    pub cache: PathBuf,
    pub confine: Confine,
}

impl UpstreamTools {
    /// `None` where no server is configured.
    pub fn access(&self, grant: &Grant) -> Option<ToolAccess> {
        let settings = &grant.settings;
        if settings.servers.list.is_empty() {
            return None;
        }
        let upstream = settings.upstream.get_or_init(|| {
            let confine = self.confine.clone();
            let host = ServerHost {
                cache: self.cache.clone(),
                private: settings.private_paths.clone(),
                confine: Box::new(move |server, policy, program| confine(server, policy, program)),
            };
            Arc::new(Upstream::new(settings.servers.clone(), host))
        });
        Some(ToolAccess::new(upstream.clone(), &grant.policy))
    }
}
