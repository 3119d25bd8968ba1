//! What a command line puts in place of the config's own settings.

use std::path::PathBuf;

use super::http::Listen;

pub struct Overrides {
    pub socket: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub mcp_config: Option<PathBuf>,
    pub http: Option<Listen>,
}
